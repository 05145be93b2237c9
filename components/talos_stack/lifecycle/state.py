"""The cluster as a stack file wants it, and as the last runs left it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from talos_stack.settings.values import Version

FORMAT = 2
"""Release 0.1.0 wrote format 1, which had no number."""


@dataclass(frozen=True)
class NodeState:
    name: str
    role: str
    address: str = ""
    """Empty until a hosted site has made the machine."""
    boot_address: str = ""
    """Empty where it is the same as `address`."""
    machine: str = ""
    """The site's ID for the machine. It tells a replacement apart at the same address."""
    has_foreign_id: bool = False
    """The program gave that ID, so a cloud controller's providerID need not end in it."""
    pool: str = ""
    max_unavailable: int = 1
    installer: str = ""
    digest: str = ""
    """A digest of its configuration, without secrets. Empty if the node is known to be behind."""
    taints: tuple[str, ...] = ()
    runs_workloads: bool = False
    stores: tuple[str, ...] = ()
    """The storage add-ons to which it gives disks."""
    store_entries: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    """By storage add-on, the node's entry in that add-on's own list of nodes, if it has one."""
    fixed: Mapping[str, str] = field(default_factory=dict, hash=False)
    """What only a new machine can change, by key. Some sites can change the `plan`."""
    cards: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)
    disks: tuple[tuple[str, Mapping[str, str]], ...] = field(default=(), hash=False)
    """The hardware that its configuration names, each disk with its use."""
    volumes: tuple[str, ...] = ()
    """The add-ons for which Talos mounts a disk or a partition."""
    sizes: Mapping[str, str] = field(default_factory=dict, hash=False)
    """What it takes of the install disk: `ephemeralSize`, and those add-ons' partitions."""
    talos: Version | None = None
    """Its pool's own release, where that differs from the cluster's."""
    is_blank: bool = False
    """A refresh found a machine in maintenance mode in its place."""

    @property
    def is_control_plane(self) -> bool:
        return self.role == "controlplane"

    @property
    def plan(self) -> str:
        """The size of its machine, on a hosted site."""
        return self.fixed.get("plan", "")

    @property
    def has_layout(self) -> bool:
        """Whether its partitions matter to the stack."""
        return bool(self.volumes or self.sizes)

    def disks_for(self, use: str) -> list[Mapping[str, str]]:
        return [selector for key, selector in self.disks if key == use]

    def is_named_wrongly_by(self, provider_id: str) -> bool:
        """Whether a Node with this ID is that of an earlier machine."""
        can_tell = bool(self.machine and provider_id) and not self.has_foreign_id
        return can_tell and not provider_id.endswith(f"/{self.machine}")

    @property
    def boots_at(self) -> str:
        return self.boot_address or self.address

    @property
    def etcd_name(self) -> str:
        return self.name.partition(".")[0]


@dataclass(frozen=True)
class Store:
    """A storage add-on that keeps copies on the nodes' disks."""

    replicas: int
    is_chosen: bool = False
    """Whether the user set `replicas`."""
    destroy_data: bool = False


@dataclass(frozen=True)
class ClusterState:
    name: str
    talos: Version
    kubernetes: Version
    nodes: tuple[NodeState, ...]
    contract: str = "v1.12"
    fixed: Mapping[str, str] = field(default_factory=dict)
    """What only a new cluster can change, by key."""
    stores: Mapping[str, Store] = field(default_factory=dict)
    single_copy_stores: tuple[str, ...] = ()
    """The add-ons whose volumes have one copy, unless the user has given up their data."""
    admin_cidrs: tuple[str, ...] = ()
    autoscaled: tuple[str, ...] = ()
    """The name prefixes of the nodes that an autoscaler creates."""
    timeout: int = 1200
    resets_machines: bool = False
    is_adopting: bool = False
    allows_downgrade: bool = False
    ca_generation: int = 1
    format: int = FORMAT

    @cached_property
    def by_name(self) -> dict[str, NodeState]:
        """Control planes first, and then pool by pool: the order of every rollout."""
        ordered = sorted(
            self.nodes, key=lambda node: (not node.is_control_plane, node.pool, node.name)
        )
        return {node.name: node for node in ordered}

    @cached_property
    def control_planes(self) -> list[NodeState]:
        return [node for node in self.by_name.values() if node.is_control_plane]

    def talos_of(self, node: NodeState) -> Version:
        return node.talos or self.talos

    @property
    def newest_talos(self) -> Version:
        return max(map(self.talos_of, self.nodes), default=self.talos)

    def holders(self, store: str) -> list[NodeState]:
        return [node for node in self.by_name.values() if store in node.stores]


@dataclass(frozen=True)
class Record:
    """What the state knows of earlier runs."""

    state: ClusterState | None = None
    """What the last run that succeeded reached."""
    attempted: tuple[NodeState, ...] = ()
    """The nodes of the runs that have failed since."""
    is_settled: bool = True
    """False where any node may differ from `state`, as after a run that failed."""
    rotating_to: int | None = None
    """The generation of CAs that a run has made, and has not brought to every node."""

    def node(self, name: str) -> NodeState | None:
        return self.state.by_name.get(name) if self.state else None

    def departures(self, wanted: ClusterState) -> list[NodeState]:
        """The machines that are no longer wanted, control planes first."""
        staying = {(node.name, node.address) for node in wanted.nodes}
        nodes = (*self.attempted, *(self.state.nodes if self.state else ()))
        leaving = {(node.name, node.address): node for node in nodes}
        gone = (node for key, node in leaving.items() if key not in staying)
        return sorted(gone, key=lambda node: (not node.is_control_plane, node.name))

    def is_new(self, node: NodeState) -> bool:
        """Whether the node is not recorded, or another machine has taken its place."""
        before = self.node(node.name)
        return not before or (before.address, before.machine) != (node.address, node.machine)

    def has_changed(self, node: NodeState) -> bool:
        before = self.node(node.name)
        if not before:
            return False
        has_other_disks = any(self.has_other_disks(node, use) for use in node.stores)
        is_edited = (before.digest, before.installer) != (node.digest, node.installer)
        return is_edited or has_other_disks or self.has_other_plan(node)

    def has_other_plan(self, node: NodeState) -> bool:
        before = self.node(node.name)
        return bool(before and before.plan and before.plan != node.plan)

    def has_other_disks(self, node: NodeState, use: str) -> bool:
        """Whether the stack file names other disks for an add-on, or the same in another way."""
        before = self.node(node.name)
        # Format 1 recorded no disks.
        return bool(before and before.disks and before.disks_for(use) != node.disks_for(use))

    def is_rotated_by(self, wanted: ClusterState) -> bool:
        return bool(self.state and wanted.ca_generation > self.state.ca_generation)

    def may_differ(self, node: NodeState, wanted: ClusterState) -> bool:
        """Whether the node has to be asked for its configuration."""
        if not self.is_settled or wanted.is_adopting or self.is_rotated_by(wanted):
            return True
        return self.has_changed(node)

    def may_install(self, node: NodeState) -> bool:
        """A boot address may be another machine's by now, unless the user has just named it."""
        before = self.node(node.name)
        is_pointed_at = (
            not before
            or before.is_blank
            or (before.boots_at, before.machine) != (node.boots_at, node.machine)
        )
        return node.boots_at == node.address or is_pointed_at
