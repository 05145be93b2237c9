"""Which of a node's OSDs lie on disks that the stack file no longer names.

Rook records only the name that the kernel gave an OSD's disk when the OSD was made. The disk may
have another by now, so an OSD that seems to be on a foreign disk is not enough to act on.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from talos_stack.clients.kubernetes.ceph import Daemon
from talos_stack.clients.talos.inventory import Disk

Entry = Mapping[str, Any]
"""A node's entry in the CephCluster's list of nodes."""


@dataclass(frozen=True)
class NodeDisks:
    disks: Sequence[Disk]
    osds: Sequence[Daemon]
    live: Entry
    wanted: Entry

    @property
    def is_edited(self) -> bool:
        return _disk_patterns(self.live) != _disk_patterns(self.wanted)

    @cached_property
    def leaving(self) -> list[Daemon]:
        return [osd for osd in self.osds if self._leaves(osd)]

    @cached_property
    def awaited(self) -> list[str]:
        """The wanted disks that have no OSD yet."""
        used = {osd.device for osd in self.osds if osd not in self.leaving}
        return [path for path in self._named_by(self.wanted) if path not in used]

    @property
    def absent(self) -> list[str]:
        """The names that the edit adds, and that none of the machine's disks has."""
        live_patterns = _disk_patterns(self.live)
        new = (pattern for pattern in _disk_patterns(self.wanted) if pattern not in live_patterns)
        return [_as_glob(pattern) for pattern in new if not self._exists(pattern)]

    @property
    def untraceable(self) -> list[Daemon]:
        """The OSDs that may or may not be on a disk that the edit drops."""
        is_dropping = set(self._named_by(self.live)) - set(self._named_by(self.wanted))
        staying = (osd for osd in self.osds if osd not in self.leaving)
        return [osd for osd in staying if is_dropping and not self._names(self.wanted, osd.device)]

    def _leaves(self, osd: Daemon) -> bool:
        was_named, is_named = (self._names(entry, osd.device) for entry in (self.live, self.wanted))
        if not osd.is_up:
            # The disk that took a dead one's place often gets its name, too.
            has_successor = any(other.is_up and other.device == osd.device for other in self.osds)
            is_dropped = not set(_disk_patterns(self.live)) <= set(_disk_patterns(self.wanted))
            if has_successor or (is_dropped and not was_named):
                return True
        elif not self._aliases(osd.device):
            # It is on a logical volume, or its disk has been renamed.
            return False
        is_surplus = self._is_served(self.live) or self._is_served(self.wanted)
        return not is_named and (was_named or is_surplus)

    def _is_served(self, entry: Entry) -> bool:
        """Whether each disk of the entry has an OSD, so that no OSD can be under an old name."""
        named, used = self._named_by(entry), {osd.device for osd in self.osds}
        return len(named) >= len(_disk_patterns(entry)) and used.issuperset(named)

    def _named_by(self, entry: Entry) -> list[str]:
        paths = dict.fromkeys(
            (*(disk.path for disk in self.disks), *(osd.device for osd in self.osds))
        )
        return [path for path in paths if self._aliases(path) and self._names(entry, path)]

    def _names(self, entry: Entry, device: str) -> bool:
        names = self._aliases(device) or (device,)
        return any(
            re.fullmatch(pattern, name) for pattern in _disk_patterns(entry) for name in names
        )

    def _exists(self, pattern: str) -> bool:
        whole = re.sub(r"(p|\\?-part)?\d+$", "", pattern)
        names = [name for disk in self.disks for name in (disk.path, *disk.symlinks)]
        return any(re.fullmatch(pattern, name) or re.fullmatch(whole, name) for name in names)

    def _aliases(self, device: str) -> tuple[str, ...]:
        """Every name of a disk or of a partition. It is empty if the machine has no such device."""
        for disk in self.disks:
            if device == disk.path:
                return (device, *disk.symlinks)
            separator = "p" if disk.path[-1].isdigit() else ""
            if number := re.fullmatch(rf"{re.escape(disk.path)}{separator}(\d+)", device):
                return (device, *(f"{link}-part{number[1]}" for link in disk.symlinks))
        return ()


def _disk_patterns(entry: Entry) -> list[str]:
    """A pattern for each disk that an entry names."""
    paths = (device.get("fullpath") or device["name"] for device in entry.get("devices") or ())
    patterns = [re.escape(path if path[0] == "/" else f"/dev/{path}") for path in paths]
    if joined := entry.get("devicePathFilter"):
        ours = re.fullmatch(r"\^\(([^()]*)\)\$", joined)
        patterns += ours[1].split("|") if ours else [f".*(?:{joined}).*"]
    return sorted(patterns)


def _as_glob(pattern: str) -> str:
    return pattern.replace(".*[_-]", "*").replace("\\", "")
