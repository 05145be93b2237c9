"""Talos installs Flannel itself. This adds what Flannel lacks: NetworkPolicy enforcement."""

from collections.abc import Iterator

from pydantic import Field

from talos_stack.addons.base import Addon, PinnedVersion
from talos_stack.addons.install import Bundle, Install, Object, Step
from talos_stack.addons.lists import joined
from talos_stack.addons.workloads import workload
from talos_stack.common.documents import Document, without_empty
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.namespaces import SYSTEM
from talos_stack.settings.named_secrets import Values
from talos_stack.settings.needs import FLANNEL_TUNNEL, Needs
from talos_stack.settings.pins import Image, Manifest
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings

IMAGE = Image("registry.k8s.io/networking/kube-network-policies", "v1.1.1")
POLICY_API = Manifest(
    "kubernetes-sigs/network-policy-api",
    "v0.2.0",
    "config/crd/standard/policy.networking.k8s.io_clusternetworkpolicies.yaml",
)
CLUSTER_POLICY = Ref("policy.networking.k8s.io/v1alpha2", "ClusterNetworkPolicy")
_NAME = "kube-network-policies"
_RBAC = "rbac.authorization.k8s.io"


class Flannel(Addon):
    """Talos's own Flannel and kube-proxy instead of Cilium, for life, with NetworkPolicies."""

    pins = (("version", IMAGE),)
    provides = ("podNetwork", "gatewayProxy")

    version: PinnedVersion | None = None
    """The release of kube-network-policies, which enforces NetworkPolicies beside Flannel."""
    values: Values = Field(default_factory=dict)
    """Merged last into Talos's `cluster.network.cni.flannel`."""

    def needs(self, stack: StackSettings) -> Needs:
        # Otherwise the tunnel takes the default route's link, which may be the public one.
        subnets = (
            subnet for node in stack.control_planes[:1] for subnet in stack.site.subnets(node)
        )
        reachable = [f"--iface-can-reach={subnet[1]}" for subnet in subnets if subnet.version == 4]
        cni = {
            "name": "flannel",
            "flannel": joined(without_empty(extraArgs=reachable), self.values),
        }
        for_gateway = {
            "metallb": "Flannel hands out no service addresses",
            "istio": "Flannel has no Gateway",
        }
        return Needs(
            foundation=True,
            requires=for_gateway if stack.has_gateway else {},
            namespaces={SYSTEM: "privileged"},
            talos_patches=({"cluster": {"network": {"cni": cni}}},),
            ports=(FLANNEL_TUNNEL,),
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        if stack.site.metadata_addresses and IMAGE.at(self.version).numbers < (1,):
            what = "is too old for the policy that keeps pods from the metadata service"
            yield Problem("addons.flannel.version", self.version, what, "use 1.0.0 or later.")

    def install(self, stack: StackSettings) -> Install:
        # Only a ClusterNetworkPolicy can deny the metadata service without allowing the rest.
        cluster_wide = bool(stack.site.metadata_addresses)
        first: list[Step] = [Object(document) for document in permissions(cluster_wide)]
        first += [Bundle("network-policy-api", POLICY_API)] if cluster_wide else []
        return Install(Object(enforcer(self, cluster_wide), after=first))


def permissions(cluster_wide: bool) -> list[Document]:
    read = ["get", "list", "watch"]
    rules = [
        {"apiGroups": [""], "resources": ["pods", "nodes", "namespaces"], "verbs": read},
        {"apiGroups": ["networking.k8s.io"], "resources": ["networkpolicies"], "verbs": read},
    ]
    if cluster_wide:
        group = CLUSTER_POLICY.group
        rules.append({"apiGroups": [group], "resources": ["clusternetworkpolicies"], "verbs": read})
    return [
        manifest(Ref("v1", "ServiceAccount", _NAME, SYSTEM)),
        manifest(Ref(f"{_RBAC}/v1", "ClusterRole", _NAME), rules=rules),
        manifest(
            Ref(f"{_RBAC}/v1", "ClusterRoleBinding", _NAME),
            roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": _NAME},
            subjects=[{"kind": "ServiceAccount", "name": _NAME, "namespace": SYSTEM}],
        ),
    ]


def enforcer(settings: Flannel, cluster_wide: bool) -> Document:
    container = {
        "name": _NAME,
        "image": f"{IMAGE.at(settings.version)}{'-npa-v1alpha2' if cluster_wide else ''}",
        "command": ["/bin/netpol", "--hostname-override=$(NODE)"],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "resources": {"requests": {"cpu": "100m", "memory": "50Mi"}},
        "securityContext": {"privileged": True},
    }
    pod = {
        "serviceAccountName": _NAME,
        "hostNetwork": True,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    }
    return workload("DaemonSet", _NAME, SYSTEM, pod)
