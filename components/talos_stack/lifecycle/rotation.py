"""The part of the plan that rotates the CAs: accept both, issue from the new, drop the old.

Control planes take each stage before workers, since a worker gets its certificate from their
trustd, and with it the CAs whose clients it admits. Each node's own configuration shows its stage,
so a run goes on wherever the last one stopped.
"""

from collections.abc import Iterator
from dataclasses import replace

from talos_stack.clients.talos.authorities import Stage
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.observation import Reach
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import NodeState
from talos_stack.settings.problems import join_names


def rotation(now: Situation) -> tuple[list[op.Operation], list[op.Operation]]:
    """Returns the steps that must run before the run's other changes, and those that run after."""
    if not now.is_rotating:
        return [], []
    accept, issue, drop = _accept(now), _issue(now), _drop(now)
    if now.wanted.autoscaled:
        # The autoscaler may have made another server by then, which has only the old CAs.
        accept, drop = _replanning_after(accept), _replanning_after(drop)
    # From the first control plane's change until their restart, pods cannot reach the API.
    others = [*filter(now.is_alive, now.leaving), *now.silent]
    if now.furthest_stage >= Stage.ISSUES_NEW and not any(node.is_control_plane for node in others):
        return issue, [*accept, *drop]
    return [], [*accept, *issue, *drop]


def _accept(now: Situation) -> list[op.Operation]:
    unreachable = (node for node in now.autoscaled if now.reach(node) is not Reach.RUNNING)
    why = "it would be locked out for good if it missed the new certificate authorities"
    return [
        *_control_planes(now, Stage.ACCEPTS_BOTH),
        *(op.Recycle((node,)) for node in unreachable),
        *_workers(now, Stage.ACCEPTS_BOTH),
        *(_waits(now, why) if now.furthest_stage < Stage.ISSUES_NEW else ()),
    ]


def _issue(now: Situation) -> list[op.Operation]:
    # Only a later step of the rotation shows that the pods have been restarted.
    is_past = now.furthest_stage is Stage.NEW or any(
        now.stage_of(node) >= Stage.ISSUES_NEW for node in _reachable_workers(now)
    )
    return [*_control_planes(now, Stage.ISSUES_NEW), *(() if is_past else [op.RestartPods(())])]


def _drop(now: Situation) -> list[op.Operation]:
    waits = _waits(now, "it has to drop the old certificate authorities")
    stage = now.furthest_stage
    last = tuple(node for node in _reachable_workers(now) if now.stage_of(node) < Stage.NEW)
    return [
        *_workers(now, Stage.ISSUES_NEW),
        *(waits if stage is Stage.ISSUES_NEW else ()),
        *_control_planes(now, Stage.NEW),
        # This stage affects only the workers' apid, so all workers take it at once.
        *([op.Rotate(last, stage=Stage.NEW, listens=False)] if last else ()),
        *(waits if stage is Stage.NEW else ()),
    ]


def _control_planes(now: Situation, stage: Stage) -> list[op.Rotate]:
    nodes = (node for node in now.wanted.control_planes if node not in now.silent)
    return [op.Rotate((node,), stage=stage) for node in nodes if now.stage_of(node) < stage]


def _workers(now: Situation, stage: Stage) -> list[op.Rotate]:
    def is_heard(node: NodeState) -> bool:
        return node in now.joining or not now.seen.kubelet(node.name).fault

    nodes = (node for node in _reachable_workers(now) if now.stage_of(node) < stage)
    batches = now.batches(nodes, is_heard)
    return [op.Rotate(batch, stage=stage, listens=is_heard(batch[0])) for batch in batches]


def _reachable_workers(now: Situation) -> list[NodeState]:
    listed = (node for node in now.wanted.by_name.values() if not node.is_control_plane)
    return [
        *(node for node in listed if node not in now.silent),
        *(node for node in now.autoscaled if now.reach(node) is Reach.RUNNING),
    ]


def _waits(now: Situation, reason: str) -> list[op.Await]:
    return [op.Await((node,), reason) for node in now.silent if not node.is_control_plane]


def _replanning_after(operations: list[op.Operation]) -> list[op.Operation]:
    if operations and isinstance(last := operations[-1], op.Rotate):
        return [*operations[:-1], replace(last, looks_again=True)]
    return operations


def rotation_refusals(now: Situation) -> Iterator[str]:
    if not (before := now.record.state):
        return
    wanted, begun = now.wanted.ca_generation, now.record.rotating_to
    subject = f"cluster.caGeneration = {wanted}"
    if begun and wanted != begun:
        later = ", and raise it after that" if wanted > begun else ""
        yield (
            f"{subject}: the rotation to generation {begun} has not finished. "
            f"Fix: set it to {begun} and run `pulumi up`{later}."
        )
    elif wanted < before.ca_generation:
        yield (
            f"{subject}: cannot be lowered, since that would let revoked clients back in. "
            f"Fix: keep {before.ca_generation}."
        )
    elif now.is_rotating and now.wanted.is_adopting:
        yield (
            f"{subject}: would void the keys in cluster.importSecrets. "
            "Fix: remove that setting, which the stack no longer needs."
        )
    elif now.is_rotating and not begun:
        fix = f"Fix: keep {before.ca_generation} until that is repaired or removed."
        if silent := [node.name for node in now.silent]:
            yield (
                f"{subject}: needs every node, since one that misses a rotation is locked out, "
                f"and there is no answer from {join_names(silent)}. {fix}"
            )
        elif ailing := [
            node.name for node in now.present if now.is_unhealthy(node) and node not in now.joining
        ]:
            names = join_names(ailing)
            yield f"{subject}: needs a healthy cluster, and {names} is not healthy. {fix}"
