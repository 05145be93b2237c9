"""The plan of a restore: one pure function from what is left to a cluster that runs again.

It brings back machines, etcd and kubelets, and no more. Whatever else the stack file asks for is
left to the plan of day two, which follows once there is a cluster to ask.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from talos_stack.clients.kubernetes.snapshot import Snapshot
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.observation import Observation, Reach
from talos_stack.lifecycle.plan import Plan
from talos_stack.lifecycle.recovery.restore import Restore
from talos_stack.lifecycle.refusals import lasting_refusals
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import ClusterState, NodeState, Record
from talos_stack.settings.problems import join_names


@dataclass(frozen=True)
class Goal:
    restore: Restore
    snapshot: Snapshot
    authority: str
    """The Kubernetes CA that the nodes are to have, in PEM. Empty during a rotation."""
    is_etcd_restored: bool = False
    """Whether an earlier try of this restore got that far."""


@dataclass(frozen=True)
class Recovery:
    record: Record
    wanted: ClusterState
    seen: Observation
    goal: Goal

    @cached_property
    def rebuilt(self) -> list[NodeState]:
        """The nodes whose machines are blank or new, or were so when this restore began."""
        return [
            node
            for node in self.wanted.by_name.values()
            if (reach := self.seen.machine(node).reach) is not Reach.SILENT
            if reach is Reach.BLANK or self._was_rebuilt(node)
        ]

    def _was_rebuilt(self, node: NodeState) -> bool:
        before = self.record.node(node.name)
        if node.name in self.goal.restore.rebuilt or not before or before.is_blank:
            return True
        # One of the user's own machines may only have been given another address.
        return self.record.is_new(node) and not self.wanted.resets_machines

    @cached_property
    def _recorded(self) -> ClusterState:
        """The record, with each rebuilt node as it is wanted. The others have what they had."""
        assert self.record.state, "only a stack that has been up is restored"
        rebuilt = set(self.rebuilt)
        nodes = (
            node if node in rebuilt else self.record.node(node.name) for node in self.wanted.nodes
        )
        kept = tuple(filter(None, nodes))
        return replace(self.record.state, nodes=kept, format=self.wanted.format)

    @property
    def reached(self) -> ClusterState:
        """What is recorded afterwards."""
        if len(self.rebuilt) < len(self.wanted.nodes):
            return self._recorded
        return replace(self._recorded, talos=self.wanted.talos, kubernetes=self.wanted.kubernetes)

    @cached_property
    def now(self) -> Situation:
        """The situation without the machines that others have replaced."""
        names = {node.name for node in self.rebuilt}
        leaving = (node for node in self.record.departures(self.wanted) if node.name not in names)
        nodes = (replace(node, is_blank=node.name in names) for node in self._recorded.nodes)
        state = replace(self._recorded, nodes=tuple(nodes))
        record = replace(self.record, state=state, attempted=tuple(leaving))
        return Situation(record, self.wanted, self.seen)

    @cached_property
    def taking_part(self) -> list[NodeState]:
        nodes = self.wanted.by_name.values()
        return [node for node in nodes if self.now.reach(node) is not Reach.SILENT]

    @cached_property
    def absent(self) -> list[NodeState]:
        taking_part = set(self.taking_part)
        return [node for node in self.wanted.by_name.values() if node not in taking_part]

    @property
    def ghosts(self) -> list[str]:
        """The snapshot's Nodes that had left the stack by the time of the disaster."""
        in_stack = {*self.wanted.by_name, *(node.name for node in self.now.leaving)}
        unknown = (name for name in self.goal.snapshot.nodes if name not in in_stack)
        # The site's controller knows which of the autoscaler's servers still exist.
        return [name for name in unknown if not name.startswith(self.wanted.autoscaled)]

    def plan(self) -> Plan:
        if refused := tuple(dict.fromkeys(self._refusals())):
            return Plan(refusals=refused)
        absent = frozenset(node.name for node in self.absent)
        return Plan((), tuple(self._operations()), tuple(self._notes()), excused=absent)

    def _operations(self) -> Iterator[op.Operation]:
        now, goal = self.now, self.goal
        running = [node for node in self.taking_part if now.reach(node) is Reach.RUNNING]
        if not goal.is_etcd_restored:
            # Before any machine is installed, since that would join what is left of the old etcd.
            survivors = (*running, *filter(now.is_alive, now.leaving))
            if members := tuple(node for node in survivors if node.is_control_plane):
                yield op.ClearEtcd(members)
        for node in running:
            differences = self.seen.machine(node).differences
            if any(difference.moves_the_api for difference in differences):
                yield op.Configure((node,), False, False, differences, True, is_quiet=True)
        if now.blank:
            stages = tuple(map(now.stage_of, now.blank)) if now.is_rotating else ()
            yield op.Install(tuple(now.blank), stages)
        if not goal.is_etcd_restored:
            first = next(node for node in self.taking_part if node.is_control_plane)
            yield op.RestoreEtcd(
                (first,), goal.snapshot.name, goal.restore.id, goal.snapshot.content
            )
        if ghosts := self.ghosts:
            yield op.Forget(tuple(NodeState(name, "worker") for name in ghosts))
        yield op.Reconnect(tuple(self.taking_part))
        if self._has_stale_pods:
            yield op.RestartPods((), goal.restore.id, goal.authority)
        yield op.Join(tuple(self.taking_part))
        if self._has_older_manifests and not self.absent:
            yield op.UpgradeKubernetes((), goal.snapshot.kubernetes, self.wanted.kubernetes)

    @property
    def _has_stale_pods(self) -> bool:
        """Whether pods kept running on a worker, or have started with the snapshot's older CA."""
        survivors = set(self.taking_part).difference(self.rebuilt)
        has_older_ca = self.goal.authority.strip().encode() not in self.goal.snapshot.content
        has_workers = any(not node.is_control_plane for node in survivors)
        return has_older_ca or has_workers or bool(self.wanted.autoscaled)

    @property
    def _has_older_manifests(self) -> bool:
        """Talos renews CoreDNS, kube-proxy and the like only in an upgrade of Kubernetes."""
        is_reached = self.reached.kubernetes == self.wanted.kubernetes
        return is_reached and self.goal.snapshot.kubernetes not in (None, self.wanted.kubernetes)

    def _refusals(self) -> Iterator[str]:
        now = self.now
        yield from lasting_refusals(now)
        silent = [node for node in self.absent if node.is_control_plane]
        names = join_names([node.name for node in silent])
        if len(silent) == len(self.wanted.control_planes):
            yield (
                f"There is no answer from {names}, so etcd has nowhere to start. Fix: start one of "
                "them, or boot it from a Talos image. If they run, `talos-stack doctor` names the "
                "cause."
            )
        elif (now.leaving and silent) or any(node in silent for node in now.behind):
            yield (
                f"There is no answer from {names}, and no control plane may miss the changes that "
                "are still to be made. Fix: start it, boot it from a Talos image, or delete its "
                "line, and run this again."
            )

    def _notes(self) -> Iterator[str]:
        for node in self.absent:
            if node.is_control_plane:
                yield (
                    f"{node.name} does not answer, and still holds the old etcd. Wipe it before "
                    "it starts again, and then run `pulumi up --refresh`."
                )
            else:
                yield f"{node.name} does not answer. It joins again when it starts."
        if self._has_older_manifests and self.absent:
            yield (
                f"CoreDNS and Talos's other manifests stay those of Kubernetes "
                f"{self.goal.snapshot.kubernetes} until the next upgrade, which needs every node."
            )
