"""Whether the addresses of the user's own machines fit together."""

from collections.abc import Iterator
from functools import partial
from ipaddress import IPv4Address
from typing import cast
from urllib.parse import urlsplit

from talos_stack.settings.addresses import API, API_PORT
from talos_stack.settings.base import if_valid, while_valid
from talos_stack.settings.dns import API_HOST
from talos_stack.settings.networks import DnsName, IpAddress, NetworkPair
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import NO_VALUE, Problem, nearest
from talos_stack.settings.rules.base import for_each_node
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import AddressRange
from talos_stack.sites.own_machines.network import OwnNetworkSettings
from talos_stack.sites.own_machines.nodes import (
    entry_of,
    extra_interfaces_of,
    interface_of,
    pool_of,
)

Use = tuple[str, IpAddress]
_ADD_SUBNET = "add the nodes' network, as in `subnet: 192.0.2.0/24`"


def _key(node: Node, setting: str) -> str:
    """Where the node's subnet or gateway is set, or would be."""
    pool = pool_of(node)
    is_own = pool.subnet or getattr(pool, setting)
    return f"pools.{node.pool_name}.{setting}" if is_own else f"site.{setting}"


def _site(stack: StackSettings) -> OwnNetworkSettings:
    return cast(OwnNetworkSettings, stack.site)


def _gateways(stack: StackSettings) -> dict[IpAddress, str]:
    def of(node: Node) -> dict[IpAddress, str]:
        return {address: _key(node, "gateway") for address in _site(stack).gateway_of(node) or ()}

    per_node = (if_valid(partial(of, node)) or {} for node in stack.nodes)
    return {address: key for gateways in per_node for address, key in gateways.items()}


def _neighbours(site: OwnNetworkSettings) -> Iterator[Use]:
    """Machines outside the cluster, which may well be the gateway."""
    for index, server in enumerate(while_valid(lambda: site.nameservers)):
        yield f"site.nameservers[{index}]", server
    peers = while_valid(lambda: (peer.address for peer in site.bgp.peers) if site.bgp else ())
    for index, address in enumerate(peers):
        yield f"site.bgp.peers[{index}].address", address


def _outside(key: str, address: IpAddress, subnet: NetworkPair, owner: str) -> Iterator[Problem]:
    if (network := subnet.v4 if address.version == 4 else subnet.v6) is None:
        fix = f'list both families there, as in [{subnet}, "2001:db8::/64"].'
        yield Problem(key, address, f"is IPv6, and {owner} has no IPv6 range", fix)
        return
    fix = f"use a host address of {network}, or correct {owner}."
    if address not in network:
        yield Problem(key, address, f"is outside {owner} ({network})", fix)
    elif network.num_addresses > 2 and address in (network[0], network[-1]):
        yield Problem(key, address, "is the subnet's own or its broadcast address", fix)


@for_each_node
def _addresses_outside_subnet(stack: StackSettings, node: Node) -> Iterator[Problem]:
    site = _site(stack)
    if subnet := site.subnet_of(node):
        hosts = *while_valid(_shared_hosts, site, node), *while_valid(site.named_addresses, node)
        for key, address in hosts:
            yield from _outside(key, address, subnet, _key(node, "subnet"))


def _shared_hosts(site: OwnNetworkSettings, node: Node) -> Iterator[Use]:
    if node.is_control_plane and site.api_address:
        yield "site.apiAddress", site.api_address
    for gateway in site.gateway_of(node) or ():
        if gateway.version == 4 or not gateway.is_link_local:
            yield _key(node, "gateway"), gateway


def firewall_without_subnet(stack: StackSettings, node: Node) -> Iterator[Problem]:
    if not _site(stack).subnet_of(node) and stack.cluster.firewall.enabled:
        what = "is missing, and the firewall needs it to let the nodes reach each other"
        fix = f"{_ADD_SUBNET}, or set cluster.firewall to false."
        yield Problem(_key(node, "subnet"), NO_VALUE, what, fix)


@for_each_node
def _missing_networks(stack: StackSettings, node: Node) -> Iterator[Problem]:
    site, main, key = _site(stack), interface_of(node), _key(node, "subnet")
    is_static = main.managed and not main.dhcp
    if is_static and isinstance(name := entry_of(node).address.v4, DnsName):
        what = "is a name, and the stack needs the address itself to give it to the node"
        fix = "write the IPv4 address, or set `interface.dhcp`."
        yield Problem(f"{node.key}.address", name, what, fix)
    elif not site.subnet_of(node) and is_static:
        yield Problem(key, NO_VALUE, "is missing", f"{_ADD_SUBNET}, or set `interface.dhcp`.")
    else:
        yield from firewall_without_subnet(stack, node)
    routed = main.routes or extra_interfaces_of(node) or site.gateway_of(node)
    if is_static and not routed:
        what = "is missing, so the nodes reach nothing outside their subnet"
        fix = "add the subnet's router, as in `gateway: 192.0.2.1`."
        yield Problem(_key(node, "gateway"), NO_VALUE, what, fix, warning=True)


def _endpoint_problems(stack: StackSettings) -> Iterator[Problem]:
    site = _site(stack)
    key, count = "site.endpoint", len(stack.control_planes)
    if not site.endpoint and not site.api_address and count > 1:
        what = f"is missing, and {count} control planes need one way in"
        fix = "add a free address of their subnet, or name your load balancer in site.endpoint."
        yield Problem("site.apiAddress", NO_VALUE, what, fix)
    if not site.endpoint:
        return
    url = urlsplit(site.endpoint)
    holders = {site.addresses_of(node)[0]: node for node in stack.nodes}
    holder = holders.get(url.hostname or "")
    if holder and not holder.is_control_plane:
        what = f"is the address of the worker {holder.name}"
        yield Problem(key, site.endpoint, what, "use that of a control plane.")
    elif holder and count > 1:
        what = f"is the address of {holder.name}, so the API is lost whenever that node is down"
        fix = "on a new cluster, use site.apiAddress or a load balancer."
        yield Problem(key, site.endpoint, what, fix, warning=True)
    if (holder or url.hostname == site.floating_api_address()) and url.port != API_PORT:
        what = f"is a control plane's address, where the API listens on port {API_PORT}"
        yield Problem(key, site.endpoint, what, f"write https://{url.hostname}:{API_PORT}.")
    if stack.dns and url.hostname == f"{API_HOST}.{stack.domain}" and not site.api_address:
        what = "is the stack's own record, which has no address to point to"
        yield Problem(key, site.endpoint, what, "add site.apiAddress, or use another name.")


def _addresses_used_twice(stack: StackSettings) -> Iterator[Problem]:
    site = _site(stack)
    gateways, fix = _gateways(stack), "give each its own address."
    owners: dict[IpAddress, str] = {}
    for key, address in site.addresses_in_use(stack):
        if (owner := gateways.get(address) or owners.setdefault(address, key)) != key:
            yield Problem(key, address, f"is already used by {owner}", fix)
    for key, address in _neighbours(site):
        if address in owners:
            yield Problem(key, address, f"is already used by {owners[address]}", fix)


def _addresses_in_service_range(stack: StackSettings) -> Iterator[Problem]:
    site = _site(stack)
    if not (services := site.load_balancer_range):
        return
    gateways = [(key, address) for address, key in _gateways(stack).items()]
    for key, address in [*gateways, *site.addresses_in_use(stack), *_neighbours(site)]:
        if isinstance(address, IPv4Address) and address in services:
            fix = "move the address or the range, so that no service can take it."
            yield Problem(key, address, f"lies in site.loadBalancerRange ({services})", fix)


def _service_range_misplaced(stack: StackSettings) -> Iterator[Problem]:
    site = _site(stack)
    key, services = "site.loadBalancerRange", site.load_balancer_range
    if not services:
        for other in ("bgp", "addresses"):
            if getattr(site, other):
                fix = f"add the addresses for services, or remove site.{other}."
                yield Problem(key, NO_VALUE, f"is missing, and site.{other} needs it", fix)
        return
    subnets = {
        _key(node, "subnet"): subnet.v4
        for node in stack.workload_nodes
        if (subnet := site.subnet_of(node))
    }
    for owner, network in subnets.items():
        if site.bgp and services.overlaps(AddressRange.of(network)):
            what = f"lies in {owner} ({network}), whose hosts will not ask the router for it"
            fix = "move it out of the subnet, or remove site.bgp to announce it locally."
            yield Problem(key, services, what, fix, warning=True)
    is_local = any(
        subnet[0] < services.first <= services.last < subnet[-1] for subnet in subnets.values()
    )
    if subnets and not site.bgp and not is_local:
        listed = " and ".join(f"{owner} ({subnet})" for owner, subnet in subnets.items())
        what = f"is outside the hosts of {listed}, and nothing routes it"
        yield Problem(key, services, what, "move it into the subnet, or set site.bgp.")


def _purposes_misplaced(stack: StackSettings) -> Iterator[Problem]:
    site = _site(stack)
    owners: dict[IPv4Address, str] = {}
    for purpose, address in site.addresses.items():
        key = f"site.addresses.{purpose}"
        if purpose == API:
            yield Problem(key, address, "is not a service's address", "use site.apiAddress.")
        elif site.load_balancer_range and address not in site.load_balancer_range:
            what = f"is outside site.loadBalancerRange ({site.load_balancer_range})"
            yield Problem(key, address, what, "use an address of that range.")
        elif (owner := owners.setdefault(address, key)) != key:
            what = f"is already used by {owner}"
            yield Problem(key, address, what, "give each purpose its own address.")


def _purposes_without_address(stack: StackSettings) -> Iterator[Problem]:
    site = _site(stack)
    if not site.load_balancer_range:
        return
    plan = stack.address_plan
    for purpose, address in site.addresses.items():
        if purpose not in plan.purposes:
            meant = nearest(purpose, plan.services.keys() - site.addresses.keys())
            fix = f"did you mean `{meant}`?" if meant else "remove it to let services use it."
            what = "is reserved for nothing in this stack"
            yield Problem(f"site.addresses.{purpose}", address, what, fix, warning=not meant)
    for purpose in plan.services:
        if purpose not in plan.fixed:
            fix = "widen site.loadBalancerRange."
            if plan.shared:
                fix = f"set it to a free address, such as {plan.shared[-1].last}."
            yield Problem(f"site.addresses.{purpose}", NO_VALUE, "is missing", fix)


def _peers_unusable(stack: StackSettings) -> Iterator[Problem]:
    site = _site(stack)
    seen = set()
    for index, peer in enumerate(site.bgp.peers if site.bgp else ()):
        key = f"site.bgp.peers[{index}].address"
        if peer.address in seen:
            yield Problem(key, peer.address, "is listed twice", "list each router once.")
        elif far := next(
            (node for node in stack.nodes if not site.hears(node, peer.address)), None
        ):
            subnet = f"{_key(far, 'subnet')} ({site.subnet_of(far)})"
            what = f"is outside {subnet}, so the sessions are multihop"
            fix = "peer with a router in the subnet, unless that is what you want."
            yield Problem(key, peer.address, what, fix, warning=True)
        seen.add(peer.address)


NETWORK_RULES = (
    _endpoint_problems,
    _addresses_outside_subnet,
    _addresses_used_twice,
    _addresses_in_service_range,
    _service_range_misplaced,
    _purposes_misplaced,
    _purposes_without_address,
    _peers_unusable,
)
"""The rules that also apply where the settings name no node's address."""
RULES = (_missing_networks, *NETWORK_RULES)
