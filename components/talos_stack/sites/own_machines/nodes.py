"""A node and a pool of the user's own machines."""

from collections.abc import Iterator
from typing import cast

from pydantic import Field

from talos_stack.settings.networks import Addresses, AddressesOrName, DnsName, IpAddress
from talos_stack.settings.pools import Node, NodeEntry
from talos_stack.settings.values import Address, Many
from talos_stack.sites.own_machines.interfaces import ExtraInterface, ExtraName, Interface
from talos_stack.sites.own_machines.network import SubnetPool


class OwnNodeEntry(NodeEntry):
    address: AddressesOrName = Field(examples=["192.0.2.11"])
    """The node's IPv4 address, or a list of that and its IPv6 address. Where DHCP or a patch gives
    the address, a DNS name will do."""
    boot_address: Address | None = None
    """Where the machine answers until it is configured. The default is `address`."""
    interface: Interface = Field(default_factory=Interface)
    """What differs from the pool's interface."""
    extra_interfaces: dict[ExtraName, ExtraInterface] = Field(default_factory=dict)
    """What differs from the pool's extra interfaces, such as their addresses."""


class OwnPool(SubnetPool):
    nodes: Many[OwnNodeEntry] = ()
    """The pool's nodes."""
    interface: Interface = Field(default_factory=Interface)
    """How each node is attached to its subnet."""
    extra_interfaces: dict[ExtraName, ExtraInterface] = Field(default_factory=dict)
    """More cards and VLANs, each under a name of your choice."""
    gateway: Addresses | None = None
    """The router of the pool's network."""


def entry_of(node: Node) -> OwnNodeEntry:
    return cast(OwnNodeEntry, node.entry)


def pool_of(node: Node) -> OwnPool:
    return cast(OwnPool, node.pool)


def interface_of(node: Node) -> Interface:
    shared, own = pool_of(node).interface, entry_of(node).interface
    return shared.overridden_by(own) if own.model_fields_set else shared


def extra_interfaces_of(node: Node) -> dict[str, ExtraInterface]:
    shared, own = pool_of(node).extra_interfaces, entry_of(node).extra_interfaces
    both = {name: shared[name].overridden_by(own[name]) for name in shared if name in own}
    return shared | own | both


def main_addresses(node: Node) -> Iterator[tuple[str, IpAddress]]:
    """The node's main addresses, each with its key in the stack file."""
    addresses = (address for address in entry_of(node).address if not isinstance(address, DnsName))
    return ((f"{node.key}.address", address) for address in addresses)


def other_addresses(node: Node) -> Iterator[tuple[str, IpAddress]]:
    entry = entry_of(node)
    if entry.boot_address and entry.boot_address != entry.address.v4:
        yield f"{node.key}.bootAddress", entry.boot_address
    for name, extra in extra_interfaces_of(node).items():
        yield from (
            (f"{node.key}.extraInterfaces.{name}.address", address.ip) for address in extra.address
        )
