"""Restarting the pods that hold an old Kubernetes CA, or what they read before a restore.

Talos gives pods only the CA that issues, and a client reads it once, as its pod starts. A restore
sets etcd's revision back, and a client that watches from a later one misses every change.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from talos_stack.clients.kubernetes.api import KubernetesApi, NotFound, Refused
from talos_stack.clients.kubernetes.nodes import readiness
from talos_stack.common.documents import Document, dig, mappings_in, nest
from talos_stack.common.manifests import Ref
from talos_stack.common.waiting import NotYet, progress, wait_for
from talos_stack.settings.problems import join_names

RESTARTED_FOR = "talos-stack/restarted-for-ca"
_PUBLISHED = "kube-root-ca.crt"
_KINDS = ("DaemonSet", "Deployment", "StatefulSet")
# These serve data without the API, and only Rook knows how many may be down at once.
_CEPH_DAEMONS = ("mon", "osd", "mds", "rgw", "nfs")


def restart_api_clients(
    api: KubernetesApi, authority: str, seconds: float, restore: str = ""
) -> None:
    """Restarts workloads like `kubectl rollout restart`, once for each CA (in PEM) and restore."""
    mark = hashlib.sha256((authority + restore).encode()).hexdigest()[:16]
    wait_for("the new CA in every namespace", partial(_is_published, api, authority), seconds)
    workloads = wait_for("the workloads", lambda: list(_workloads(api)), seconds)
    first = [workload for workload in workloads if _is_pod_network(workload)]
    for workload in first:
        wait_for(str(Ref.of(workload)), partial(_restart, api, workload, mark), seconds)
    # No other pod starts on a node whose network cannot reach the API.
    wait_for("the pod network to restart", partial(_have_restarted, api, first, mark), seconds)
    for workload in (workload for workload in workloads if not _is_pod_network(workload)):
        wait_for(str(Ref.of(workload)), partial(_restart, api, workload, mark), seconds)
    if left := wait_for("the pods", lambda: list(_unmanaged(api)), seconds):
        stale = "miss changes after the restore" if restore else "hold the old Kubernetes CA"
        progress(
            f"warning: no rollout restarts these pods, which may {stale}: "
            f"{join_names(left)}. Fix: delete them, or run `talos-stack reboot`."
        )


def _is_published(api: KubernetesApi, authority: str) -> None:
    for config_map in api.list(Ref("v1", "ConfigMap"), fieldSelector=f"metadata.name={_PUBLISHED}"):
        is_stale = authority.strip() not in dig(config_map, ("data", "ca.crt"), "")
        # Kubernetes no longer writes to a namespace that is being deleted.
        namespace = Ref("v1", "Namespace", Ref.of(config_map).namespace)
        if is_stale and dig(api.get(namespace), "status.phase") == "Active":
            raise NotYet(f"{Ref.of(config_map)} still holds the old one")


def _workloads(api: KubernetesApi) -> Iterator[Document]:
    for kind in _KINDS:
        for workload in api.list(Ref("apps/v1", kind)):
            if _may_use_the_api(workload["spec"]["template"]):
                yield workload


def _may_use_the_api(pod: Document) -> bool:
    """Every pod gets a token, but one that needs the API has a service account of its own."""
    spec = pod["spec"]
    is_projected = any(
        "serviceAccountToken" in source for source in mappings_in(spec.get("volumes"))
    )
    return (
        spec.get("serviceAccountName", "default") != "default"
        and (spec.get("automountServiceAccountToken") is not False or is_projected)
        and dig(pod, "metadata.labels.ceph_daemon_type") not in _CEPH_DAEMONS
    )


def _is_pod_network(workload: Document) -> bool:
    is_system = (workload["kind"], Ref.of(workload).namespace) == ("DaemonSet", "kube-system")
    return is_system and bool(dig(workload, "spec.template.spec.hostNetwork")) and _rolls(workload)


def _rolls(workload: Document) -> bool:
    is_paused = dig(workload, "spec.paused")
    return not is_paused and dig(workload, "spec.updateStrategy.type") != "OnDelete"


def _restart(api: KubernetesApi, workload: Document, mark: str) -> None:
    path = "spec", "template", "metadata", "annotations", RESTARTED_FOR
    try:
        with suppress(NotFound):
            api.patch(Ref.of(workload), nest(path, mark))
    except Refused as refusal:
        # A policy of the user's must not keep the old CA alive.
        progress(f"warning: {Ref.of(workload)} could not be restarted: {refusal}")
    if not _rolls(workload):
        progress(f"warning: {Ref.of(workload)} does not roll by itself. Fix: delete its pods.")


def _have_restarted(api: KubernetesApi, daemon_sets: list[Document], mark: str) -> None:
    if any(readiness(node).get("status") != "True" for node in api.list(Ref("v1", "Node"))):
        # A rollout may stand still until that node is repaired or removed, which comes later.
        return
    live = (api.get(Ref.of(daemon_set)) for daemon_set in daemon_sets)
    path = "metadata", "annotations", RESTARTED_FOR
    owners = {
        daemon_set["metadata"]["uid"]
        for daemon_set in live
        if daemon_set and dig(daemon_set["spec"]["template"], path)
    }
    for pod in api.list(Ref("v1", "Pod", "", "kube-system")):
        if any(owner["uid"] in owners for owner in dig(pod, "metadata.ownerReferences", ())):
            if dig(pod, path) != mark:
                raise NotYet(f"{Ref.of(pod)} has not been replaced yet")
            if readiness(pod).get("status") != "True":
                raise NotYet(f"{Ref.of(pod)} is not ready")


def _unmanaged(api: KubernetesApi) -> Iterator[str]:
    """The API's clients that no rollout restarts, such as an operator's database or VM pods."""
    for pod in api.list(Ref("v1", "Pod"), fieldSelector="status.phase=Running"):
        owners = {owner["kind"] for owner in dig(pod, "metadata.ownerReferences", ())}
        if _may_use_the_api(pod) and owners.isdisjoint({*_KINDS, "ReplicaSet", "Job", "Node"}):
            yield f"{Ref.of(pod).namespace}/{Ref.of(pod).name}"
