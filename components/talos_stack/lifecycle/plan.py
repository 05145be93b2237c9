"""The plan: one pure function from what is recorded, wanted and observed to what is to be done."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.notes import UNASKED, notes
from talos_stack.lifecycle.observation import Observation
from talos_stack.lifecycle.refusals import refusals
from talos_stack.lifecycle.repairs import repairs
from talos_stack.lifecycle.resizing import early_resizes, resizes
from talos_stack.lifecycle.rotation import rotation
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import ClusterState, NodeState, Record
from talos_stack.settings.capabilities import Capabilities


@dataclass(frozen=True)
class Plan:
    refusals: tuple[str, ...] = ()
    """A plan with any refusal has no operations."""
    operations: tuple[op.Operation, ...] = ()
    notes: tuple[str, ...] = ()
    behind: frozenset[str] = frozenset()
    """The nodes that the operations will not bring to the wanted state."""
    excused: frozenset[str] = frozenset()
    """The nodes for which no gate waits."""
    waiting: frozenset[str] = frozenset()
    """The messages about volumes whose pods were not running before. No gate waits for these."""

    def lines(self) -> list[str]:
        # With no answer at all, the cluster is more likely out of reach than down.
        is_unasked = any(note.startswith(UNASKED) for note in self.notes)
        hidden = (op.Verify, op.Await) if is_unasked else op.Verify
        shown = (operation for operation in self.operations if not isinstance(operation, hidden))
        return [*map(str, shown), *self.notes]


def plan(
    record: Record, wanted: ClusterState, seen: Observation, reboot: Collection[str] = ()
) -> Plan:
    now = Situation(record, wanted, seen)
    steps = _first_start(now) if now.is_not_bootstrapped else _change(now, reboot)
    operations = (*early_resizes(now), *steps)
    if refused := tuple(dict.fromkeys(refusals(now, operations))):
        return Plan(refusals=refused)
    behind = frozenset(node.name for node in (*now.behind, *now.kept_open))
    return Plan(
        (), operations, tuple(notes(now, operations)), behind, now.excused, seen.waiting_volumes
    )


def _first_start(now: Situation) -> Iterator[op.Operation]:
    """Before there is a cluster, there is nothing to drain and no quorum to keep."""
    wanted = now.wanted
    for node in filter(now.is_alive, now.leaving):
        is_replaced = node.name in wanted.by_name
        yield op.Remove((node,), True, False, is_replaced, wanted.resets_machines)
    if now.blank:
        yield op.Install(tuple(now.blank))
    for node in now.present:
        if differences := now.differences(node):
            reboots = now.needs_reboot(node, now.seen.talos_of(node)) or any(
                change.field.startswith("cluster.etcd") for change in differences
            )
            yield op.Configure((node,), False, False, differences, reboots, is_quiet=True)
    yield op.Bootstrap((wanted.control_planes[0],))
    yield op.Join(tuple(wanted.by_name.values()), is_first=True)


def _change(now: Situation, reboot: Collection[str]) -> Iterator[op.Operation]:
    if now.no_control_plane_answers:
        if now.behind or now.leaving or now.joining:
            yield op.Await(tuple(now.wanted.control_planes), "no control plane answers")
        return
    yield from _recover(now)
    if now.blank and not now.seen.etcd.has_quorum and not now.is_first_run:
        # With no quorum, a blank machine still needs its configuration for a restore.
        fix = "Fix: revive the others, or run `talos-stack restore`"
        yield op.Stop((), f"etcd has no quorum ({now.seen.etcd.sick}). {fix}")
        return
    if now.leaving and now.seen.kubelets is None:
        yield op.Await((), "Kubernetes has to say what the nodes that leave still hold")
    yield from _take_back(now)

    repaired = {node for repair in repairs(now) for node in repair.nodes}
    upgraded = [node for node in now.present if now.needs_image(node) and node not in repaired]
    disk_changes = list(_disk_changes(now, repaired))
    remounted = {step.nodes[0] for step in disk_changes if isinstance(step, op.AwaitVolumes)}
    changed = [node for node in _to_configure(now) if node not in repaired | remounted]
    # A configuration may hold documents that only the new Talos knows.
    is_talos_final = all(now.seen.talos_of(node) == now.wanted.talos_of(node) for node in upgraded)
    validate = [op.Validate(tuple(changed))] if changed else []
    # The last workers' pods can move only after a new configuration lets the control planes run
    # workloads.
    are_needed = any(node.runs_workloads for node in changed if _opens_to_workloads(now, node))
    last = [node for node in now.leaving if are_needed and not node.is_control_plane]
    urgent_rotation, later_rotation = rotation(now)

    unready = [node for node in now.present if now.awaits_a_volume(node)]
    work = [
        *urgent_rotation,
        # A dead disk keeps the storage degraded, which would hold up every reboot.
        *disk_changes,
        # New volumes must be ready before data moves to them. A node whose configuration changes is
        # configured first.
        *_volume_waits([node for node in unready if node not in changed]),
        *([op.Pull(tuple(upgraded))] if upgraded else ()),
        *(validate if is_talos_final else ()),
        *_evacuations(now, lambda node: node not in last),
        *_removals(now, [node for node in now.leaving if node not in last]),
        *_waits(now),
        *resizes(now),
        *_upgrades(now, upgraded),
        *_kubernetes_upgrade(now),
        *(() if is_talos_final else validate),
        *_configurations(now, changed),
        *_volume_waits([node for node in unready if node in changed]),
        *_evacuations(now, lambda node: node in last),
        *_removals(now, last),
        *_reboots(now, reboot),
        *_retaints(now),
        *later_rotation,
    ]
    yield from work
    rollouts = [step for step in work if isinstance(step, op.Rollout) and not _is_quiet(step)]
    if rollouts or now.upgrades_kubernetes:
        # A later run must not find a broken cluster behind a run that succeeded.
        nodes = rollouts[-1].nodes if rollouts else tuple(now.wanted.control_planes)
        yield op.Verify(nodes, storage=bool(rollouts) and rollouts[-1].reboots)
    # A run that was killed may have left a node that is still starting.
    drained = (node for node in now.present if now.seen.kubelet(node.name).is_drained)
    if late := tuple(node for node in drained if now.is_unhealthy(node) and now.is_casualty(node)):
        yield from [op.Uncordon(late)] if repaired.isdisjoint(late) else ()


def _is_quiet(operation: op.Operation) -> bool:
    return isinstance(operation, op.Configure) and operation.is_quiet


def _recover(now: Situation) -> Iterator[op.Operation]:
    """Brings every reachable node into the cluster, before any node is removed from it."""
    wanted, has_quorum = now.wanted, now.seen.etcd.has_quorum
    # etcd admits no new member beside a dead one, nor beside one of the same name.
    for node in now.leaving:
        if has_quorum and now.is_member(node) and not now.is_alive(node):
            yield op.Expel((node,))
    replaced = [node for node in now.leaving if node.name in wanted.by_name and now.is_alive(node)]
    yield from (_removal(now, node) for node in replaced)
    for node in now.blank:
        is_known = now.is_member(node) or now.seen.is_registered(node.name)
        if has_quorum and is_known and node.name not in {old.name for old in replaced}:
            yield op.Expel((node,), is_rebuilt=True)
    if now.blank:
        stages = tuple(map(now.stage_of, now.blank)) if now.is_rotating else ()
        yield op.Install(tuple(now.blank), stages)
    if misnamed := now.misnamed:
        yield op.Reconnect(tuple(misnamed))
    yield from repairs(now)
    yield from (op.Rejoin((node,)) for node in now.outside_etcd)
    outside = set(now.outside_etcd)
    joining = tuple(node for node in now.joining if node not in outside)
    if joining and (has_quorum or not now.blank or now.is_first_run):
        yield op.Join(joining, now.is_first_run)


def _take_back(now: Situation) -> Iterator[op.Operation]:
    """Undoes what an unfinished run did to nodes that stay."""
    for store in now.wanted.stores:
        for node in now.wanted.holders(store):
            if now.seen.store(store).is_emptying_in_vain(node, now):
                yield op.KeepData((node,), store)
    drained = (node for node in now.present if now.seen.kubelet(node.name).is_drained)
    # A node that is still unhealthy keeps the mark, which shows that a change broke it.
    if healthy := tuple(node for node in drained if not now.is_unhealthy(node)):
        yield op.Uncordon(healthy)


def _volume_waits(nodes: list[NodeState]) -> list[op.AwaitVolumes]:
    return [op.AwaitVolumes(tuple(nodes))] if nodes else []


def _disk_changes(now: Situation, repaired: Collection[NodeState]) -> Iterator[op.Operation]:
    for store in now.seen.stores:
        nodes = (node for node in now.present if node not in repaired)
        changes = [list(store.disk_changes(node, now)) for node in nodes]
        # Dead disks go first, since no data is moved while the storage is degraded.
        for steps in sorted(changes, key=_moves_data):
            for step in steps:
                if isinstance(step, op.AwaitVolumes):
                    yield from _remounting(now, step.nodes[0], store.key)
                yield step


def _moves_data(steps: Iterable[op.Operation]) -> bool:
    return any(isinstance(step, op.Evacuate) and step.is_alive for step in steps)


def _remounting(now: Situation, node: NodeState, use: str) -> Iterator[op.Operation]:
    """Has Talos make an add-on's volume on the disk that takes a dead one's place."""
    layout, drains = now.layout_of(node), now.should_drain((node,))
    reboots = now.needs_reboot(node, now.seen.talos_of(node))
    if differences := now.differences(node):
        yield op.Validate((node,))
        yield op.Configure((node,), drains, False, differences, reboots)
    if layout and use in layout.vanished and not reboots:
        yield op.Reboot((node,), drains)


def _evacuations(now: Situation, is_due: Callable[[NodeState], bool]) -> Iterator[op.Evacuate]:
    for name, store in now.wanted.stores.items():
        room = len(now.wanted.holders(name))
        may_fall = store.is_chosen or store.destroy_data
        most = now.seen.store(name).fewest_copies(store, room) if may_fall else None
        giving_up = [
            (now.can_hand_over(node), node)
            for node in now.giving_up(name)
            if room and is_due(node) and now.may_hold_copies(node, name)
        ]
        # Dead nodes go first, since the live nodes may hold the only copies that are left.
        for is_alive, node in sorted(giving_up, key=lambda pair: pair[0]):
            yield op.Evacuate((node,), name, is_alive, most)


def _removals(now: Situation, nodes: Iterable[NodeState]) -> Iterator[op.Remove]:
    for node in nodes:
        if node.name not in now.wanted.by_name and now.has_left_a_trace(node):
            yield _removal(now, node)


def _removal(now: Situation, node: NodeState) -> op.Remove:
    is_alive, is_replaced = now.is_alive(node), node.name in now.wanted.by_name
    drains = is_alive and not now.seen.kubelet(node.name).fault and now.can_be_drained((node,))
    return op.Remove((node,), is_alive, drains, is_replaced, now.wanted.resets_machines)


def _waits(now: Situation) -> Iterator[op.Await]:
    for node in now.behind:
        if node.is_control_plane:
            yield op.Await((node,), "no control plane may miss a change")
        elif node.name not in now.excused:
            yield op.Await((node,), "it went down in the course of this very change")


def _upgrades(now: Situation, nodes: Iterable[NodeState]) -> Iterator[op.Upgrade]:
    for batch in now.batches(nodes, now.seen.talos_of):
        before = now.seen.talos_of(batch[0])
        yield op.Upgrade(
            batch, now.should_drain(batch), False, before, now.wanted.talos_of(batch[0])
        )


def _kubernetes_upgrade(now: Situation) -> Iterator[op.Operation]:
    if not now.upgrades_kubernetes:
        return
    wanted, oldest = now.wanted, min(now.kubernetes_versions)
    for name, kubelet in (now.seen.kubelets or {}).items():
        if name.startswith(wanted.autoscaled) and name not in wanted.by_name and kubelet.talos:
            can_run_it = Capabilities(kubelet.talos.series).runs(wanted.kubernetes.series)
            is_left_over = kubelet.version is not None and kubelet.version.series < oldest.series
            if is_left_over or not can_run_it or kubelet.fault:
                yield op.Recycle((NodeState(name, "worker", machine=kubelet.provider_id),))
    before = max(now.kubernetes_versions) if oldest == wanted.kubernetes else oldest
    rewrites = Capabilities(wanted.newest_talos.series).applies_dhcp_search_domains
    yield op.UpgradeKubernetes((), before, wanted.kubernetes, rewrites)


def _opens_to_workloads(now: Situation, node: NodeState) -> bool:
    fields = (difference.field for difference in now.differences(node))
    return node.is_control_plane and "cluster.allowSchedulingOnControlPlanes" in fields


def _to_configure(now: Situation) -> list[NodeState]:
    held = set(now.kept_open)
    return [
        node
        for node in now.present
        if (now.differences(node) or now.seen.machine(node).is_unsaved) and node not in held
    ]


def _configurations(now: Situation, nodes: list[NodeState]) -> Iterator[op.Configure]:
    quiet = [node for node in nodes if all(change.is_inert for change in now.differences(node))]
    for differences in dict.fromkeys(map(now.differences, quiet)):
        batch = tuple(node for node in quiet if now.differences(node) == differences)
        yield op.Configure(batch, False, False, differences, is_quiet=True)
    others = set(nodes).difference(quiet)
    for batch in now.batches((node for node in nodes if node in others), now.differences):
        differences = now.differences(batch[0])
        yield op.Configure(
            batch, now.should_drain(batch), False, differences, now.needs_reboot(batch[0])
        )


def _reboots(now: Situation, names: Collection[str]) -> Iterator[op.Reboot]:
    for batch in now.batches(node for node in now.present if node.name in names):
        reboot = op.Reboot(batch, now.should_drain(batch))
        is_spare = now.seen.etcd.survives_without([node.etcd_name for node in batch])
        if is_spare and all(map(now.is_unhealthy, batch)):
            reboot = replace(reboot, drains=False, is_repair=True)
        yield reboot


def _retaints(now: Situation) -> Iterator[op.Retaint]:
    """A kubelet sets its taints only as it first registers."""
    for node in now.wanted.by_name.values():
        before, live = now.record.node(node.name), now.seen.kubelet(node.name).taints
        if not before or before.taints == node.taints or not now.seen.is_registered(node.name):
            continue
        if live & {*before.taints, *node.taints} != set(node.taints):
            yield op.Retaint((node,), before.taints)
