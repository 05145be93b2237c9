"""Keeps pods from the site's metadata service. The cloud's own controllers still reach it."""

from talos_stack.addons import flannel
from talos_stack.addons.base import Addon
from talos_stack.addons.cilium import CLUSTER_POLICY
from talos_stack.addons.install import Install, Object
from talos_stack.addons.workloads import network_policy
from talos_stack.common.documents import Document, merge
from talos_stack.common.manifests import manifest
from talos_stack.common.namespaces import SYSTEM
from talos_stack.settings.needs import Needs
from talos_stack.settings.stack import StackSettings

_NAME = "deny-metadata"


class MetadataShield(Addon):
    """Keeps pods from the site's metadata service. The user's own workloads wait for it."""

    has_settings = False

    @classmethod
    def is_implied(cls, stack: StackSettings) -> bool:
        return bool(stack.site.metadata_addresses)

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(after=("cilium", "flannel"))

    def install(self, stack: StackSettings) -> Install:
        ranges = [f"{address}/32" for address in stack.site.metadata_addresses]
        if stack.cni == "cilium":
            return Install(Object(everywhere(ranges)))
        if "flannel" in stack.addons:
            return Install(Object(before_other_policies(ranges)))
        # With an unknown pod network, the only option is a NetworkPolicy in each known namespace.
        namespaces = sorted({"default", *stack.namespaces} - {SYSTEM})
        return Install(*(Object(within(name, ranges)) for name in namespaces))


def everywhere(ranges: list[str]) -> Document:
    outside = {"key": "io.kubernetes.pod.namespace", "operator": "NotIn", "values": [SYSTEM]}
    # Without Exists, this would also select the Gateway's proxy, which is in no namespace.
    pods = [outside, {"key": outside["key"], "operator": "Exists"}]
    spec = {
        "endpointSelector": {"matchExpressions": pods},
        "enableDefaultDeny": {"egress": False, "ingress": False},
        "egressDeny": [{"toCIDR": ranges}],
    }
    return manifest(CLUSTER_POLICY._replace(name=_NAME), spec=spec)


def before_other_policies(ranges: list[str]) -> Document:
    """This policy only denies. Every other connection is left to the user's own policies."""
    outside = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [SYSTEM]}
    spec = {
        "tier": "Admin",
        "priority": 0,
        "subject": {"namespaces": {"matchExpressions": [outside]}},
        "egress": [{"name": _NAME, "action": "Deny", "to": [{"networks": ranges}]}],
    }
    return manifest(flannel.CLUSTER_POLICY._replace(name=_NAME), spec=spec)


def within(namespace: str, ranges: list[str]) -> Document:
    allowed = [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ranges}}]
    # Policies add up, so this one would undo a pod's own, stricter one.
    others = {"matchExpressions": [{"key": "talos-stack/own-egress", "operator": "DoesNotExist"}]}
    policy = network_policy(_NAME, namespace, {}, egress=[{"to": allowed}])
    return merge(policy, {"spec": {"podSelector": others}})
