"""Cilium: the pod network, with no kube-proxy, and the announcer of service addresses."""

from collections.abc import Iterator

from talos_stack.addons import cilium_values
from talos_stack.addons.base import ChartAddon
from talos_stack.addons.checks import Check
from talos_stack.addons.health.bgp import cilium_sessions
from talos_stack.addons.install import Crds, Install, Object, Secrets, Step
from talos_stack.common.documents import Document, nest, without_empty
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.namespaces import SYSTEM
from talos_stack.references import Computed, Pending, address_of
from talos_stack.settings.addresses import KUBEPRISM_PORT, NO_LOAD_BALANCERS, AddressPlan
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Chart, UpgradeRule
from talos_stack.settings.problems import Problem
from talos_stack.settings.routing import MULTIHOP_TTL, Bgp, Layer2, Peering, Routed, Routing
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.versions import KUBERNETES, WorksWith

CLUSTER_POLICY = Ref("cilium.io/v2", "CiliumClusterwideNetworkPolicy")
_PASSWORD = "cilium-bgp-password"
_ROUTERS = "routers"
_ADVERTISED = {"advertise": "services"}
_NAME = "io.kubernetes.service.name"
# Cilium itself ignores this label.
_ANNOUNCING_NODES = {"matchExpressions": [{"key": NO_LOAD_BALANCERS, "operator": "DoesNotExist"}]}
# The chart's own lists, less SYS_MODULE, which Talos grants to no workload.
_CAPABILITIES = {
    "ciliumAgent": [
        *("CHOWN", "KILL", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "SYS_ADMIN", "SYS_RESOURCE"),
        *("DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID", "SYSLOG"),
    ],
    "cleanCiliumState": ["NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"],
}


class Cilium(ChartAddon):
    """The pod network, service addresses and the Gateway's proxy. See `cluster.cni`."""

    chart = Chart("cilium", "1.20.3", "https://helm.cilium.io")
    upgrade_rule = UpgradeRule("Cilium", goes_back="minor")
    works_with = (
        WorksWith(
            "gatewayApi",
            "its Gateway controller needs v1 of TLSRoute and ReferenceGrant",
            oldest="1.5",
            since="1.20",
            when=lambda stack: stack.has_gateway and "istio" not in stack.addons,
        ),
        WorksWith(
            KUBERNETES,
            "it is tested on no other",
            oldest="1.33",
            newest="1.36",
            since="1.20",
            until="1.20",
            warning=True,
        ),
    )
    provides = ("podNetwork", "gatewayProxy")

    @classmethod
    def is_implied(cls, stack: StackSettings) -> bool:
        return stack.cni == "cilium"

    def needs(self, stack: StackSettings) -> Needs:
        given = self.chart_values("addons.cilium")
        # With BPF masquerading, pods cannot reach the host's resolver, and CoreDNS would fail.
        host_dns = {"forwardKubeDNSToHost": not given.is_on("bpf.masquerade")}
        return Needs(
            after=("gatewayApi", "prometheusCrds"),
            foundation=True,
            talos_patches=(
                {"cluster": {"network": {"cni": {"name": "none"}}, "proxy": {"disabled": True}}},
                {"machine": {"features": {"hostDNS": host_dns}}},
            ),
            namespaces={SYSTEM: "privileged"},
            ports=tuple(cilium_values.ports(given)),
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        if self.chart.at(self.version).numbers < (1, 18) and "metallb" not in stack.addons:
            what = "is too old for the stack's address pools and BGP objects, of cilium.io/v2"
            yield Problem("addons.cilium.version", self.version, what, "use 1.18.0 or later.")
        if self.values:
            final = self.chart_values("addons.cilium", self._our_values(stack))
            yield from cilium_values.problems(final, stack, _routing(stack))

    def _our_values(self, stack: StackSettings) -> Document:
        return values(stack, _routing(stack)) | cilium_values.native_routing(stack, self.values)

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        if "metallb" not in stack.addons and isinstance(stack.site.routing(stack), Bgp):
            reports = self.chart_values("addons.cilium").is_on(
                "bgpControlPlane.statusReport.enabled", True
            )
            yield Check("BGP sessions", lambda cluster: cilium_sessions(cluster, reports))

    def install(self, stack: StackSettings) -> Install:
        announces, routing = "metallb" not in stack.addons, _routing(stack)
        release = self.release(SYSTEM, self._our_values(stack))
        documents = list(pools(stack.address_plan)) if announces else []
        first: list[Step] = []
        if isinstance(routing, Layer2):
            documents += layer2()
        if isinstance(routing, Bgp):
            documents += bgp(routing.peering)
            if routing.password is not None:
                first.append(Secrets({f"{SYSTEM}/{_PASSWORD}": {"password": routing.password}}))
        # On one or two nodes, Helm's wait ends before any pod is ready.
        first.append(Crds("cilium", [CLUSTER_POLICY, *map(Ref.of, documents)], after=[release]))
        objects = (Object(document, after=first) for document in documents)
        return Install(*first, *objects, pods_wait_for=release)


def _routing(stack: StackSettings) -> Routing:
    return Routed() if "metallb" in stack.addons else stack.site.routing(stack)


def values(stack: StackSettings, routing: Routing) -> Document:
    addons, domain = stack.addons, stack.own_dns_domain
    return {
        "ipam": {"mode": "kubernetes"},
        "kubeProxyReplacement": True,
        "k8sServiceHost": "localhost",
        "k8sServicePort": KUBEPRISM_PORT,
        "cgroup": {"autoMount": {"enabled": False}, "hostRoot": "/sys/fs/cgroup"},
        "securityContext": {"capabilities": _CAPABILITIES},
        "bgpControlPlane": {"enabled": isinstance(routing, Bgp)},
        "l2announcements": {"enabled": isinstance(routing, Layer2)},
        "defaultLBServiceIPAM": "none" if "metallb" in addons else "lbipam",
        "cni": {"exclusive": "multus" not in addons},
        # Sidecars and virtual machines need their traffic to leave the pod's socket unchanged.
        "socketLB": {"hostNamespaceOnly": "istio" in addons or "kubevirt" in addons},
        "gatewayAPI": {
            "enabled": "istio" not in addons,
            "enableAlpn": True,
            "enableAppProtocol": True,
            "gatewayClass": {"create": "false" if "istio" in addons else "true"},
        },
        # Without these, a changed setting reaches no running pod.
        "rollOutCiliumPods": True,
        "envoy": {"rollOutPods": True},
        "operator": {"rollOutPods": True, "replicas": min(2, len(stack.nodes))},
        **({"ipv6": {"enabled": True}} if stack.pod_cidr.v6 else {}),
        **(nest(("hubble", "peerService", "clusterDomain"), domain) if domain else {}),
    }


def pools(plan: AddressPlan) -> Iterator[Document]:
    """A pool of one address for each purpose, open to its Service alone, and one for the rest."""

    def pool(name: str, **spec: object) -> Document:
        return manifest(Ref("cilium.io/v2", "CiliumLoadBalancerIPPool", name), spec=spec)

    for purpose, service in plan.pooled.items():
        only = {"io.kubernetes.service.namespace": service.namespace, _NAME: service.name}
        block = {"start": address_of(purpose), "stop": address_of(purpose)}
        yield pool(f"reserved-{purpose}", blocks=[block], serviceSelector={"matchLabels": only})
    if plan.shared:
        blocks = [{"start": str(part.first), "stop": str(part.last)} for part in plan.shared]
        # A chart's Service asks for no address, and so would take the first that is free.
        charts = sorted(service.name for service in plan.services.values() if service.labels)
        others = {"matchExpressions": [{"key": _NAME, "operator": "NotIn", "values": charts}]}
        yield pool(
            "shared", **without_empty(blocks=blocks, serviceSelector=others if charts else None)
        )


def layer2() -> list[Document]:
    policy = Ref("cilium.io/v2alpha1", "CiliumL2AnnouncementPolicy", "services")
    return [manifest(policy, spec={"loadBalancerIPs": True, "nodeSelector": _ANNOUNCING_NODES})]


def bgp_cluster(peering: Peering) -> Document:
    peers = [
        {"name": peer, "peerAddress": peer, "peerASN": asn, "peerConfigRef": {"name": _ROUTERS}}
        for peer, asn in peering.peers
    ]
    instance = {"name": "services", "localASN": peering.local_asn, "peers": peers}
    return {"nodeSelector": _ANNOUNCING_NODES, "bgpInstances": [instance]}


def bgp_peer(peering: Peering) -> Document:
    family = {"afi": "ipv4", "safi": "unicast", "advertisements": {"matchLabels": _ADVERTISED}}
    return without_empty(
        families=[family],
        ebgpMultihop=MULTIHOP_TTL if peering.multihop else None,
        authSecretRef=_PASSWORD if peering.has_password else None,
    )


def bgp(peering: Peering | Pending) -> list[Document]:
    def ref(kind: str, name: str) -> Ref:
        return Ref("cilium.io/v2", f"CiliumBGP{kind}", name)

    # With no selector, nothing is announced. This one matches every Service.
    everything = {"matchExpressions": [{"key": "talos-stack/never", "operator": "DoesNotExist"}]}
    services = {
        "advertisementType": "Service",
        "service": {"addresses": ["LoadBalancerIP"]},
        "selector": everything,
    }
    return [
        manifest(
            ref("Advertisement", "services"),
            labels=_ADVERTISED,
            spec={"advertisements": [services]},
        ),
        manifest(ref("PeerConfig", _ROUTERS), spec=Computed(bgp_peer, peering)),
        manifest(ref("ClusterConfig", "services"), spec=Computed(bgp_cluster, peering)),
    ]
