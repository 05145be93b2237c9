"""The Talos documents that attach one of the user's machines to its networks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from talos_stack.common.documents import Document, talos_document, without_empty
from talos_stack.settings.networks import AddressPair, NetworkPair
from talos_stack.settings.pools import Node
from talos_stack.sites.own_machines.interfaces import Attachment, Bond, Link
from talos_stack.sites.own_machines.nodes import entry_of, extra_interfaces_of, interface_of

# Without link monitoring, a bond keeps sending into a dead card.
MONITORING = {"miimon": 100, "updelay": 200, "downdelay": 200}
# Above Talos's 1024, so that an extra interface's lease never takes the default route.
_EXTRA_METRIC = 2048
IN_CEL = {"mac": "mac(link.permanent_addr)", "driver": "link.driver", "busPath": "link.bus_path"}


def documents(
    node: Node, subnet: NetworkPair | None, gateway: AddressPair | None, vip: str | None
) -> list[Document]:
    main, extras = interface_of(node), extra_interfaces_of(node)
    address, links = entry_of(node).address, _Links()
    is_plain = not (main.names_a_card or main.vlan or main.mtu or main.routes or extras or vip)
    # With no document about a link, Talos asks for a lease on every card.
    if not main.managed or (main.dhcp and is_plain and address.v6 is None):
        return []

    base = links.base(main, "bond0", "net")
    top = links.vlan(main, f"vlan{main.vlan}", base["name"]) if main.vlan else base
    addresses, routers = [], []
    if main.dhcp:
        links.others.append(talos_document("DHCPv4Config", name=top["name"]))
    elif subnet:
        addresses.append(f"{address.v4}/{subnet.v4.prefixlen}")
        routers += [str(gateway.v4)] if gateway else []
    if address.v6 and subnet and subnet.v6:
        addresses.append(f"{address.v6}/{subnet.v6.prefixlen}")
        routers += [str(gateway.v6)] if gateway and gateway.v6 else []
    elif address.v6:
        links.others.append(talos_document("DHCPv6Config", name=top["name"]))
    _add_addresses(top, main, addresses, routers)
    if vip:
        links.others.append(talos_document("Layer2VIPConfig", name=vip, link=top["name"]))

    for number, (name, extra) in enumerate(extras.items()):
        top = base
        if extra.names_a_card:
            top = links.base(extra, f"{name}-b" if extra.vlan else name, f"{name}-")
        if extra.vlan:
            top = links.vlan(extra, name, top["name"])
        if extra.dhcp:
            metric = _EXTRA_METRIC + number
            links.others.append(
                talos_document("DHCPv4Config", name=top["name"], routeMetric=metric)
            )
        _add_addresses(top, extra, [str(cidr) for cidr in extra.address], [])
    return links.documents()


def vip_documents(card: Link, vip: str) -> list[Document]:
    """Adds the VIP to a link that is already set up, and leaves Talos's default DHCP on."""
    links = _Links()
    links.others.append(talos_document("Layer2VIPConfig", name=vip, link=links.card(card, "net0")))
    return links.documents()


@dataclass
class _Links:
    """A node's links from the cards up. Interfaces that share a card share its document."""

    aliases: dict[str, str] = field(default_factory=dict)
    """The name that each selector's card gets."""
    links: dict[str, Document] = field(default_factory=dict)
    others: list[Document] = field(default_factory=list)

    def base(self, interface: Attachment, bond_name: str, alias: str) -> Document:
        if not (bond := interface.bond):
            return self._link("LinkConfig", self.card(interface, f"{alias}0"), interface)
        if any(card.may_be_several for card in bond.links):
            return self._link("BondConfig", bond_name, interface, bond=_older_bond(bond))
        cards = [self.card(card, f"{alias}{index}") for index, card in enumerate(bond.links)]
        fields = {"links": cards, "bondMode": bond.mode, **MONITORING}
        return self._link("BondConfig", bond_name, interface, **fields)

    def vlan(self, interface: Attachment, name: str, parent: str) -> Document:
        return self._link("VLANConfig", name, interface, vlanID=interface.vlan, parent=parent)

    def documents(self) -> list[Document]:
        aliases = (
            talos_document("LinkAliasConfig", name=name, selector={"match": match})
            for match, name in self.aliases.items()
        )
        links = (_in_older_form(link) if "bond" in link else link for link in self.links.values())
        return [*aliases, *links, *self.others]

    def card(self, card: Link, alias: str) -> str:
        # Talos offers only physical links to the selector, and wants exactly one match.
        terms = (
            f"glob({json.dumps(text)}, {IN_CEL[key]})"
            if "*" in text
            else f"{IN_CEL[key]} == {json.dumps(text)}"
            for key, text in card.selector.items()
        )
        return card.name or self.aliases.setdefault(" && ".join(terms) or "true", alias)

    def _link(self, kind: str, name: str, interface: Attachment, **fields: object) -> Document:
        link = self.links.setdefault(name, talos_document(kind, name=name, **fields, up=True))
        if interface.mtu:
            link["mtu"] = max(interface.mtu, link.get("mtu", 0))
        return link


def _add_addresses(
    link: Document, interface: Attachment, addresses: Sequence[str], routers: Sequence[str]
) -> None:
    routes: list[Document] = [{"gateway": router} for router in routers]
    routes += [
        without_empty(
            # Talos wants a default route written with no destination.
            destination=str(route.to) if route.to.prefixlen else None,
            gateway=route.via and str(route.via),
            metric=route.metric,
        )
        for route in interface.routes
    ]
    link |= without_empty(addresses=[{"address": address} for address in addresses], routes=routes)


def _older_bond(bond: Bond) -> Document:
    selectors = [
        without_empty(
            permanentAddr=card.mac, driver=card.driver, busPath=card.bus_path, physical=True
        )
        for card in bond.links
    ]
    return {"deviceSelectors": selectors, "mode": bond.mode, **MONITORING}


def _in_older_form(link: Document) -> Document:
    """On Talos 1.12, only this form lets one selector give a bond several cards."""
    routes = [
        without_empty(
            network=route.get("destination")
            or ("::/0" if ":" in route["gateway"] else "0.0.0.0/0"),
            gateway=route.get("gateway"),
            metric=route.get("metric"),
        )
        for route in link.get("routes", ())
    ]
    interface = without_empty(
        interface=link["name"],
        bond=link["bond"],
        mtu=link.get("mtu"),
        addresses=[entry["address"] for entry in link.get("addresses", ())],
        routes=routes,
    )
    return {"machine": {"network": {"interfaces": [interface]}}}
