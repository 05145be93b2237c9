"""The record, the wanted state and an observation, and what follows from the three together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from talos_stack.clients.talos.authorities import Stage
from talos_stack.clients.talos.inventory import Disk
from talos_stack.clients.talos.volumes import Layout
from talos_stack.lifecycle.observation import Observation, Reach
from talos_stack.lifecycle.state import ClusterState, NodeState, Record
from talos_stack.render.differences import Difference
from talos_stack.settings.capabilities import Capabilities
from talos_stack.settings.images import schematic_in
from talos_stack.settings.values import Version

Batch = tuple[NodeState, ...]


@dataclass(frozen=True)
class Situation:
    record: Record
    wanted: ClusterState
    seen: Observation

    @property
    def is_first_run(self) -> bool:
        """No run has finished, so nothing of the user's runs on the cluster yet."""
        return self.record.state is None and not self.wanted.is_adopting

    @property
    def is_not_bootstrapped(self) -> bool:
        return self.is_first_run and not self.seen.is_running

    @cached_property
    def no_control_plane_answers(self) -> bool:
        """There is a cluster, and none of its control planes answers."""
        nodes = [*self.wanted.control_planes, *self.leaving]
        asked = [self.reach(node) for node in nodes if node.is_control_plane and node.address]
        return not (self.is_first_run or self.seen.is_running) and all(
            reach is Reach.SILENT for reach in asked
        )

    def reach(self, node: NodeState) -> Reach:
        return self.seen.machine(node).reach

    def is_ready(self, name: str) -> bool:
        return not self.seen.kubelet(name).fault

    def disks_of(self, node: NodeState) -> tuple[Disk, ...] | None:
        return self.seen.machine(node).disks

    def layout_of(self, node: NodeState) -> Layout | None:
        return self.seen.machine(node).layout

    @cached_property
    def leaving(self) -> list[NodeState]:
        # A new machine of the same name that runs already owns its member and its Node.
        running = {node.name for node in self.wanted.nodes if self.reach(node) is Reach.RUNNING}
        return [node for node in self.record.departures(self.wanted) if node.name not in running]

    @cached_property
    def _wanted_addresses(self) -> set[str]:
        return {node.address for node in self.wanted.nodes}

    def is_alive(self, leaving: NodeState) -> bool:
        """Whether a leaving node still runs. Its address may belong to another node by now."""
        return (
            leaving.address not in self._wanted_addresses and self.reach(leaving) is Reach.RUNNING
        )

    def is_member(self, node: NodeState) -> bool:
        return node.is_control_plane and node.etcd_name in self.seen.etcd.members

    def has_left_a_trace(self, leaving: NodeState) -> bool:
        """Whether there is anything of it to remove."""
        is_known = self.seen.is_registered(leaving.name) or self.is_member(leaving)
        return is_known or self.is_alive(leaving)

    @cached_property
    def blank(self) -> list[NodeState]:
        nodes = self.wanted.by_name.values()
        return [
            node
            for node in nodes
            if self.reach(node) is Reach.BLANK and self.record.may_install(node)
        ]

    @cached_property
    def outside_etcd(self) -> list[NodeState]:
        """Control planes whose removal was begun, and then taken back."""
        return [
            node
            for node in self.wanted.control_planes
            if self.seen.etcd.has_quorum and not self.is_member(node)
            if self.reach(node) is Reach.RUNNING
            if not self.record.is_new(node) or self.seen.kubelet(node.name).is_drained
        ]

    @cached_property
    def joining(self) -> list[NodeState]:
        blank = set(self.blank)
        return [
            node
            for node in self.wanted.by_name.values()
            if node in blank or self._has_yet_to_join(node)
        ]

    def _has_yet_to_join(self, node: NodeState) -> bool:
        if self.wanted.is_adopting or not self.record.is_new(node):
            return False
        if not self.seen.is_registered(node.name) or self.reach(node) is Reach.SILENT:
            return True
        is_voter = not node.is_control_plane or node.etcd_name in self.seen.etcd.voters
        return not self.is_first_run and not (is_voter and not self._is_unready(node))

    @cached_property
    def silent(self) -> list[NodeState]:
        """The nodes that should answer and do not."""
        joining = set(self.joining)
        unreachable = (Reach.SILENT, Reach.BLANK)
        nodes = self.wanted.by_name.values()
        return [node for node in nodes if self.reach(node) in unreachable and node not in joining]

    @cached_property
    def present(self) -> list[NodeState]:
        """The nodes that can be worked on now."""
        absent = {*self.silent, *self.blank}
        nodes = (node for node in self.wanted.by_name.values() if node not in absent)
        return [node for node in nodes if self.seen.talos_of(node)]

    @property
    def misnamed(self) -> list[NodeState]:
        """The nodes whose Node object belongs to an earlier machine, as after a manual restore."""
        kubelet = self.seen.kubelet
        return [
            node
            for node in self.present
            if node.is_named_wrongly_by(kubelet(node.name).provider_id)
        ]

    def is_unhealthy(self, node: NodeState) -> bool:
        if self.seen.kubelets is None:
            return node.is_control_plane
        is_member_sick = self.is_member(node) and node.etcd_name not in self.seen.etcd.healthy
        return self._is_unready(node) or is_member_sick

    def _is_unready(self, node: NodeState) -> bool:
        if not self.seen.kubelet(node.name).fault:
            return False
        # An API server that has dropped the old CA refuses the kubelets of those that have not.
        is_dropping = node.is_control_plane and self.furthest_stage is Stage.NEW
        return not (is_dropping and self._stages.get(node) is Stage.ISSUES_NEW)

    @property
    def is_rotating(self) -> bool:
        return self.record.is_rotated_by(self.wanted)

    @cached_property
    def autoscaled(self) -> list[NodeState]:
        return self.seen.autoscaled(self.wanted)

    @cached_property
    def _stages(self) -> dict[NodeState, Stage]:
        """How far a rotation has come on each node that answers."""
        nodes = (*self.wanted.nodes, *self.autoscaled) if self.is_rotating else ()
        return {
            node: self.seen.machine(node).stage
            for node in nodes
            if self.reach(node) is Reach.RUNNING
        }

    @cached_property
    def furthest_stage(self) -> Stage:
        """The furthest stage of any control plane. A worker past `ACCEPTS_BOTH` counts too."""
        shown = (
            stage
            for node, stage in self._stages.items()
            if node.is_control_plane or stage > Stage.ACCEPTS_BOTH
        )
        return max(shown, default=Stage.OLD)

    def stage_of(self, node: NodeState) -> Stage:
        """Its stage in the rotation, or the one that it is to be installed with."""
        if node in self._stages:
            return self._stages[node]
        if not node.is_control_plane:
            # At this stage a worker can join at any point of the rotation.
            return Stage.ACCEPTS_BOTH
        peers = (stage for peer, stage in self._stages.items() if peer.is_control_plane)
        return min(
            peers, default=min(max(self.furthest_stage, Stage.ACCEPTS_BOTH), Stage.ISSUES_NEW)
        )

    def needs_image(self, node: NodeState) -> bool:
        kubelet, before = self.seen.kubelet(node.name), self.record.node(node.name)
        running = self.seen.machine(node).schematic
        running = kubelet.schematic if running is None else running
        identity = schematic_in(node.installer)
        if self.seen.talos_of(node) != self.wanted.talos_of(node):
            return True
        if identity and running is not None and running != identity:
            return True
        # Talos tells nothing of Secure Boot's signature, or of an installer of the user's own.
        last = kubelet.installer or (before.installer if before else node.installer)
        return _installer_variant(last) != _installer_variant(node.installer)

    def runs_unproven_image(self, node: NodeState) -> bool:
        """Whether a run that did not finish may have given it the image that it runs."""
        state, before = self.record.state, self.record.node(node.name)
        if self.seen.kubelet(node.name).is_drained:
            return True
        # A node whose pods had nowhere to go was not drained, and the API may be down with it.
        if self.record.is_settled or not state or not before:
            return False
        return Situation(self.record, state, self.seen).needs_image(before)

    def differences(self, node: NodeState) -> tuple[Difference, ...]:
        """The node's differences, without the images that a Kubernetes upgrade changes itself."""
        differences = self.seen.machine(node).differences
        return tuple(
            change
            for change in differences
            if not (change.is_kubernetes_image and self.upgrades_kubernetes)
        )

    def needs_reboot(self, node: NodeState, talos: Version | None = None) -> bool:
        running = Capabilities((talos or self.wanted.talos_of(node)).series)
        return any(change.needs_reboot(running) for change in self.differences(node))

    @cached_property
    def kubernetes_versions(self) -> set[Version]:
        """The kubelets go last, so a run that was stopped may have left the API servers ahead."""
        kubelets = (self.seen.kubelet(name).version for name in self.wanted.by_name)
        versions = {*filter(None, kubelets), *self.seen.api_servers}
        return versions or ({self.record.state.kubernetes} if self.record.state else set())

    @cached_property
    def upgrades_kubernetes(self) -> bool:
        return bool(self.kubernetes_versions - {self.wanted.kubernetes})

    def is_casualty(self, node: NodeState) -> bool:
        """Whether the wanted change itself has broken the node, so that the change must stop."""
        if Stage.OLD < self.furthest_stage <= self._stages.get(node, Stage.OLD):
            return True
        has_old_plan = (server := self.seen.server(node)) and server.plan != node.plan
        has_taken_it = self.reach(node) is Reach.RUNNING and not (
            self.differences(node) or self.needs_image(node) or has_old_plan
        )
        is_touched = has_taken_it or self.seen.kubelet(node.name).is_drained
        return is_touched and not self.record.is_settled and self.record.has_changed(node)

    @cached_property
    def excused(self) -> frozenset[str]:
        """The workers that were down before this change, and for which no gate waits."""
        down = {*self.silent, *(node for node in self.present if self.is_unhealthy(node))}
        return frozenset(
            node.name for node in down if not (node.is_control_plane or self.is_casualty(node))
        )

    @cached_property
    def behind(self) -> list[NodeState]:
        """The nodes that miss this change, and catch up in the first run after they return."""
        return [node for node in self.silent if self.record.may_differ(node, self.wanted)]

    @cached_property
    def _workload_nodes(self) -> list[str]:
        nodes = (node for node in self.wanted.nodes if node.runs_workloads)
        return [node.name for node in nodes if node.name not in self.excused]

    def can_be_drained(self, batch: Batch) -> bool:
        """Pods with nowhere to go would block a drain for ever, by their budgets."""
        names = {node.name for node in batch}
        return any(name not in names for name in self._workload_nodes)

    def should_drain(self, batch: Batch) -> bool:
        """No pod leaves a node whose kubelet is down."""
        return self.can_be_drained(batch) and self.excused.isdisjoint(node.name for node in batch)

    @cached_property
    def has_ready_worker(self) -> bool:
        workers = [node for node in self.wanted.nodes if not node.is_control_plane]
        joining = set(self.joining)
        return any(
            self.seen.kubelet(node.name).takes_pods or (node in joining and not node.taints)
            for node in workers
        )

    def awaits_a_volume(self, node: NodeState) -> bool:
        """Whether a new volume is not ready yet. An older, failed one must block nothing."""
        before = None if self.record.is_new(node) else self.record.node(node.name)
        new = set(node.volumes).difference((*before.volumes, *before.stores) if before else ())
        is_added = any(
            change.field.startswith("UserVolumeConfig/") for change in self.differences(node)
        )
        return bool(new) and (is_added or not new.isdisjoint(self.seen.volume_faults(node)))

    @cached_property
    def kept_open(self) -> list[NodeState]:
        """The control planes take workloads until a worker with no taint is ready."""
        closing = (
            node
            for node in self.present
            if node.is_control_plane and not node.runs_workloads
            if any(difference.closes_to_workloads for difference in self.differences(node))
        )
        has_workers = any(
            not node.is_control_plane and not node.taints for node in self.wanted.nodes
        )
        return list(closing) if has_workers and not self.has_ready_worker else []

    def batches(
        self, nodes: Iterable[NodeState], alike: Callable[[NodeState], object] = lambda _: 0
    ) -> list[Batch]:
        """Control planes one at a time, then each pool by as many as it can spare."""
        batches: list[list[NodeState]] = []
        unusable = self.seen.unusable_storage
        # Nodes whose volumes do not attach go first, since they block all the others.
        for node in sorted(nodes, key=lambda node: node.name not in unusable):
            last = batches[-1] if batches else []
            has_room = len(last) < min(map(self.most_down_with, (node, *last)))
            if last and has_room and (last[0].pool, alike(last[0])) == (node.pool, alike(node)):
                batches[-1].append(node)
            else:
                batches.append([node])
        return [tuple(batch) for batch in batches]

    def most_down_with(self, node: NodeState) -> int:
        """How many nodes may be down at once, including this one. Each volume keeps a copy up."""
        if node.is_control_plane:
            return 1
        return min([node.max_unavailable, *(self._most_down[key] for key in node.stores)])

    @cached_property
    def _most_down(self) -> dict[str, int]:
        stores = self.wanted.stores.items()
        return {key: self.seen.store(key).most_down(store) for key, store in stores}

    def can_hand_over(self, node: NodeState) -> bool:
        """Whether the copies on a node that gives up its disks can still be read."""
        if self.wanted.by_name.get(node.name) == node:
            return self.reach(node) is not Reach.SILENT
        return self.is_alive(node)

    def may_hold_copies(self, node: NodeState, key: str) -> bool:
        store = self.seen.store(key)
        is_known = self.seen.is_registered(node.name)
        return store.holds_data_on(node.name) or store.may_hold_data_on(node, is_known, self)

    def giving_up(self, store: str) -> list[NodeState]:
        """The nodes that leave, or that no longer give this add-on a disk."""
        before = self.record.state.holders(store) if self.record.state else ()
        staying = (self.wanted.by_name.get(node.name) for node in before)
        return [
            *(node for node in self.leaving if node.name not in self.wanted.by_name),
            *(node for node in staying if node and store not in node.stores),
        ]


def _installer_variant(installer: str) -> str:
    """The installer image without its version and schematic, which the node itself reports."""
    if identity := schematic_in(installer):
        return installer.partition(identity)[0].replace("/metal-installer", "/installer")
    return installer
