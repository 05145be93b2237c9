"""MetalLB: hands out and announces service addresses."""

from collections.abc import Iterator

from talos_stack.addons.base import ChartAddon
from talos_stack.addons.install import Install, Object, Secrets, Step
from talos_stack.addons.workloads import tolerations
from talos_stack.documents import Document, present
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.pins import Chart
from talos_stack.references import Computed, Pending, address_of
from talos_stack.settings.addresses import PURPOSE_LABEL, AddressPlan
from talos_stack.settings.needs import Needs, Port
from talos_stack.settings.routing import Bgp, Layer2, Peering
from talos_stack.settings.stack import StackSettings

NAMESPACE = "metallb-system"
_PASSWORD = "bgp-password"


class Metallb(ChartAddon):
    """Hands out and announces service addresses, instead of Cilium."""

    chart = Chart("metallb", "0.16.1", "https://metallb.github.io/metallb")

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(
            requires={"istio": "Cilium's Gateway takes its address from Cilium alone"}
            if stack.cni == "cilium" or "flannel" in stack.addons
            else {},
            namespaces={NAMESPACE: "privileged"},
            ports=(Port("metallb-tcp", "tcp", (7946,)), Port("metallb-udp", "udp", (7946,))),
        )

    def install(self, stack: StackSettings) -> Install:
        routing = stack.site.routing(stack)
        first: list[Step] = [self.release(NAMESPACE, values(stack))]
        documents = list(pools(stack.address_plan))
        if isinstance(routing, Layer2):
            documents.append(_object("L2Advertisement", "services", {}))
        if isinstance(routing, Bgp):
            documents.append(_object("BGPAdvertisement", "services", {}))
            for index in range(routing.peer_count):
                spec = Computed(peer, index, routing.peering)
                documents.append(_object("BGPPeer", f"router-{index + 1}", spec, "v1beta2"))
            if routing.password is not None:
                secret = {f"{NAMESPACE}/{_PASSWORD}": {"password": routing.password}}
                first.append(Secrets(secret, "kubernetes.io/basic-auth"))
        return Install(*first, *(Object(one, after=first) for one in documents))


def _object(kind: str, name: str, spec: object, version: str = "v1beta1") -> Document:
    return manifest(Ref(f"metallb.io/{version}", kind, name, NAMESPACE), spec=spec)


def values(stack: StackSettings) -> Document:
    # The speaker's own BGP does all that we need, with no FRR beside it.
    return {"frrk8s": {"enabled": False}, "speaker": {"tolerations": tolerations(stack)}}


def pools(plan: AddressPlan) -> Iterator[Document]:
    for purpose, service in plan.pooled.items():
        only = {
            "priority": 1,
            "namespaces": [service.namespace],
            "serviceSelectors": [{"matchLabels": dict(service.labels) or {PURPOSE_LABEL: purpose}}],
        }
        address = Pending(address_of(purpose), "/32")
        spec = {"addresses": [address], "serviceAllocation": only}
        yield _object("IPAddressPool", f"reserved-{purpose}", spec)
    if plan.shared:
        ranges = [f"{part.first}-{part.last}" for part in plan.shared]
        yield _object("IPAddressPool", "shared", {"addresses": ranges})


def peer(index: int, peering: Peering) -> Document:
    address, asn = peering.peers[index]
    password = {"name": _PASSWORD, "namespace": NAMESPACE}
    return present(
        myASN=peering.local_asn,
        peerASN=asn,
        peerAddress=address,
        ebgpMultiHop=peering.multihop,
        passwordSecret=password if peering.has_password else None,
    )
