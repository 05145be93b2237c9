"""The model's cluster with each machine's data disks, which can be swapped and can die."""

from dataclasses import dataclass, field, replace
from itertools import count

from support.model import Model
from talos_stack.clients.kubernetes.ceph import Daemon, Evacuation
from talos_stack.clients.talos.inventory import Disk
from talos_stack.clients.talos.volumes import Layout, Partition
from talos_stack.common.errors import StackError
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.observation import Reach
from talos_stack.lifecycle.storage.ceph import CephStorage, entry_of

PATHS = tuple(f"/dev/sd{letter}" for letter in "bcdefgh")
SELECTOR = "UserVolumeConfig/longhorn.provisioning.diskSelector.match"


def link_of(path):
    """The same disk under another spelling."""
    return f"/dev/disk/by-id/ata-{path[-1]}"


def path_of(name):
    return f"/dev/sd{name[-1]}"


def paths_in(entry):
    return {path_of(device["name"]) for device in entry.get("devices", ())}


@dataclass
class Bays:
    """One machine's data disks."""

    entry: dict
    """What the CephCluster says of it."""
    mounted: str | None = None
    """The disk with Longhorn's volume."""
    dead: set = field(default_factory=set)
    osds: dict = field(default_factory=dict)
    """The disk of each, by its number."""
    dropping: Evacuation | None = None
    has_vanished: bool = False
    is_reformatted: bool = False

    @property
    def is_broken(self):
        is_unmounted = self.has_vanished or self.is_reformatted
        return is_unmounted or not self.dead.isdisjoint((*self.osds.values(), self.mounted))


class DiskModel(Model):
    def __init__(self, state, data):
        self.bays, self._numbers = {}, count()
        super().__init__(state, data)
        self.let_time_pass()

    def install(self, node, state):
        if node.address not in self.hosts:
            named = [path_of(selector["path"]) for selector in node.disks_for("longhorn")]
            self.bays[node.name] = Bays(entry_of(node), *named)
        super().install(node, state)

    def upgrade_release(self, before, after):
        """Helm sends the list of nodes only if that differs from its last release's."""
        if [entry_of(node) for node in before.nodes] != [entry_of(node) for node in after.nodes]:
            for node in after.nodes:
                self.bays[node.name].entry = entry_of(node)
        self.let_time_pass()

    def kill_disk(self, name, path):
        bays = self.bays[name]
        bays.dead.add(path)
        bays.has_vanished = path == bays.mounted
        for data in self.data.values():
            data.stale |= data.copies & {name}

    def let_time_pass(self):
        broken = {name for name, bays in self.bays.items() if bays.is_broken}
        super().let_time_pass()
        for data in self.data.values():
            data.stale |= data.copies & broken
        for name, bays in self.bays.items():
            if name not in self.osds:
                bays.osds = {}
            elif name in self.up:
                for path in sorted(paths_in(bays.entry) - bays.dead - {*bays.osds.values()}):
                    bays.osds[str(next(self._numbers))] = path
            host = self.host(name)
            if host and host.is_up and bays.mounted in bays.dead and not bays.has_vanished:
                named = path_of(host.configuration[SELECTOR])
                if named not in bays.dead:
                    bays.mounted, bays.is_reformatted = named, True

    def stop(self, host):
        super().stop(host)
        self.bays[host.name].has_vanished = False

    def _spare_hosts(self, data):
        return [name for name in super()._spare_hosts(data) if not self.bays[name].is_broken]

    def health(self, record, wanted):
        seen = super().health(record, wanted)
        if not seen.storage:
            return seen
        longhorn, ceph = seen.storage
        reformatted = frozenset(name for name, bays in self.bays.items() if bays.is_reformatted)
        cluster = ceph.cluster and self._with_osds(ceph.cluster)
        return replace(
            seen, storage=(replace(longhorn, reformatted=reformatted), CephStorage(cluster))
        )

    def _with_osds(self, cluster):
        hosts = {name: self.bays[name] for name in sorted(self.osds)}
        osds = tuple(
            Daemon(f"osd.{number}", name, name in self.up and path not in bays.dead, path)
            for name, bays in hosts.items()
            for number, path in bays.osds.items()
        )
        dropping = {name: bays.dropping for name, bays in hosts.items() if bays.dropping}
        entries = {name: bays.entry for name, bays in hosts.items()}
        return replace(
            cluster,
            health=cluster.health if all(osd.is_up for osd in osds) else "HEALTH_WARN",
            osds=osds,
            emptying=cluster.emptying | dropping.keys(),
            entries=entries | {name: begun.entry for name, begun in dropping.items()},
            dropping=dropping,
        )

    def _machine(self, node, wanted):
        machine = super()._machine(node, wanted)
        if machine.reach is not Reach.RUNNING or not node.stores:
            return machine
        bays = self.bays[node.name]
        present = (path for path in PATHS if path not in bays.dead)
        disks = (Disk(p, 2**40, "", "", "", "ssd", "", "", symlinks=(link_of(p),)) for p in present)
        volume = Partition(f"{bays.mounted}1", bays.mounted, "u-longhorn", 0, 2**40)
        is_there = bays.mounted and bays.mounted not in bays.dead
        vanished = frozenset(["longhorn"] if bays.has_vanished else [])
        layout = Layout("/dev/sda", 2**40, (volume,) if is_there else (), {}, vanished)
        return replace(machine, disks=tuple(disks), layout=layout)

    def _steps(self, operation, wanted):
        yield from super()._steps(operation, wanted)
        for node in operation.nodes if isinstance(operation, op.StorageOperation) else ():
            bays = self.bays[node.name]
            if isinstance(operation, op.KeepData) and bays.dropping:
                bays.entry, bays.dropping = bays.dropping.entry, None
            elif isinstance(operation, op.UseDisks):
                bays.entry, bays.is_reformatted = entry_of(node), False
        if isinstance(operation, op.AwaitVolumes):
            self.let_time_pass()
            for host in self._answering(operation.nodes):
                if self.bays[host.name].mounted in self.bays[host.name].dead:
                    raise StackError("timed out: no volume")

    def _evacuate(self, operation, wanted):
        (node,), bays = operation.nodes, self.bays[operation.nodes[0].name]
        if not operation.disks:
            yield from super()._evacuate(operation, wanted)
            bays.dropping = None
        elif operation.store == "ceph":
            yield from self._drop_osds(operation, bays)
        else:
            assert bays.is_broken, f"a working disk was given up by: {operation}"
            for data in self.data.values():
                yield
                assert node.name not in data.copies or data.copies - data.stale - {node.name}
                data.copies.discard(node.name)
                data.stale.discard(node.name)

    def _drop_osds(self, operation, bays):
        (node,), data = operation.nodes, self.data["ceph"]
        if not (bays.dropping and bays.dropping.is_empty):
            named = paths_in(entry_of(node)).intersection(operation.disks) - bays.dead
            assert not named, f"a disk that is wanted was emptied by: {operation}"
            before = bays.dropping.entry if bays.dropping else bays.entry
            osds, devices = list(operation.osds), list(operation.disks)
            bays.dropping = Evacuation(osds, node.name, before, devices=devices)
            bays.entry = entry_of(node)
            yield
            self._answering([node])
            self.let_time_pass()
            staying = {path for number, path in bays.osds.items() if number not in osds}
            assert staying.issuperset(operation.awaited), f"no such disk for: {operation}"
            if not staying - bays.dead or not self.readable(data):
                raise StackError("timed out: nowhere to go")
            bays.dropping = replace(bays.dropping, is_empty=True, entry=bays.entry)
            yield
        for number in bays.dropping.osds:
            bays.osds.pop(number, None)
        bays.entry, bays.dropping = bays.dropping.entry, None
