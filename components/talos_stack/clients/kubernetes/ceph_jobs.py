"""Runs `ceph` commands in a Job, since Rook has no resource that takes an OSD out."""

import hashlib

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.namespaces import CEPH_NAMESPACE
from talos_stack.common.waiting import NotYet

_JOBS = Ref("batch/v1", "Job", "", CEPH_NAMESPACE)
_OPERATOR = Ref("apps/v1", "Deployment", "rook-ceph-operator", CEPH_NAMESPACE)
_FOR_NODE = "talos-stack/node"
# Rook's image has a script that writes the client's configuration from these two mounts.
_PROLOGUE = "set -euo pipefail", "/usr/local/bin/toolbox.sh --skip-watch"
_SECRET, _ENDPOINTS = "rook-ceph-mon", "rook-ceph-mon-endpoints"


def run(api: KubernetesApi, cluster: Document, node: str, purpose: str, *lines: str) -> None:
    """Raises `NotYet` until the Job has succeeded. A node has one Job at a time."""
    script = "\n".join((*_PROLOGUE, *lines))
    digest = hashlib.sha256(f"{node} {script}".encode()).hexdigest()[:10]
    ref = _JOBS._replace(name=f"talos-stack-{digest}")
    if (job := api.get(ref)) is None:
        clear(api, node)
        spec = {"backoffLimit": 2, "template": {"spec": _pod(api, cluster, script)}}
        job = api.apply(manifest(ref, labels={_FOR_NODE: node}, spec=spec), "talos-stack")
    ends = {
        condition["type"]: condition
        for condition in dig(job, "status.conditions", ())
        if condition["status"] == "True"
    }
    if "Failed" in ends:
        cause = _termination_message(api, job) or ends["Failed"].get(
            "message", "no cause was given"
        )
        # The Job is deleted, so that the next run tries again.
        clear(api, node)
        raise StackError(f"Ceph could not {purpose}: {cause}")
    if "Complete" not in ends:
        raise NotYet(f"Ceph has yet to {purpose} (see the log of {ref})")


def clear(api: KubernetesApi, node: str) -> None:
    for job in api.list(_JOBS, labelSelector=f"{_FOR_NODE}={node}"):
        # By default, a deleted Job leaves its pod running.
        api.delete(Ref.of(job), propagationPolicy="Background")


def _termination_message(api: KubernetesApi, job: Document) -> str:
    selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
    for pod in api.list(Ref("v1", "Pod", "", CEPH_NAMESPACE), labelSelector=selector):
        for container in dig(pod, "status.containerStatuses", ()):
            if words := dig(container, "state.terminated.message", "").strip():
                return str(words.splitlines()[-1])
    return ""


def _pod(api: KubernetesApi, cluster: Document, script: str) -> Document:
    # The operator's own image follows the user's version and mirror.
    if (operator := dig(api.get(_OPERATOR), "spec.template.spec")) is None:
        raise StackError(f"Ceph cannot be changed without Rook's operator, the {_OPERATOR}.")
    keyring = {"secretName": _SECRET, "items": [{"key": "ceph-secret", "path": "secret.keyring"}]}
    endpoints = {"name": _ENDPOINTS, "items": [{"key": "data", "path": "mon-endpoints"}]}
    mounted: dict[str, Document] = {
        "/etc/ceph": {"name": "written", "emptyDir": {}},
        "/etc/rook": {"name": "endpoints", "configMap": endpoints},
        "/var/lib/rook-ceph-mon": {"name": "keyring", "secret": keyring},
    }
    user = {"secretKeyRef": {"name": _SECRET, "key": "ceph-username"}}
    container = {
        "name": "ceph",
        "image": operator["containers"][0]["image"],
        "command": ["bash", "-c", script],
        "env": [{"name": "ROOK_CEPH_USERNAME", "valueFrom": user}],
        "volumeMounts": [
            {"name": volume["name"], "mountPath": path} for path, volume in mounted.items()
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "imagePullSecrets": operator.get("imagePullSecrets", []),
        "tolerations": dig(cluster, "spec.placement.all.tolerations", []),
        "containers": [container],
        "volumes": list(mounted.values()),
    }
