"""Settings of the site made of the user's own machines."""

from collections.abc import Iterator
from ipaddress import IPv4Network
from typing import ClassVar, Literal

from talos_stack.common.documents import Document, without_empty
from talos_stack.settings.addresses import (
    API_PORT,
    AddressPlan,
)
from talos_stack.settings.base import while_valid
from talos_stack.settings.layout import Layout
from talos_stack.settings.networks import (
    Addresses,
    AddressPair,
    DnsName,
    IpAddress,
    IpNetwork,
)
from talos_stack.settings.pools import Node, Pool
from talos_stack.sites.own_machines import links
from talos_stack.sites.own_machines.network import OwnNetworkSettings
from talos_stack.sites.own_machines.nodes import (
    OwnPool,
    entry_of,
    extra_interfaces_of,
    interface_of,
    main_addresses,
    other_addresses,
    pool_of,
)


class OwnMachinesSettings(OwnNetworkSettings):
    """Machines that you booted from a Talos image and that wait in maintenance mode."""

    resources: ClassVar[str] = "talos_stack.sites.own_machines.resources:OwnMachines"
    rules: ClassVar[tuple[str, ...]] = (
        "talos_stack.sites.own_machines.address_rules:RULES",
        "talos_stack.sites.own_machines.link_rules:RULES",
    )
    pool_model: ClassVar[type[Pool]] = OwnPool
    keeps_machines: ClassVar[bool] = True

    provider: Literal["own-machines"] = "own-machines"
    gateway: Addresses | None = None
    """The subnet's router, in one family or both."""

    def gateway_of(self, node: Node) -> AddressPair | None:
        pool = pool_of(node)
        return pool.gateway or (
            None if pool.subnet and pool.subnet != self.subnet else self.gateway
        )

    def named_addresses(self, node: Node) -> Iterator[tuple[str, IpAddress]]:
        return main_addresses(node)

    def is_public(self, stack: Layout) -> bool:
        networks = (self.subnet_of(node) or entry_of(node).address for node in stack.nodes)
        return any(network.v4.is_global for network in networks)

    def link_patches(self, node: Node) -> list[Document]:
        return links.documents(node, self.subnet_of(node), self.gateway_of(node), self.vip_of(node))

    def patches(self, node: Node, plan: AddressPlan) -> list[Document]:
        # Talos's certificate has the node's addresses and its host name, and no other name.
        name = entry_of(node).address.v4
        is_missing = isinstance(name, DnsName) and name not in (node.hostname, node.short_name)
        names = [{"machine": {"certSANs": [str(name)]}}] if is_missing else []
        return [*super().patches(node, plan), *names]

    def api_endpoint(self, stack: Layout) -> str:
        nodes = (entry_of(node).address.v4 for node in stack.control_planes)
        return self.endpoint or f"https://{self.api_address or next(nodes, '')}:{API_PORT}"

    def addresses_of(self, node: Node) -> tuple[str, str]:
        entry = entry_of(node)
        return str(entry.address.v4), str(entry.boot_address or entry.address.v4)

    def cards(self, node: Node) -> Iterator[Document]:
        if self.link_patches(node):
            extras = (extra for extra in extra_interfaces_of(node).values() if extra.names_a_card)
            for interface in (interface_of(node), *extras):
                for card in interface.cards:
                    several = bool(interface.bond and card.may_be_several) or None
                    yield without_empty(name=card.name, several=several) | card.selector

    def ipv6_address(self, node: Node) -> str | None:
        address = entry_of(node).address.v6
        return str(address) if address else None

    def _ranges_of(self, node: Node) -> Iterator[tuple[str, IpNetwork]]:
        yield from super()._ranges_of(node)
        pool = f"pools.{node.pool_name}"
        address = entry_of(node).address.v4
        if self.subnet_of(node) is None and not isinstance(address, DnsName):
            yield f"{node.key}.address", IPv4Network(address)
        for name, extra in extra_interfaces_of(node).items():
            yield from (
                (f"extraInterfaces.{name} of {pool}", other.network) for other in extra.address
            )

    def addresses_in_use(self, stack: Layout) -> Iterator[tuple[str, IpAddress]]:
        yield from super().addresses_in_use(stack)
        for addresses in (main_addresses, other_addresses):
            for node in stack.nodes:
                yield from while_valid(addresses, node)

    def hardware(self, node: Node) -> dict[str, str]:
        return {"address": str(entry_of(node).address.v4)}
