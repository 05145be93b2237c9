"""Whether a machine in maintenance mode has what its configuration names."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from talos_stack.clients.talos.inventory import Card, Disk, Inventory
from talos_stack.clients.talos.volumes import Partition, label_of
from talos_stack.lifecycle.partitions import drop_command, layout_of, misfits
from talos_stack.lifecycle.state import ClusterState, NodeState
from talos_stack.settings.capabilities import Capabilities
from talos_stack.settings.disks import SIZE, size_in_bytes
from talos_stack.settings.values import Version

# A reset keeps the installed system, and Talos installs nothing while there is one.
MOVING_THE_SYSTEM = (
    "start the machine once with the kernel argument `talos.experimental.wipe=system`, boot it "
    "from a Talos image"
)
_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "==": operator.eq,
}


def mismatches(node: NodeState, machine: Inventory, wanted: ClusterState) -> Iterator[str]:
    subject = f"{node.name} at {node.boots_at}"
    disks = [*_disks(node, machine)] or _partitions(node, machine)
    for problem in (*_version(node, machine, wanted), *_cards(node, machine), *disks):
        yield f"{subject} {problem}"


def _version(node: NodeState, machine: Inventory, wanted: ClusterState) -> Iterator[str]:
    version, talos = Version.parse(machine.version.partition("-")[0]), wanted.talos_of(node)
    steps = talos.minor - version.minor
    if not Capabilities(version.series).reads_link_documents:
        yield f"runs Talos {version}, which is too old. Fix: boot it from {talos}."
    elif machine.system_disk and (abs(steps) > 1 or (steps < 0 and not wanted.allows_downgrade)):
        what = "a downgrade" if steps < 0 else "more than one upgrade"
        yield (
            f"has Talos {version} installed, from which {talos} is {what} away. "
            f"Fix: {MOVING_THE_SYSTEM} of {talos}, and run again."
        )


def _cards(node: NodeState, machine: Inventory) -> Iterator[str]:
    has = ", ".join(f"{card.name} ({card.mac}, {card.driver})" for card in machine.cards) or "none"
    for wanted in node.cards:
        selector = {key: value for key, value in wanted.items() if key != "several"}
        count = sum(_is_card(card, selector) for card in machine.cards)
        named = _described(selector)
        if count > 1 and not selector:
            yield f"has {count} network cards: {has}. Fix: name one in `interface`."
        elif count > 1 and not wanted.get("several"):
            yield f"has {count} cards with {named}: {has}. Fix: narrow it down to one."
        elif count == 0:
            yield f"has no card with {named}. It has: {has}. Fix: name one of those."


def missing_disks(node: NodeState, disks: Sequence[Disk], use: str) -> Iterator[str]:
    has = ", ".join(
        f"{disk.path} ({disk.size / 1e9:.0f} GB {disk.model}".strip() + ")" for disk in disks
    )
    for selector in node.disks_for(use):
        if not any(_is_disk(disk, selector) for disk in disks):
            what = f"has no disk with {_described(selector)} for disks.{use}"
            yield f"{what}. It has: {has or 'none'}. Fix: name one of those."


def is_on_another_disk(
    node: NodeState, use: str, partition: Partition, disks: Sequence[Disk]
) -> bool:
    """Whether an add-on's volume lies on a disk that its selector does not pick."""
    holders = [disk for disk in disks if disk.path == partition.disk]
    return any(not _is_disk(disk, selector) for selector in node.disks_for(use) for disk in holders)


def _disks(node: NodeState, machine: Inventory) -> Iterator[str]:
    for use in dict(node.disks):
        yield from missing_disks(node, machine.disks, use)
    for selector in node.disks_for("install"):
        paths = [disk.path for disk in machine.disks if _is_disk(disk, selector)]
        if paths and machine.system_disk not in (None, *paths):
            yield (
                f"has Talos installed on {machine.system_disk}, and would stay there instead of "
                f"moving to {paths[0]}. Fix: name that disk, or {MOVING_THE_SYSTEM}, and run again."
            )
    install = node.disks_for("install")
    system = {
        disk.path for disk in machine.disks if any(_is_disk(disk, selector) for selector in install)
    }
    for use in node.volumes:
        for old in (
            partition for partition in machine.partitions if partition.label == label_of(use)
        ):
            if old.disk not in system and is_on_another_disk(node, use, old, machine.disks):
                yield (
                    f"has a volume for disks.{use} on {old.disk}, which Talos would use in place "
                    f"of the disk that is named. Fix: name {old.disk}, or delete that volume with "
                    f"its data by {drop_command(node, old, True)}."
                )


def _partitions(node: NodeState, machine: Inventory) -> Iterator[str]:
    selector = dict(node.disks).get("install")
    named = (disk for disk in machine.disks if selector and _is_disk(disk, selector))
    installed = (disk for disk in machine.disks if disk.path == machine.system_disk)
    if not node.has_layout or not (disk := next(installed, None) or next(named, None)):
        return
    for misfit in misfits(node, layout_of(machine, disk)):
        fix = "change the sizes to fit"
        if old := misfit.in_the_way:
            fix += f", or delete {old.label} with its data by {drop_command(node, old, True)}"
        yield f"{misfit.what}. Fix: {fix}."


def _is_card(card: Card, selector: Mapping[str, Any]) -> bool:
    facts = {"name": card.name, "mac": card.mac, "driver": card.driver, "busPath": card.bus_path}
    return all(_matches_glob(pattern, facts[key]) for key, pattern in selector.items())


def _is_disk(disk: Disk, selector: Mapping[str, str]) -> bool:
    def holds(key: str, wanted: str) -> bool:
        if key == "path":
            names = (disk.path, *disk.symlinks)
            return any(
                re.fullmatch(rf"{re.escape(name)}((p|-part)?\d+)?", wanted) for name in names
            )
        if key == "size" and (size := SIZE.fullmatch(wanted)):
            return bool(_COMPARISONS[size[1]](disk.size, size_in_bytes(size[2], size[3])))
        if key == "type":
            # To Talos, every disk that does not turn is an SSD.
            return disk.type == wanted or (wanted == "ssd" and disk.type != "hdd")
        return _matches_glob(wanted, getattr(disk, "bus_path" if key == "busPath" else key))

    return all(holds(key, wanted) for key, wanted in selector.items())


def _matches_glob(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text))


def _described(selector: Mapping[str, Any]) -> str:
    return " and ".join(f"the {key} {value}" for key, value in selector.items()) or "any name"
