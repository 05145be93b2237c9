"""Rules for the cluster's ranges, its pod network and its firewall."""

from collections.abc import Iterator
from ipaddress import IPv4Network
from itertools import combinations, pairwise

from talos_stack.settings.base import while_valid
from talos_stack.settings.firewall import port_range
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.rules.base import Rule
from talos_stack.settings.stack import StackSettings, providers_of
from talos_stack.settings.values import AddressRange

# The rules that the stack makes for Talos and Kubernetes themselves.
CORE_RULES = ("apid", "kubelet", "kubernetes-api", "trustd", "etcd")
_ARGUMENTS = "cluster.controllerManager.extraArgs"
# Kubernetes gives each node one range of this size, from a range at most 16 bits wider.
_NODE_PREFIXES = {4: 24, 6: 64}
_MOST_BITS = 16


def _admin_ranges(stack: StackSettings) -> Iterator[Problem]:
    key, ranges = "cluster.adminCidrs", stack.cluster.admin_cidrs
    fix = "list the ranges that you run Pulumi and kubectl from, as in [198.51.100.0/24]."
    is_guarded = stack.cluster.firewall.enabled or stack.site.has_firewall
    if not stack.site.is_public(stack):
        if ranges and not is_guarded:
            what = "has no effect, since cluster.firewall is off"
            yield Problem(key, ranges, what, "remove one of the two.", warning=True)
    elif not is_guarded:
        what = "leaves etcd and the kubelets open to the internet"
        yield Problem("cluster.firewall", False, what, "turn it on.", warning=True)
    elif not ranges:
        yield Problem(key, NO_VALUE, "is missing, and this site's nodes are on the internet", fix)
    elif any(network.prefixlen == 0 for network in ranges):
        yield Problem(key, ranges, "opens both APIs to the whole internet", fix, warning=True)
    if ranges and is_guarded and all(network.version == 6 for network in ranges):
        yield Problem(key, ranges, "has no IPv4 range, and the stack reaches nodes by IPv4", fix)


def _overlap(left: IpNetwork | AddressRange, right: IpNetwork | AddressRange) -> bool:
    first, second = (
        AddressRange.of(side) if isinstance(side, IPv4Network) else side for side in (left, right)
    )
    return type(first) is type(second) and first.overlaps(second)  # type: ignore[arg-type]


def _overlapping_ranges(stack: StackSettings) -> Iterator[Problem]:
    ours = [(key, network) for key, both in stack.cluster_ranges.items() for network in both]
    pairs: list[tuple[tuple[str, IpNetwork], tuple[str, IpNetwork | AddressRange]]]
    pairs = list(combinations(ours, 2))
    theirs = dict.fromkeys(while_valid(lambda: stack.site.ranges(stack)))
    pairs += [(network, other) for network in ours for other in theirs]
    for (key, network), (other_key, other) in pairs:
        if _overlap(network, other):
            what = f"overlaps {other_key} ({other})"
            yield Problem(key, network, what, "choose ranges that share no address.")


def _families(stack: StackSettings) -> Iterator[Problem]:
    pods, services = stack.pod_cidr, stack.service_cidr
    lacking = [node.name for node in stack.nodes if pods.v6 and not stack.site.ipv6_address(node)]
    if [cidr.version for cidr in pods] != [cidr.version for cidr in services]:
        what = f"does not have the families of cluster.podCidr ({pods}), in the same order"
        fix = "for dual stack, give both an IPv4 and an IPv6 range."
        yield Problem("cluster.serviceCidr", services, what, fix)
    elif pods.v6 and not stack.site.boots_any_image:
        what = "is dual stack, which works only on own machines"
        yield Problem("cluster.podCidr", pods, what, "keep the IPv4 range alone.")
    elif pods.v6 and stack.cni != "none" and lacking:
        what = f"is dual stack, and {lacking[0]} has no IPv6 address in the stack file"
        fix = "list both addresses on each node, unless the router hands them out."
        yield Problem("cluster.podCidr", pods, what, fix, warning=True)


def _service_range_size(stack: StackSettings) -> Iterator[Problem]:
    for network in stack.service_cidr:
        # Kubernetes 1.33 lifted the limit of a million addresses.
        widest_v6 = 64 if stack.cluster.kubernetes_version.series >= (1, 33) else 108
        widest, narrowest = (12, 24) if network.version == 4 else (widest_v6, 120)
        if not widest <= network.prefixlen <= narrowest:
            what, fix = "is not a size that Kubernetes can use", f"/{widest} to /{narrowest}"
            yield Problem("cluster.serviceCidr", network, what, f"use a prefix from {fix}.")


def _pod_range_size(stack: StackSettings) -> Iterator[Problem]:
    def argument(name: str) -> str:
        values = (
            stack.patched_value(node, f"{_ARGUMENTS}.{name}") for node in stack.control_planes
        )
        return str(next(filter(None, values), ""))

    if argument("allocate-node-cidrs").lower() == "false":
        return
    for network in stack.pod_cidr:
        chosen = argument(f"node-cidr-mask-size-ipv{network.version}")
        chosen = chosen or ("" if stack.pod_cidr.v6 else argument("node-cidr-mask-size"))
        node_prefix = int(chosen) if chosen.isdecimal() else _NODE_PREFIXES[network.version]
        if not node_prefix - _MOST_BITS <= network.prefixlen <= node_prefix:
            fix = f"use a prefix from /{node_prefix - _MOST_BITS} to /{node_prefix}."
            yield Problem("cluster.podCidr", network, "is not a size that Kubernetes can use", fix)
        elif (room := 2 ** (node_prefix - network.prefixlen)) < len(stack.nodes):
            what = f"has a /{node_prefix} for only {room} of the {len(stack.nodes)} nodes"
            fix = "widen it now; it cannot change on a live cluster."
            yield Problem("cluster.podCidr", network, what, fix)


def _pod_network(stack: StackSettings) -> Iterator[Problem]:
    key, cni = "cluster.cni", stack.cni
    for name in providers_of("podNetwork"):
        if name in stack.addons and cni != name:
            other = f"{key} = {cni}" if stack.cluster.cni else f"addons.{cni}"
            what = f"is named beside {other}, and a cluster has one pod network"
            yield Problem(f"addons.{name}", NO_VALUE, what, "keep one of the two.")
    firewall = stack.cluster.firewall
    if cni in ("none", "custom") and firewall.enabled and not firewall.allow:
        what = "is a network whose ports the firewall does not know, and so blocks"
        fix = "open them in cluster.firewall.allow, or set cluster.firewall to false."
        yield Problem(key, cni, what, fix, warning=True)
    if cni == "none" and stack.platform:
        what = f"leaves {', '.join(stack.platform)} waiting until someone installs a network"
        fix = "install it first, or as a release that the others have in dependsOn."
        yield Problem(key, cni, what, fix, warning=True)


def _allowed_ports(stack: StackSettings) -> Iterator[Problem]:
    firewall = stack.cluster.firewall
    if firewall.allow and not firewall.enabled and not stack.site.has_firewall:
        what = "has no effect, since the firewall is off"
        yield Problem("cluster.firewall.allow", NO_VALUE, what, "remove it.", warning=True)
    seen = set()
    for index, rule in enumerate(firewall.allow):
        key = f"cluster.firewall.allow[{index}]"
        if rule.name in seen or rule.name in CORE_RULES:
            yield Problem(f"{key}.name", rule.name, "is another rule's name", "choose another.")
        seen.add(rule.name)
        ranges = sorted(map(port_range, rule.ports), key=lambda ports: ports.start)
        if any(lower.stop > higher.start for lower, higher in pairwise(ranges)):
            yield Problem(f"{key}.ports", rule.ports, "has a port twice", "list each once.")


NETWORK_RULES: tuple[Rule, ...] = (
    _admin_ranges,
    _overlapping_ranges,
    _families,
    _service_range_size,
    _pod_range_size,
    _pod_network,
    _allowed_ports,
)
