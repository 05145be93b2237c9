"""Runs a plan in order, and observes again before each operation that has a gate."""

from collections.abc import Callable, Collection
from contextlib import suppress

from talos_stack.clients.talos.errors import CallFailed
from talos_stack.clients.talos.volumes import fault_in
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet, in_parallel, progress, wait_for
from talos_stack.lifecycle import membership, rollout
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.clients import Clients
from talos_stack.lifecycle.gates import is_gated, obstacle
from talos_stack.lifecycle.plan import Plan, plan
from talos_stack.lifecycle.recovery import etcd
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import NodeState

# Talos makes a volume within seconds, or not at all.
_VOLUME_SECONDS = 180


def converge(clients: Clients, also: Collection[str] = ()) -> Plan:
    """Plans and runs until nothing is left to do. `also` names more nodes to ask in depth."""
    observer, last = clients.observer, None
    await_new_machines(clients)
    while True:
        planned = plan(observer.record, observer.wanted, observer.everything(also))
        if planned.operations == last:
            raise StackError(f"The step ran but changed nothing: {planned.operations[0]}")
        last = planned.operations
        if run(clients, planned):
            for note in planned.notes:
                progress(f"warning: {note}")
            return planned


def run(clients: Clients, planned: Plan, to_the_end: bool = False) -> bool:
    """Runs the plan. Returns False if it stopped early so that the rest can be planned again."""
    if planned.refusals:
        raise StackError("\n".join(planned.refusals))
    for operation in planned.operations:
        if is_gated(operation):
            _pass_gate(clients, operation, planned)
        if not isinstance(operation, op.Verify | op.Stop):
            progress(str(operation))
        _carry_out(clients, operation)
        if isinstance(operation, op.Remove) and operation.is_replaced:
            await_new_machines(clients)
        if operation.ends_the_plan and not to_the_end:
            return False
    return True


def _pass_gate(clients: Clients, operation: op.Operation, planned: Plan) -> None:
    observer = clients.observer

    def is_clear() -> None:
        now = Situation(observer.record, observer.wanted, observer.health())
        if reason := obstacle(operation, now, planned.excused, planned.waiting):
            raise NotYet(reason)

    when = "after" if isinstance(operation, op.Verify) else "before"
    subject = (
        "the Kubernetes upgrade" if isinstance(operation, op.UpgradeKubernetes) else "a change"
    )
    clients.about(*operation.nodes).wait(
        f"a healthy cluster {when} {operation.names or subject}", is_clear
    )


def await_new_machines(clients: Clients) -> None:
    """A machine that is still booting or installing would look dead."""
    record, wanted, talosctl = clients.observer.record, clients.wanted, clients.talosctl
    # The machine at such a node's old address has to be reset before it can answer at the new.
    moved = {node.name for node in record.departures(wanted) if wanted.resets_machines}

    def await_machine(node: NodeState) -> None:
        def answers() -> None:
            if clients.observer.finds_blank(node) or talosctl.answers(node.address):
                return
            if node.name not in moved or not _old_machine_answers(clients, node):
                places = " or ".join(dict.fromkeys((node.boots_at, node.address)))
                raise NotYet(f"nothing answers at {places}")

        clients.about(node).wait(f"{node.name} to boot Talos", answers)

    def await_replacement(node: NodeState) -> None:
        # A replacement that never boots must not block other repairs. Its join reports it later.
        with suppress(StackError):
            await_machine(node)

    new = [node for node in wanted.nodes if record.is_new(node)]
    in_parallel(
        lambda node: await_replacement(node) if record.node(node.name) else await_machine(node), new
    )


def _old_machine_answers(clients: Clients, node: NodeState) -> bool:
    old = (
        old_node
        for old_node in clients.observer.record.departures(clients.wanted)
        if old_node.name == node.name
    )
    return any(clients.talosctl.answers(old_node.address) for old_node in old)


def _carry_out(clients: Clients, operation: op.Operation) -> None:
    talosctl, wanted = clients.talosctl, clients.wanted

    def on_each(work: Callable[[NodeState], object]) -> None:
        def named(node: NodeState) -> None:
            try:
                work(node)
            except CallFailed as failure:
                raise StackError(f"{node.name}: {failure}") from None

        in_parallel(named, operation.nodes)

    match operation:
        case op.Install():
            on_each(lambda node: membership.install(clients, operation, node))
        case op.Bootstrap():
            on_each(lambda node: membership.bootstrap(clients, node))
        case op.ClearEtcd():
            etcd.clear(clients, operation)
        case op.RestoreEtcd():
            etcd.restore(clients, operation)
        case op.Forget():
            on_each(lambda node: membership.expel(clients, node, is_rebuilt=True))
        case op.Reconnect():
            on_each(lambda node: membership.reconnect(clients, node))
        case op.Join():
            membership.join(clients, operation)
        case op.Rejoin():
            on_each(lambda node: membership.rejoin(clients, node))
        case op.Await():
            on_each(lambda node: _await_return(clients, node, operation.reason))
        case op.AwaitVolumes():
            on_each(lambda node: _await_volumes(clients, node))
        case op.Stop():
            raise StackError(f"The run stops here, since {operation.reason}.")
        case op.Expel():
            on_each(lambda node: membership.expel(clients, node, operation.is_rebuilt))
        case op.StorageOperation():
            membership.change_storage(clients, operation)
        case op.Remove():
            on_each(lambda _: membership.remove(clients, operation))
        case op.Recycle():
            on_each(lambda node: membership.recycle(clients, node))
        case op.Uncordon():
            on_each(lambda node: rollout.uncordon(clients, node))
        case op.Pull():
            on_each(lambda node: talosctl.pull(node.address, node.installer))
        case op.Validate():
            on_each(lambda node: rollout.validate(clients, node))
        case op.Upgrade():
            on_each(lambda node: rollout.upgrade(clients, operation, node))
        case op.Reboot():
            on_each(lambda node: rollout.reboot(clients, operation, node))
        case op.Resize():
            on_each(lambda node: rollout.resize(clients, operation, node))
        case op.Configure():
            on_each(lambda node: rollout.configure(clients, operation, node))
        case op.Rotate():
            clients.observer.disconnect()
            clients.wait("the Kubernetes API", lambda: clients.observer.api.check_ready())
            on_each(lambda node: rollout.rotate(clients, operation, node))
        case op.RestartPods():
            rollout.restart_pods(clients, operation)
        case op.UpgradeKubernetes():
            talosctl.upgrade_kubernetes(wanted.control_planes[0].address, wanted.kubernetes)
        case op.Retaint():
            on_each(lambda node: clients.nodes.retaint(node.name, operation.before, node.taints))


def _await_volumes(clients: Clients, node: NodeState) -> None:
    def are_ready() -> None:
        statuses = clients.talosctl.get(node.address, "volumestatuses")
        for use in node.volumes:
            if fault := fault_in(statuses, use):
                raise NotYet(f"disks.{use}: {fault}")

    seconds = min(clients.wanted.timeout, _VOLUME_SECONDS)
    try:
        wait_for(f"Talos to mount the volumes of {node.name}", are_ready, seconds)
    except StackError as error:
        fix = "name a disk that exists and is empty. `talosctl wipe disk` empties one"
        raise StackError(f"{error}. Fix: {fix}.") from None


def _await_return(clients: Clients, node: NodeState, reason: str) -> None:
    try:
        clients.about(node).wait(
            f"{node.name} to come back", lambda: clients.talosctl.version(node.address)
        )
    except StackError as error:
        fix = "bring it back, delete its line, or take the change back"
        if clients.observer.rotation:
            fix = "bring it back, or delete its line"
        if clients.observer.record.state and (
            clients.observer.record.state.admin_cidrs != clients.wanted.admin_cidrs
        ):
            fix = "see that cluster.adminCidrs holds the address that you run this from"
        raise StackError(f"{error}. The run cannot go on, since {reason}. Fix: {fix}.") from None
