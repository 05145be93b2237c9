"""Whether the cards, bonds and VLANs of the user's own machines fit together."""

from collections.abc import Iterator

from talos_stack.settings.pools import Node
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.rules.base import for_each_node
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.own_machines.interfaces import Attachment
from talos_stack.sites.own_machines.nodes import entry_of, extra_interfaces_of, interface_of

_DEFAULT_MTU = 1500


def interfaces_by_key(node: Node) -> dict[str, Attachment]:
    """A node's interfaces by their key in the stack file, with the main one first.

    The key is under the node if the node's entry sets that interface, and otherwise under its pool.
    """
    entry, pool = entry_of(node), f"pools.{node.pool_name}"
    owner = node.key if entry.interface.model_fields_set else pool
    extras = {
        f"{node.key if name in entry.extra_interfaces else pool}.extraInterfaces.{name}": extra
        for name, extra in extra_interfaces_of(node).items()
    }
    return {f"{owner}.interface": interface_of(node), **extras}


def _cards_used_twice(stack: StackSettings) -> Iterator[Problem]:
    machines: dict[str, Node] = {}
    fix = "name each card once; a MAC address belongs on its node, not on a pool."
    for node in stack.nodes:
        # Interfaces may share a card if each has a VLAN of its own, and none bonds it.
        used: dict[str, list[Attachment]] = {}
        for key, interface in interfaces_by_key(node).items():
            for card in interface.cards if interface.names_a_card else ():
                others = used.setdefault(str(card), [])
                is_unique = card.mac and "*" not in card.mac
                owner = machines.setdefault(card.mac, node) if card.mac and is_unique else node
                if owner is not node or any(
                    other.bond or interface.bond or other.vlan == interface.vlan for other in others
                ):
                    at_node = node.key + key.removeprefix(node.key).removeprefix(
                        f"pools.{node.pool_name}"
                    )
                    yield Problem(at_node, str(card), f"is already a card of {owner.name}", fix)
                others.append(interface)


@for_each_node
def _interface_problems(stack: StackSettings, node: Node) -> Iterator[Problem]:
    interfaces = interfaces_by_key(node)
    (main_key, main), *extras = interfaces.items()
    if extras and not interface_of(node).managed:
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
        if any(card.name for card in cards) and any(card.may_be_several for card in cards):
            what = "has a pattern beside a card's name, which Talos cannot bond together"
            yield Problem(f"{key}.bond.links", NO_VALUE, what, "give that card's mac instead.")
        for index, route in enumerate(interface.routes):
            if not route.via and not route.to.prefixlen:
                fix = "name the router of this default route."
                yield Problem(f"{key}.routes[{index}].via", NO_VALUE, "is missing", fix)
            elif route.via and route.via.version != route.to.version:
                what = f"is not of the same family as {route.to}"
                yield Problem(f"{key}.routes[{index}].via", route.via, what, "use one that is.")


RULES = (_cards_used_twice, _interface_problems)
