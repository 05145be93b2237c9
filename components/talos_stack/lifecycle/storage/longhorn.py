"""Longhorn, which keeps each volume's copies on different nodes, and can move them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from talos_stack.addons.longhorn import Longhorn
from talos_stack.addons.storage import mount_path
from talos_stack.clients.kubernetes import longhorn
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.longhorn import Volume
from talos_stack.clients.kubernetes.snapshot import Snapshot
from talos_stack.clients.talos.volumes import label_of
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import CRD, Ref
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.state import ClusterState, NodeState, Store
from talos_stack.lifecycle.storage import longhorn_losses, longhorn_remains, longhorn_steps
from talos_stack.lifecycle.storage.base import (
    Access,
    Circumstances,
    Loss,
    Salvage,
    emptied_nodes,
    fewer_copies,
    no_copy_elsewhere,
    replaced_machines,
)
from talos_stack.lifecycle.storage.longhorn_salvage import plan_salvage
from talos_stack.lifecycle.storage.mounted import MountedStorage
from talos_stack.settings.problems import join_names
from talos_stack.settings.stack import StackSettings

_PATH = mount_path("longhorn")
_VOLUMES_CRD = Ref("apiextensions.k8s.io/v1", CRD, "volumes.longhorn.io")


@dataclass(frozen=True)
class LonghornStorage(MountedStorage):
    key = "longhorn"

    volumes: tuple[Volume, ...] = ()
    evicting: frozenset[str] = frozenset()
    """The nodes off which we have begun to move the copies."""
    reformatted: frozenset[str] = frozenset()
    """The nodes on which Longhorn finds an unknown file system, and so uses no disk."""
    without_disk: frozenset[str] = frozenset()
    """The nodes on which Longhorn misses a disk that it once had."""

    @classmethod
    def ask(cls, api: KubernetesApi, wanted: ClusterState, nodes: Mapping[str, Document]) -> Self:
        return cls(longhorn.volumes(api), longhorn.evicting(api), *longhorn.disk_faults(api, _PATH))

    def holds_data_on(self, name: str) -> bool:
        return any(name in volume.nodes for volume in self.volumes)

    def may_hold_data_on(self, node: NodeState, is_registered: bool, now: Circumstances) -> bool:
        """Until this node's turn, Longhorn may move another leaving node's copies to it."""
        before = now.record.node(node.name)
        return is_registered and (not before or self.key in before.stores)

    def refusals(self, now: Circumstances) -> Iterator[str]:
        yield from super().refusals(now)
        if not (store := now.wanted.stores.get(self.key)):
            return
        room = len(now.wanted.holders(self.key))
        gone = {node.name for node in now.giving_up(self.key)}
        moved = (volume.wanted_copies for volume in self.volumes if volume.nodes & gone)
        yield from fewer_copies(self.key, [count for count in moved if count > room], now)
        for node in now.present:
            if now.record.has_other_disks(node, self.key) and self._is_renewed(node, now):
                # Longhorn deletes no volume's last copy, so `destroyData` is no way out.
                yield from (
                    f"The Longhorn volume {name} has no healthy copy but on the disk that "
                    f"{node.name} has lost. Fix: bring that disk back, or delete the volume."
                    for name in self._only_on(node.name)
                )
        if store.destroy_data:
            return
        dead = {node.name for node in now.leaving if not now.is_alive(node)}
        for volume in self.volumes:
            if volume.nodes and (volume.healthy_on or volume.nodes) <= dead:
                yield (
                    f"The Longhorn volume {volume.name} has no copy but on "
                    f"{join_names(sorted(volume.nodes & dead))}, which does not answer. Fix: bring "
                    "it back, delete the volume, or set addons.longhorn.destroyData."
                )
        holders = set(filter(self.holds_data_on, replaced_machines(now)))
        if any(volume.healthy_on and volume.healthy_on <= holders for volume in self.volumes):
            yield no_copy_elsewhere(self.key, join_names(sorted(holders)))

    def notes(self, now: Circumstances) -> Iterator[str]:
        yield from super().notes(now)
        for node in now.present:
            if self._is_renewed(node, now) and (names := self._only_on(node.name)):
                yield (
                    f"{node.name} has a new disk, which Longhorn cannot use while "
                    f"{join_names(names)} "
                    "have no healthy copy but on the old one. Bring that back, or delete them."
                )

    def faults(self, nodes: Collection[NodeState] | None = None) -> Iterator[str]:
        names = {node.name for node in nodes or ()}
        for volume in self.volumes:
            is_concerned = nodes is None or volume.nodes & names
            if is_concerned and volume.robustness in ("degraded", "faulted"):
                yield f"the Longhorn volume {volume.name} is {volume.robustness}"

    def doubts(self, node: NodeState) -> bool:
        failed = (volume.nodes - volume.healthy_on for volume in self.volumes)
        return node.name in self.reformatted or any(node.name in names for names in failed)

    def unusable_on(self) -> Mapping[str, str]:
        return {
            node: f"the Longhorn volume {volume.name} does not attach to {node}"
            for volume in self.volumes
            for node in sorted(volume.attaching_to)
        }

    def waiting(self) -> frozenset[str]:
        names = (volume.name for volume in self.volumes if volume.awaits_its_pod)
        return frozenset(f"the Longhorn volume {name} is not in use again" for name in names)

    def most_down(self, store: Store) -> int:
        """Each replicated volume keeps a copy up."""
        counts = [volume.wanted_copies for volume in self.volumes if volume.wanted_copies > 1]
        return max(1, min([store.replicas, *counts]) - 1)

    def obstacles(self, operation: op.Remove | op.Evacuate, now: Circumstances) -> Iterator[str]:
        (node,) = operation.nodes
        own = emptied_nodes(self.key, node, now) | self.reformatted
        keeps_its_copies = operation.is_alive and isinstance(operation, op.Evacuate)
        for volume in (volume for volume in self.volumes if node.name in volume.nodes):
            working = set(filter(now.is_ready, volume.healthy_on))
            if not keeps_its_copies and not working - {node.name}:
                yield f"the Longhorn volume {volume.name} has no healthy copy on another node"
            # A copy that is being built for the eviction is one more than the volume asks for.
            missing = volume.wanted_copies - len(working | (volume.nodes & own))
            is_moved = isinstance(operation, op.Remove) or not operation.disks
            if is_moved and missing > 0 and (failed := sorted(volume.nodes - working - own)):
                yield f"the Longhorn volume {volume.name} is degraded on {', '.join(failed)}"

    def fewest_copies(self, store: Store, holders: int) -> int:
        """A volume may ask for more copies than the default, and keeps as many as have room."""
        return holders

    def is_emptying_in_vain(self, node: NodeState, now: Circumstances) -> bool:
        return node.name in self.evicting

    def disk_changes(self, node: NodeState, now: Circumstances) -> Iterator[op.Operation]:
        if not self._is_renewed(node, now) or self._only_on(node.name):
            return
        if self.holds_data_on(node.name):
            yield op.Evacuate((node,), self.key, is_alive=False, disks=("its old disk",))
        if self.gets_a_new_disk(node, now):
            yield op.AwaitVolumes((node,))
        yield op.UseDisks((node,), self.key)

    def gets_a_new_disk(self, node: NodeState, now: Circumstances) -> bool:
        """True also if the node gave up a disk in an earlier run, since Longhorn remembers it."""
        before, layout = now.record.node(node.name), now.layout_of(node)
        if before and layout and self.key not in before.volumes and node.name in self.without_disk:
            return self.key in node.volumes and not layout.labelled(label_of(self.key))
        return super().gets_a_new_disk(node, now)

    def _is_renewed(self, node: NodeState, now: Circumstances) -> bool:
        """Whether the file system with the node's copies has been replaced, or will be."""
        layout = now.layout_of(node)
        if not layout or self.key not in node.volumes:
            return False
        is_mounted = layout.labelled(label_of(self.key)) and self.key not in layout.faults
        return bool(is_mounted and node.name in self.reformatted) or self.gets_a_new_disk(node, now)

    def _only_on(self, name: str) -> list[str]:
        here = (volume for volume in self.volumes if name in volume.nodes)
        return [volume.name for volume in here if not volume.healthy_on - {name}]

    @classmethod
    def carry_out(cls, operation: op.StorageOperation, access: Access) -> None:
        if isinstance(operation, longhorn_steps.Step):
            operation.carry_out(access.api)
            return
        (node,), api = operation.nodes, access.api
        match operation:
            case op.Evacuate() if operation.disks:
                longhorn.give_up_disk(api, node.name, _PATH)
            case op.Evacuate():
                longhorn.evict(api, node.name, operation.most_copies, operation.is_alive)
            case op.KeepData():
                longhorn.cancel_eviction(api, node.name)
            case op.UseDisks():
                longhorn.use_new_disk(api, node.name, _PATH)

    @classmethod
    def forget(cls, api: KubernetesApi, name: str) -> None:
        longhorn.forget(api, name)

    @classmethod
    def losses(cls, loss: Loss, stack: StackSettings) -> Iterator[str]:
        return longhorn_losses.losses(loss, bool(_bucket(stack)))

    @classmethod
    def must_be_updated_first(cls, snapshot: Snapshot, stack: StackSettings) -> bool:
        targets = snapshot.custom_objects("longhorn.io/backuptargets")
        urls = {dig(target, "spec.backupTargetURL") for target in targets}
        return _bucket(stack) not in {"", *urls}

    @classmethod
    def preparations(cls, loss: Loss) -> Iterator[op.StorageOperation]:
        yield longhorn_steps.ReadBackups()

    @classmethod
    def salvage(cls, loss: Loss, access: Access) -> Salvage:
        # With no backups to find, a Longhorn that is newer than the snapshot comes with the rest.
        if not access.api.find(_VOLUMES_CRD):
            return Salvage()
        return plan_salvage(loss, longhorn_remains.observe(access))


def _bucket(stack: StackSettings) -> str:
    addon = stack.addon(Longhorn)
    return addon.backup.target(stack) if addon and addon.backup else ""
