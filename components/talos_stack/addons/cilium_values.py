"""What the stack reads from Cilium's values: the ports to open, and what cannot work."""

from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Network, ip_network
from typing import Any

from talos_stack.addons.chart_values import ChartValues, Expected, Listener, is_true
from talos_stack.common.documents import Document, dig, is_on, nest, texts_in, without_empty
from talos_stack.common.namespaces import SYSTEM
from talos_stack.settings.addresses import KUBEPRISM_PORT
from talos_stack.settings.firewall import port_range
from talos_stack.settings.needs import Port
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.problems import Problem, join_names
from talos_stack.settings.routing import Bgp, Layer2, Routing
from talos_stack.settings.stack import StackSettings

_HEALTH_PORT, _WIREGUARD_PORT, _VXLAN_PORT, _GENEVE_PORT = 4240, 51871, 8472, 6081
_HUBBLE = Listener("hubble.listenAddress", 4244, {"hubble.enabled": True})
_AGENT = (
    _HUBBLE,
    Listener("authentication.mutual.port", 4250, {"authentication.mutual.spire.enabled": False}),
    Listener("kubeProxyReplacementHealthzBindAddr", 0),
)
_METRICS_SECTIONS = ("prometheus", "operator.prometheus", "envoy.prometheus", "hubble.metrics")
_METRICS = (
    Listener("prometheus.port", 9962, {"prometheus.enabled": False}),
    Listener(
        "operator.prometheus.port",
        9963,
        {"operator.prometheus.enabled": True, "operator.hostNetwork": True},
    ),
    Listener("envoy.prometheus.port", 9964, {"envoy.prometheus.enabled": True}),
    Listener("hubble.metrics.port", 9965, {"hubble.metrics.enabled": False}),
    Listener("hubble.metrics.port", 9965, {"hubble.metrics.dynamic.enabled": False}),
)
_MESH = Listener(
    "clustermesh.apiserver.service.nodePort", 32379, {"clustermesh.useAPIServer": False}
)
_ON_HOST = {"ingressController.enabled": False, "ingressController.hostNetwork.enabled": False}
_INGRESS = (
    Listener("ingressController.hostNetwork.sharedListenerPort", 8080, _ON_HOST),
    Listener("ingressController.hostNetwork.httpPort", 0, _ON_HOST),
    Listener("ingressController.hostNetwork.httpsPort", 0, _ON_HOST),
    Listener("ingressController.hostNetwork.tlsPassthroughPort", 0, _ON_HOST),
)

_NO_NETWORK = "leaves the pods with no network"
_NO_CRDS = "leaves the cluster without Cilium's CRDs, for which the agents and the stack wait"
_NO_POLICIES = "turns off the NetworkPolicies that keep pods from dashboards and webhooks"
_ALWAYS = (
    Expected("agent", True, _NO_NETWORK),
    Expected("cni.install", True, _NO_NETWORK),
    Expected("ipv4.enabled", True, "leaves the pods with no IPv4, which the stack's addresses use"),
    Expected("operator.enabled", True, _NO_CRDS),
    Expected("operator.skipCRDCreation", False, _NO_CRDS),
    Expected("preflight.enabled", False, "installs a check in place of Cilium itself"),
    Expected("k8sNetworkPolicy.enabled", True, _NO_POLICIES, warning=True),
)
_NO_ADDRESSES = "leaves the Gateway and every other LoadBalancer Service with no address"
_USE_METALLB = "remove it, or add `metallb: {}` and `istio: {}` to addons."
_FOR_ADDRESSES = (
    Expected("enableLBIPAM", True, _NO_ADDRESSES, _USE_METALLB),
    Expected("defaultLBServiceIPAM", "lbipam", _NO_ADDRESSES, _USE_METALLB),
)
_UNANNOUNCED = "leaves the service addresses unannounced, since this site learns of them by"
# Each feature with a value that it cannot work without, and that value's default.
_PREREQUISITES = (
    ("egressGateway.enabled", "bpf.masquerade", False),
    ("egressGateway.enabled", "kubeProxyReplacement", True),
    ("l2announcements.enabled", "kubeProxyReplacement", True),
    ("hubble.relay.enabled", "hubble.enabled", True),
)
_ENCRYPT_BY_WIREGUARD = "set encryption.type to wireguard."


def ports(values: ChartValues) -> Iterator[Port]:
    # The tunnel's port stays open with native routing, where some features still use a tunnel.
    yield from values.rule("cilium-tunnel", "udp", [_tunnel(values)])
    yield from values.rule("cilium", "tcp", _AGENT, always=(_HEALTH_PORT,))
    if _encryption(values) == "wireguard":
        yield Port("cilium-wireguard", "udp", (_WIREGUARD_PORT,))
    # Some metrics are served by default, but nothing scrapes them until the values ask.
    if values.asks_for(*_METRICS_SECTIONS):
        yield from values.rule("cilium-metrics", "tcp", _METRICS)
    if values.get("clustermesh.apiserver.service.type", "NodePort") == "NodePort":
        yield from values.rule("cilium-mesh", "tcp", [_MESH])
    yield from values.rule("cilium-ingress", "tcp", _INGRESS, source="anyone")


def native_routing(stack: StackSettings, given: Document) -> Document:
    """What native routing needs beside the user's `routingMode`."""
    if given.get("routingMode") != "native":
        return {}
    is_direct = _share_a_link(stack) and not _has_kubespan(stack)
    return without_empty(
        ipv4NativeRoutingCIDR=str(stack.pod_cidr.v4),
        ipv6NativeRoutingCIDR=stack.pod_cidr.v6 and str(stack.pod_cidr.v6),
        autoDirectNodeRoutes=is_direct or None,
    )


def problems(values: ChartValues, stack: StackSettings, routing: Routing) -> Iterator[Problem]:
    yield from values.invalid_ports([_tunnel(values), *_AGENT, *_METRICS, _MESH, *_INGRESS])
    yield from values.departures([*_ALWAYS, *_expected(stack, routing)])
    for find in (
        _api_problems,
        _feature_problems,
        _route_problems,
        _pod_range_problems,
        _firewall_problems,
        _gateway_problems,
    ):
        yield from find(values, stack)
    path = "gatewayAPI.externalTrafficPolicy"
    if values.get(path) == "Local" and isinstance(routing, Layer2) and "istio" not in stack.addons:
        what = "is reported to stop Cilium, from 1.20.2, announcing the Gateway's address by ARP"
        yield values.problem(path, what, "remove it, or announce by BGP.", warning=True)


def _tunnel(values: ChartValues) -> Listener:
    uses = values.get("tunnelProtocol") or values.get("loadBalancer.dsrDispatch")
    return Listener("tunnelPort", _GENEVE_PORT if uses == "geneve" else _VXLAN_PORT)


def _encryption(values: ChartValues) -> Any:
    return values.get("encryption.type", "ipsec") if values.is_on("encryption.enabled") else None


def _share_a_link(stack: StackSettings) -> bool:
    subnets = {stack.site.subnets(node)[:1] for node in stack.nodes}
    return stack.site.has_layer2 and len(subnets) == 1


def _has_kubespan(stack: StackSettings) -> bool:
    patches = [patch for node in stack.control_planes[:1] for patch in stack.patches_of(node)]
    fields = ("machine.network.kubespan.enabled", "KubeSpanConfig.enabled")
    # A document of its own kind is read as if it stood under that kind's name.
    outlines = [nest([patch["kind"]], patch) if "kind" in patch else patch for patch in patches]
    return any(is_on(dig(outline, field)) for outline in outlines for field in fields)


def _expected(stack: StackSettings, routing: Routing) -> Iterator[Expected]:
    addons = stack.addons
    if "metallb" not in addons and stack.address_plan.pooled:
        yield from _FOR_ADDRESSES
    if isinstance(routing, Layer2):
        yield Expected("l2announcements.enabled", True, f"{_UNANNOUNCED} ARP")
    if isinstance(routing, Bgp):
        yield Expected("bgpControlPlane.enabled", True, f"{_UNANNOUNCED} BGP")
    if isinstance(routing, Bgp) and routing.password is not None:
        harm = f"has Cilium look for the BGP password outside {SYSTEM}, where the stack puts it"
        yield Expected("bgpControlPlane.secretsNamespace.name", SYSTEM, harm)
    if "multus" in addons:
        yield Expected("cni.exclusive", False, "has Cilium disable Multus's configuration")
    if "istio" in addons or "kubevirt" in addons:
        harm = "takes traffic for Services past Istio's sidecars and KubeVirt's machines"
        yield Expected("socketLB.hostNamespaceOnly", True, harm, warning=True)
    fix = "remove it. It follows the families of cluster.podCidr."
    yield Expected("ipv6.enabled", bool(stack.pod_cidr.v6), "does not fit the pods' ranges", fix)
    proxies = (stack.patched_value(node, "cluster.proxy.disabled") for node in stack.control_planes)
    if not any(disabled is not None and not is_on(disabled) for disabled in proxies):
        harm = "leaves nothing that routes to Services, since the stack turns kube-proxy off"
        fix = "remove it, or add the patch {cluster: {proxy: {disabled: false}}}."
        yield Expected("kubeProxyReplacement", True, harm, fix)


def _api_problems(values: ChartValues, stack: StackSettings) -> Iterator[Problem]:
    host = values.get("k8sServiceHost", "localhost")
    dials_kubeprism = str(values.get("k8sServicePort")) == str(KUBEPRISM_PORT)
    if host in ("localhost", "127.0.0.1") and not dials_kubeprism:
        what = f"is not KubePrism's port, {KUBEPRISM_PORT}, so Cilium would never reach the API"
        yield values.problem("k8sServicePort", what)
    elif host not in ("localhost", "127.0.0.1", "auto") and dials_kubeprism:
        what = "is not the node itself, where alone KubePrism listens"
        fix = "remove it, or set k8sServicePort to that host's port."
        yield values.problem("k8sServiceHost", what, fix)


def _feature_problems(values: ChartValues, stack: StackSettings) -> Iterator[Problem]:
    for feature, needed, default in _PREREQUISITES:
        if values.is_on(feature) and not values.is_on(needed, default):
            yield values.problem(feature, f"works only with {needed}", f"set {needed} to true.")
    path = "encryption.strictMode.ingress.enabled"
    if values.is_on(path) and _encryption(values) != "wireguard":
        yield values.problem(path, "works only with WireGuard", _ENCRYPT_BY_WIREGUARD)
    for container in ("ciliumAgent", "cleanCiliumState"):
        path = f"securityContext.capabilities.{container}"
        if any(name.endswith("SYS_MODULE") for name in texts_in(values.get(path))):
            what = "holds SYS_MODULE, which Talos grants to no pod, so Cilium would not start"
            yield values.problem(path, what, "take SYS_MODULE out.")
    for path in ("hubble.tls.auto.method", "clustermesh.apiserver.tls.auto.method"):
        if values.get(path) == "certmanager":
            what = "fails in a new cluster, where cert-manager can start only after Cilium"
            yield values.problem(path, what, "use helm or cronJob.", warning=True)
    spire = "authentication.mutual.spire"
    claim = f"{spire}.install.server.dataStorage.enabled"
    runs_spire = values.is_on(f"{spire}.enabled") and values.is_on(f"{spire}.install.enabled", True)
    if runs_spire and values.is_on(claim, True):
        what = "fails in a new cluster, where SPIRE's volume can be made only after Cilium"
        yield values.problem(f"{spire}.enabled", what, f"set {claim} to false.", warning=True)
    peers, listening = "hubble.peerService.targetPort", values.port(_HUBBLE.path, _HUBBLE.default)
    if values.is_on("hubble.relay.enabled") and values.port(peers, _HUBBLE.default) != listening:
        what = f"is not {listening}, the port of {_HUBBLE.path}, so the relay reaches no agent"
        yield values.problem(peers, what, f"set it to {listening}.")
    if values.get(path := "policyEnforcementMode") == "never":
        yield values.problem(path, _NO_POLICIES, warning=True)
    elif values.get(path) == "always":
        what = "drops all traffic that no policy allows, that of CoreDNS and the add-ons too"
        has_hosts = values.is_on("hostFirewall.enabled")
        what += ". With hostFirewall.enabled, it locks you out of the nodes" * has_hosts
        yield values.problem(path, what, warning=not has_hosts)


def _route_problems(values: ChartValues, stack: StackSettings) -> Iterator[Problem]:
    is_native = values.get("routingMode") == "native"
    is_direct = values.is_on(direct := "autoDirectNodeRoutes")
    dispatch = values.get("loadBalancer.dsrDispatch", "opt")
    if values.get(path := "loadBalancer.mode") in ("dsr", "hybrid"):
        fix = "set tunnelProtocol and loadBalancer.dsrDispatch to geneve."
        protocol = values.get("tunnelProtocol") or ("geneve" if is_native else "vxlan")
        if dispatch == "geneve" and protocol != "geneve":
            yield values.problem(path, "has Geneve dispatch, and the tunnel is not Geneve", fix)
        elif not is_native and dispatch == "opt":
            yield values.problem(path, "works through a tunnel only with Geneve dispatch", fix)
    if not is_native:
        if is_direct:
            fix = "remove it, or set routingMode to native."
            yield values.problem(direct, "stops Cilium from starting with a tunnel", fix)
        return
    if len(stack.nodes_and_pools) == 1 or _has_kubespan(stack):
        return
    if is_direct and not _share_a_link(stack) and not values.is_on("directRoutingSkipUnreachable"):
        what = "needs all nodes on one layer 2 network, and these are not"
        yield values.problem(direct, what, "remove it and routingMode, and so use the tunnel.")
    elif not (is_direct and _share_a_link(stack)) and not stack.site.routes_pods(stack):
        what = "needs a route to each node's pods, and nothing in the stack makes those routes"
        fix = "remove it, or have your routers learn each node's pod range, as by BGP."
        # The stack cannot see a router's own routes, nor the user's own advertisements.
        may_be_routed = stack.site.has_layer2 or values.is_on("bgpControlPlane.enabled")
        yield values.problem("routingMode", what, fix, warning=may_be_routed)


def _network(text: Any) -> IpNetwork | None:
    with suppress(ValueError):
        return ip_network(str(text))
    return None


def _pod_range_problems(values: ChartValues, stack: StackSettings) -> Iterator[Problem]:
    pods, mode = stack.pod_cidr.v4, values.get("ipam.mode", "cluster-pool")
    routed = _network(values.get(path := "ipv4NativeRoutingCIDR"))
    covers_pods = isinstance(routed, IPv4Network) and pods.subnet_of(routed)
    masquerades = is_true(values.get("enableIPv4Masquerade", True))
    if values.get("routingMode") == "native" and masquerades and not covers_pods:
        what = f"does not hold the pods' range, {pods}, so pods would lose their source addresses"
        yield values.problem(path, what)
    if mode == "cluster-pool":
        path = "ipam.operator.clusterPoolIPv4PodCIDRList"
        listed = values.get(path, ["10.0.0.0/8"])
        pools = map(_network, listed if isinstance(listed, list) else [listed])
        if not all(isinstance(pool, IPv4Network) and pool.subnet_of(pods) for pool in pools):
            what = f"gives pods addresses outside {pods}, which the firewall takes for strangers'"
            fix = f"remove it, or set {path} to [{pods}]."
            yield values.problem("ipam.mode", what, fix, not stack.cluster.firewall.enabled)
    elif mode != "kubernetes":
        what = f"does not take the pods' addresses from {pods}, on which the firewall relies"
        fix = "remove it, or keep every pool inside cluster.podCidr."
        yield values.problem("ipam.mode", what, fix, mode not in ("eni", "azure", "alibabacloud"))


def _firewall_problems(values: ChartValues, stack: StackSettings) -> Iterator[Problem]:
    firewall = stack.cluster.firewall
    if _encryption(values) == "ipsec":
        path = "encryption.type" if values.is_given("encryption.type") else "encryption.enabled"
        what = "turns on IPsec, whose key must be in a Secret before Cilium starts"
        if firewall.enabled:
            what = "turns on IPsec, whose ESP packets no rule of Talos's firewall can admit"
        elif values.is_on("hostFirewall.enabled"):
            what = "turns on IPsec, which does not work beside hostFirewall.enabled"
        yield values.problem(path, what, _ENCRYPT_BY_WIREGUARD, warning=not firewall.enabled)
    if firewall.enabled and values.is_on(path := "hostFirewall.enabled"):
        what = "adds a firewall in front of Talos's own, and a packet must pass both"
        fix = "admit the ports of Talos's rules, 50000 and 6443 above all, in every host policy."
        yield values.problem(path, what, fix, warning=True)
    is_encrypted = _encryption(values) == "wireguard"
    port = _WIREGUARD_PORT if is_encrypted else values.port(*_tunnel(values)[:2])
    allowed = (ports for rule in firewall.allow if rule.protocol == "udp" for ports in rule.ports)
    is_closed = firewall.enabled and not any(port in port_range(ports) for ports in allowed)
    for path in ("clustermesh.useAPIServer", "clustermesh.config.enabled"):
        if values.is_on(path) and is_closed:
            what = f"joins clusters whose nodes the firewall keeps from UDP port {port}"
            rule = f"{{name: mesh, ports: {port}, protocol: udp, from: THEIR_SUBNETS}}"
            fix = f"add {rule} to cluster.firewall.allow, and one for TCP port {_HEALTH_PORT}."
            yield values.problem(path, what, fix, warning=True)
            return


def _gateway_problems(values: ChartValues, stack: StackSettings) -> Iterator[Problem]:
    if "istio" in stack.addons or not stack.has_gateway:
        return
    hosts = [stack.name_of(endpoint.host) for endpoint in stack.endpoints.values()]
    has_private = getattr(stack.platform["gateway"], "private", False)
    loss = (
        f"nothing would serve {join_names(hosts, most=3)}" if hosts else "it would serve no route"
    )
    idle = f"leaves the stack's Gateway with no controller, so {loss}"
    fix = "remove it, or let Istio run the Gateway with `istio: {}` in addons."
    table = [
        ("gatewayAPI.enabled", True, idle),
        ("gatewayAPI.gatewayClass.create", True, idle),
        ("kubeProxyReplacement", True, idle),
        ("l7Proxy", True, idle),
        ("gatewayAPI.hostNetwork.enabled", False, f"takes the Gateway off its address, so {loss}"),
    ]
    if stack.has("certificates"):
        table.append(("gatewayAPI.secretsNamespace.sync", True, "withholds the Gateway's keys"))
    yield from values.departures(Expected(*row, fix, not (hosts or has_private)) for row in table)
