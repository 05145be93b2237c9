"""The part of the plan that gives servers another plan."""

from collections.abc import Iterator

from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import NodeState


def resize_refusals(now: Situation) -> Iterator[str]:
    yield from (server.obstacle for server in (now.seen.servers or {}).values() if server.obstacle)
    edited = (node for node in now.wanted.nodes if now.record.has_other_plan(node))
    for node in edited if now.seen.site_fault else ():
        yield (
            f"pools.{node.pool}.plan = {node.plan}: cannot be checked: {now.seen.site_fault}. "
            "Fix: run this again, or set it back."
        )


def stopped(now: Situation) -> list[NodeState]:
    """The nodes whose servers a resize has switched off, or may have."""
    return [
        node
        for node in now.wanted.by_name.values()
        if (server := now.seen.server(node)) and not server.is_on
        if server.plan != node.plan or (now.record.node(node.name) and not now.record.is_settled)
    ]


def early_resizes(now: Situation) -> Iterator[op.Resize]:
    """A server that is off or holds nothing yet needs no gate, and others may wait for it."""
    off = stopped(now)
    idle = now.wanted.nodes if now.is_first_run else now.blank
    for node in (*off, *(node for node in idle if node not in off and _is_due(now, node))):
        yield _resize(now, (node,), drains=False, is_repair=True)


def resizes(now: Situation) -> Iterator[op.Resize]:
    due = [node for node in now.present if _is_due(now, node)]
    # Too small a server may be just what has made a control plane sick.
    sick = [
        node
        for node in due
        if node.is_control_plane and now.is_unhealthy(node)
        if now.seen.etcd.survives_without([node.etcd_name])
    ]
    yield from (_resize(now, (node,), drains=False, is_repair=True) for node in sick)
    others = (node for node in due if node not in sick)
    for batch in now.batches(others, lambda node: _plan_of(now, node)):
        yield _resize(now, batch, drains=now.should_drain(batch))


def _plan_of(now: Situation, node: NodeState) -> str:
    return server.plan if (server := now.seen.server(node)) else node.plan


def _is_due(now: Situation, node: NodeState) -> bool:
    return _plan_of(now, node) != node.plan


def _resize(now: Situation, batch: tuple[NodeState, ...], **how: bool) -> op.Resize:
    return op.Resize(batch, before=_plan_of(now, batch[0]), **how)
