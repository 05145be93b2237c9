"""A node's `networkInterfaces` as the Talos documents that talhelper makes of them."""

from collections.abc import Iterator
from ipaddress import ip_interface
from itertools import count
from typing import Any

from talos_stack.cli.stack_writing.reading import refusal
from talos_stack.cli.talhelper.talconfig import Bond, Device, Link, Route
from talos_stack.common.documents import Document, is_on, talos_document, without_empty

_SELECTOR_FIELDS = {
    "hardwareAddr": "mac(link.hardware_addr)",
    "permanentAddr": "mac(link.permanent_addr)",
    "busPath": "link.bus_path",
    "driver": "link.driver",
    "pciID": "link.pciid",
}
_SAME_BOND_OPTIONS = (
    *("miimon", "updelay", "downdelay", "useCarrier", "xmitHashPolicy", "lacpRate", "minLinks"),
    *("arpInterval", "arpValidate", "arpAllTargets", "primaryReselect", "failOverMac", "adSelect"),
    *("lpInterval", "packetsPerSlave", "numPeerNotif", "allSlavesActive", "adActorSysPrio"),
    "adUserPortKey",
)
BOND_OPTIONS = {name: name for name in _SAME_BOND_OPTIONS} | {
    "mode": "bondMode",
    "arpIPTarget": "arpIpTargets",
    "resendIgmp": "resendIGMP",
    "tlbDynamicLb": "tlbLogicalLb",
    "peerNotifyDelay": "peerNotifDelay",
}


def named(devices: list[Device], key: str) -> list[Device]:
    """Gives each device that has only a selector the name that talhelper gives it."""
    taken = {device.interface for device in devices}
    result = []
    for index, device in enumerate(devices):
        _check(device, f"{key}.networkInterfaces[{index}]")
        kinds = {"bond": device.bond, "br": device.bridge, "wg": device.wireguard}
        prefix = next((prefix for prefix, given in kinds.items() if given), "ethSel")
        free = (name for number in count() if (name := f"{prefix}{number}") not in taken)
        result.append(device.model_copy(update={"interface": device.interface or next(free)}))
        taken.add(result[-1].interface)
    return result


def documents(device: Device) -> Iterator[Document]:
    name = device.interface
    yield from _alias(name, device.device_selector or {})
    if device.bond:
        members = {
            f"{name}-m{index}": selector
            for index, selector in enumerate(device.bond.device_selectors)
        }
        for member, selector in members.items():
            yield from _alias(member, selector)
        cards = [*device.bond.interfaces, *members]
        options = bond_options(device.bond)
        yield talos_document("BondConfig", name=name, links=cards, **options, **addressing(device))
    elif bridge := device.bridge:
        filtering = is_on(bridge.vlan.get("vlanFiltering")) or None
        options = {"stp": bridge.stp, "vlan": without_empty(filtering=filtering)} | addressing(
            device
        )
        yield talos_document("BridgeConfig", name=name, links=bridge.interfaces, **options)
    elif device.wireguard:
        options = device.wireguard.model_dump(by_alias=True, exclude_defaults=True)
        yield talos_document("WireguardConfig", name=name, **options, **addressing(device))
    elif fields := addressing(device):
        yield talos_document("LinkConfig", name=name, **fields)
    yield from operators(name, device)
    yield from vlans(device, parent=name)


def vlans(device: Device, parent: str) -> Iterator[Document]:
    # VLANs keep talhelper's names, since Multus, Cilium and others may refer to them.
    for vlan in device.vlans:
        name = f"{device.interface}.{vlan.vlan_id}"
        fields = {"vlanID": vlan.vlan_id, "parent": parent} | addressing(vlan)
        yield talos_document("VLANConfig", name=name, **fields)
        yield from operators(name, vlan)


def operators(name: str, link: Link) -> Iterator[Document]:
    options = link.dhcp_options
    for kind, wanted in (("DHCPv4Config", options.ipv4), ("DHCPv6Config", options.ipv6)):
        if link.dhcp and wanted:
            yield talos_document(kind, name=name, routeMetric=options.route_metric or None)
    if link.vip.ip:
        yield talos_document("Layer2VIPConfig", name=link.vip.ip, link=name)


def addressing(link: Link) -> Document:
    return without_empty(
        mtu=link.mtu or None,
        addresses=[{"address": str(ip_interface(address))} for address in link.addresses],
        routes=[_route(route) for route in link.routes],
    )


def bond_options(bond: Bond) -> Document:
    given = bond.model_extra or {}
    return {new: given[old] for old, new in BOND_OPTIONS.items() if given.get(old, "0") != "0"}


def is_default(route: Route) -> bool:
    return route.network in ("", "0.0.0.0/0", "::/0")


def _route(route: Route) -> Document:
    fields: dict[str, Any] = {"destination": "" if is_default(route) else route.network}
    fields |= route.model_dump(include={"gateway", "source", "metric", "mtu"})
    return {name: value for name, value in fields.items() if value}


def _alias(name: str, selector: dict[str, str]) -> Iterator[Document]:
    conditions = [
        f'glob("{selector[key]}", {field})'
        for key, field in _SELECTOR_FIELDS.items()
        if selector.get(key)
    ]
    if "physical" in selector:
        conditions.append(f"link.type {'==' if is_on(selector['physical']) else '!='} 1")
    if conditions:
        match = " && ".join(conditions)
        yield talos_document("LinkAliasConfig", name=name, selector={"match": match})


def _check(device: Device, key: str) -> None:
    if not device.interface and not device.device_selector:
        fix = "give it an `interface` or a `deviceSelector`."
        raise refusal(key, device.model_dump(exclude_unset=True), "names no card", fix)
    for link in (device, *device.vlans):
        in_routes = (text for route in link.routes for text in (route.network, route.gateway))
        for text in (*link.addresses, *filter(None, (link.vip.ip, *in_routes))):
            try:
                ip_interface(text)
            except ValueError:
                fix = "write it as in 192.0.2.11/24, or 192.0.2.1 for a gateway."
                raise refusal(key, text, "is not an IP address", fix) from None
