"""The cards, disks and cabling that a stack file says one of the user's machines has."""

from collections.abc import Sequence
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Interface, ip_interface
from typing import cast

from talos_stack.common.documents import Document, dig, mappings_in, texts_in, without_empty
from talos_stack.rehearsal.talos.devices import Card
from talos_stack.rehearsal.talos.hardware import Hardware
from talos_stack.rehearsal.talos.links import Address, Interface, Uplink
from talos_stack.rehearsal.talos.rack import Rack
from talos_stack.rehearsal.talos.selectors import size_condition
from talos_stack.settings.networks import DnsName
from talos_stack.settings.pools import Node
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.own_machines.interfaces import Attachment
from talos_stack.sites.own_machines.nodes import (
    entry_of,
    extra_interfaces_of,
    interface_of,
)
from talos_stack.sites.own_machines.settings import OwnMachinesSettings


def hardware_of(stack: StackSettings, node: Node) -> Hardware:
    rack, patches = Rack(IPv4Address(entry_of(node).address.v4).packed), stack.patches_of(node)
    main, extras = interface_of(node), extra_interfaces_of(node)
    cabled = _cards_of(main, rack) if main.managed else []
    for extra in extras.values():
        _cards_of(extra, rack)
    rack.cards_for(patches, made_elsewhere=extras)
    if not rack.cards or (not main.managed and _leaves_its_address_to_talos(node, patches)):
        rack.selected_card({"physical": True}, besides=rack.cards)

    rack_drives(rack, node, patches)

    image = node.image
    is_board = image.overlay or dig(image.schematic, "overlay")
    return Hardware(
        tuple(rack.cards),
        tuple(rack.drives),
        uplink=_uplink(cast(OwnMachinesSettings, stack.site), node, cabled),
        arch=image.arch or ("arm64" if is_board else "amd64"),
    )


def rack_drives(rack: Rack, node: Node, patches: Sequence[Document]) -> None:
    for _, disk in node.disks.uses():
        rack.drive(disk.path, disk.selector)
    if node.disks.install and not node.disks.install.size:
        # The install disk is as large as its owner's partitions say, with room for Talos.
        sizes = filter(None, [node.disks.ephemeral_size, *node.disks.partitions.values()])
        needed = sum(size_condition(size)[1] for size in sizes) + 10**10
        rack.drives[0] = replace(rack.drives[0], size=max(rack.drives[0].size, needed))
    rack.drives_for(patches)


def _cards_of(interface: Attachment, rack: Rack) -> list[Card]:
    cards: list[Card] = []
    for card in interface.cards:
        if card.name:
            cards.append(rack.named_card(card.name))
        elif selector := without_empty(
            permanentAddr=card.mac, driver=card.driver, busPath=card.bus_path
        ):
            cards.append(rack.selected_card(selector, besides=cards))
    return cards


def _leaves_its_address_to_talos(node: Node, patches: Sequence[Document]) -> bool:
    """Whether Talos's default DHCP gets the address, on a card that no patch mentions."""
    address = f"{entry_of(node).address.v4}/"
    asks = (
        mapping.get("dhcp") or mapping.get("kind") == "DHCPv4Config"
        for mapping in mappings_in([*patches])
    )
    has_older_form = any(dig(patch, "machine.network.interfaces") for patch in patches)
    is_static = any(text.startswith(address) for text in texts_in([*patches]))
    return has_older_form and not is_static and not any(asks)


def _uplink(site: OwnMachinesSettings, node: Node, cabled: Sequence[Card]) -> Uplink:
    entry, interface = entry_of(node), interface_of(node)
    subnets = list(site.subnet_of(node) or ())

    def lease(address: Address | DnsName) -> Interface:
        assert not isinstance(address, DnsName), "the lab has put an address in a name's place"
        lengths = (subnet.prefixlen for subnet in subnets if address in subnet)
        usual = _guess_prefix_length(address, site) if isinstance(address, IPv4Address) else 64
        return ip_interface((address, next(lengths, usual)))

    leases = tuple(map(lease, entry.address))
    return Uplink(
        boot_lease=lease(entry.boot_address or entry.address.v4),
        leases=leases,
        gateways=tuple(site.gateway_of(node) or (leased.network[1] for leased in leases)),
        cards=frozenset(card.name for card in cabled),
        vlan=interface.vlan,
    )


def _guess_prefix_length(address: IPv4Address, site: OwnMachinesSettings) -> int:
    """Guesses the prefix length of an unnamed network from the stack's other addresses in it."""
    services = None if site.bgp else site.load_balancer_range
    neighbours = [
        neighbour for neighbour in (site.api_address, services and services.first) if neighbour
    ]
    for length in range(24, 15, -1):
        if all(neighbour in IPv4Interface((address, length)).network for neighbour in neighbours):
            return length
    return 24
