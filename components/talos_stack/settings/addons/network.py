"""Settings of the add-ons that carry traffic."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field

from talos_stack.documents import dig, merge, present
from talos_stack.settings.addons.base import (
    SYSTEM,
    Addon,
    ChartAddon,
    Needs,
    PinnedVersion,
    Port,
    WorkloadAddon,
)
from talos_stack.settings.addresses import INGRESS, ServiceRef
from talos_stack.settings.problems import Problem
from talos_stack.settings.values import Text

if TYPE_CHECKING:
    from talos_stack.settings.stack import StackSettings

GATEWAY = ServiceRef(namespace="gateway", name="public")
ANNOUNCERS = ("cilium", "metallb")
METALLB_NAMESPACE = "metallb-system"
ISTIO_NAMESPACE = "istio-system"
KUBEPRISM_PORT = 7445
FLANNEL_TUNNEL = Port("flannel", "udp", (4789,))


class GatewayApi(Addon):
    """The Gateway API's CRDs, from its experimental channel. They come with Cilium or Istio."""

    version: PinnedVersion | None = None
    """The release, instead of the pinned one."""
    manifest: Text | None = None
    """A URL or a local file to install from, instead of the release on GitHub."""

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs(foundation=True)


class Cilium(ChartAddon):
    """The pod network, service addresses and the Gateway's proxy. See `cluster.cni`."""

    def needs(self, stack: "StackSettings") -> Needs:
        # With BPF masquerading, pods cannot reach the host's resolver, and CoreDNS would fail.
        host_dns = {"forwardKubeDNSToHost": not dig(self.values, "bpf.masquerade")}
        return Needs(
            after=("gatewayApi",),
            foundation=True,
            talos_patches=(
                {"cluster": {"network": {"cni": {"name": "none"}}, "proxy": {"disabled": True}}},
                {"machine": {"features": {"hostDNS": host_dns}}},
            ),
            namespaces={SYSTEM: "privileged"},
            ports=(Port("cilium-tunnel", "udp", (8472,)), Port("cilium", "tcp", (4240, 4244))),
        )

    def problems(self, stack: "StackSettings") -> Iterator[Problem]:
        host = self.values.get("k8sServiceHost", "localhost")
        port = self.values.get("k8sServicePort", KUBEPRISM_PORT)
        if host in ("localhost", "127.0.0.1") and str(port) != str(KUBEPRISM_PORT):
            what = f"is not KubePrism's port, {KUBEPRISM_PORT}, so Cilium would never reach the API"
            yield Problem("addons.cilium.values.k8sServicePort", port, what, "remove it.")
        elif host not in ("localhost", "127.0.0.1", "auto") and str(port) == str(KUBEPRISM_PORT):
            what = "is not the node itself, where alone KubePrism listens"
            fix = "remove it, or set k8sServicePort to that host's port."
            yield Problem("addons.cilium.values.k8sServiceHost", host, what, fix)


class Flannel(Addon):
    """Talos's own Flannel and kube-proxy instead of Cilium, for life, with NetworkPolicies."""

    version: PinnedVersion | None = None
    """The release of kube-network-policies, which enforces NetworkPolicies beside Flannel."""
    values: dict[str, Any] = Field(default_factory=dict)
    """Merged last into Talos's `cluster.network.cni.flannel`."""

    def needs(self, stack: "StackSettings") -> Needs:
        # Else the tunnel takes the default route's link, which may be the public one.
        subnets = (one for node in stack.control_planes[:1] for one in stack.site.subnets(node))
        reachable = [f"--iface-can-reach={one[1]}" for one in subnets if one.version == 4]
        cni = {"name": "flannel", "flannel": merge(present(extraArgs=reachable), self.values)}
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


class Metallb(ChartAddon):
    """Hands out and announces service addresses, instead of Cilium."""

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs(
            requires={"istio": "Cilium's Gateway takes its address from Cilium alone"}
            if stack.cni == "cilium" or stack.addons.flannel
            else {},
            namespaces={METALLB_NAMESPACE: "privileged"},
            ports=(Port("metallb-tcp", "tcp", (7946,)), Port("metallb-udp", "udp", (7946,))),
        )


class Istio(ChartAddon):
    """Runs the Gateway's proxy, instead of Cilium. `values` are those of the chart `istiod`."""

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs(namespaces={ISTIO_NAMESPACE: "restricted"})


class Multus(WorkloadAddon):
    """More networks for a pod. Its main object is its DaemonSet."""

    manifest: Text | None = None
    """A URL or a local file to install from, instead of the release on GitHub."""

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs(namespaces={SYSTEM: "privileged"})


class Gateway(Addon):
    """The Gateway on the ingress address, in every stack that has addresses for services."""

    def needs(self, stack: "StackSettings") -> Needs:
        service = "{}-istio" if stack.addons.istio else "cilium-gateway-{}"
        return Needs(
            after=(*ANNOUNCERS, "istio", "certManager"),
            namespaces={GATEWAY.namespace: "restricted"},
            addresses={INGRESS: ServiceRef(GATEWAY.namespace, service.format(GATEWAY.name))},
            # Cilium's proxy runs on the host, behind Talos's firewall.
            ports=(Port("gateway", "tcp", (80, 443), "anyone"),),
        )


class MetadataShield(Addon):
    """Keeps pods from the site's metadata service. The user's own workloads wait for it."""

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs(after=("cilium",))
