"""Whether a node's firewall lets in what a cluster needs. Talos itself accepts any firewall.

The rules are read as Talos's `nftables_chain_config.go` turns them into a chain.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Any, NamedTuple

from talos_stack.common.documents import Document, dig, is_on, load_all
from talos_stack.render.firewall import TALOS_PORT
from talos_stack.render.merging import documents_of, mappings_of, outline_of_all
from talos_stack.settings.addresses import API_PORT
from talos_stack.settings.firewall import port_range
from talos_stack.settings.forms.older import whole_in_older_form
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.problems import join_names

KINDS = ("NetworkRuleConfig", "NetworkDefaultActionConfig")
CILIUM_TUNNEL = "cilium-tunnel"
"""The name of the rule that the stack generates for Cilium's tunnel."""


class Peer(NamedTuple):
    name: str
    is_control_plane: bool
    sources: tuple[IpNetwork, ...]
    """The peer's address or, while that is not known, the networks in which it may lie."""


class Flow(NamedTuple):
    purpose: str
    protocol: str
    port: int
    peer: Peer


@dataclass(frozen=True)
class IngressRule:
    title: str
    protocol: str
    ports: tuple[range, ...]
    subnets: tuple[IpNetwork, ...]
    exceptions: tuple[IpNetwork, ...]
    """Each exception applies to all of the rule's subnets, whichever one it is written beside."""

    @classmethod
    def of(cls, title: str, document: Document) -> "IngressRule":
        entries = mappings_of(document.get("ingress"))
        return cls(
            title,
            str(dig(document, "portSelector.protocol")),
            tuple(map(port_range, dig(document, "portSelector.ports", ()))),
            networks(entry.get("subnet") for entry in entries),
            networks(entry["except"] for entry in entries if entry.get("except")),
        )

    def admits(self, version: int, address: int) -> bool:
        def lies_in(subnets: Iterable[IpNetwork]) -> bool:
            return any(address in _span(net) for net in subnets if net.version == version)

        return lies_in(self.subnets) and not lies_in(self.exceptions)


@dataclass(frozen=True)
class Ingress:
    """One node's firewall, with the rest of its configuration that decides what must get in."""

    blocks_by_default: bool
    rules: tuple[IngressRule, ...]
    is_control_plane: bool
    api_port: int
    pods: tuple[IpNetwork, ...]
    has_kubespan: bool
    has_flannel: bool

    @classmethod
    def of(cls, outline: Mapping[str, Any], is_control_plane: bool) -> "Ingress | None":
        """Returns None if a value is not known yet, or if Talos will refuse it."""
        rules = documents_of(dict(outline), "NetworkRuleConfig").items()
        kubespan = "machine.network.kubespan.enabled", "KubeSpanConfig.enabled"
        try:
            return cls(
                dig(outline, "NetworkDefaultActionConfig.ingress") == "block",
                tuple(IngressRule.of(title, document) for title, document in rules),
                is_control_plane,
                int(str(dig(outline, "cluster.controlPlane.localAPIServerPort") or API_PORT)),
                networks(dig(outline, "cluster.network.podSubnets", ())),
                any(is_on(dig(outline, field)) for field in kubespan),
                dig(outline, "cluster.network.cni.name", "flannel") == "flannel",
            )
        except (ValueError, TypeError):
            return None

    @classmethod
    def in_text(cls, configuration: str, is_control_plane: bool) -> "Ingress | None":
        outline = outline_of_all(whole_in_older_form(load_all(configuration)))
        return cls.of(outline, is_control_plane)

    def rules_for(self, protocol: str, port: int) -> list[IngressRule]:
        rules = (rule for rule in self.rules if rule.protocol == protocol)
        return [rule for rule in rules if any(port in ports for ports in rule.ports)]

    def blocked(self, peers: Sequence[Peer], tunnel_ports: Iterable[int]) -> list[Flow]:
        """The needed flows that are blocked for every possible address of their peer."""
        verdicts: dict[object, bool] = {}

        def gets_in(flow: Flow) -> bool:
            if (key := (flow.protocol, flow.port, flow.peer.sources)) not in verdicts:
                verdicts[key] = self._admits(flow)
            return verdicts[key]

        return [flow for flow in self._needed_flows(peers, tunnel_ports) if not gets_in(flow)]

    def _needed_flows(self, peers: Sequence[Peer], tunnel_ports: Iterable[int]) -> Iterator[Flow]:
        # Talos trusts KubeSpan's link, over which the nodes then reach each other.
        nodes = [] if self.has_kubespan else [peer for peer in peers if peer.sources]
        yield from (Flow("apid", "tcp", TALOS_PORT, peer) for peer in nodes)
        if self.is_control_plane:
            pods = [Peer("the pods", False, self.pods)] if self.pods else []
            members = [peer for peer in nodes if peer.is_control_plane]
            yield from (Flow("the API server", "tcp", self.api_port, peer) for peer in nodes + pods)
            yield from (Flow("trustd", "tcp", 50001, peer) for peer in nodes)
            yield from (
                Flow("etcd", "tcp", port, peer) for port in (2380, 2379) for peer in members
            )
        yield from (Flow("the kubelet", "tcp", 10250, peer) for peer in nodes)
        for port in tunnel_ports:
            yield from (Flow("the pod network's tunnel", "udp", port, peer) for peer in nodes)

    def _admits(self, flow: Flow) -> bool:
        rules = self.rules_for(flow.protocol, flow.port)
        # Where the default is to accept, each rule drops all that it does not name.
        passes = any if self.blocks_by_default else all
        # A verdict can change only where one of the rules' networks begins or ends.
        spans = [_span(net) for rule in rules for net in (*rule.subnets, *rule.exceptions)]
        edges = {edge for span in spans for edge in (span.start, span.stop)}
        return any(
            passes(rule.admits(source.version, address) for rule in rules)
            for source in flow.peer.sources
            for address in (_span(source).start, *filter(_span(source).__contains__, edges))
        )


def described(flows: Sequence[Flow]) -> str:
    ports = list(dict.fromkeys(str(flow.port) for flow in flows))
    purposes = ", ".join(dict.fromkeys(flow.purpose for flow in flows))
    peers = join_names(list(dict.fromkeys(flow.peer.name for flow in flows)))
    return f"blocks the port{'s' * (len(ports) > 1)} {', '.join(ports)} ({purposes}) for {peers}"


def networks(texts: Iterable[object]) -> tuple[IpNetwork, ...]:
    return tuple(ip_network(str(text), strict=False) for text in texts)


def host(address: str) -> tuple[IpNetwork, ...]:
    """The address as a one-host network. The result is empty for an unknown address or a name."""
    try:
        return (ip_network(ip_address(address)),)
    except ValueError:
        return ()


def _span(network: IpNetwork) -> range:
    first = int(network.network_address)
    return range(first, first + network.num_addresses)
