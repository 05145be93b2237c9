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
    """The way to the network that the stack knows a machine by, and that network's router."""

    boot_lease: Interface
    leases: tuple[Interface, ...]
    """What DHCP gives to the configured machine."""
    gateways: tuple[Address, ...] = ()
    cards: frozenset[str] = frozenset()
    """The cards with a cable to it. Where the stack does not say, any of them may have one."""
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
    """Each with an optional `destination` and `gateway`."""
    dhcp: set[int] = field(default_factory=set)
    vips: list[str] = field(default_factory=list)
    is_configured: bool = False

    def stack(self) -> list["Link"]:
        """Itself, and every link below it."""
        found = [self]
        for link in found:
            found += [one for one in link.lower if not any(one is seen for seen in found)]
        return found

    def is_on_link(self, address: Address) -> bool:
        direct = (one for one in self.routes if one.get("destination") and not one.get("gateway"))
        return any(address in one.network for one in self.addresses) or any(
            _leads_to(route, address) for route in direct
        )


class Network:
    def __init__(self, cards: Sequence[Card], platform: Mapping[str, Sequence[Interface]]) -> None:
        self.links = {"lo": Link("lo")} | {one.name: Link(one.name, card=one) for one in cards}
        self.misfits: list[str] = []
        for name, addresses in platform.items():
            self.links.setdefault(name, Link(name, "bond")).addresses += addresses
        self._has_default_dhcp = True

    @property
    def addresses(self) -> list[Interface]:
        return [address for link in self.links.values() for address in link.addresses]

    @cached_property
    def address_texts(self) -> list[str]:
        """Asked for only once the links are set up."""
        return [str(one.ip) for one in self.addresses]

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
        for alias in sorted(configuration.of_kind("LinkAliasConfig"), key=lambda one: one["name"]):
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
                    ip_interface(a["address"]) for a in document.get("addresses", ())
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
            lower.name for one in self.links.values() if not one.vlan for lower in one.lower
        ]
        for link in self.links.values():
            if self._has_default_dhcp and link.card and not link.is_configured:
                link.dhcp.add(4)
        cabled = [one for one in self.links.values() if _is_cabled(one, uplink)]
        asking = [one for one in cabled if one.name not in enslaved]
        asking.sort(key=lambda link: _vlan_of(link) != uplink.vlan)
        if uplink.cards:
            asking = [one for one in asking if _vlan_of(one) == uplink.vlan]
        for lease in leases:
            holders = [
                one for one in self.links.values() if lease.ip in [a.ip for a in one.addresses]
            ]
            if uplink.cards and holders and not _is_cabled(holders[0], uplink):
                self.misfits.append(f"{holders[0].name} has no cable to {lease.network}")
            if taker := next((one for one in asking if lease.version in one.dhcp), None):
                taker.addresses += [] if holders else [lease]
                gateways = (one for one in uplink.gateways if one in lease.network)
                taker.routes += [{"gateway": str(one)} for one in gateways]

    def stray_gateways(self) -> Iterator[str]:
        for link in self.links.values():
            for route in (one for one in link.routes if one.get("gateway")):
                gateway = ip_address(route["gateway"])
                # The lab does not know what the router of another network would lease.
                is_unknown = gateway.version in link.dhcp and not link.addresses
                if not (is_unknown or gateway.is_link_local or link.is_on_link(gateway)):
                    yield f"the gateway {gateway} is not on the link {link.alias or link.name}"

    def _alias(self, name: str, match: str, has_patterns: bool) -> None:
        selector, is_pattern = LinkSelector(match), has_patterns and "%d" in name
        cards = sorted((one.card.mac, one.name) for one in self.links.values() if one.card)
        links = [self.links[name] for _, name in cards]
        matching = [one for one in links if one.card and selector.matches(one.card.status)]
        free = [one for one in matching if not one.alias]
        if not matching or (len(matching) > 1 and not is_pattern):
            self.misfits.append(f"the link alias {name} matches {len(matching)} cards")
            return
        for number, link in enumerate(free):
            link.alias = name.replace("%d", str(number)) if is_pattern else name

    def _make(self, name: str, kind: str) -> Link:
        return self.links.setdefault(name, Link(name, kind))

    def _named(self, names: Iterable[str | None]) -> list[Link]:
        known = {one.alias: one for one in self.links.values()} | self.links
        wanted = [name for name in names if name]
        self.misfits += [f"the link {name} does not exist" for name in wanted if name not in known]
        return [known[name] for name in wanted if name in known]

    def _selected(self, selectors: Sequence[Document]) -> list[Link]:
        found = [
            one for one in self.links.values() if one.card and any(map(one.card.matches, selectors))
        ]
        if selectors and not found:
            self.misfits.append(f"no card matches {', '.join(map(str, selectors))}")
        return found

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
            {"destination": one.get("network"), "gateway": one.get("gateway")}
            for one in device.get("routes", ())
        ]
        link.vips += filter(None, [dig(device, "vip.ip")])
        if device.get("dhcp"):
            link.dhcp |= {n for n in (4, 6) if dig(device, f"dhcpOptions.ipv{n}", n == 4)}
        for vlan in device.get("vlans", ()):
            tagged = self._make(f"{device.get('interface') or link.name}.{vlan['vlanId']}", "vlan")
            tagged.vlan, tagged.lower = vlan["vlanId"], [link]
            self._configure_device(tagged, vlan)


def logical_kind(device: Document) -> str | None:
    """The kind of link that an entry of `machine.network.interfaces` makes, if any."""
    kinds = ("bond", "bridge", "wireguard", "dummy")
    return next((kind for kind in kinds if device.get(kind) not in (None, False)), None)


def _is_cabled(link: Link, uplink: Uplink) -> bool:
    cards = {one.name for one in link.stack() if one.card}
    return bool(cards & uplink.cards if uplink.cards else cards)


def _vlan_of(link: Link) -> int | None:
    return next((one.vlan for one in link.stack() if one.vlan), None)


def _leads_to(route: Document, address: Address) -> bool:
    if destination := route.get("destination"):
        return address in ip_network(destination, strict=False)
    return ip_address(route.get("gateway") or "0.0.0.0").version == address.version
