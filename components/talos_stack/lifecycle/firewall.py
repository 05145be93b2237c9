"""Refuses a firewall that would keep the nodes from each other, by the addresses that they have.

`check` sees only the stack file's addresses, not those that a site or a DHCP lease assigns.
"""

from collections.abc import Iterator

from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import NodeState
from talos_stack.render.ingress import CILIUM_TUNNEL, KINDS, Flow, Ingress, Peer, described, host
from talos_stack.settings.needs import FLANNEL_TUNNEL
from talos_stack.settings.problems import join_names

# The default ports of VXLAN and Geneve.
_CILIUM_DEFAULTS = (8472, 6081)


def firewall_refusals(now: Situation) -> Iterator[str]:
    nodes_by_fault: dict[str, list[str]] = {}
    for node in now.present:
        ingress = now.seen.machine(node).ingress
        is_changed = any(change.field.startswith(KINDS) for change in now.differences(node))
        if ingress and is_changed and (flows := _blocked(now, node, ingress)):
            nodes_by_fault.setdefault(described(flows), []).append(node.name)
    for what, names in nodes_by_fault.items():
        yield (
            f"The new firewall of {join_names(names)} {what}, and the cluster needs that traffic. "
            "Fix: let every node's internal address in, or leave these ports to cluster.firewall."
        )


def _blocked(now: Situation, node: NodeState, ingress: Ingress) -> list[Flow]:
    others = [other for other in now.wanted.nodes if other.name != node.name]
    peers, members = [], []
    for other in (other for other in others if not now.record.is_new(other) or now.is_first_run):
        # etcd may be on a network of its own, so its members count by their own addresses.
        address = now.seen.kubelet(other.name).internal_address
        peers.append(Peer(other.name, False, host(address)))
        if member := now.seen.etcd.members.get(other.etcd_name):
            members.append(Peer(other.name, True, host(member.address)))
    of_etcd = (flow for flow in ingress.blocked(members, ()) if flow.purpose == "etcd")
    return [*of_etcd, *ingress.blocked(peers, _tunnel_ports(ingress, peers))]


def _tunnel_ports(ingress: Ingress, peers: list[Peer]) -> list[int]:
    if ingress.has_flannel:
        return [int(number) for number in FLANNEL_TUNNEL.numbers]
    for rule in ingress.rules:
        if rule.title == f"NetworkRuleConfig/{CILIUM_TUNNEL}":
            return [ports.start for ports in rule.ports]
    # The configuration does not say which port is in use. One that is open to all will do.
    named = [port for port in _CILIUM_DEFAULTS if ingress.rules_for("udp", port)]
    closed = {flow.port for flow in ingress.blocked(peers, named)}
    return named if closed.issuperset(named) else []
