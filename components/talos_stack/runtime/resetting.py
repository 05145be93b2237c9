"""What `destroy` does with the user's own machines, whose keys must outlast their cluster."""

import os
from collections.abc import Collection

from talos_stack.clients.talos.errors import CallFailed, ForeignAuthority
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import in_parallel, progress
from talos_stack.lifecycle.state import NodeState
from talos_stack.settings.problems import join_names

ABANDON = "TALOS_STACK_ABANDON"
# One process deletes the roster and then the intent. A machine that it has just reset is silent.
_reset_by_this_run: set[str] = set()


def machines_to_reset(talosctl: Talosctl, nodes: Collection[NodeState]) -> list[NodeState]:
    """Returns the nodes that still run with these keys.

    Raises if another node might, so that none is reset.
    """

    def runs(node: NodeState) -> bool | CallFailed:
        if node.address in _reset_by_this_run:
            return False
        try:
            return bool(talosctl.version(node.address))
        except ForeignAuthority:
            # It is in maintenance mode or another cluster's, or has the keys of a rotation.
            return False
        except CallFailed as failure:
            return False if talosctl.in_maintenance(node.boots_at) else failure

    answers = in_parallel(runs, nodes)
    _give_up({node: answer for node, answer in answers.items() if isinstance(answer, CallFailed)})
    return [node for node, answer in answers.items() if answer is True]


def reset_machines(talosctl: Talosctl, nodes: Collection[NodeState]) -> None:
    def reset(node: NodeState) -> CallFailed | None:
        try:
            talosctl.reset(node.address)
        except CallFailed as failure:
            return failure
        _reset_by_this_run.add(node.address)
        return None

    failures = in_parallel(reset, machines_to_reset(talosctl, nodes))
    _give_up({node: failure for node, failure in failures.items() if failure})


def _give_up(failures: dict[NodeState, CallFailed]) -> None:
    abandoned = os.environ.get(ABANDON, "").replace(",", " ").split()
    if kept := [node for node in failures if node.name not in abandoned]:
        names = ",".join(node.name for node in failures)
        raise StackError(
            f"Cannot reset {join_names([node.name for node in kept])} ({failures[kept[0]]}). The "
            "cluster may run on there, so its keys are kept. Fix: start those machines or run "
            "this from where they can be reached. To give them up, and wipe them yourself, run "
            f"`{ABANDON}={names} pulumi destroy`."
        )
    for node in failures:
        _reset_by_this_run.add(node.address)
        progress(f"warning: {node.name} is given up. Wipe it before it is used again.")
