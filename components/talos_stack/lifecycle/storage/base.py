"""What the planner asks of a storage add-on, and what the add-on may ask in return."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.snapshot import Snapshot
from talos_stack.clients.talos.inventory import Disk
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.clients.talos.volumes import Layout
from talos_stack.common.documents import Document
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.state import ClusterState, NodeState, Record, Store
from talos_stack.settings.stack import StackSettings


class Circumstances(Protocol):
    """The part of the planner's `Situation` that concerns storage."""

    @property
    def record(self) -> Record: ...
    @property
    def wanted(self) -> ClusterState: ...
    @property
    def leaving(self) -> list[NodeState]: ...
    @property
    def present(self) -> list[NodeState]: ...
    def is_alive(self, leaving: NodeState) -> bool: ...
    def is_ready(self, name: str) -> bool: ...
    def giving_up(self, store: str) -> list[NodeState]: ...
    def disks_of(self, node: NodeState) -> tuple[Disk, ...] | None: ...
    def layout_of(self, node: NodeState) -> Layout | None: ...


@dataclass(frozen=True)
class Access:
    """What it takes to change the storage."""

    api: KubernetesApi
    talosctl: Talosctl
    wanted: ClusterState


@dataclass(frozen=True)
class Loss:
    """The snapshot and the lost nodes that a restore starts from."""

    snapshot: Snapshot
    wanted: ClusterState
    rebuilt: frozenset[str]
    """The nodes that had lost their system, or their whole machine."""

    @property
    def left(self) -> frozenset[str]:
        """The nodes of the snapshot that the stack no longer has."""
        return frozenset(self.snapshot.nodes).difference(self.wanted.by_name)

    @property
    def gone(self) -> frozenset[str]:
        return self.rebuilt | self.left

    @property
    def may_have_kept_disks(self) -> bool:
        """A hosted machine takes its disks along. One of the user's own may not have."""
        return self.wanted.resets_machines and bool(self.rebuilt)

    def came(self, store: str) -> list[str]:
        """The nodes with a disk for this add-on that the snapshot does not have."""
        existing = {*self.snapshot.nodes, *self.rebuilt}
        return [node.name for node in self.wanted.holders(store) if node.name not in existing]


@dataclass(frozen=True)
class Salvage:
    """How an add-on's volumes come back, once etcd is restored."""

    operations: tuple[op.StorageOperation, ...] = ()
    notes: tuple[str, ...] = ()
    """What has become of the volumes once the operations have run."""
    waits: tuple[str, ...] = ()
    """Why the salvage cannot be planned yet. No operation runs while there is such a reason."""


class Storage(ABC):
    """What one add-on says at one moment. With no arguments, it holds nothing.

    The defaults describe an add-on that keeps no copies, and so has none to move.
    """

    key: ClassVar[str]
    """Its key under `addons` and under `disks`."""

    @classmethod
    @abstractmethod
    def ask(cls, api: KubernetesApi, wanted: ClusterState, nodes: Mapping[str, Document]) -> Self:
        """Reads the add-on's state. `nodes` holds the Kubernetes Nodes by name."""

    # What it holds.

    @abstractmethod
    def holds_data_on(self, name: str) -> bool: ...

    def may_hold_data_on(self, node: NodeState, is_registered: bool, now: Circumstances) -> bool:
        """Whether a node with no data must be emptied all the same, once its turn comes."""
        return False

    @abstractmethod
    def refusals(self, now: Circumstances) -> Iterator[str]:
        """The wanted changes that would cost data, each with the way out."""

    def notes(self, now: Circumstances) -> Iterator[str]:
        """Where its disks differ from the stack file, and no operation changes that."""
        yield from ()

    # Whether it is healthy.

    def faults(self, nodes: Collection[NodeState] | None = None) -> Iterator[str]:
        """Why these nodes must not go down now. With no nodes, everything that is wrong."""
        yield from ()

    def doubts(self, node: NodeState) -> bool:
        """Whether the machine has to be asked for its disks, even with no edit."""
        return False

    def unusable_on(self) -> Mapping[str, str]:
        """The nodes whose pods cannot get their volumes, each with the reason."""
        return {}

    def waiting(self) -> frozenset[str]:
        """A sentence for each volume whose pod has not asked for it yet."""
        return frozenset()

    def most_down(self, store: Store) -> int:
        """How many nodes with its disks may be down at once."""
        return 1

    def obstacles(self, operation: op.Remove | op.Evacuate, now: Circumstances) -> Iterator[str]:
        """Why a node must not lose its copies now. The faults of nodes that leave do not count."""
        yield from ()

    # How its data is moved.

    def fewest_copies(self, store: Store, holders: int) -> int:
        """What the number of copies may fall to, once the user has allowed it to fall."""
        return store.replicas

    def is_emptying_in_vain(self, node: NodeState, now: Circumstances) -> bool:
        """Whether an unfinished run is moving data off disks that are wanted again."""
        return False

    def disk_changes(self, node: NodeState, now: Circumstances) -> Iterator[op.Operation]:
        """The steps by which a node that stays gets the disks that the stack file names."""
        yield from ()

    @classmethod
    def carry_out(cls, operation: op.StorageOperation, access: Access) -> None:
        """Runs a step, and raises `NotYet` until it is done. It is safe to call again."""
        raise TypeError(f"addons.{cls.key} plans no such step: {operation}")

    @classmethod
    def forget(cls, api: KubernetesApi, name: str) -> None:
        """Deletes what it still knows of a node that has left Kubernetes."""
        return

    # What a restore does with it.

    @classmethod
    @abstractmethod
    def losses(cls, loss: Loss, stack: StackSettings) -> Iterator[str]:
        """What comes back from a backup and what does not, known from the snapshot alone."""

    @classmethod
    def must_be_updated_first(cls, snapshot: Snapshot, stack: StackSettings) -> bool:
        """Whether the add-on, as the snapshot has it, would not find its backups."""
        return False

    @classmethod
    def preparations(cls, loss: Loss) -> Iterator[op.StorageOperation]:
        """The steps that must run before `salvage` can trust what the cluster reports."""
        yield from ()

    @classmethod
    @abstractmethod
    def salvage(cls, loss: Loss, access: Access) -> Salvage:
        """Asks what is left, and changes nothing. It may raise `NotYet`."""


def emptied_nodes(key: str, node: NodeState, now: Circumstances) -> set[str]:
    """This node, and the others that give up an add-on's disks in this run."""
    edited = (other for other in now.wanted.nodes if now.record.has_other_disks(other, key))
    return {other.name for other in (node, *now.giving_up(key), *edited)}


def replaced_machines(now: Circumstances) -> set[str]:
    """A hosted machine takes its disks along, and goes before another can take its name."""
    if now.wanted.resets_machines:
        return set()
    replaced = (node for node in now.leaving if node.name in now.wanted.by_name)
    return {node.name for node in replaced if now.is_alive(node)}


def no_copy_elsewhere(key: str, names: str) -> str:
    return (
        f"Cannot replace {names}: {key.title()} has data with no copy elsewhere. "
        "Fix: give the new machine another name, so that the data can move."
    )


def fewer_copies(key: str, counts: Collection[int], now: Circumstances) -> Iterator[str]:
    """Refuses to lower the number of copies without consent.

    `counts` holds the number of copies of each volume that could not keep them all.
    """
    if not (before := now.record.state):
        return
    store, old = now.wanted.stores[key], before.stores.get(key)
    counts = [*counts, *([old.replicas] if old and old.replicas > store.replicas else [])]
    if counts and not (store.is_chosen or store.destroy_data):
        left = min(len(now.wanted.holders(key)), store.replicas)
        yield (
            f"addons.{key} keeps {max(counts)} copies of its data, and would be left with {left}. "
            f"Fix: give disks to more nodes, or lower addons.{key}.replicas, or set its "
            "`destroyData`."
        )
