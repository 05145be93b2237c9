"""The links that a configuration makes of a machine's cards, in either of Talos's two forms."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv6Address,
    IPv6Interface,
    ip_address,
    ip_interface,
    ip_network,
)

from talos_stack.common.documents import Document, dig
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.talos.devices import Card
from talos_stack.rehearsal.talos.selectors import LinkSelector

Address = IPv4Address | IPv6Address
Interface = IPv4Interface | IPv6Interface

LOGICAL = {
    "BondConfig": "bond",
    "BridgeConfig": "bridge",
    "DummyLinkConfig": "dummy",
    "VLANConfig": "vlan",
    "VRFConfig": "vrf",
    "WireguardConfig": "wireguard",
}
"""The documents that make a link, with its kind."""
DHCP = {"DHCPv4Config": 4, "DHCPv6Config": 6}


@dataclass(frozen=True)
class Uplink:
    """A machine's connection to the network that the stack reaches it on, and its router."""

    boot_lease: Interface
    leases: tuple[Interface, ...]
    """What DHCP gives to the configured machine."""
    gateways: tuple[Address, ...] = ()
    cards: frozenset[str] = frozenset()
    """The cards that are cabled to this network. If the stack names none, any may be."""
    vlan: int | None = None


@dataclass
class Link:
    name: str
    kind: str = ""
    card: Card | None = None
    alias: str = ""
    lower: list["Link"] = field(default_factory=list)
    vlan: int | None = None
    addresses: list[Interface] = field(default_factory=list)
    routes: list[Document] = field(default_factory=list)
    """Each route has an optional `destination` and `gateway`."""
    dhcp: set[int] = field(default_factory=set)
    vips: list[str] = field(default_factory=list)
    is_configured: bool = False

    def stack(self) -> list["Link"]:
        """This link and every link below it."""
        links = [self]
        for link in links:
            links += [lower for lower in link.lower if not any(lower is seen for seen in links)]
        return links

    def is_on_link(self, address: Address) -> bool:
        direct = (
            route for route in self.routes if route.get("destination") and not route.get("gateway")
        )
        return any(address in own.network for own in self.addresses) or any(
            _leads_to(route, address) for route in direct
        )


class Network:
    def __init__(self, cards: Sequence[Card], platform: Mapping[str, Sequence[Interface]]) -> None:
        self.links = {"lo": Link("lo")} | {card.name: Link(card.name, card=card) for card in cards}
        self.misfits: list[str] = []
        for name, addresses in platform.items():
            self.links.setdefault(name, Link(name, "bond")).addresses += addresses
        self._has_default_dhcp = True

    @property
    def addresses(self) -> list[Interface]:
        return [address for link in self.links.values() for address in link.addresses]

    @cached_property
    def address_texts(self) -> list[str]:
        """This is cached, so read it only after the links are set up."""
        return [str(address.ip) for address in self.addresses]

    def holds_vip(self, address: str) -> bool:
        """Neighbours find a VIP by ARP, so it must lie in the network of its link."""
        return any(
            address in link.vips and link.is_on_link(ip_address(address))
            for link in self.links.values()
        )

    def reaches(self, address: Address) -> bool:
        return any(
            link.is_on_link(address) or any(_leads_to(route, address) for route in link.routes)
            for link in self.links.values()
        )

    def configure(self, configuration: Configuration, has_alias_patterns: bool) -> None:
        for alias in sorted(
            configuration.of_kind("LinkAliasConfig"), key=lambda alias: alias["name"]
        ):
            self._alias(alias["name"], alias["selector"]["match"], has_alias_patterns)
        documents = configuration.of_kind("LinkConfig", *LOGICAL)
        older = configuration.get("machine.network.interfaces", ())
        for document in configuration.of_kind(*LOGICAL):
            self._make(document["name"], LOGICAL[document["kind"]]).vlan = document.get("vlanID")
        for device in older:
            if kind := logical_kind(device):
                self._make(device.get("interface", ""), kind)
        for device in older:
            for link in self._chosen_by(device):
                self._configure_device(link, device)
        for document in documents:
            for link in self._named([document["name"]]):
                link.addresses += [
                    ip_interface(entry["address"]) for entry in document.get("addresses", ())
                ]
                link.routes += document.get("routes", ())
                link.lower += self._named([*document.get("links", ()), document.get("parent")])
        for document in configuration.of_kind(*DHCP):
            for link in self._named([document["name"]]):
                link.dhcp.add(DHCP[document["kind"]])
        for document in configuration.of_kind("Layer2VIPConfig", "HCloudVIPConfig"):
            for link in self._named([document["link"]]):
                link.vips.append(document["name"])
        self._has_default_dhcp = not (documents or configuration.of_kind(*DHCP))

    def plug_into(self, uplink: Uplink, leases: Iterable[Interface]) -> None:
        """The router answers the first link that asks on its cable and VLAN."""
        enslaved = [
            lower.name for link in self.links.values() if not link.vlan for lower in link.lower
        ]
        for link in self.links.values():
            if self._has_default_dhcp and link.card and not link.is_configured:
                link.dhcp.add(4)
        cabled = [link for link in self.links.values() if _is_cabled(link, uplink)]
        asking = [link for link in cabled if link.name not in enslaved]
        asking.sort(key=lambda link: _vlan_of(link) != uplink.vlan)
        if uplink.cards:
            asking = [link for link in asking if _vlan_of(link) == uplink.vlan]
        for lease in leases:
            holders = [
                link
                for link in self.links.values()
                if lease.ip in [address.ip for address in link.addresses]
            ]
            if uplink.cards and holders and not _is_cabled(holders[0], uplink):
                self.misfits.append(f"{holders[0].name} has no cable to {lease.network}")
            if taker := next((link for link in asking if lease.version in link.dhcp), None):
                taker.addresses += [] if holders else [lease]
                gateways = (gateway for gateway in uplink.gateways if gateway in lease.network)
                taker.routes += [{"gateway": str(gateway)} for gateway in gateways]

    def stray_gateways(self) -> Iterator[str]:
        for link in self.links.values():
            for route in (route for route in link.routes if route.get("gateway")):
                gateway = ip_address(route["gateway"])
                # The lab does not know what the router of another network would lease.
                is_unknown = gateway.version in link.dhcp and not link.addresses
                if not (is_unknown or gateway.is_link_local or link.is_on_link(gateway)):
                    yield f"the gateway {gateway} is not on the link {link.alias or link.name}"

    def _alias(self, name: str, match: str, has_patterns: bool) -> None:
        selector, is_pattern = LinkSelector(match), has_patterns and "%d" in name
        cards = sorted((link.card.mac, link.name) for link in self.links.values() if link.card)
        links = [self.links[name] for _, name in cards]
        matching = [link for link in links if link.card and selector.matches(link.card.status)]
        free = [link for link in matching if not link.alias]
        if not matching or (len(matching) > 1 and not is_pattern):
            self.misfits.append(f"the link alias {name} matches {len(matching)} cards")
            return
        for number, link in enumerate(free):
            link.alias = name.replace("%d", str(number)) if is_pattern else name

    def _make(self, name: str, kind: str) -> Link:
        return self.links.setdefault(name, Link(name, kind))

    def _named(self, names: Iterable[str | None]) -> list[Link]:
        by_name = {link.alias: link for link in self.links.values()} | self.links
        wanted = [name for name in names if name]
        self.misfits += [
            f"the link {name} does not exist" for name in wanted if name not in by_name
        ]
        return [by_name[name] for name in wanted if name in by_name]

    def _selected(self, selectors: Sequence[Document]) -> list[Link]:
        matching = [
            link
            for link in self.links.values()
            if link.card and any(map(link.card.matches, selectors))
        ]
        if selectors and not matching:
            self.misfits.append(f"no card matches {', '.join(map(str, selectors))}")
        return matching

    def _chosen_by(self, device: Document) -> list[Link]:
        if selector := device.get("deviceSelector"):
            return self._selected([selector])
        return self._named([device.get("interface")])

    def _configure_device(self, link: Link, device: Document) -> None:
        link.is_configured = True
        if device.get("ignore"):
            return
        members = self._selected(dig(device, "bond.deviceSelectors", ())) or self._named(
            [*dig(device, "bond.interfaces", ()), *dig(device, "bridge.interfaces", ())]
        )
        link.lower += members
        for member in members:
            member.is_configured = True
        for bridge in self._named([dig(device, "bridgePort.master")]):
            bridge.lower.append(link)
        addresses = [*device.get("addresses", ()), device.get("cidr")]
        link.addresses += map(ip_interface, filter(None, addresses))
        link.routes += [
            {"destination": route.get("network"), "gateway": route.get("gateway")}
            for route in device.get("routes", ())
        ]
        link.vips += filter(None, [dig(device, "vip.ip")])
        if device.get("dhcp"):
            link.dhcp |= {
                family for family in (4, 6) if dig(device, f"dhcpOptions.ipv{family}", family == 4)
            }
        for vlan in device.get("vlans", ()):
            tagged = self._make(f"{device.get('interface') or link.name}.{vlan['vlanId']}", "vlan")
            tagged.vlan, tagged.lower = vlan["vlanId"], [link]
            self._configure_device(tagged, vlan)


def logical_kind(device: Document) -> str | None:
    """The kind of link that an entry of `machine.network.interfaces` makes, if any."""
    kinds = ("bond", "bridge", "wireguard", "dummy")
    return next((kind for kind in kinds if device.get(kind) not in (None, False)), None)


def _is_cabled(link: Link, uplink: Uplink) -> bool:
    cards = {layer.name for layer in link.stack() if layer.card}
    return bool(cards & uplink.cards if uplink.cards else cards)


def _vlan_of(link: Link) -> int | None:
    return next((layer.vlan for layer in link.stack() if layer.vlan), None)


def _leads_to(route: Document, address: Address) -> bool:
    if destination := route.get("destination"):
        return address in ip_network(destination, strict=False)
    return ip_address(route.get("gateway") or "0.0.0.0").version == address.version
