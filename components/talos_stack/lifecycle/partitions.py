"""Whether a machine's disks can take the wanted partitions with nothing wiped.

Talos never shrinks, moves or deletes a partition, and says nothing where one differs from its
configuration.
"""

from collections.abc import Iterator
from typing import NamedTuple

from talos_stack.clients.talos.inventory import Disk, Inventory
from talos_stack.clients.talos.volumes import Layout, Partition, label_of
from talos_stack.lifecycle.state import NodeState
from talos_stack.settings.disks import bytes_in

EPHEMERAL = "ephemeralSize"
_MIB = 2**20
# Talos aligns partitions, so one may differ a little from what was asked for.
_SLACK = 4 * _MIB
# What the installer writes: the boot partitions and META, with the partition table.
_SYSTEM = 2108 * _MIB
_STATE = 100 * _MIB


class Misfit(NamedTuple):
    what: str
    in_the_way: Partition | None = None
    """A volume's partition, which would have to be deleted with its data."""
    needs_reset: bool = False
    """EPHEMERAL would have to be made again."""


def layout_of(machine: Inventory, disk: Disk) -> Layout:
    """A blank machine's layout once Talos is on this disk. A reset keeps volume partitions."""
    if machine.system_disk:
        return Layout(disk.path, disk.size, machine.partitions)
    others = (partition for partition in machine.partitions if partition.disk != disk.path)
    return Layout(disk.path, disk.size, (Partition("", disk.path, "", 0, _SYSTEM), *others))


def misfits(node: NodeState, layout: Layout) -> Iterator[Misfit]:
    conflicts = [*_ephemeral(node, layout), *_volumes(node, layout)]
    yield from conflicts or _room(node, layout)


def drop_command(node: NodeState, partition: Partition, is_blank: bool) -> str:
    target = f"--insecure -n {node.boots_at}" if is_blank else f"-n {node.address}"
    return f"`talosctl wipe disk {partition.path.rpartition('/')[2]} --drop-partition {target}`"


def _ephemeral(node: NodeState, layout: Layout) -> Iterator[Misfit]:
    size, has = node.sizes.get(EPHEMERAL), layout.labelled("EPHEMERAL")
    if not size or not has:
        return
    excess = has.size - bytes_in(size)
    # EPHEMERAL grows at the next boot, but only into the free space right behind it.
    is_followed = any(
        partition.disk == has.disk and partition.offset > has.offset
        for partition in layout.partitions
    )
    if excess > _SLACK or (excess < -_SLACK and (is_followed or len(node.sizes) > 1)):
        what = f"has {_in_gib(has.size)} for EPHEMERAL, and disks.ephemeralSize is {size}"
        yield Misfit(what, needs_reset=True)


def _volumes(node: NodeState, layout: Layout) -> Iterator[Misfit]:
    for use in node.volumes:
        if not (has := layout.labelled(label_of(use))):
            continue
        size, is_on_system_disk = node.sizes.get(use), has.disk == layout.disk
        if size and not (is_on_system_disk and abs(has.size - bytes_in(size)) <= _SLACK):
            wanted = f"a partition of {size} of the install disk"
        elif not size and is_on_system_disk:
            wanted = "another disk"
        else:
            continue
        what = f"has the {_in_gib(has.size)} of {has.path} for {use}, and disks.{use} is {wanted}"
        yield Misfit(what, has)


def _room(node: NodeState, layout: Layout) -> Iterator[Misfit]:
    labels = {key: "EPHEMERAL" if key == EPHEMERAL else label_of(key) for key in node.sizes}
    missing = {key: size for key, size in node.sizes.items() if not layout.labelled(labels[key])}
    # Partitions are placed in Talos's order, each into the smallest gap that holds it.
    needed = [bytes_in(missing[key]) for key in missing if key == EPHEMERAL]
    needed += sorted(bytes_in(missing[key]) for key in missing if key != EPHEMERAL)
    gaps = layout.gaps
    for size in needed if layout.labelled("STATE") else [_STATE, *needed]:
        if fitting := [gap for gap in gaps if gap >= size]:
            gaps[gaps.index(min(fitting))] -= size
            continue
        asked = " and ".join(f"disks.{key} ({amount})" for key, amount in missing.items())
        free = " and ".join(_in_gib(gap) for gap in layout.gaps if gap >= 1024 * _MIB) or "nothing"
        what = f"has {free} free on {layout.disk}, which is too little for {asked}"
        ours = (partition for partition in layout.partitions if partition.disk == layout.disk)
        unused = (
            partition
            for partition in ours
            if partition.label[:2] == "u-" and partition.label not in labels.values()
        )
        yield Misfit(what, next(unused, None), needs_reset=bool(layout.labelled("EPHEMERAL")))
        return


def _in_gib(size: int) -> str:
    """Rounds down, so that the size still fits when it is copied into the stack file."""
    return f"{size * 10 // 2**30 / 10:.1f}".removesuffix(".0") + "GiB"
