"""Parts of the manifests and values that several add-ons share."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from talos_stack.addons.lists import joined
from talos_stack.common.documents import Document, merge, without_empty
from talos_stack.common.manifests import Ref, manifest
from talos_stack.references import address_of
from talos_stack.settings.addresses import CONTROL_PLANE, PURPOSE_LABEL, ServiceRef
from talos_stack.settings.pools import Node
from talos_stack.settings.stack import StackSettings

SECCOMP = {"type": "RuntimeDefault"}
# What the PodSecurity level `restricted` asks of a container.
RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": SECCOMP,
}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def spread(stack: StackSettings, most: int = 2) -> int:
    """As many replicas as there are nodes for, up to `most`."""
    return min(most, len(stack.workload_nodes))


def tolerations(stack: StackSettings, also_on: Iterable[Node] = ()) -> list[Document]:
    """Admits a pod to every node that runs workloads, and to the given ones."""
    nodes = [*stack.workload_nodes, *also_on]
    taints = {(taint.key, taint.effect) for node in nodes for taint in node.pool.taints}
    if not stack.control_planes_run_workloads and any(node.is_control_plane for node in nodes):
        taints.add((CONTROL_PLANE, "NoSchedule"))
    return [{"key": key, "operator": "Exists", "effect": effect} for key, effect in sorted(taints)]


def labels_of(name: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": name}


def workload(
    kind: str,
    name: str,
    namespace: str,
    pod: Document,
    annotations: Mapping[str, Any] | None = None,
    overrides: Document | None = None,
    **spec: Any,
) -> Document:
    template = {
        "metadata": without_empty(labels=labels_of(name), annotations=annotations),
        "spec": pod,
    }
    spec |= {"selector": {"matchLabels": labels_of(name)}, "template": template}
    return manifest(Ref("apps/v1", kind, name, namespace), spec=joined(spec, overrides or {}))


def service(ref: ServiceRef, of: str, ports: list[Document], **spec: Any) -> Document:
    spec |= {"selector": labels_of(of), "ports": ports}
    return manifest(Ref("v1", "Service", ref.name, ref.namespace), spec=spec)


def claim(stack: StackSettings, purpose: str) -> Document:
    """The labels and annotations with which a Service gets its reserved address."""
    key = "metallb.io/loadBalancerIPs" if "metallb" in stack.addons else "lbipam.cilium.io/ips"
    annotations: Mapping[str, str] = {key: address_of(purpose)}
    if purpose in stack.address_plan.delegated:
        annotations = stack.site.service_annotations(stack, purpose)
    return {"labels": {PURPOSE_LABEL: purpose}, "annotations": annotations}


def published(stack: StackSettings, purpose: str, service: Document) -> Document:
    """The Service as a LoadBalancer on its reserved address."""
    return merge(service, {"metadata": claim(stack, purpose), "spec": {"type": "LoadBalancer"}})


def variables(**values: Any) -> list[Document]:
    return [{"name": name, "value": value} for name, value in values.items()]


def in_namespace(name: str) -> Document:
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


def network_policy(name: str, namespace: str, pods: Mapping[str, str], **rules: Any) -> Document:
    """`rules` are `ingress`, `egress` or both."""
    spec = {
        "podSelector": without_empty(matchLabels=pods),
        "policyTypes": list(map(str.title, rules)),
    }
    return manifest(
        Ref("networking.k8s.io/v1", "NetworkPolicy", name, namespace), spec=spec | rules
    )


def awaited(condition: str, seconds: int) -> dict[str, str]:
    """Annotations that have Pulumi wait for a custom resource, as it otherwise would not."""
    return {
        "pulumi.com/waitFor": f"condition={condition}",
        "pulumi.com/timeoutSeconds": str(seconds),
    }
