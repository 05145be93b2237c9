"""Finds firewall patches that block traffic between nodes, as far as the stack file shows it.

A trial does not find these, since a firewall that blocks by default keeps established connections.
"""

from collections.abc import Iterator
from contextlib import suppress

from talos_stack.addons.chart_values import ChartValues
from talos_stack.checks.findings import blame, value
from talos_stack.render.firewall import CHOSEN_SUBNETS, TALOS_PORT
from talos_stack.render.ingress import (
    CILIUM_TUNNEL,
    KINDS,
    Ingress,
    Peer,
    described,
    host,
    networks,
)
from talos_stack.render.merging import documents_of
from talos_stack.render.nodes import NodeRendering
from talos_stack.settings.needs import FLANNEL_TUNNEL
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.problems import Problem


def blocked_flows(rendered: NodeRendering, cilium: ChartValues) -> Iterator[Problem]:
    fitting = rendered.fitting
    ours, patched = (documents_of(outline, *KINDS) for outline in (fitting.ours, fitting.outline))
    if ours == patched:
        return
    if not (ingress := Ingress.of(fitting.outline, rendered.node.is_control_plane)):
        return
    flows = ingress.blocked(_peers(rendered), _tunnel_ports(rendered, cilium))
    if len(rendered.stack.nodes_and_pools) == 1:
        # A single node represents the nodes that will join it. If any rule covers its apid port,
        # that port is left to the trial.
        is_open = bool(ingress.rules_for("tcp", TALOS_PORT))
        flows = [flow for flow in flows if not (is_open and flow.port == TALOS_PORT)]
    elif all(flow.peer.name == rendered.node.name for flow in flows):
        # Talos lets a node reach itself.
        return
    if not flows:
        return
    rules = (rule for flow in flows for rule in ingress.rules_for(flow.protocol, flow.port))
    fields: list[tuple[str, ...]] = [
        *((rule.title,) for rule in rules),
        *((title,) for title in ours if title not in patched),
        ("NetworkDefaultActionConfig", "ingress"),
    ]
    culprit = next(filter(fitting.origin, fields), fields[-1])
    what = f"{described(flows)}, and the cluster needs that traffic"
    fix = "let the nodes' and the pods' networks in, or leave these ports to cluster.firewall."
    yield from blame(rendered, culprit, what, fix)


def _peers(rendered: NodeRendering) -> list[Peer]:
    """The peers include the node itself, so that one patch gets the same message on every node."""
    stack, site = rendered.stack, rendered.stack.site
    chosen: list[IpNetwork] = []
    for field in CHOSEN_SUBNETS:
        with suppress(ValueError, TypeError):  # `talosctl` refuses such a subnet.
            chosen += networks(text for text in value(rendered, field, ()) if str(text)[:1] != "!")
    peers = []
    for node in stack.nodes_and_pools:
        own_networks = host(site.addresses_of(node)[0]) or site.subnets(node)
        # A patch may have moved the kubelet or etcd to a network where no address is known.
        moved = (net for net in chosen if not any(map(net.overlaps, own_networks)))
        peers.append(Peer(node.name, node.is_control_plane, (*own_networks, *moved)))
    return peers


def _tunnel_ports(rendered: NodeRendering, cilium: ChartValues) -> list[int]:
    if rendered.stack.cni == "flannel":
        return [int(number) for number in FLANNEL_TUNNEL.numbers]
    if cilium.get("routingMode") == "native":
        return []
    ports = (port for needs in rendered.stack.needs.values() for port in needs.ports)
    return [int(number) for port in ports if port.name == CILIUM_TUNNEL for number in port.numbers]
