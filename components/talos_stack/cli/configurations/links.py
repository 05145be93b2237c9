"""What a configuration's links say of the node's address, and of its `interface` setting."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface, ip_network
from typing import NamedTuple, get_args
from urllib.parse import urlsplit

from talos_stack.common.documents import Document, dig, mappings_in, without_empty
from talos_stack.render.merging import Outline, documents_of, mappings_of
from talos_stack.sites.own_machines.interfaces import BondMode
from talos_stack.sites.own_machines.links import IN_CEL

_LINKS = ("LinkConfig", "BondConfig", "VLANConfig")
LINK_KINDS = (
    *(*_LINKS, "BridgeConfig", "LinkAliasConfig"),
    *("DHCPv4Config", "DHCPv6Config", "Layer2VIPConfig"),
)
_OLDER = "machine.network.interfaces"
_Interface = IPv4Interface | IPv6Interface


class Attachment(NamedTuple):
    addresses: list[str]
    interface: Document | bool = False
    subnets: tuple[str, ...] = ()
    gateways: tuple[str, ...] = ()


def address_in(outline: Outline) -> str | None:
    """The static IPv4 address that the others know the node by, if only one can be meant."""
    own = {at: link for link in _links(outline) for at in _addresses(link) if at.version == 4}
    chosen = dig(outline, "machine.kubelet.nodeIP.validSubnets", ())
    endpoint = urlsplit(str(dig(outline, "cluster.controlPlane.endpoint"))).hostname or ""
    for fitting in (
        [at for at in own if any(_holds(subnet, at.ip) for subnet in chosen)],
        [at for at in own if _holds(at.network, endpoint)],
        [at for at, link in own.items() if _routers(link)],
        [] if _leases(outline) else list(own),
    ):
        if len(fitting) == 1:
            return str(fitting[0].ip)
    return None


def virtual_addresses(outline: Outline) -> set[str]:
    older = (dig(link, "vip.ip") for link in mappings_in(dig(outline, _OLDER)))
    newer = (vip.get("name") for vip in documents_of(outline, "Layer2VIPConfig").values())
    return {str(vip) for vip in (*older, *newer) if re.fullmatch(r"[\d.]+", str(vip))}


def attachment_of(outline: Outline, address: str) -> Attachment:
    """The settings that are closest to the links. The older form of links stays a patch."""
    links = {link.get("name"): link for link in documents_of(outline, *_LINKS).values()}
    holders = (
        link for link in links.values() if address in (str(at.ip) for at in _addresses(link))
    )
    leases = list(documents_of(outline, "DHCPv4Config").values())
    if top := next(holders, None):
        attachment = _static(top, address)
        interface = _interface(top, links, outline)
        if attachment and interface is not None:
            return attachment._replace(interface=interface)
    elif not (dig(outline, _OLDER) or documents_of(outline, *LINK_KINDS)):
        return Attachment([address], {"dhcp": True})
    elif len(leases) == 1 and (top := links.get(leases[0].get("name"))):
        interface = _interface(top, links, outline)
        if interface is not None:
            return Attachment([address], interface | {"dhcp": True})
    return Attachment([address])


def _links(outline: Outline) -> Iterator[Document]:
    yield from documents_of(outline, *_LINKS, "BridgeConfig").values()
    for link in mappings_of(dig(outline, _OLDER)):
        if not (link.get("wireguard") or link.get("dummy") or link.get("interface") == "lo"):
            yield from (link, *mappings_of(link.get("vlans")))


def _leases(outline: Outline) -> bool:
    older = any(link.get("dhcp") == "true" for link in _links(outline))
    return older or bool(documents_of(outline, "DHCPv4Config"))


def _addresses(link: Document) -> Iterator[_Interface]:
    for entry in link.get("addresses") or ():
        with suppress(ValueError):  # `check` has Talos refuse it.
            yield ip_interface(str(dig(entry, "address", entry)))


def _routers(link: Document) -> list[str]:
    """The gateways of the link's plain default routes."""
    return [
        str(route["gateway"])
        for route in mappings_of(link.get("routes"))
        if route.keys() - {"network"} == {"gateway"}
        and str(route.get("network", "/0"))[-2:] == "/0"
    ]


def _holds(network: object, address: object) -> bool:
    with suppress(ValueError):
        return ip_address(str(address)) in ip_network(str(network), strict=False)
    return False


def _static(link: Document, address: str) -> Attachment | None:
    own = [next(at for at in _addresses(link) if str(at.ip) == address)]
    own += [at for at in _addresses(link) if at.version == 6][:1]
    if any(at.network.num_addresses < 4 for at in own):
        return None
    routers: list[str] = []
    for at in own:
        near = (gateway for gateway in _routers(link) if _holds(at.network, gateway))
        # The setting takes an IPv6 router only beside one of IPv4.
        if (router := next(near, None)) and (routers or at.version == 4):
            routers.append(router)
    return Attachment(
        [str(at.ip) for at in own], {}, tuple(str(at.network) for at in own), tuple(routers)
    )


def _interface(top: Document, links: dict[object, Document], outline: Outline) -> Document | None:
    is_vlan, mtu = top["kind"] == "VLANConfig", str(top.get("mtu"))
    if not (base := links.get(top.get("parent")) if is_vlan else top):
        return None
    fields = without_empty(
        vlan=top.get("vlanID"),
        mtu=top["mtu"] if mtu.isdecimal() and 1280 <= int(mtu) <= 9216 else None,
    )
    if base["kind"] != "BondConfig":
        card = _card(str(base.get("name")), outline)
        return None if card is None else card | fields
    cards = [_card(name, outline) for name in base.get("links") or ()]
    if not (cards and all(cards) and base.get("bondMode") in get_args(BondMode)):
        return None
    members = [dig(card, "name", card) for card in cards]
    return {"bond": {"links": members, "mode": base["bondMode"]}} | fields


def _card(name: str, outline: Outline) -> Document | None:
    """The card's name or, for an alias, the selector that the stack would write in this way."""
    if not (alias := outline.get(f"LinkAliasConfig/{name}")):
        return {"name": name} if re.fullmatch(r"[A-Za-z][\w.-]{0,14}", name) else None
    match, card = str(dig(alias, "selector.match")), {}
    for key, field in IN_CEL.items():
        subject = re.escape(field)
        if term := re.search(rf'{subject} == ("[^"\\]+")|glob\(("[^"\\]+"), {subject}\)', match):
            card[key] = json.loads(term[1] or term[2])
    return card if card or match == "true" else None
