"""Keeps pods from the site's metadata service. The cloud's own controllers still reach it."""

from talos_stack.addons.cilium import CLUSTER_POLICY
from talos_stack.addons.platform import Installation
from talos_stack.addons.workloads import network_policy
from talos_stack.documents import Document, merge
from talos_stack.kubernetes.manifests import manifest
from talos_stack.settings.addons.base import SYSTEM
from talos_stack.settings.addons.network import MetadataShield

_NAME = "deny-metadata"


def everywhere(ranges: list[str]) -> Document:
    outside = {"key": "io.kubernetes.pod.namespace", "operator": "NotIn", "values": [SYSTEM]}
    # Without Exists, it would also select the Gateway's proxy, which is in no namespace.
    pods = [outside, {"key": outside["key"], "operator": "Exists"}]
    spec = {
        "endpointSelector": {"matchExpressions": pods},
        "enableDefaultDeny": {"egress": False, "ingress": False},
        "egressDeny": [{"toCIDR": ranges}],
    }
    return manifest(CLUSTER_POLICY._replace(name=_NAME), spec=spec)


def within(namespace: str, ranges: list[str]) -> Document:
    allowed = [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ranges}}]
    # Policies add up, so this one would undo a pod's own, stricter one.
    others = {"matchExpressions": [{"key": "talos-stack/own-egress", "operator": "DoesNotExist"}]}
    policy = network_policy(_NAME, namespace, {}, egress=[{"to": allowed}])
    return merge(policy, {"spec": {"podSelector": others}})


def install(_: MetadataShield, addon: Installation) -> None:
    ranges = [f"{address}/32" for address in addon.stack.site.metadata_addresses]
    if addon.stack.cni == "cilium":
        addon.apply(everywhere(ranges))
        return
    # Kubernetes's own policies end at a namespace, so this covers those that the stack knows.
    addon.apply(within("default", ranges))
    for name, namespace in addon.namespaces.items():
        if name not in (SYSTEM, "default"):
            addon.apply(within(name, ranges), namespace)
