"""Carries out the operations that add and remove nodes. Each step checks whether it is done."""

from functools import partial

from talos_stack.clients.talos.errors import CallFailed, InvalidArgument
from talos_stack.clients.talos.talosctl import ETCD_PARTITION, attempt
from talos_stack.common.documents import dig
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.clients import Clients
from talos_stack.lifecycle.state import NodeState
from talos_stack.lifecycle.storage import KINDS
from talos_stack.lifecycle.storage.base import Access


def install(clients: Clients, operation: op.Install, node: NodeState) -> None:
    configuration = clients.configuration(node)
    if rotation := clients.observer.rotation:
        configuration = rotation.at(operation.stages[operation.nodes.index(node)], configuration)

    def apply() -> None:
        try:
            clients.talosctl.install(node.boots_at, configuration)
        except InvalidArgument as failure:
            fix = f"correct it, or boot the machine from Talos {clients.wanted.talos_of(node)}"
            told = f"{node.name} refused its configuration: {failure}. Fix: {fix}."
            raise StackError(told) from None
        except CallFailed:
            # An earlier try may have configured it, and lost the answer.
            if not clients.talosctl.answers(node.address):
                raise

    clients.about(node).wait(f"{node.name} to take its configuration", apply)


def bootstrap(clients: Clients, node: NodeState) -> None:
    def start() -> None:
        # Talos looks only at this node's own disk, and would start a second cluster.
        if not clients.observer.etcd().healthy:
            clients.talosctl.bootstrap(node.address)

    clients.about(node).wait(f"{node.name} to install Talos", start)


def join(clients: Clients, operation: op.Join) -> None:
    def registered() -> None:
        registered_nodes = clients.nodes.every()
        if missing := [node.name for node in operation.nodes if node.name not in registered_nodes]:
            raise NotYet(f"{', '.join(missing)} did not register")

    def joined() -> None:
        for name, reason in clients.nodes.unready([node.name for node in operation.nodes]).items():
            raise NotYet(f"{name} {reason}")
        _check_members(clients, operation.nodes)

    clients.wait("the Kubernetes API", lambda: clients.observer.api.check_ready())
    clients.about(*operation.nodes).wait(
        f"{operation.names} to join", registered if operation.is_first else joined
    )


def reconnect(clients: Clients, node: NodeState) -> None:
    def restart() -> str | None:
        if node.is_named_wrongly_by(dig(clients.nodes.get(node.name), "spec.providerID", "")):
            clients.nodes.delete(node.name)
        heartbeat = clients.nodes.heartbeat(node.name)
        clients.talosctl.restart_kubelet(node.address)
        return heartbeat

    def is_heard() -> None:
        # Until the next heartbeat, the Node still has the status from the snapshot.
        if not clients.nodes.get(node.name) or clients.nodes.heartbeat(node.name) == before:
            raise NotYet(f"{node.name} has not been heard from")

    before = clients.about(node).wait(f"the kubelet of {node.name} to restart", restart)
    clients.about(node).wait(f"the kubelet of {node.name} to report", is_heard)


def rejoin(clients: Clients, node: NodeState) -> None:
    """Reboots a control plane that has left etcd. Its etcd folder is empty, so it joins again."""
    clients.talosctl.reboot(node.address)
    try:
        clients.about(node).wait(
            f"{node.name} to join etcd again", lambda: _check_members(clients, (node,))
        )
    except StackError as error:
        partitions = attempt(clients.talosctl.system_partitions, node.address) or ()
        label = ETCD_PARTITION if ETCD_PARTITION in partitions else "EPHEMERAL"
        raise StackError(
            f"{error}. It may still hold the data of its old member. Fix: run `talosctl reset -n "
            f"{node.address} --graceful=false --reboot --system-labels-to-wipe={label}`, which "
            "wipes that partition, and then `pulumi up`."
        ) from None
    # Only a node that is ready is uncordoned.
    clients.about(node).wait(f"{node.name} to be ready", lambda: clients.check_ready(node))


def _check_members(clients: Clients, nodes: tuple[NodeState, ...]) -> None:
    if control_planes := [node for node in nodes if node.is_control_plane]:
        etcd = clients.observer.etcd()
        for node in control_planes:
            if node.etcd_name not in etcd.voters & etcd.healthy.keys():
                raise NotYet(f"{node.name} is not a member of etcd")


def expel(clients: Clients, node: NodeState, is_rebuilt: bool) -> None:
    def forget() -> None:
        _remove_member(clients, node)
        if is_rebuilt:
            clients.nodes.delete(node.name)

    clients.about(node).wait(f"{node.name} to be forgotten", forget)


def remove(clients: Clients, operation: op.Remove) -> None:
    (node,), talosctl = operation.nodes, clients.talosctl
    etcd = clients.observer.etcd()
    if operation.is_alive and talosctl.answers(node.address):
        if operation.drains:
            clients.nodes.drain(node.name, clients.wanted.timeout)
        if node.is_control_plane and node.etcd_name in etcd.healthy:
            # Leadership may pass to a dead member. Leaving etcd then triggers an election.
            attempt(talosctl.forfeit_leadership, node.address)
            talosctl.leave_etcd(node.address)
        talosctl.reset(node.address)
    if etcd.healthy:
        expel(clients, node, is_rebuilt=True)
        for key, kind in () if operation.is_replaced else KINDS.items():
            forget = partial(kind.forget, clients.observer.api, node.name)
            clients.about(node).wait(f"{key.title()} to forget {node.name}", forget)


def _remove_member(clients: Clients, node: NodeState) -> None:
    if not node.is_control_plane:
        return
    etcd = clients.observer.etcd()
    if not (others := [other for name, other in etcd.healthy.items() if name != node.etcd_name]):
        raise NotYet(f"no other member of etcd is healthy ({etcd.sick})")
    entries = dig(clients.nodes.get(node.name), "status.addresses", ())
    addresses = {node.address, *(entry["address"] for entry in entries)}
    for member in etcd.members.values():
        # A learner that has not started has no name.
        if member.name == node.etcd_name or (member.is_learner and member.address in addresses):
            clients.talosctl.remove_member(others[0].address, member)


def change_storage(clients: Clients, operation: op.StorageOperation) -> None:
    access = Access(clients.observer.api, clients.talosctl, clients.wanted)
    clients.about(*operation.nodes).wait(
        operation.goal, partial(KINDS[operation.store].carry_out, operation, access)
    )


def recycle(clients: Clients, node: NodeState) -> None:
    """Deletes an autoscaled node.

    The autoscaler replaces it if pods or the pool's minimum require that.
    """
    assert clients.delete_server, "only a site with an autoscaler has such nodes"
    if not clients.nodes.unready([node.name]):
        clients.nodes.drain(node.name, clients.wanted.timeout)
    clients.delete_server(node.machine)
    clients.nodes.delete(node.name)
