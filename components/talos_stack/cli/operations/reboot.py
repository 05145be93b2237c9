"""A rolling reboot of the cluster as its last run left it."""

from collections.abc import Sequence
from dataclasses import replace

from talos_stack.cli.operations.live import LiveStack
from talos_stack.common.errors import StackError
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle import runner
from talos_stack.lifecycle.observer import Observer
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import Record
from talos_stack.settings.problems import suggest


def rolling_reboot(live: LiveStack, names: Sequence[str]) -> None:
    history = live.history
    if not (state := history.record.state):
        raise StackError(f"The stack {live.name} is not up. Run `pulumi up -s {live.name}` first.")
    if restore := history.unfinished_restore:
        raise StackError(restore.refusal)
    state = replace(state, timeout=live.settings.cluster.node_timeout, is_adopting=False)
    for name in (name for name in names if name not in state.by_name):
        raise StackError(
            f"{name} is not a node of {live.name}. Fix: {suggest(name, state.by_name)}"
        )
    chosen = set(names or state.by_name)
    with Observer(Record(state), state, live.talosctl, lambda _: None) as observer:
        seen = observer.everything(also=chosen)
        if Situation(observer.record, state, seen).no_control_plane_answers:
            fix = "run `talos-stack doctor`, which names the cause."
            raise StackError(f"No control plane answers, so no reboot can be checked. Fix: {fix}")
        planned = plan(observer.record, state, seen, reboot=chosen)
        # Any other operation is left to `up`, which reads the stack file.
        kinds = op.Reboot | op.Uncordon | op.Verify
        kept = [operation for operation in planned.operations if isinstance(operation, kinds)]
        rebooted = {
            node.name
            for operation in kept
            if isinstance(operation, op.Reboot)
            for node in operation.nodes
        }
        if (missing := sorted(chosen - rebooted)) and not planned.refusals:
            fix = "name the nodes that answer."
            raise StackError(f"There is no answer from {', '.join(missing)}. Fix: {fix}")
        clients = live.clients(observer, "A reboot")
        runner.run(clients, replace(planned, operations=tuple(kept)), to_the_end=True)
