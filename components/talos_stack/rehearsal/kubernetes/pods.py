"""What the scheduler, the kubelets and the operators would report, for a client that waits.

The real controller manager makes the pods. No container runs.
"""

from contextlib import suppress

from talos_stack.common.documents import Document, dig, mappings_in
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.control_plane import timestamp
from talos_stack.rehearsal.kubernetes.lab_cluster import LabCluster

# Each kind that an operator would answer, with the condition that it would set.
_OPERATED = {
    ("cert-manager.io/v1", "Certificate"): None,
    ("gateway.networking.k8s.io/v1", "Gateway"): None,
    ("talos.dev/v1alpha1", "ServiceAccount"): None,
    ("postgresql.cnpg.io/v1", "Cluster"): "Ready",
    ("kubevirt.io/v1", "KubeVirt"): "Available",
    ("cdi.kubevirt.io/v1beta1", "CDI"): "Available",
}
_ANY_ADDRESS = "192.0.2.200"


class Pods:
    def __init__(self, cluster: LabCluster) -> None:
        self._cluster = cluster
        self._answered: set[tuple[str, int]] = set()

    def tick(self) -> None:
        cluster = self._cluster
        waiting = cluster.api.list(Ref("v1", "Pod"), fieldSelector="status.phase=Pending")
        for work, objects in (
            (self._start, waiting),
            (self._expose, cluster.every("v1", "Service")),
            (self._operate, [document for kind in _OPERATED for document in cluster.every(*kind)]),
        ):
            for document in objects:
                version = document["metadata"]["uid"], document["metadata"].get("generation", 0)
                with suppress(StackError):
                    if version not in self._answered and work(document):
                        self._answered.add(version)

    def _start(self, pod: Document) -> bool:
        cluster, ref, spec = self._cluster, Ref.of(pod), pod["spec"]
        if not spec.get("hostNetwork") and not cluster.has_cni():
            return False
        if "nodeName" not in spec:
            # A DaemonSet names its pod's node in an affinity.
            named = (
                term["values"][0]
                for term in mappings_in(spec)
                if term.get("key") == "metadata.name"
            )
            nodes = cluster.every("v1", "Node")
            free = (
                node["metadata"]["name"] for node in nodes if not dig(node, "spec.unschedulable")
            )
            if not (node := next(named, None) or max(free, default=None)):
                return False
            binding = manifest(ref._replace(kind="Binding"), target={"name": node})
            cluster.api.request("POST", f"{cluster.api.path(ref)}/binding", binding)
        is_job = any(owner["kind"] == "Job" for owner in dig(pod, "metadata.ownerReferences", ()))
        states = [
            {"name": container["name"], "ready": not is_job} for container in spec["containers"]
        ]
        status = {"phase": "Succeeded" if is_job else "Running", "containerStatuses": states}
        cluster.control_plane.set_status(ref, status | _condition("Ready"))
        return True

    def _expose(self, service: Document) -> bool:
        ref, spec = Ref.of(service), service["spec"]
        if spec["type"] == "LoadBalancer":
            status = {"loadBalancer": {"ingress": [{"ip": _ANY_ADDRESS}]}}
            self._cluster.control_plane.set_status(ref, status)
        # Helm's Services get no endpoints, or the API server would dial an aggregated API.
        release = dig(service, ("metadata", "annotations", "meta.helm.sh/release-name"))
        if "selector" in spec and not release:
            subsets = [{"addresses": [{"ip": _ANY_ADDRESS}]}]
            self._cluster.api.apply(
                manifest(ref._replace(kind="Endpoints"), subsets=subsets), "lab"
            )
        return True

    def _operate(self, document: Document) -> bool:
        self._cluster.operate(document)
        ref = Ref.of(document)
        if condition := _OPERATED[ref[:2]]:
            # CDI's CRD has no status subresource.
            self._cluster.api.patch(
                ref, {"status": _condition(condition)}, "" if ref.kind == "CDI" else "status"
            )
        return True


def _condition(kind: str) -> Document:
    words = {"reason": "Lab", "message": "reported by the lab", "lastTransitionTime": timestamp()}
    return {"conditions": [{"type": kind, "status": "True", **words}]}
