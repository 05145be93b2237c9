"""Talos's ingress firewall. Rules name ranges, so adding a node changes no other node."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

from talos_stack.common.documents import Document, dig, talos_document
from talos_stack.settings.addresses import API_PORT
from talos_stack.settings.needs import FLANNEL_TUNNEL
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.stack import StackSettings

TALOS_PORT = 50000
_EVERYONE: tuple[IpNetwork, ...] = (IPv4Network("0.0.0.0/0"), IPv6Network("::/0"))
CHOSEN_SUBNETS = ("machine.kubelet.nodeIP.validSubnets", "cluster.etcd.advertisedSubnets")


@dataclass(frozen=True)
class Rule:
    name: str
    protocol: str
    ports: tuple[int | str, ...]
    sources: tuple[IpNetwork, ...]


def groups(stack: StackSettings) -> dict[str, tuple[IpNetwork, ...]]:
    """The networks behind `nodes`, `pods`, `admins` and `anyone`."""
    nodes = _node_networks(stack)
    has_ipv6 = stack.pod_cidr.v6 or any(network.version == 6 for network in nodes)
    anyone = _EVERYONE if has_ipv6 else _EVERYONE[:1]
    # If the site has a firewall, only that one enforces `adminCidrs`, since it can be changed from
    # anywhere. A node's own rule would lock out an administrator whose address has changed.
    admins = anyone if stack.site.has_firewall else stack.cluster.admin_cidrs or anyone
    return {"nodes": nodes, "pods": tuple(stack.pod_cidr), "admins": admins, "anyone": anyone}


def rules(stack: StackSettings, role: str) -> Iterator[Rule]:
    named = groups(stack)
    # Talos lets pods reach pods, but not a node's own address.
    cluster = (*named["nodes"], *named["pods"])
    admins = (*named["admins"], *cluster)
    yield Rule("apid", "tcp", (TALOS_PORT,), admins)
    yield Rule("kubelet", "tcp", (10250,), cluster)
    if role == "controlplane":
        yield Rule("kubernetes-api", "tcp", (API_PORT,), (*admins, *stack.site.api_clients()))
        yield Rule("trustd", "tcp", (50001,), named["nodes"])
        # Talos 1.14 adds 2383.
        yield Rule("etcd", "tcp", ("2379-2380", 2383), named["nodes"])
    ports = {port.name: port for need in stack.needs.values() for port in need.ports}
    if stack.cni == "flannel":
        ports.setdefault(FLANNEL_TUNNEL.name, FLANNEL_TUNNEL)
    for port in ports.values():
        sources = named["anyone"] if port.source == "anyone" else cluster
        yield Rule(port.name, port.protocol, port.numbers, (*sources, *port.networks))
    for rule in stack.cluster.firewall.allow:
        by_source = (
            named[source] if isinstance(source, str) else (source,) for source in rule.sources
        )
        # An add-on that the user turns on later must not take the place of this rule.
        name = f"{rule.name}-allowed" if rule.name in ports else rule.name
        yield Rule(
            name,
            rule.protocol,
            rule.ports,
            tuple(network for networks in by_source for network in networks),
        )


def documents(allowed: Iterable[Rule]) -> list[Document]:
    admitted = (
        talos_document(
            "NetworkRuleConfig",
            name=rule.name,
            portSelector={"ports": list(rule.ports), "protocol": rule.protocol},
            ingress=[{"subnet": str(source)} for source in _outermost(rule.sources)],
        )
        for rule in allowed
    )
    return [talos_document("NetworkDefaultActionConfig", ingress="block"), *admitted]


def _node_networks(stack: StackSettings) -> tuple[IpNetwork, ...]:
    """The nodes' subnets, and any other to which a patch moves the kubelet or etcd."""
    nodes = stack.nodes_and_pools
    networks = list(dict.fromkeys(subnet for node in nodes for subnet in stack.site.subnets(node)))
    patches = {id(patch): patch for node in nodes for patch in stack.patches_of(node)}
    for chosen in (dig(patch, field) for patch in patches.values() for field in CHOSEN_SUBNETS):
        for text in chosen if isinstance(chosen, list) else ():
            with suppress(ValueError):  # It is an exclusion, or `talosctl` will refuse it.
                network = ip_network(str(text), strict=False)
                networks += [] if any(map(network.overlaps, networks)) else [network]
    return tuple(networks)


def _outermost(networks: Sequence[IpNetwork]) -> list[IpNetwork]:
    unique = list(dict.fromkeys(networks))
    return [
        network
        for network in unique
        if not any(
            network.prefixlen > other.prefixlen and network.overlaps(other) for other in unique
        )
    ]
