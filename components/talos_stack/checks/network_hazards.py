"""Patches that `talosctl` accepts, and that then cut a node or its pods off."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address, ip_network

from talos_stack.addons.chart_values import ChartValues
from talos_stack.checks.findings import blame, mapping, value
from talos_stack.checks.firewall_hazards import blocked_flows
from talos_stack.common.documents import Document, dig, is_on, mappings_in, means_the_same, texts_in
from talos_stack.references import Pending, references_in
from talos_stack.render.merging import FieldPath, documents_of, mappings_of
from talos_stack.render.nodes import NodeRendering
from talos_stack.settings.firewall import port_range
from talos_stack.settings.networks import is_dns_name
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.rules.network import CORE_RULES

_LINKS = ("LinkConfig", "BondConfig", "VLANConfig")
# A document of any of these kinds turns Talos's default DHCP off on every card.
_ANY_LINK = (
    *_LINKS,
    *("BridgeConfig", "DummyLinkConfig", "WireguardConfig", "VRFConfig"),
    *("DHCPv4Config", "DHCPv6Config"),
)
_OLDER_INTERFACES = "machine.network.interfaces"


def _generated_rules(rendered: NodeRendering) -> Iterator[Problem]:
    for title, ours in documents_of(rendered.fitting.ours, "NetworkRuleConfig").items():
        theirs = value(rendered, (title,))
        if not means_the_same(theirs, ours) and (theirs or _blocks_by_default(rendered)):
            what = f"takes the place of the rule `{ours['name']}`, which the stack generates"
            fix = "give yours another name, or use cluster.firewall.allow or cluster.adminCidrs."
            yield from blame(rendered, (title,), what, fix, warning=ours["name"] not in CORE_RULES)


def _blocks_by_default(rendered: NodeRendering) -> bool:
    return bool(value(rendered, "NetworkDefaultActionConfig.ingress") == "block")


def _is_closed(rendered: NodeRendering, port: int, protocol: str = "tcp") -> bool:
    for rule in documents_of(rendered.fitting.outline, "NetworkRuleConfig").values():
        with suppress(ValueError, TypeError):  # `talosctl` refuses such a rule.
            ranges = map(port_range, dig(rule, "portSelector.ports", ()))
            if dig(rule, "portSelector.protocol") == protocol and any(
                port in ports for ports in ranges
            ):
                return False
    return _blocks_by_default(rendered)


def _listeners(rendered: NodeRendering) -> Iterator[tuple[str | tuple[str, ...], int, str]]:
    """Each field that opens a port to other machines, with the port and its protocol."""
    if rendered.node.is_control_plane:
        field = "cluster.etcd.extraArgs.listen-metrics-urls"
        for host, port in re.findall(r"//([^,]*):(\d{1,5})", str(value(rendered, field))):
            if host not in ("127.0.0.1", "localhost", "[::1]"):
                yield field, int(port), "tcp"
        for program, number in (("controllerManager", 10257), ("scheduler", 10259)):
            field = f"cluster.{program}.extraArgs.bind-address"
            if value(rendered, field, "127.0.0.1") != "127.0.0.1":
                yield field, number, "tcp"
    for field in ("machine.network.kubespan.enabled", "KubeSpanConfig.enabled"):
        if is_on(value(rendered, field)):
            yield field, 51820, "udp"
    for title, tunnel in documents_of(rendered.fitting.outline, "WireguardConfig").items():
        if (port := str(tunnel.get("listenPort"))).isdecimal():
            yield (title, "listenPort"), int(port), "udp"


def _closed_ports(rendered: NodeRendering) -> Iterator[Problem]:
    for field, port, protocol in _listeners(rendered):
        if _is_closed(rendered, port, protocol):
            rule = (
                f"{{name: port-{port}, ports: {port}, protocol: {protocol}, from: [nodes, pods]}}"
            )
            what = f"listens on port {port}, which the firewall keeps closed"
            yield from blame(rendered, field, what, f"add {rule} to cluster.firewall.allow.", True)


def _blocked_flows(rendered: NodeRendering) -> Iterator[Problem]:
    return blocked_flows(rendered, _cilium_values(rendered))


def _older_links(rendered: NodeRendering) -> Iterator[Problem]:
    """Talos accepts the older and the newer form for one link, and does not define which wins."""
    ours = {
        document["name"]: document
        for document in documents_of(rendered.fitting.ours, *_LINKS).values()
    }
    for older in mappings_of(value(rendered, _OLDER_INTERFACES)):
        if not (link := ours.get(str(older.get("interface")))):
            continue
        has_lease = f"DHCPv4Config/{link['name']}" in rendered.fitting.ours
        clashes = {
            "mtu": "mtu" in older and "mtu" in link and str(older["mtu"]) != str(link["mtu"]),
            "dhcp": "dhcp" in older and is_on(older["dhcp"]) != has_lease,
            "bond": "bond" in older,
            "ignore": is_on(older.get("ignore")),
        }
        for field in filter(clashes.get, clashes):
            what = f"sets `{field}` on {link['name']}, which the stack sets up in another way"
            fix = "set it in `interface`, or leave all links to patches with `interface: false`."
            yield from blame(rendered, _OLDER_INTERFACES, what, fix)


def _enslaved_links(rendered: NodeRendering) -> Iterator[Problem]:
    links = documents_of(rendered.fitting.outline, *_LINKS).values()
    addressed = {str(link["name"]) for link in links if link.get("addresses") and "name" in link}
    addressed &= {link["name"] for link in documents_of(rendered.fitting.ours, *_LINKS).values()}
    newer = documents_of(rendered.fitting.outline, "BondConfig", "BridgeConfig")
    masters: dict[FieldPath, object] = {(key, "links"): newer[key].get("links") for key in newer}
    older = [entry.get("interfaces") for entry in mappings_in(value(rendered, _OLDER_INTERFACES))]
    masters[tuple(_OLDER_INTERFACES.split("."))] = [
        name for members in older if isinstance(members, list) for name in members
    ]
    for field, names in masters.items():
        for name in addressed.intersection(map(str, names if isinstance(names, list) else ())):
            what = f"takes in {name}, which holds the node's address"
            fix = "use `interface.bond`, or leave all links to patches with `interface: false`."
            yield from blame(rendered, field, what, fix)


def _second_default_route(rendered: NodeRendering) -> Iterator[Problem]:
    def defaults(link: Document) -> list[str]:
        routes = mappings_of(link.get("routes"))
        plain = (route for route in routes if route.keys() == {"gateway"})
        return [str(route["gateway"]) for route in plain if ":" not in str(route["gateway"])]

    for title, link in documents_of(rendered.fitting.outline, *_LINKS).items():
        if len(gateways := defaults(link)) > 1:
            what = f"adds a default route through {gateways[-1]} beside that through {gateways[0]}"
            fix = "set `gateway` on the site or the pool, or give the route a metric."
            yield from blame(rendered, (title, "routes"), what, fix)


def _no_address(rendered: NodeRendering) -> Iterator[Problem]:
    address = rendered.stack.site.addresses_of(rendered.node)[0]
    links = documents_of(rendered.fitting.outline, *_ANY_LINK)
    older = list(mappings_in(value(rendered, _OLDER_INTERFACES)))
    has_lease = any(title.startswith("DHCPv4Config/") for title in links)
    has_lease |= any(is_on(link.get("dhcp")) for link in older) or not links
    static = [link.get("addresses") for link in (*links.values(), *older)]
    # A secret or another reference may turn out to be the address.
    is_given = any(references_in(static)) or any(
        text.startswith(f"{address}/") for text in texts_in(static)
    )
    if address and not has_lease and not (is_given or (is_dns_name(address) and any(static))):
        what = f"gets neither its address {address} nor a lease, as Talos's default DHCP is off"
        fix = "describe its card in `interface`, or give it the address or a DHCPv4Config."
        yield Problem(rendered.node.key, NO_VALUE, what, fix)


def _foreign_subnets(rendered: NodeRendering) -> Iterator[Problem]:
    address = rendered.stack.site.addresses_of(rendered.node)[0]
    links = [documents_of(rendered.fitting.outline, *_ANY_LINK), value(rendered, _OLDER_INTERFACES)]
    static = (re.fullmatch(r"([\d.]+)/\d+", text) for text in texts_in(links))
    own = [address, *(match[1] for match in static if match)] if address else []
    has_lease = bool(documents_of(rendered.fitting.outline, "DHCPv4Config"))
    has_lease |= any(is_on(link.get("dhcp")) for link in mappings_in(links))
    for field in ("machine.kubelet.nodeIP.validSubnets", "cluster.etcd.advertisedSubnets"):
        subnets = value(rendered, field)
        if (
            not own
            or not isinstance(subnets, list)
            or any(isinstance(subnet, Pending) for subnet in subnets)
        ):
            continue
        with suppress(ValueError):  # `talosctl` refuses such a subnet.
            chosen = [
                ip_network(text, strict=False) for text in map(str, subnets) if text[:1] != "!"
            ]
            if chosen and not any(
                ip_address(own_address) in network for own_address in own for network in chosen
            ):
                what = f"holds no address that the stack file gives to {rendered.node.name}"
                fix = f"add the subnet of {address}, or remove it."
                yield from blame(rendered, field, what, fix, warning=has_lease)


def _pod_network(rendered: NodeRendering) -> Iterator[Problem]:
    stack, field = rendered.stack, "cluster.proxy.disabled"
    has_proxy = not is_on(value(rendered, field))
    replaces_proxy = _cilium_values(rendered).is_on("kubeProxyReplacement", True)
    if rendered.node.is_control_plane and stack.cni == "flannel" and not has_proxy:
        what = "leaves Flannel with nothing that routes to services"
        yield from blame(rendered, field, what, "remove it, or set cluster.cni.")
    if rendered.node.is_control_plane and stack.cni == "cilium" and has_proxy and replaces_proxy:
        what = "runs kube-proxy beside Cilium, which replaces it"
        yield from blame(rendered, field, what, "remove it.", warning=True)
    has_own_dns = any(need.foundation for key, need in stack.needs.items() if "." in key)
    if (
        is_on(value(rendered, field := "cluster.coreDNS.disabled"))
        and stack.platform
        and not has_own_dns
    ):
        what = "leaves the pods of the stack's add-ons with no DNS"
        fix = "install a DNS server under releases or manifests, with `foundation: true`."
        yield from blame(rendered, field, what, fix, warning=True)
    forwarded = "machine.features.hostDNS.forwardKubeDNSToHost"
    if is_on(value(rendered, forwarded)) and not dig(rendered.fitting.ours, forwarded):
        what = "breaks CoreDNS, since Cilium has bpf.masquerade"
        yield from blame(rendered, forwarded, what, "remove one of the two.")
    if value(rendered, field := "cluster.network.dnsDomain") != stack.cluster.dns_domain:
        what = "is a domain that the add-ons do not learn of"
        yield from blame(rendered, field, what, "set cluster.dnsDomain instead.", warning=True)


def _cilium_values(rendered: NodeRendering) -> ChartValues:
    key = "addons.cilium.values"
    return ChartValues(key, {}, rendered.stack.given_values.get("cilium", {}).get(key, {}))


def _kubespan(rendered: NodeRendering) -> Iterator[Problem]:
    cilium = _cilium_values(rendered)
    for section in ("machine.network.kubespan", "KubeSpanConfig"):
        if not is_on(value(rendered, f"{section}.enabled")):
            continue
        if cilium.is_on("bpf.masquerade") and not cilium.is_on("bpf.hostLegacyRouting"):
            what = "takes packets past the routes of KubeSpan, which a patch turns on"
            yield cilium.problem("bpf.masquerade", what, "set bpf.hostLegacyRouting to true.", True)
        advertises = is_on(value(rendered, field := f"{section}.advertiseKubernetesNetworks"))
        if cilium.get("routingMode") == "native" and not advertises:
            what = "sends the pods' packets past KubeSpan, which knows no route to pods"
            yield cilium.problem("routingMode", what, f"have the patch set {field} too.", True)


def _search_domains(rendered: NodeRendering) -> Iterator[Problem]:
    if not rendered.stack.dns or "*" not in rendered.stack.records:
        return
    domain = rendered.stack.domain
    lists = {
        **mapping(rendered, "machine.network"),
        **mapping(rendered, "ResolverConfig.searchDomains"),
    }
    fields = {"searchDomains": "machine.network", "domains": "ResolverConfig.searchDomains"}
    for name, parent in fields.items():
        if isinstance(lists.get(name), list) and domain in lists[name]:
            what = f"holds {domain}, whose wildcard would then answer the pods' outside lookups"
            yield from blame(rendered, f"{parent}.{name}", what, "take it out.", warning=True)


NETWORK_HAZARDS = (
    _generated_rules,
    _closed_ports,
    _blocked_flows,
    _older_links,
    _enslaved_links,
    _second_default_route,
    _no_address,
    _foreign_subnets,
    _pod_network,
    _kubespan,
    _search_domains,
)
