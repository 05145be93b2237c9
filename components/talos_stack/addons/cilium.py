"""Cilium: the pod network, with no kube-proxy, and the announcer of service addresses."""

from collections.abc import Iterator, Mapping

import pulumi

from talos_stack import pins
from talos_stack.addons.platform import Installation
from talos_stack.documents import Document, nest, present
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.kubernetes.providers import ServedKinds
from talos_stack.settings.addons.base import SYSTEM
from talos_stack.settings.addons.network import Cilium
from talos_stack.settings.addresses import AddressPlan
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.routing import MULTIHOP_TTL, Bgp, Layer2, Peering, Routed, Routing
from talos_stack.talos.patches import KUBEPRISM_PORT, NO_LOAD_BALANCERS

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
        "defaultLBServiceIPAM": "none" if addons.metallb else "lbipam",
        "cni": {"exclusive": not addons.multus},
        # Sidecars and virtual machines need their traffic to leave the pod's socket unchanged.
        "socketLB": {"hostNamespaceOnly": bool(addons.istio or addons.kubevirt)},
        "gatewayAPI": {
            "enabled": not addons.istio,
            "enableAlpn": True,
            "enableAppProtocol": True,
            "gatewayClass": {"create": "false" if addons.istio else "true"},
        },
        # Else a changed setting reaches no running pod.
        "rollOutCiliumPods": True,
        "envoy": {"rollOutPods": True},
        "operator": {"rollOutPods": True, "replicas": min(2, len(stack.nodes))},
        **({"ipv6": {"enabled": True}} if stack.pod_cidr.v6 else {}),
        **(nest(("hubble", "peerService", "clusterDomain"), domain) if domain else {}),
    }


def pools(plan: AddressPlan, addresses: Mapping[str, pulumi.Input[str]]) -> Iterator[Document]:
    """A pool of one address for each purpose, open to its Service alone, and one for the rest."""

    def pool(name: str, **spec: object) -> Document:
        return manifest(Ref("cilium.io/v2", "CiliumLoadBalancerIPPool", name), spec=spec)

    for purpose, service in plan.pooled.items():
        only = {"io.kubernetes.service.namespace": service.namespace, _NAME: service.name}
        block = {"start": addresses[purpose], "stop": addresses[purpose]}
        yield pool(f"reserved-{purpose}", blocks=[block], serviceSelector={"matchLabels": only})
    if plan.shared:
        blocks = [{"start": str(part.first), "stop": str(part.last)} for part in plan.shared]
        # A chart's Service asks for no address, and so would take the first that is free.
        charts = sorted(service.name for service in plan.services.values() if service.labels)
        others = {"matchExpressions": [{"key": _NAME, "operator": "NotIn", "values": charts}]}
        yield pool("shared", **present(blocks=blocks, serviceSelector=others if charts else None))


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
    return present(
        families=[family],
        ebgpMultihop=MULTIHOP_TTL if peering.multihop else None,
        authSecretRef=_PASSWORD if peering.has_password else None,
    )


def bgp(peering: pulumi.Output[Peering]) -> list[Document]:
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
        manifest(ref("PeerConfig", _ROUTERS), spec=peering.apply(bgp_peer)),
        manifest(ref("ClusterConfig", "services"), spec=peering.apply(bgp_cluster)),
    ]


def install(settings: Cilium, addon: Installation) -> None:
    stack = addon.stack
    routing = Routed() if stack.addons.metallb else addon.outside.site.routing()
    release = addon.release(pins.CILIUM, SYSTEM, values(stack, routing), settings)
    addon.groundwork = release

    first: list[pulumi.Resource] = []
    documents = (
        [] if stack.addons.metallb else [*pools(stack.address_plan, addon.outside.addresses)]
    )
    if isinstance(routing, Layer2):
        documents += layer2()
    if isinstance(routing, Bgp):
        documents += bgp(routing.peering)
        if routing.password is not None:
            first.append(addon.secrets({f"{SYSTEM}/{_PASSWORD}": {"password": routing.password}}))

    # On one or two nodes, Helm's wait ends before any pod is ready.
    kinds = [CLUSTER_POLICY, *map(Ref.of, documents)]
    served = ServedKinds("cilium", kinds, addon.connection, addon.after(release))
    for document in documents:
        addon.apply(document, served, *first)
