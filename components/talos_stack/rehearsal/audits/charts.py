"""What the installed charts need of the nodes and of each other, by their values."""

from collections.abc import Iterator
from ipaddress import ip_network

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.kubernetes.releases import Release
from talos_stack.rehearsal.lab import Lab
from talos_stack.rehearsal.talos import flows
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.talos.links import Address
from talos_stack.rehearsal.talos.listeners import LISTENERS, kernel_needs

_GATEWAY_API = "gateway.networking.k8s.io/v1"
_SENDS_PROXY_HEADER = "load-balancer.hetzner.cloud/uses-proxyprotocol"


def unmet_needs(lab: Lab, _: Document) -> Iterator[str]:
    releases = list(lab.cluster.releases.installed.values())
    nodes = {Ref.of(node).name: node for node in lab.cluster.every("v1", "Node")}
    for machine in lab.fleet.machines:
        if not (machine.configuration and machine.node_addresses and machine.name in nodes):
            continue
        configuration = machine.config
        is_shared = configuration.get("cluster.allowSchedulingOnControlPlanes")
        for release in releases:
            lacks = list(closed_ports(release, configuration, machine.node_addresses[0]))
            if is_shared or not configuration.is_control_plane:
                lacks += kernel_lacks(release, configuration)
            yield from (f"{machine.label}: {lack}" for lack in lacks)


def closed_ports(release: Release, configuration: Configuration, node: Address) -> Iterator[str]:
    """`node` is an address of the network on which the nodes talk."""
    if release.chart_name not in LISTENERS:
        return
    pod = ip_network(configuration.get("cluster.network.podSubnets")[0], False)[2]
    for name, protocol, port, from_pods in LISTENERS[release.chart_name](release.values):
        flow = flows.Flow(name, protocol, port, pod if from_pods else node)
        if not flows.allows(configuration, flow):
            yield f"its firewall blocks {flow}"


def kernel_lacks(release: Release, configuration: Configuration) -> Iterator[str]:
    modules, pages = kernel_needs(release.chart_name, release.values)
    loaded = {module["name"] for module in configuration.get("machine.kernel.modules") or ()}
    for module in modules:
        if not {module, module.replace("_", "-")} & loaded:
            yield f"{release.name} needs the kernel module {module}"
    if int((configuration.get("machine.sysctls") or {}).get("vm.nr_hugepages", 0)) < pages:
        yield f"{release.name} needs {pages} huge pages"


def unserved_gateways(lab: Lab, _: Document) -> Iterator[str]:
    cluster = lab.cluster
    cilium, istio = map(cluster.releases.of_chart, ("cilium", "istiod"))
    used = {
        (parent.get("namespace", Ref.of(route).namespace), parent["name"])
        for route in cluster.every(_GATEWAY_API, "HTTPRoute")
        for parent in dig(route, "spec.parentRefs", ())
        if any(rule.get("backendRefs") for rule in dig(route, "spec.rules", ()))
    }
    for gateway in cluster.every(_GATEWAY_API, "Gateway"):
        ref = Ref.of(gateway)
        if fault := gateway_fault(gateway, cilium, istio, (ref.namespace, ref.name) in used):
            yield f"{ref} {fault}"


def gateway_fault(
    gateway: Document, cilium: Release | None, istio: Release | None, has_routes: bool
) -> str | None:
    name = gateway["spec"]["gatewayClassName"]
    if name == "istio":
        reason = None if istio else "Istio is not installed"
        topology = dig(istio and istio.values, "meshConfig.defaultConfig.gatewayTopology", {})
        expects_header = topology.get("proxyProtocol") is not None
    elif name.startswith("cilium"):
        reason = _why_cilium_ignores(name, cilium.values) if cilium else "Cilium is not installed"
        expects_header = bool(dig(cilium and cilium.values, "gatewayAPI.enableProxyProtocol"))
    else:
        return None
    if reason:
        return f"has routes and no controller at its address: {reason}" if has_routes else None
    annotations = dig(gateway, "spec.infrastructure.annotations", {})
    is_balanced = any(key.startswith("load-balancer.hetzner.cloud/") for key in annotations)
    if is_balanced and expects_header != (annotations.get(_SENDS_PROXY_HEADER) == "true"):
        return "and its load balancer disagree about the PROXY protocol"
    return None


def _why_cilium_ignores(gateway_class: str, values: Document) -> str | None:
    """Cilium's prerequisites for the Gateway API, each with the chart's default."""
    defaults = {"gatewayAPI.enabled": False, "kubeProxyReplacement": False, "l7Proxy": True}
    if gateway_class == "cilium":
        defaults["gatewayAPI.gatewayClass.create"] = True
    for path, default in defaults.items():
        if str(dig(values, path, default)).lower() == "false":
            return f"Cilium's {path} is off"
    is_on_host = dig(values, "gatewayAPI.hostNetwork.enabled")
    return "on the host's network, it gets no LoadBalancer Service" if is_on_host else None
