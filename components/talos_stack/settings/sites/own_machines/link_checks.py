"""Whether the cards, bonds and VLANs of the user's own machines fit together."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from talos_stack.settings.base import Unreadable
from talos_stack.settings.pools import Member
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.sites.own_machines.interfaces import Attachment
from talos_stack.settings.sites.own_machines.nodes import (
    extra_interfaces_of,
    interface_of,
    node_of,
)

if TYPE_CHECKING:
    from talos_stack.settings.sites.own_machines import OwnMachinesSettings as Site
    from talos_stack.settings.stack import StackSettings

_DEFAULT_MTU = 1500


def interfaces_by_key(member: Member) -> dict[str, Attachment]:
    """The main interface first. Each stands under the node's key where the node has a say."""
    node, pool = node_of(member), f"pools.{member.pool_name}"
    owner = member.key if node.interface.model_fields_set else pool
    extras = {
        f"{member.key if name in node.extra_interfaces else pool}.extraInterfaces.{name}": extra
        for name, extra in extra_interfaces_of(member).items()
    }
    return {f"{owner}.interface": interface_of(member), **extras}


def _cards_used_twice(site: "Site", stack: "StackSettings") -> Iterator[Problem]:
    machines: dict[str, Member] = {}
    fix = "name each card once; a MAC address belongs on its node, not on a pool."
    for member in stack.members:
        # Interfaces may share a card if each has a VLAN of its own, and none bonds it.
        used: dict[str, list[Attachment]] = {}
        for key, interface in interfaces_by_key(member).items():
            for card in interface.cards if interface.names_a_card else ():
                others = used.setdefault(str(card), [])
                is_unique = card.mac and "*" not in card.mac
                owner = machines.setdefault(card.mac, member) if card.mac and is_unique else member
                if owner is not member or any(
                    one.bond or interface.bond or one.vlan == interface.vlan for one in others
                ):
                    at_node = member.key + key.removeprefix(member.key).removeprefix(
                        f"pools.{member.pool_name}"
                    )
                    yield Problem(at_node, str(card), f"is already a card of {owner.name}", fix)
                others.append(interface)


def _interfaces(site: "Site", stack: "StackSettings") -> Iterator[Problem]:
    for member in stack.members:
        with suppress(Unreadable):
            yield from _layout(member)


def _layout(member: Member) -> Iterator[Problem]:
    interfaces = interfaces_by_key(member)
    (main_key, main), *extras = interfaces.items()
    if extras and not interface_of(member).managed:
        what = f"is given, though {main_key} leaves every link to patches"
        yield Problem(extras[0][0], NO_VALUE, what, "set it up in a patch too.")
        return
    vlans = {main.vlan}
    for key, extra in extras:
        if extra.names_a_card and not main.names_a_card:
            what = f"names no card, and {key} shows that the machine has several"
            yield Problem(main_key, NO_VALUE, what, "give its name, mac or driver.")
        elif extra.names_a_card:
            continue
        elif not extra.vlan:
            yield Problem(key, NO_VALUE, "names no card", "give its name, mac, driver or vlan.")
        elif extra.vlan in vlans:
            yield Problem(f"{key}.vlan", extra.vlan, "is already on that card", "keep one.")
        elif (extra.mtu or 0) > (most := main.mtu or _DEFAULT_MTU):
            what = f"is more than the {most} of the card that it lies on"
            yield Problem(f"{key}.mtu", extra.mtu, what, f"raise {main_key}.mtu too.")
        vlans.add(extra.vlan)
    for key, interface in interfaces.items():
        cards = interface.bond.links if interface.bond else ()
        if any(one.name for one in cards) and any(one.may_be_several for one in cards):
            what = "has a pattern beside a card's name, which Talos cannot bond together"
            yield Problem(f"{key}.bond.links", NO_VALUE, what, "give that card's mac instead.")
        for index, route in enumerate(interface.routes):
            if not route.via and not route.to.prefixlen:
                fix = "name the router of this default route."
                yield Problem(f"{key}.routes[{index}].via", NO_VALUE, "is missing", fix)
            elif route.via and route.via.version != route.to.version:
                what = f"is not of the same family as {route.to}"
                yield Problem(f"{key}.routes[{index}].via", route.via, what, "use one that is.")


LINK_CHECKS = (_cards_used_twice, _interfaces)
