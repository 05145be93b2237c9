"""Ceph itself: its OSDs, pools and monitors, where the data is, and the `ceph` command.

Every pool spreads over every host, and keeps each copy on another one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from talos_stack.rehearsal.kubernetes.storage.disks import Disks
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.machine import Machine

_CONSENT = "--yes-i-really-mean-it"


@dataclass(eq=False)
class Daemon:
    host: str
    machine: Machine


@dataclass(eq=False)
class Osd(Daemon):
    is_deployed: bool = True
    is_in: bool = True
    has_data: bool = False


class Ceph:
    def __init__(self, disks: Disks) -> None:
        self._disks = disks
        self.osds: dict[int, Osd] = {}
        self.monitors: dict[str, Daemon] = {}
        self.pools: dict[str, int] = {}
        """Each with its size."""
        self._copies = 0
        """How many copies the least protected data had when it was last spread."""
        self._purged_with_data: set[str] = set()

    @property
    def hosts(self) -> set[str]:
        return {one.host for one in self.osds.values()}

    def is_up(self, daemon: Daemon) -> bool:
        if isinstance(daemon, Osd):
            return daemon.is_deployed and self._disks.serves(daemon.machine)
        return self._disks.exists(daemon.machine) and daemon.machine.works

    @property
    def has_quorum(self) -> bool:
        return sum(map(self.is_up, self.monitors.values())) > len(self.monitors) / 2

    def recover(self) -> None:
        """Moves the data to the OSDs that are in, if they are up and on enough hosts."""
        self._notice_losses()
        inside = [one for one in self.osds.values() if one.is_in]
        hosts, sizes = {one.host for one in inside}, self.pools.values()
        if not (self.has_quorum and inside and sizes and all(map(self.is_up, inside))):
            return
        if self._copies:
            self._copies = min(self._copies, *sizes)
            is_readable = len(self._hosts_without_data()) < self._copies
            if self._is_clean or not is_readable or len(hosts) < max(sizes):
                return
            if not self._disks.has_copied("ceph", "Ceph"):
                return
        self._copies, self._purged_with_data = min(len(hosts), *sizes), set()
        for osd in self.osds.values():
            osd.has_data = osd.is_in

    def checks(self) -> Iterator[tuple[str, str]]:
        """Its health checks, which name no OSD and no host."""
        osds, monitors = self.osds.values(), self.monitors.values()
        if down := sum(not self.is_up(one) for one in monitors):
            yield "MON_DOWN", f"{down}/{len(monitors)} mons down"
        if down := sum(one.is_in and not self.is_up(one) for one in osds):
            yield "OSD_DOWN", f"{down} osds down"
        elif self._hosts_without_data() or self._copies < min(self.pools.values(), default=0):
            yield "PG_DEGRADED", "Degraded data redundancy"

    def command(self, words: list[str]) -> str:
        """What it prints. A `Refusal` stands for a status other than 0."""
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
                # One that still runs marks itself up again at once.
                self._named(ids)
            case ["osd", "safe-to-destroy", *ids] if ids:
                if any(one.has_data or one.is_in for one in self._named(ids).values()):
                    raise Refusal("Error EBUSY: OSD(s) have pgs currently mapped to them")
            case ["osd", "purge", identity, flag] if flag == _CONSENT:
                self._purge(identity)
            case ["osd", "crush", "rm", host]:
                if host in {one.replace(".", "-") for one in self.hosts}:
                    raise Refusal("Error ENOTEMPTY: (39) Directory not empty")
            case _:
                raise Refusal(f"Error EINVAL: invalid command: {' '.join(words)}")
        return ""

    def resize(self, pool: str, size: int) -> None:
        if size < self.pools.get(pool, 0):
            self._disks.steps.record("pool-lowered", pool, str(size))
        self.pools[pool] = size

    @property
    def _is_clean(self) -> bool:
        is_placed = all(one.has_data == one.is_in for one in self.osds.values())
        return is_placed and not self._purged_with_data and self._copies >= min(self.pools.values())

    def _hosts_without_data(self) -> set[str]:
        down = {one.host for one in self.osds.values() if one.has_data and not self.is_up(one)}
        return down | self._purged_with_data

    def _notice_losses(self) -> None:
        exists, monitors = self._disks.exists, self.monitors.values()
        gone = {one.host for one in self.osds.values() if one.has_data and not exists(one.machine)}
        if self._copies and len(gone := gone | self._purged_with_data) >= self._copies:
            self._disks.lose("Ceph", f"some data was only on {', '.join(sorted(gone))}")
        if monitors and sum(exists(one.machine) for one in monitors) <= len(monitors) / 2:
            self._disks.lose("Ceph's monitors", "too few are left ever to form a quorum")

    def _named(self, ids: list[str]) -> dict[int, Osd]:
        """Ceph passes over an OSD that does not exist."""
        numbers = [one.removeprefix("osd.") for one in ids]
        if not all(one.isdigit() for one in numbers):
            raise Refusal(f"Error EINVAL: invalid osd id in {' '.join(ids)}")
        return {one: self.osds[one] for one in map(int, numbers) if one in self.osds}

    def _purge(self, identity: str) -> None:
        for number, osd in self._named([identity]).items():
            if self.is_up(osd):
                raise Refusal(f"Error EBUSY: osd.{number} is not `down`.")
            if osd.has_data:
                self._purged_with_data.add(osd.host)
            del self.osds[number]
            self._disks.steps.record("osd-purged", osd.host)
