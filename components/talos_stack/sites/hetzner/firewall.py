"""The cloud's firewall in front of the servers."""

from collections.abc import Iterator

import pulumi_hcloud as hcloud

from talos_stack.render.firewall import TALOS_PORT
from talos_stack.settings.addresses import API_PORT
from talos_stack.settings.stack import StackSettings

ADMIN_PORTS = {"rescue": 22, "apid": TALOS_PORT, "kubernetes-api": API_PORT}
_ANYONE = ["0.0.0.0/0", "::/0"]


def firewall_rules(stack: StackSettings) -> Iterator[hcloud.FirewallRuleArgsDict]:
    """The cloud firewall's rules. Only Talos's own firewall filters the private network."""

    def rule(
        name: str, protocol: str, port: object, sources: list[str]
    ) -> hcloud.FirewallRuleArgsDict:
        inward: hcloud.FirewallRuleArgsDict = {"direction": "in", "protocol": protocol}
        return inward | {"description": name, "port": str(port), "source_ips": sources}

    yield {"description": "ping", "direction": "in", "protocol": "icmp", "source_ips": _ANYONE}
    admins = list(map(str, stack.cluster.admin_cidrs))
    for name, port in ADMIN_PORTS.items():
        yield rule(name, "tcp", port, admins)
    public = {
        (port.protocol, number): port.name
        for need in stack.needs.values()
        for port in need.ports
        for number in port.numbers
        if port.source == "anyone"
    }
    for (protocol, number), name in public.items():
        yield rule(name, protocol, number, _ANYONE)
    # Nodes and pods use the private network.
    groups = {"anyone": _ANYONE, "admins": admins, "nodes": [], "pods": []}
    for allowed in stack.cluster.firewall.allow:
        sources = [
            cidr for source in allowed.sources for cidr in groups.get(str(source), [str(source)])
        ]
        for ports in allowed.ports if sources else ():
            is_open = (allowed.protocol, ports) in public
            if not is_open:
                yield rule(allowed.name, allowed.protocol, ports, list(dict.fromkeys(sources)))
