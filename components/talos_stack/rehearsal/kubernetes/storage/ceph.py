"""Ceph itself: its OSDs, pools and monitors, where the data is, and the `ceph` command.

Every pool spreads over every host, and keeps each copy on another one.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from talos_stack.rehearsal.kubernetes.storage.disks import Disks
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.devices import Drive
from talos_stack.rehearsal.talos.machine import Machine

_CONSENT = "--yes-i-really-mean-it"


@dataclass(eq=False)
class Daemon:
    host: str
    machine: Machine


@dataclass(eq=False)
class Osd(Daemon):
    drive: Drive
    weight: float
    """The weight in the CRUSH map, which starts as the disk's size in TiB."""
    is_deployed: bool = True
    is_in: bool = True
    has_data: bool = False

    @property
    def takes_data(self) -> bool:
        return self.is_in and self.weight > 0

    @property
    def has_its_disk(self) -> bool:
        is_there = self.drive in self.machine.hardware.drives
        return is_there and self.drive in self.machine.volumes.signatures


class Ceph:
    def __init__(self, disks: Disks) -> None:
        self._disks = disks
        self.osds: dict[int, Osd] = {}
        self.monitors: dict[str, Daemon] = {}
        self.pools: dict[str, int] = {}
        """The size of each pool, by name."""
        self._keys: dict[str, str] = {}
        self._copies = 0
        """How many copies the least protected data had when it was last spread."""
        self._purged_with_data: set[str] = set()

    @property
    def hosts(self) -> set[str]:
        return {osd.host for osd in self.osds.values()}

    def is_up(self, daemon: Daemon) -> bool:
        if isinstance(daemon, Osd):
            return daemon.is_deployed and daemon.has_its_disk and self._disks.serves(daemon.machine)
        return self._disks.exists(daemon.machine) and daemon.machine.works

    @property
    def has_quorum(self) -> bool:
        return sum(map(self.is_up, self.monitors.values())) > len(self.monitors) / 2

    def recover(self) -> None:
        """Moves the data to the OSDs that are in, if they are up and on enough hosts."""
        self._notice_losses()
        inside = [osd for osd in self.osds.values() if osd.takes_data]
        hosts, sizes = {osd.host for osd in inside}, self.pools.values()
        if not (self.has_quorum and inside and sizes and all(map(self.is_up, inside))):
            return
        if self._copies:
            self._copies = min(self._copies, *sizes)
            is_readable = len(self._hosts_without_data()) < self._copies
            if self._is_clean or not is_readable or len(hosts) < max(sizes):
                return
            if self._is_stuck_remapped(hosts) or not self._disks.has_copied("ceph", "Ceph"):
                return
        self._copies, self._purged_with_data = min(len(hosts), *sizes), set()
        for osd in self.osds.values():
            osd.has_data = osd.takes_data

    def _is_stuck_remapped(self, hosts: set[str]) -> bool:
        """An OSD that is out keeps its host's weight up. With few hosts, CRUSH finds no other."""
        is_small = len(hosts) <= max(self.pools.values()) + 1
        osds = self.osds.values()
        return is_small and any(osd.has_data and osd.weight and not osd.is_in for osd in osds)

    def checks(self) -> Iterator[tuple[str, str]]:
        """Ceph's health checks, which name no OSD and no host."""
        osds, monitors = self.osds.values(), self.monitors.values()
        if down := sum(not self.is_up(monitor) for monitor in monitors):
            yield "MON_DOWN", f"{down}/{len(monitors)} mons down"
        if down := sum(osd.is_in and not self.is_up(osd) for osd in osds):
            yield "OSD_DOWN", f"{down} osds down"
        elif self._hosts_without_data() or self._copies < min(self.pools.values(), default=0):
            yield "PG_DEGRADED", "Degraded data redundancy"

    def command(self, words: list[str]) -> str:
        """Returns what `ceph` prints. A `Refusal` stands for a non-zero exit status."""
        if not self.has_quorum:
            raise Refusal("[errno 110] RADOS timed out (error connecting to the cluster)")
        match words:
            case ["osd", "pool", "ls"]:
                return "\n".join(self.pools)
            case ["osd", "pool", "get" | "set", pool, *_] if pool not in self.pools:
                raise Refusal(f"Error ENOENT: unrecognized pool '{pool}'")
            case ["osd", "pool", "get", pool, "size" | "all"]:
                return f"size: {self.pools[pool]}"
            case ["osd", "pool", "set", pool, "size", size, *flags] if flags in ([], [_CONSENT]):
                if size == "1" and not flags:
                    raise Refusal(f"Error EPERM: pool size 1 could lead to data loss: {_CONSENT}")
                self.resize(pool, int(size))
            case ["osd", "out" | "in" as state, *ids] if ids:
                for osd in self._named(ids).values():
                    osd.is_in = state == "in"
                    self._disks.steps.record(f"osd-{state}", osd.host)
            case ["osd", "down", *ids] if ids:
                # An OSD that still runs marks itself up again at once.
                self._named(ids)
            case ["osd", "safe-to-destroy", *ids] if ids:
                if any(osd.has_data or osd.takes_data for osd in self._named(ids).values()):
                    raise Refusal("Error EBUSY: OSD(s) have pgs currently mapped to them")
            case ["osd", "purge", identity, flag] if flag == _CONSENT:
                self._purge(identity)
            case ["osd", "crush", "rm", host]:
                if host in {name.replace(".", "-") for name in self.hosts}:
                    raise Refusal("Error ENOTEMPTY: (39) Directory not empty")
            case ["osd", "tree"]:
                return "\n".join(self._tree())
            case ["osd", "crush", "reweight", name, weight]:
                self._existing(name).weight = float(weight)
            case ["osd", "metadata", identity]:
                path = self._existing(identity).drive.path
                return json.dumps({"bluestore_bdev_partition_path": path}, indent=4)
            case ["config-key", *rest]:
                return self._config_key(rest)
            case _:
                raise Refusal(f"Error EINVAL: invalid command: {' '.join(words)}")
        return ""

    def _tree(self) -> Iterator[str]:
        yield "ID  CLASS  WEIGHT   TYPE NAME  STATUS  REWEIGHT  PRI-AFF"
        for number, osd in self.osds.items():
            weight = f"{osd.weight:.5f}" if osd.weight else "0"
            status = f"{'up' if self.is_up(osd) else 'down'}  {'1.00000' if osd.is_in else '0'}"
            yield f"{number:2}    ssd  {weight:>7}      osd.{number}  {status}  1.00000"

    def _config_key(self, words: list[str]) -> str:
        match words:
            case ["ls"]:
                return json.dumps(list(self._keys), indent=4)
            case ["get", key] if key in self._keys:
                return self._keys[key]
            case ["set", key, value]:
                self._keys[key] = value
            case ["rm", key]:
                self._keys.pop(key, None)
            case _:
                raise Refusal(f"Error ENOENT: config-key {' '.join(words)}")
        return ""

    def _existing(self, identity: str) -> Osd:
        for osd in self._named([identity]).values():
            return osd
        raise Refusal(f"Error ENOENT: {identity} does not exist")

    def resize(self, pool: str, size: int) -> None:
        if size < self.pools.get(pool, 0):
            self._disks.steps.record("pool-lowered", pool, str(size))
        self.pools[pool] = size

    @property
    def _is_clean(self) -> bool:
        is_placed = all(osd.has_data == osd.takes_data for osd in self.osds.values())
        return is_placed and not self._purged_with_data and self._copies >= min(self.pools.values())

    def _hosts_without_data(self) -> set[str]:
        down = {osd.host for osd in self.osds.values() if osd.has_data and not self.is_up(osd)}
        return down | self._purged_with_data

    def _notice_losses(self) -> None:
        exists, monitors = self._disks.exists, self.monitors.values()
        filled = (osd for osd in self.osds.values() if osd.has_data)
        gone = {osd.host for osd in filled if not (exists(osd.machine) and osd.has_its_disk)}
        if self._copies and len(gone := gone | self._purged_with_data) >= self._copies:
            self._disks.lose("Ceph", f"some data was only on {', '.join(sorted(gone))}")
        if monitors and sum(exists(monitor.machine) for monitor in monitors) <= len(monitors) / 2:
            self._disks.lose("Ceph's monitors", "too few are left ever to form a quorum")

    def _named(self, ids: list[str]) -> dict[int, Osd]:
        """Ceph ignores an OSD that does not exist."""
        numbers = [identity.removeprefix("osd.") for identity in ids]
        if not all(number.isdigit() for number in numbers):
            raise Refusal(f"Error EINVAL: invalid osd id in {' '.join(ids)}")
        return {number: self.osds[number] for number in map(int, numbers) if number in self.osds}

    def _purge(self, identity: str) -> None:
        for number, osd in self._named([identity]).items():
            if self.is_up(osd):
                raise Refusal(f"Error EBUSY: osd.{number} is not `down`.")
            if osd.has_data:
                self._purged_with_data.add(osd.host)
            del self.osds[number]
            self._disks.steps.record("osd-purged", osd.host)
