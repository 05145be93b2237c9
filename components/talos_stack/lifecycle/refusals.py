"""The changes that a cluster cannot take, each with the way out. They come before any operation."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle import versions
from talos_stack.lifecycle.firewall import firewall_refusals
from talos_stack.lifecycle.hardware import MOVING_THE_SYSTEM, mismatches
from talos_stack.lifecycle.observation import Reach
from talos_stack.lifecycle.partitions import Misfit, drop_command, misfits
from talos_stack.lifecycle.resizing import resize_refusals, stopped
from talos_stack.lifecycle.rotation import rotation_refusals
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import ClusterState, NodeState
from talos_stack.settings.capabilities import Capabilities
from talos_stack.settings.cluster_settings import CONTRACTS
from talos_stack.settings.problems import join_names

_NEW_STACK = "or build a new stack and move the workloads over"


def refusals(now: Situation, operations: Sequence[op.Operation]) -> Iterator[str]:
    if before := now.record.state:
        can_resize = now.seen.servers is not None or bool(now.seen.site_fault)
        yield from _unchangeable(before, now, can_resize)
    elif now.wanted.is_adopting:
        yield from _takeover(now)
    yield from rotation_refusals(now)
    yield from resize_refusals(now)
    yield from _live_values(now)
    yield from firewall_refusals(now)
    yield from _reused_addresses(now)
    yield from _replaced_and_running(now)
    yield from versions.talos_versions(now)
    yield from versions.kubernetes_versions(now)
    yield from _quorum(now)
    yield from _reboots_with_two_control_planes(now, operations)
    for store in now.seen.stores:
        yield from store.refusals(now)
    yield from _unchecked_disks(now)
    yield from _new_disks_with_new_kubernetes(now, operations)
    yield from _repartitioned(now)
    yield from _unfit_machines(now)


def lasting_refusals(now: Situation) -> Iterator[str]:
    """The refusals that would still hold with a healthy cluster, and so also stop a restore."""
    if before := now.record.state:
        yield from _unchangeable(before, now, can_resize=False)
    yield from rotation_refusals(now)
    yield from firewall_refusals(now)
    yield from _reused_addresses(now)
    yield from _replaced_and_running(now)
    yield from versions.talos_versions(now)
    yield from versions.kubernetes_step(now) if now.upgrades_kubernetes else ()
    yield from _unfit_machines(now)


def _unfit_machines(now: Situation) -> Iterator[str]:
    for node in now.blank:
        if hardware := now.seen.machine(node).hardware:
            yield from mismatches(node, hardware, now.wanted)


def _unchangeable(before: ClusterState, now: Situation, can_resize: bool) -> Iterator[str]:
    wanted = now.wanted
    changed = list(
        _changed(_still_fixed(before, wanted), wanted.fixed, "the cluster", {"": _NEW_STACK})
    )
    # The endpoint follows from the API's address, so one of the two is enough.
    yield from (
        refusal for refusal in changed if "site.endpoint" not in refusal or len(changed) == 1
    )
    blank = set(now.blank)
    for node in wanted.nodes:
        if (old := before.by_name.get(node.name)) and node not in blank:
            again = f"or delete the line of {node.name}, run `pulumi up`"
            ways = {"": f"{again}, and add it again"}
            if wanted.resets_machines:
                ways["disks.install"] = f"{again}, {MOVING_THE_SYSTEM}, and add the line again"
            fixed = {**old.fixed, "plan": node.plan} if can_resize else old.fixed
            yield from _changed(fixed, node.fixed, node.name, ways)
    if CONTRACTS[wanted.contract] < CONTRACTS[before.contract]:
        what = f"cluster.talosContract = {wanted.contract}: cannot be lowered"
        yield f"{what}. Fix: keep {before.contract}."


def _still_fixed(before: ClusterState, wanted: ClusterState) -> Mapping[str, str]:
    """The platform's plan decides whether a network of someone else's is a Cilium to adopt."""
    networks = before.fixed.get("cluster.cni"), wanted.fixed.get("cluster.cni")
    is_adopted = networks == ("none", "cilium")
    return {**before.fixed, "cluster.cni": "cilium"} if is_adopted else before.fixed


def _changed(
    before: Mapping[str, str], after: Mapping[str, str], subject: str, ways_out: Mapping[str, str]
) -> Iterator[str]:
    for key in sorted(before.keys() & after.keys()):
        if before[key] != after[key]:
            yield (
                f"{key} = {after[key]}: cannot change while {subject} runs. "
                f"Fix: set it back to {before[key]}, {ways_out.get(key, ways_out[''])}."
            )


def _live_values(now: Situation) -> Iterator[str]:
    """Refuses changes to fixed settings that only the live configuration shows.

    The record misses them in a takeover, after a failed first run, and when a patch makes them.
    """
    before = now.record.state
    nodes_by_setting: dict[tuple[str, str], list[str]] = {}
    if now.is_not_bootstrapped or (
        before and any(_changed(_still_fixed(before, now.wanted), now.wanted.fixed, "", {"": ""}))
    ):
        return
    for node in now.present:
        was = now.record.node(node.name)
        for difference in () if was and was.role != node.role else now.differences(node):
            if key := difference.unchangeable_setting:
                nodes_by_setting.setdefault((key, difference.field), []).append(node.name)
    for (key, field), names in nodes_by_setting.items():
        fix = "describe the cluster as it is" if now.wanted.is_adopting else "set it back"
        yield (
            f"{key}: differs from the {field} that {join_names(names)} run with, and cannot change "
            f"while the cluster runs. Fix: {fix}, {_NEW_STACK}."
        )


def _takeover(now: Situation) -> Iterator[str]:
    wanted, seen = now.wanted, now.seen
    fix = "Fix: describe the cluster as it is, and change it after the takeover."
    if absent := [node.name for node in wanted.nodes if now.reach(node) is not Reach.RUNNING]:
        what = "no answer to the keys of cluster.importSecrets"
        yield f"{join_names(absent)}: {what}. Fix: check the addresses, and whose file that is."
        return
    if seen.kubelets is None:
        yield f"The cluster to take over has no working API: {seen.api_fault}. Fix: repair it."
        return
    facts = {("the nodes", ", ".join(sorted(wanted.by_name)), ", ".join(sorted(seen.kubelets)))}
    for node in wanted.nodes:
        key = f"pools.{node.pool}.talosVersion" if node.talos else "cluster.talosVersion"
        facts.add((key, str(wanted.talos_of(node)), str(seen.talos_of(node))))
    for version in now.kubernetes_versions:
        facts.add(("cluster.kubernetesVersion", str(wanted.kubernetes), str(version)))
    for key, ours, theirs in sorted(facts):
        if ours != theirs:
            yield f"{key}: the stack file has {ours}, and the running cluster has {theirs}. {fix}"


def _reused_addresses(now: Situation) -> Iterator[str]:
    leaving = {node.address: node for node in now.record.departures(now.wanted) if node.address}
    for node in () if now.is_not_bootstrapped else now.wanted.nodes:
        if not (other := leaving.get(node.address)) or other.name == node.name:
            continue
        hostname = (now.seen.machine(node).hostname or other.etcd_name).partition(".")[0]
        has_gone = now.reach(node) is Reach.BLANK or hostname == node.etcd_name != other.etcd_name
        if not has_gone:
            yield (
                f"{node.name} takes the address {node.address} of {other.name}, which is still "
                f"running. Fix: delete the line of {other.name}, run `pulumi up`, and add "
                f"{node.name} then."
            )


def _replaced_and_running(now: Situation) -> Iterator[str]:
    """Pulumi would delete the old machine after this run, with the node still on it."""
    for node in now.present:
        before = now.record.node(node.name)
        is_the_old = any(difference.names_another_machine for difference in now.differences(node))
        if is_the_old and node.machine and before and before.machine:
            yield (
                f"{node.name} has a new machine, and its old one still answers at {node.address}. "
                "Fix: switch the new one off, remove the node in one `pulumi up`, and add it again "
                "in the next. If it is the same machine, give it no `id` for one run."
            )


def _quorum(now: Situation) -> Iterator[str]:
    etcd = now.seen.etcd
    leaving = [node for node in now.leaving if node.is_control_plane]
    if not leaving or now.no_control_plane_answers or now.is_not_bootstrapped:
        return
    subject = f"Cannot remove {join_names([node.name for node in leaving])}"
    if not etcd.has_quorum:
        fix = "revive them, or run `talos-stack restore`"
        yield f"{subject}: etcd has no quorum ({etcd.sick}). Fix: {fix}."
        return
    gone = {node.etcd_name for node in leaving}
    # Joining nodes count as healthy, since the removal waits for them.
    coming = {node.etcd_name for node in (*now.joining, *now.outside_etcd) if node.is_control_plane}
    first = {node.etcd_name for node in leaving if node.name in now.wanted.by_name}
    staying = (etcd.voters - gone) | (coming - first)
    healthy = len(staying & {*etcd.healthy, *coming})
    dead = staying - {*etcd.healthy, *coming}
    if gone & etcd.voters and not staying:
        yield f"{subject}: etcd would be left with no member. Fix: add another control plane first."
    elif gone & etcd.voters and (healthy <= len(staying) / 2 or (dead and coming - first)):
        yield (
            f"{subject}: only {healthy} of the {len(staying)} etcd members that stay are healthy "
            f"({etcd.sick}). Fix: repair or remove those first."
        )


def _reboots_with_two_control_planes(
    now: Situation, operations: Sequence[op.Operation]
) -> Iterator[str]:
    control_planes = now.wanted.control_planes
    if len(control_planes) != 2 or now.is_first_run:
        return
    rollouts = [step for step in operations if isinstance(step, op.Rollout) and not step.is_repair]
    rebooting = [step for step in rollouts if step.reboots and step.nodes[0].is_control_plane]
    recorded = ((now.record.node(node.name), node) for node in control_planes)
    if now.no_control_plane_answers and any(
        old and old.installer != new.installer for old, new in recorded
    ):
        rebooting.append(op.Upgrade(()))
    why = "with two control planes, since etcd stops when one reboots. Fix: add a third."
    for rollout in rebooting[:1]:
        if isinstance(rollout, op.Configure):
            talos = Capabilities(now.wanted.talos.series)
            fields = join_names(
                [str(change) for change in rollout.differences if change.needs_reboot(talos)]
            )
            yield f"{fields} needs a reboot, which cannot be done {why}"
        else:
            what = (
                "Talos cannot be upgraded" if isinstance(rollout, op.Upgrade) else "None can reboot"
            )
            yield f"{what} {why}"


def _unchecked_disks(now: Situation) -> Iterator[str]:
    """An edit of an add-on's disks needs both the machine's answer and the add-on's."""
    can_ask = now.seen.kubelets is not None
    for node in () if now.no_control_plane_answers else now.wanted.nodes:
        before = now.record.node(node.name)
        if not before or node in now.joining or (can_ask and node not in now.silent):
            continue
        for use in dict.fromkeys((*before.stores, *before.volumes)):
            is_kept = use in (*node.stores, *node.volumes)
            if now.record.has_other_disks(node, use) and (is_kept or not can_ask):
                who = node.name if can_ask else "the Kubernetes API"
                yield (
                    f"disks.{use} of {node.name} cannot change while {who} does not answer, since "
                    "its data could not be checked. Fix: repair that first, with the old disks in "
                    "the stack file."
                )


def _new_disks_with_new_kubernetes(
    now: Situation, operations: Sequence[op.Operation]
) -> Iterator[str]:
    """A dead disk is replaced first, by a configuration that must not carry a new Kubernetes."""
    before = takewhile(lambda step: not isinstance(step, op.UpgradeKubernetes), operations)
    early = [step for step in before if isinstance(step, op.Configure) and not step.is_repair]
    if early and now.upgrades_kubernetes and not now.is_not_bootstrapped:
        yield (
            f"cluster.kubernetesVersion = {now.wanted.kubernetes}: changes while {early[0].names} "
            "gets a new disk. Fix: replace the disk, run `pulumi up`, and upgrade then."
        )


def _repartitioned(now: Situation) -> Iterator[str]:
    """No run wipes a node to give it other partitions."""
    nodes_by_misfit: dict[Misfit, list[NodeState]] = {}
    for node in now.present:
        layout = now.seen.machine(node).layout
        for misfit in misfits(node, layout) if layout and layout.disk else ():
            nodes_by_misfit.setdefault(misfit, []).append(node)
    for misfit, nodes in nodes_by_misfit.items():
        ways = ["change the setting to fit"]
        if old := misfit.in_the_way:
            ways.append(
                f"take {old.label}'s setting from the node's `disks`, run `pulumi up`, and delete "
                f"it with its data by {drop_command(nodes[0], old, False)}"
            )
        if misfit.needs_reset:
            ways.append(_installing_again(nodes[0], now.wanted))
        names = join_names([node.name for node in nodes])
        yield (
            f"{names}: {misfit.what}. Talos cannot change that on an installed node without wiping "
            f"data. Fix: {'; or '.join(ways)}."
        )


def _installing_again(node: NodeState, wanted: ClusterState) -> str:
    if node.is_control_plane and len(wanted.control_planes) == 1:
        return "back up, run `pulumi destroy`, and build the cluster again with the new sizes"
    step = "delete its line, run `pulumi up`, which wipes its EPHEMERAL, and add it again"
    if not wanted.resets_machines:
        step = "give it a new name, which replaces its machine,"
    return f"set the pool back and, one node at a time, {step} with the new `disks` on its own line"


def unchecked_changes(now: Situation) -> Iterator[str]:
    """With no answer, the other refusals cannot be known before a machine or a record changes."""
    before, wanted = now.record.state, now.wanted
    if not before or not now.no_control_plane_answers:
        return
    if any(node.is_control_plane for node in stopped(now)):
        return
    is_edited = before.format > 1 and any(map(now.record.has_changed, wanted.nodes))
    # A new range for the administrators may be just what brings the answers back.
    is_way_back = before.admin_cidrs != wanted.admin_cidrs and not wanted.resets_machines
    if before.by_name.keys() != wanted.by_name.keys() or (is_edited and not is_way_back):
        yield (
            "No control plane answers, so this change cannot be checked, and `up` refuses it. "
            "Fix: run `talos-stack doctor`, which names the cause. If the machines are lost, run "
            "`talos-stack restore`."
        )
