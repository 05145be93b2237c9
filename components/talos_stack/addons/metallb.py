"""MetalLB: hands out and announces service addresses."""

from collections.abc import Iterator
from ipaddress import ip_network

from talos_stack.addons.base import ChartAddon
from talos_stack.addons.chart_values import ChartValues, Expected, Listener
from talos_stack.addons.checks import Check
from talos_stack.addons.health.bgp import metallb_sessions
from talos_stack.addons.install import Install, Object, Secrets, Step
from talos_stack.addons.kube_prometheus_stack import prometheus_account
from talos_stack.addons.workloads import tolerations
from talos_stack.common.documents import Document, without_empty
from talos_stack.common.manifests import Ref, manifest
from talos_stack.references import Computed, Pending, address_of
from talos_stack.settings.addresses import PURPOSE_LABEL, AddressPlan
from talos_stack.settings.needs import Needs, Port
from talos_stack.settings.pins import Chart
from talos_stack.settings.problems import Problem
from talos_stack.settings.routing import Bgp, Layer2, Peering
from talos_stack.settings.stack import StackSettings

NAMESPACE = "metallb-system"
_PASSWORD = "bgp-password"
_BFD_PORTS, _FRR_K8S_WEBHOOK_PORT, _FRR_K8S_METRICS_PORTS = (3784, 3785, 4784), 19443, (9140, 9141)
_MEMBERLIST = Listener("speaker.memberlist.mlBindPort", 7946, {"speaker.memberlist.enabled": True})
_METRICS = (
    Listener("prometheus.metricsPort", 9120),
    Listener("speaker.frr.metricsPort", 9121, {"speaker.frr.enabled": False}),
)
_MONITORS = ("prometheus.serviceMonitor.enabled", "prometheus.podMonitor.enabled")
_EXPECTED = (
    Expected("controller.enabled", True, "leaves nothing that hands out addresses"),
    Expected("crds.enabled", True, "removes the CRDs of the stack's address pools"),
    Expected(
        "loadBalancerClass", "", "has MetalLB ignore the stack's Services, which name no class"
    ),
)
# The chart refuses to render with both values of a pair.
_EXCLUSIVE = (
    _MONITORS,
    ("speaker.frr.enabled", "frrk8s.enabled"),
    ("speaker.frr.enabled", "frrk8s.external"),
    ("frrk8s.external", "frrk8s.enabled"),
)


class Metallb(ChartAddon):
    """Hands out and announces service addresses, instead of Cilium."""

    chart = Chart("metallb", "0.16.1", "https://metallb.github.io/metallb")

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(
            requires={"istio": "Cilium's Gateway takes its address from Cilium alone"}
            if stack.cni == "cilium" or "flannel" in stack.addons
            else {},
            namespaces={NAMESPACE: "privileged"},
            ports=tuple(_ports(self.chart_values("addons.metallb"), stack)),
        )

    def _our_values(self, stack: StackSettings) -> Document:
        is_scraped = any(map(self.chart_values("addons.metallb").is_on, _MONITORS))
        account = prometheus_account(stack) if is_scraped else None
        return values(stack) | without_empty(prometheus=account)

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        final = self.chart_values("addons.metallb", self._our_values(stack))
        yield from final.invalid_ports([_MEMBERLIST, *_METRICS])
        yield from final.departures(_EXPECTED)
        if isinstance(stack.site.routing(stack), Bgp | Layer2):
            harm = "leaves nothing that announces the service addresses"
            yield from final.departures([Expected("speaker.enabled", True, harm)])
        for first, second in _EXCLUSIVE:
            if final.is_on(first) and final.is_on(second):
                yield final.problem(first, f"cannot stand beside {second}", "keep one of the two.")
        path = "speaker.memberlist.enabled"
        if not final.is_on(path, True) and final.is_on("speaker.nodeSelector"):
            yield final.problem(path, "cannot stand beside speaker.nodeSelector")
        has_account = final.is_on("prometheus.serviceAccount") and final.is_on(
            "prometheus.namespace"
        )
        if final.is_on("prometheus.rbacPrometheus", True) and not has_account:
            fix = "set prometheus.serviceAccount and prometheus.namespace to those of Prometheus."
            for path in filter(final.is_on, _MONITORS):
                yield final.problem(path, "needs to know who Prometheus is", fix)

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        if isinstance(stack.site.routing(stack), Bgp):
            yield Check("BGP sessions", lambda cluster: metallb_sessions(cluster, NAMESPACE))

    def install(self, stack: StackSettings) -> Install:
        routing = stack.site.routing(stack)
        first: list[Step] = [self.release(NAMESPACE, self._our_values(stack))]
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
        return Install(*first, *(Object(document, after=first) for document in documents))


def _ports(given: ChartValues, stack: StackSettings) -> Iterator[Port]:
    yield from given.rule("metallb-tcp", "tcp", [_MEMBERLIST])
    yield from given.rule("metallb-udp", "udp", [_MEMBERLIST])
    has_frr_k8s = given.is_on("frrk8s.enabled")
    if given.asks_for("prometheus", "frr-k8s.prometheus", "speaker.frr.metricsPort"):
        also = _FRR_K8S_METRICS_PORTS if has_frr_k8s else ()
        yield from given.rule("metallb-metrics", "tcp", _METRICS, always=also)
    if has_frr_k8s:
        yield Port("metallb-webhook", "tcp", (_FRR_K8S_WEBHOOK_PORT,))
    if has_frr_k8s or given.is_on("speaker.frr.enabled"):
        # FRR dials the routers for BGP, but they send BFD's packets unasked.
        peering = getattr(stack.site.routing(stack), "peering", None)
        routers = peering.peers if isinstance(peering, Peering) else ()
        networks = tuple(ip_network(address) for address, _ in routers)
        yield Port("metallb-bfd", "udp", _BFD_PORTS, networks=networks)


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
    return without_empty(
        myASN=peering.local_asn,
        peerASN=asn,
        peerAddress=address,
        ebgpMultiHop=peering.multihop,
        passwordSecret=password if peering.has_password else None,
    )
