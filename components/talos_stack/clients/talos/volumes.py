"""A machine's partitions, and the state of its volumes, as its Talos API reports them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.documents import Document
from talos_stack.settings.disks import VOLUME_NAMES


@dataclass(frozen=True)
class Partition:
    path: str
    disk: str
    label: str
    offset: int
    size: int


@dataclass(frozen=True)
class Layout:
    disk: str
    """The path of the system disk."""
    size: int
    partitions: tuple[Partition, ...]
    """The partitions of every disk."""
    faults: Mapping[str, str] = field(default_factory=dict)
    """Why Talos has not made an add-on's volume ready, by the add-on's key."""
    vanished: frozenset[str] = frozenset()
    """The add-ons whose disk has gone while it was mounted. Talos looks again only as it boots."""

    @classmethod
    def ask(cls, talosctl: Talosctl, address: str) -> "Layout":
        """Reads the layout of a running node. Raises `CallFailed`."""
        statuses = talosctl.get(address, "volumestatuses")
        discovered = talosctl.get(address, "discoveredvolumes")
        disk = statuses.get("META", {}).get("parentLocation", "")
        size = next(
            (volume["size"] for volume in discovered.values() if volume["dev_path"] == disk), 0
        )
        faults = {
            use: fault
            for use in VOLUME_NAMES
            if label_of(use) in statuses and (fault := fault_in(statuses, use))
        }
        partitions = partitions_in(discovered)
        labels = {partition.label for partition in partitions}
        ready = (use for use in VOLUME_NAMES if not fault_in(statuses, use))
        vanished = frozenset(use for use in ready if label_of(use) not in labels)
        faults |= dict.fromkeys(vanished, "its disk is gone")
        return cls(disk, size, partitions, faults, vanished)

    def labelled(self, label: str) -> Partition | None:
        return next((partition for partition in self.partitions if partition.label == label), None)

    @property
    def gaps(self) -> list[int]:
        """The size of each stretch of the system disk that no partition has."""
        own = sorted((part.offset, part.size) for part in self.partitions if part.disk == self.disk)
        ends = [0, *(offset + size for offset, size in own)]
        starts = [*(offset for offset, _ in own), self.size]
        return [start - end for end, start in zip(ends, starts, strict=True)]


def label_of(use: str) -> str:
    """Talos finds an add-on's volume by this label, on whichever disk it is."""
    return f"u-{VOLUME_NAMES[use]}"


def partitions_in(discovered: Mapping[str, Document]) -> tuple[Partition, ...]:
    return tuple(
        Partition(
            volume["dev_path"],
            volume["parent_dev_path"],
            volume.get("partition_label", ""),
            volume["offset"],
            volume["size"],
        )
        for volume in discovered.values()
        if volume.get("parent_dev_path")
    )


def fault_in(statuses: Mapping[str, Document], use: str) -> str | None:
    status = statuses.get(label_of(use), {"phase": "not known yet"})
    is_ready = status["phase"] == "ready"
    return None if is_ready else str(status.get("errorMessage") or f"it is {status['phase']}")
