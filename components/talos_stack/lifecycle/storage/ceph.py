"""Ceph, which spreads all its data over an OSD on each disk, and needs a quorum of monitors."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

from talos_stack.clients.kubernetes import ceph
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.ceph import Ceph, Daemon
from talos_stack.clients.kubernetes.nodes import readiness
from talos_stack.clients.talos.inventory import Disk, disks_in
from talos_stack.common.documents import Document, dig
from talos_stack.common.waiting import progress
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.state import ClusterState, NodeState
from talos_stack.lifecycle.storage import ceph_losses
from talos_stack.lifecycle.storage.base import (
    Access,
    Circumstances,
    Loss,
    Salvage,
    Storage,
    emptied_nodes,
    fewer_copies,
    no_copy_elsewhere,
    replaced_machines,
)
from talos_stack.lifecycle.storage.ceph_disks import NodeDisks
from talos_stack.settings.problems import join_names
from talos_stack.settings.stack import StackSettings


@dataclass(frozen=True)
class DropOsds(op.Evacuate):
    """Empties some of the disks of a node that keeps others."""

    osds: tuple[str, ...] = ()
    """The ID of the OSD on each of `disks`."""
    awaited: tuple[str, ...] = ()
    """The node's new disks, which get their OSDs first."""
    is_resumed: bool = False
    """An earlier run emptied them, for an edit that may since have been taken back."""

    @property
    def ends_the_plan(self) -> bool:
        return self.is_resumed

    def action(self) -> str:
        wipe = ", and then wipe what is left there" if self.is_alive else ""
        first = f"make an OSD on {' and '.join(self.awaited)}, " if self.awaited else ""
        return f"{first}{super().action()}{wipe}"


@dataclass(frozen=True)
class CephStorage(Storage):
    key = "ceph"

    cluster: Ceph | None = None
    is_stale: bool = False
    """Rook has not asked Ceph since a node last came back."""

    @classmethod
    def ask(cls, api: KubernetesApi, wanted: ClusterState, nodes: Mapping[str, Document]) -> Self:
        cluster = ceph.ask(api)
        changes = (dig(readiness(node), "lastTransitionTime", "") for node in nodes.values())
        # Rook asks Ceph only once a minute.
        return cls(cluster, bool(cluster and cluster.last_checked < max(changes, default="")))

    def holds_data_on(self, name: str) -> bool:
        return bool(self.cluster and any(osd.node == name for osd in self.cluster.osds))

    def may_hold_data_on(self, node: NodeState, is_registered: bool, now: Circumstances) -> bool:
        """A node's OSDs may have lost their Deployments without being purged yet."""
        return bool(self.cluster and node.name in self.cluster.emptying)

    def refusals(self, now: Circumstances) -> Iterator[str]:
        if not (store := now.wanted.stores.get(self.key)):
            return
        yield from fewer_copies(self.key, (), now)
        for node in now.present:
            if disks := self._disks(node, now):
                yield from _unclear_edit(node, disks)
        if store.destroy_data or not self.cluster:
            return
        yield from _too_few_monitors(self.cluster, now)
        yield from self._lost_disks(self.cluster, store.replicas, now)
        holders = set(filter(self.holds_data_on, replaced_machines(now)))
        if len(holders) >= store.replicas:
            yield no_copy_elsewhere(self.key, join_names(sorted(holders)))

    def _lost_disks(self, cluster: Ceph, replicas: int, now: Circumstances) -> Iterator[str]:
        """Refuses to drop dead OSDs with the only copies. Ceph never calls them safe to destroy."""
        old = now.record.state.stores.get(self.key) if now.record.state else None
        dead = {node.name for node in now.leaving if not now.is_alive(node)}
        lost = set(filter(self.holds_data_on, dead - now.wanted.by_name.keys()))
        for node in now.present:
            disks = self._disks(node, now)
            if disks and disks.is_edited and not all(osd.is_up for osd in disks.leaving):
                lost.add(node.name)
        if len(lost) >= (old.replicas if old else replicas) and cluster.health != "HEALTH_OK":
            yield (
                f"Ceph has data with no copy but on the OSDs of {join_names(sorted(lost))}, which "
                "are down. Fix: bring them back, or set addons.ceph.destroyData."
            )

    def faults(self, nodes: Collection[NodeState] | None = None) -> Iterator[str]:
        if not (cluster := self.cluster):
            return
        hosts = {daemon.node for daemon in (*cluster.osds, *cluster.monitors)}
        if nodes is None or any(node.name in hosts or self.key in node.stores for node in nodes):
            if cluster.health != "HEALTH_OK":
                yield _unhealthy(cluster)
            elif self.is_stale:
                yield "Ceph has not been checked since a node came back"

    def doubts(self, node: NodeState) -> bool:
        if not self.cluster or self.key not in node.stores:
            return False
        running = [osd.is_up for osd in self.cluster.osds if osd.node == node.name]
        return not all(running) or len(running) != len(node.disks_for(self.key))

    def _awaiting_health(self, now: Circumstances) -> list[str]:
        """The nodes whose dead OSDs Ceph would not call safe to destroy, one node at a time."""
        cluster, store = self.cluster, now.wanted.stores.get(self.key)
        if not cluster or not store or store.destroy_data or cluster.health == "HEALTH_OK":
            return []
        hosts = sorted({osd.node for osd in _superseded(cluster)})
        return hosts if len(hosts) >= min(2, store.replicas) else []

    def notes(self, now: Circumstances) -> Iterator[str]:
        if hosts := self._awaiting_health(now):
            yield (
                f"The dead OSDs of {join_names(hosts)} stay until Ceph is healthy. Then run "
                "`pulumi up "
                "--refresh`. If their data had no other copy, set addons.ceph.destroyData first."
            )
        for node in now.present:
            disks = self._disks(node, now)
            if disks and not disks.is_edited and len(disks.osds) < len(node.disks_for(self.key)):
                yield (
                    f"{node.name} has OSDs on only {len(disks.osds)} of its "
                    f"{len(node.disks_for(self.key))} disks.ceph. Rook takes only disks that exist "
                    "and are empty."
                )

    def obstacles(self, operation: op.Remove | op.Evacuate, now: Circumstances) -> Iterator[str]:
        if not (cluster := self.cluster):
            return
        (node,) = operation.nodes
        yield from _faults_of_others(cluster, node, emptied_nodes(self.key, node, now))
        if isinstance(operation, op.Remove):
            if not now.wanted.stores[self.key].destroy_data:
                yield from _before_losing_a_monitor(node, cluster)
            if not operation.is_replaced and self.holds_data_on(node.name):
                yield f"{node.name} still has Ceph OSDs"

    def is_emptying_in_vain(self, node: NodeState, now: Circumstances) -> bool:
        if not self.cluster or node.name not in self.cluster.emptying:
            return False
        if not (begun := self.cluster.dropping.get(node.name)):
            return True
        # An OSD that is empty already may be half purged, so its removal is finished.
        if begun.is_empty or not (disks := self._disks(node, now)):
            return False
        return not {osd.number for osd in disks.leaving}.issuperset(begun.osds)

    def disk_changes(self, node: NodeState, now: Circumstances) -> Iterator[op.Operation]:
        if not self.cluster or not (disks := self._disks(node, now)):
            return
        begun = self.cluster.dropping.get(node.name)
        if begun and begun.is_empty:
            paths, osds = tuple(begun.devices), tuple(begun.osds)
            yield DropOsds((node,), self.key, disks=paths, osds=osds, is_resumed=True)
        elif node.name in self._awaiting_health(now) and not disks.is_edited:
            return
        elif leaving := disks.leaving:
            yield DropOsds(
                (node,),
                self.key,
                is_alive=any(osd.is_up for osd in leaving),
                disks=tuple(osd.device for osd in leaving),
                osds=tuple(osd.number for osd in leaving),
                awaited=tuple(disks.awaited),
            )
        elif (
            disks.is_edited and not now.record.is_settled and node.name not in self.cluster.emptying
        ):
            # A failed run may have changed the entry, and Helm sends only what differs from its own
            # record.
            yield op.UseDisks((node,), self.key)

    def _disks(self, node: NodeState, now: Circumstances) -> NodeDisks | None:
        cluster, disks = self.cluster, now.disks_of(node)
        if not cluster or not disks or not entry_of(node) or node.name not in cluster.entries:
            return None
        osds = [osd for osd in cluster.osds if osd.node == node.name]
        return NodeDisks(disks, osds, cluster.entries[node.name], entry_of(node))

    @classmethod
    def carry_out(cls, operation: op.StorageOperation, access: Access) -> None:
        if isinstance(operation, ceph_losses.ForgetOsds):
            ceph.delete_osds_of(access.api, operation.hosts)
            return
        (node,), api, store = operation.nodes, access.api, access.wanted.stores[cls.key]
        holders = [entry_of(holder) for holder in access.wanted.holders(cls.key)]
        match operation:
            case DropOsds():
                present = {disk.path: _identity(disk) for disk in _ask_disks(access, node)}
                devices = dict(zip(operation.osds, operation.disks, strict=True))
                chosen = ceph.Chosen(
                    devices, operation.awaited, present, partial(_wipe, access, node)
                )
                force = store.destroy_data and not operation.is_alive
                ceph.drop_osds(api, entry_of(node), chosen, force)
            case op.Evacuate():
                force = store.destroy_data and not operation.is_alive
                ceph.evacuate(api, node.name, holders, store.replicas, force)
            case op.KeepData():
                ceph.cancel_evacuation(api, node.name)
            case op.UseDisks():
                ceph.set_entry(api, entry_of(node))

    @classmethod
    def losses(cls, loss: Loss, stack: StackSettings) -> Iterator[str]:
        return ceph_losses.losses(loss)

    @classmethod
    def salvage(cls, loss: Loss, access: Access) -> Salvage:
        """Ceph keeps its own state outside etcd, so only Kubernetes has to catch up."""
        cluster, notes = ceph.ask(access.api), tuple(ceph_losses.losses(loss))
        hosts = tuple(sorted({osd.node for osd in cluster.osds} & loss.left)) if cluster else ()
        return Salvage((ceph_losses.ForgetOsds((), cls.key, hosts),) if hosts else (), notes)


def _ask_disks(access: Access, node: NodeState) -> tuple[Disk, ...]:
    return disks_in(access.talosctl.get(node.address, "disks"))


def _identity(disk: Disk) -> str:
    """What stays the same when the kernel renames a disk."""
    return f"{disk.serial} {disk.wwid} {disk.bus_path} {disk.size}"


def _wipe(access: Access, node: NodeState, path: str, is_certain: bool) -> None:
    """Rook starts an OSD again for as long as its disk has Ceph's signature."""
    if not is_certain:
        progress(f"warning: wipe or remove the old OSD's disk on {node.name}, which was {path}.")
    else:
        access.talosctl.run(node.address, "wipe", "disk", path.removeprefix("/dev/"))


def _unclear_edit(node: NodeState, disks: NodeDisks) -> Iterator[str]:
    if disks.leaving and (absent := disks.absent):
        has = ", ".join(disk.path for disk in disks.disks)
        yield (
            f"{node.name} has no disk {join_names(absent)} for disks.ceph. It has: {has}. "
            "Fix: name one of those."
        )
    if unknown := disks.untraceable:
        which = join_names([f"{osd.name} ({osd.device})" for osd in unknown])
        yield (
            f"{node.name} drops a disk from disks.ceph, and Rook does not say which disk holds "
            f"{which}. Fix: take all of disks.ceph from the node, run `pulumi up`, wipe those "
            "disks, and name the ones that are to stay."
        )


def entry_of(node: NodeState) -> Document:
    """The node's entry in the CephCluster's list of nodes. It is empty if it gives no disk."""
    return dict(node.store_entries.get(CephStorage.key, {}))


def _superseded(cluster: Ceph) -> list[Daemon]:
    """The dead OSDs in whose place another one runs."""
    running = {(osd.node, osd.device) for osd in cluster.osds if osd.is_up and osd.device}
    return [osd for osd in cluster.osds if not osd.is_up and (osd.node, osd.device) in running]


def _unhealthy(cluster: Ceph) -> str:
    return f"Ceph is {cluster.health or 'not up'} ({cluster.details})"


def _too_few_monitors(cluster: Ceph, now: Circumstances) -> Iterator[str]:
    monitors, gone = (
        [monitor.node for monitor in cluster.monitors],
        {node.name for node in now.leaving},
    )
    if not (hosts := join_names(sorted(gone.intersection(monitors)))):
        return
    able = {node.name for node in now.wanted.nodes if node.runs_workloads or node.stores}
    if len(monitors) < 3:
        yield (
            f"Cannot remove {hosts}: Ceph has too few monitors to lose the one there. Fix: set "
            "addons.ceph.values.cephClusterSpec.mon.count to 3 and run `pulumi up` first, or set "
            "addons.ceph.destroyData."
        )
    elif len(able | (set(monitors) - gone)) < (majority := len(monitors) // 2 + 1):
        yield (
            f"Cannot remove {hosts}: Ceph's {len(monitors)} monitors would lose their quorum. "
            f"Fix: keep {majority} nodes that run workloads, or set addons.ceph.destroyData."
        )


def _before_losing_a_monitor(node: NodeState, cluster: Ceph) -> Iterator[str]:
    """Rook replaces a monitor only after its node has gone, and only while there is a quorum."""
    others = [monitor for monitor in cluster.monitors if monitor.node != node.name]
    up, total = sum(monitor.is_up for monitor in others), len(cluster.monitors)
    if len(others) < total and up <= total / 2:
        yield f"only {up} of Ceph's {total} monitors are up on other nodes"


def _faults_of_others(cluster: Ceph, node: NodeState, own: set[str]) -> Iterator[str]:
    daemons = (*cluster.osds, *cluster.monitors)
    if all(daemon.node != node.name for daemon in daemons):
        return
    down = {daemon.node for daemon in daemons if not daemon.is_up}
    # A healthy Ceph has rebuilt what the OSDs on replaced disks held.
    spent = _superseded(cluster) if cluster.health == "HEALTH_OK" else []
    missed = {daemon.node for daemon in daemons if not daemon.is_up and daemon not in spent}
    if others := sorted(missed - own):
        yield f"Ceph has daemons down on {', '.join(others)} ({cluster.details})"
    elif cluster.health != "HEALTH_OK" and not (down or own & cluster.emptying):
        yield _unhealthy(cluster)
