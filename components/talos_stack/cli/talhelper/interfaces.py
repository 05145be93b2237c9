"""A node's links as settings, with Talos documents for what the settings cannot express."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import ip_interface
from typing import get_args

from talos_stack.cli.stack_writing.pools import one_or_many
from talos_stack.cli.talhelper import links
from talos_stack.cli.talhelper.talconfig import Bond, Device, Route
from talos_stack.common.documents import Document, is_on, talos_document, without_empty
from talos_stack.sites.own_machines.interfaces import BondMode
from talos_stack.sites.own_machines.links import MONITORING

_CARD_KEYS = {
    "hardwareAddr": "mac",
    "permanentAddr": "mac",
    "driver": "driver",
    "busPath": "busPath",
}


@dataclass
class Attachment:
    addresses: list[str]
    interface: Document | bool = False
    extra_interfaces: Document = field(default_factory=dict)
    subnets: list[str] = field(default_factory=list)
    gateways: list[str] = field(default_factory=list)
    documents: list[Document] = field(default_factory=list)


def main_device(devices: list[Device], address: str) -> Device | None:
    """The device that has the node's address, or else the one that gets it by DHCP."""
    if holders := [device for device in devices if address in static_addresses([device])]:
        return holders[0]
    leasing = [
        device
        for device in devices
        if device.dhcp and device.dhcp_options.ipv4 and not device.addresses
    ]
    return next((device for device in leasing if device.vip.ip), next(iter(leasing), None))


def static_addresses(devices: list[Device]) -> list[str]:
    every = (link for device in devices for link in (device, *device.vlans))
    return [str(ip_interface(text).ip) for link in every for text in link.addresses]


def by_patches(devices: list[Device], address: str) -> Attachment:
    documents = [document for device in devices for document in links.documents(device)]
    attachment = Attachment([address], documents=documents)
    # The subnet is still worth stating: the node then shares a pool with its neighbours.
    if main := main_device(devices, address):
        _take_addresses(attachment, main.model_copy())
    return attachment


def by_settings(devices: list[Device], address: str, api_address: str | None) -> Attachment | None:
    """Describes the links as settings. Returns None if that would change the node's main link."""
    main = main_device(devices, address)
    if main is None or (card := _card(main)) is None:
        return None
    attachment = Attachment([address])
    rest = main.model_copy(update={"mtu": 0})
    if main.addresses and not _take_addresses(attachment, rest):
        return None
    if not main.addresses and address in static_addresses([main]):
        return None
    routes = [route for route in rest.routes if _fits_settings(route)]
    rest.routes = [route for route in rest.routes if route not in routes]
    leased = not main.addresses or None
    attachment.interface = card | without_empty(
        mtu=main.mtu or None, dhcp=leased, routes=_routes(routes)
    )

    name = main.interface if "name" in card or main.bond else "net0"
    more = (_bond_extras(main.bond) if main.bond else {}) | links.addressing(rest)
    if more:
        kind = "BondConfig" if main.bond else "LinkConfig"
        attachment.documents.append(talos_document(kind, name=name, **more))
    ours = [talos_document("Layer2VIPConfig", name=api_address, link=name)]
    if leased and (card or api_address):
        ours.append(talos_document("DHCPv4Config", name=name))
    elif leased:
        # On its own, `dhcp: true` would run DHCP on every card, and give this card no name.
        return None
    attachment.documents += [
        document for document in links.operators(name, main) if document not in ours
    ]
    attachment.documents += links.vlans(main, parent=name)
    for device in devices:
        if device is not main:
            _add_other(attachment, device, may_be_setting=bool(card))
    return attachment


def _take_addresses(attachment: Attachment, rest: Device) -> bool:
    """Moves the node's address of each family, with its router, from the device to the settings."""
    for version in (4, 6):
        given = {text: ip_interface(text) for text in rest.addresses}
        mine = [
            text
            for text, candidate in given.items()
            if candidate.version == version
            and (version == 6 or str(candidate.ip) == attachment.addresses[0])
        ]
        if not mine or (address := given[mine[0]]).network.num_addresses < 4:
            break
        routers = [
            route
            for route in rest.routes
            if links.is_default(route)
            and route.gateway
            and not (route.metric or route.source or route.mtu)
            and ip_interface(route.gateway).ip in address.network
        ]
        if version == 6 and not (routers and attachment.gateways):
            break
        attachment.addresses += [str(address.ip)] if version == 6 else []
        attachment.subnets.append(str(address.network))
        attachment.gateways += [route.gateway for route in routers[:1]]
        rest.addresses = [text for text in rest.addresses if text != mine[0]]
        rest.routes = [route for route in rest.routes if route not in routers[:1]]
    return bool(attachment.subnets)


def _add_other(attachment: Attachment, device: Device, may_be_setting: bool) -> None:
    card = _card(device)
    # An extra interface's lease would get another route metric, so DHCP stays a document.
    has_more = device.bond or device.vlans or device.vip.ip or device.dhcp
    fits = device.addresses and all(map(_fits_settings, device.routes))
    if not (may_be_setting and card and fits) or has_more:
        attachment.documents += links.documents(device)
        return
    attachment.extra_interfaces[f"extra{len(attachment.extra_interfaces) + 1}"] = (
        card
        | without_empty(
            address=one_or_many([str(ip_interface(text)) for text in device.addresses]),
            mtu=device.mtu or None,
            routes=_routes(device.routes),
        )
    )


def _card(device: Device) -> Document | None:
    if device.bridge or device.wireguard or not (device.mtu == 0 or 1280 <= device.mtu <= 9216):
        return None
    if bond := device.bond:
        cards = [*bond.interfaces, *_exact_macs(bond)]
        mode = str(links.bond_options(bond).get("bondMode"))
        is_whole = cards and len(cards) == len(bond.interfaces) + len(bond.device_selectors)
        if device.interface != "bond0" or not is_whole or mode not in get_args(BondMode):
            return None
        return {"bond": {"links": cards, "mode": mode}}
    if device.device_selector is None:
        is_card = not re.fullmatch(r"lo|dummy\d+", device.interface)
        return {"name": device.interface} if is_card else None
    return _selected(device.device_selector)


def _selected(selector: dict[str, str]) -> Document | None:
    # Talos offers only physical cards to a selector, so `physical: true` adds nothing.
    conditions = {
        key: value for key, value in selector.items() if not (key == "physical" and is_on(value))
    }
    if len(conditions) > 1 or conditions.keys() - _CARD_KEYS.keys():
        return None
    return {_CARD_KEYS[key]: value for key, value in conditions.items()}


def _exact_macs(bond: Bond) -> Iterator[str]:
    for selector in bond.device_selectors:
        mac = (_selected(selector) or {}).get("mac", "")
        if re.fullmatch(r"[0-9A-Fa-f:]{17}", mac):
            yield mac


def _bond_extras(bond: Bond) -> Document:
    options = dict.fromkeys(MONITORING, 0) | links.bond_options(bond)
    del options["bondMode"]
    return {key: value for key, value in options.items() if str(MONITORING.get(key)) != str(value)}


def _fits_settings(route: Route) -> bool:
    return not (links.is_default(route) or route.source or route.mtu)


def _routes(routes: list[Route]) -> list[Document]:
    return [
        without_empty(to=route.network, via=route.gateway or None, metric=route.metric or None)
        for route in routes
    ]
