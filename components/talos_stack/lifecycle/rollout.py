"""Carries out the operations that change a node in place. Each step checks whether it is done."""

import time
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from talos_stack.clients.kubernetes.restarts import restart_api_clients
from talos_stack.clients.talos.authorities import Stage
from talos_stack.clients.talos.errors import CallFailed, Unavailable
from talos_stack.clients.talos.rotation_clients import client_with_issuer
from talos_stack.common.documents import dig
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.clients import Clients
from talos_stack.lifecycle.observer import compare
from talos_stack.lifecycle.state import NodeState
from talos_stack.render.differences import differences, with_network_of
from talos_stack.settings.images import schematic_in

# A kubelet renews its lease every 10 s. By the third time, a bad configuration has shown itself.
_HEARTBEATS = 3
_LONGEST_TRIAL = 90
# With no kubelet to listen for, a node has to answer for this long.
_SHORTEST_TRIAL = 3


def upgrade(clients: Clients, operation: op.Upgrade, node: NodeState) -> None:
    talosctl, identity = clients.talosctl, schematic_in(node.installer)

    def took() -> None:
        has_version = talosctl.version(node.address) == clients.wanted.talos_of(node)
        if not has_version or identity not in (None, talosctl.schematic(node.address)):
            raise NotYet("it came back on its old image, as Talos does when a new one fails")
        clients.nodes.note_installer(node.name, node.installer)

    def start() -> None:
        if identity is None:
            # If the new image breaks the node, only this note shows that it has left the old one.
            with suppress(NotYet):
                clients.nodes.note_installer(node.name, "unknown")
        talosctl.upgrade(node.address, node.installer)

    _with_reboot(clients, operation, node, start)
    clients.about(node).wait(f"{node.name} to run {node.installer}", took)


def reboot(clients: Clients, operation: op.Reboot, node: NodeState) -> None:
    _with_reboot(clients, operation, node, lambda: clients.talosctl.reboot(node.address))


def resize(clients: Clients, operation: op.Resize, node: NodeState) -> None:
    talosctl, servers = clients.talosctl, clients.observer.servers
    assert servers, "the plan resizes only what it has seen"

    def answers() -> None:
        if not (talosctl.answers(node.address) or talosctl.in_maintenance(node.boots_at)):
            raise NotYet(f"nothing answers at {node.address}")

    change = partial(servers.resize, node, clients.wanted.timeout)
    if not operation.is_repair:
        _with_reboot(clients, operation, node, change)
    else:
        # Other servers may be off too, so Kubernetes is not waited for before the next plan.
        change()
        clients.about(node).wait(f"{node.name} to come back", answers)


def uncordon(clients: Clients, node: NodeState) -> None:
    clients.about(node).wait(f"{node.name} to be ready", lambda: clients.check_ready(node))
    clients.nodes.uncordon(node.name)


def validate(clients: Clients, node: NodeState) -> None:
    try:
        clients.talosctl.validate(node.address, _wanted(clients, node))
    except CallFailed as failure:
        raise StackError(f"{node.name} cannot take its configuration: {failure}") from None


def configure(clients: Clients, operation: op.Configure, node: NodeState) -> None:
    talosctl, wanted = clients.talosctl, _wanted(clients, node)

    def stage_and_reboot() -> None:
        # Staged, so that a node whose reboot never came still shows the difference.
        talosctl.configure(node.address, wanted, "staged")
        talosctl.reboot(node.address)

    if operation.is_tried:
        is_all = _try_network(clients, operation, node, wanted)
        if is_all:
            return
    if operation.reboots:
        _with_reboot(clients, operation, node, stage_and_reboot)
    else:
        talosctl.configure(node.address, wanted, "no-reboot")
        if not operation.is_quiet:
            what = f"{node.name} to settle on its new configuration"
            clients.about(node).wait(what, _settled_check(clients, node, listens=True))
    if node.is_control_plane and not operation.is_quiet:
        clients.about(node).wait(
            f"the control plane's new pods on {node.name}", lambda: _has_new_pods(clients, node)
        )


def _wanted(clients: Clients, node: NodeState) -> str:
    """Only `rotate` takes a node from one stage of a rotation to the next."""
    wanted = clients.configuration(node)
    if not (rotation := clients.observer.rotation):
        return wanted
    return rotation.at(
        rotation.stage_of(clients.talosctl.configuration(node.address).active), wanted
    )


def rotate(clients: Clients, operation: op.Rotate, node: NodeState) -> None:
    talosctl, rotation = clients.talosctl, clients.observer.rotation
    assert rotation, "the plan rotates only where there are new CAs"

    def has_dropped() -> None:
        """A worker's apid follows only once trustd has answered it."""
        new, old = (client_with_issuer(rotation, issuer) for issuer in (rotation.new, rotation.old))
        if old.answers(node.address):
            raise NotYet("it still accepts a client of the old one")
        new.version(node.address)

    def apply() -> None:
        try:
            live = talosctl.configuration(node.address).active
            if rotation.stage_of(live) < operation.stage:
                talosctl.configure(node.address, rotation.at(operation.stage, live), "no-reboot")
        except Unavailable:
            # A call may break off as apid changes its certificates. Any other failure is final.
            raise
        except CallFailed as failure:
            raise StackError(f"{node.name}: {failure}") from None

    clients.about(node).wait(f"{node.name} to take its certificate authorities", apply)
    if operation.listens:
        what = f"{node.name} to settle on its certificate authorities"
        clients.about(node).wait(what, _settled_check(clients, node, listens=True))
    if node.is_control_plane:
        what = f"the control plane's new pods on {node.name}"
        clients.about(node).wait(what, lambda: _has_new_pods(clients, node))
    if operation.stage is Stage.NEW:
        clients.about(node).wait(f"{node.name} to drop the old Talos CA", has_dropped)


def restart_pods(clients: Clients, operation: op.RestartPods) -> None:
    authority = operation.authority
    if not operation.restore:
        assert clients.observer.rotation, "day two restarts pods only for new CAs"
        authority = b64decode(clients.observer.rotation.new["k8s"]["cert"]).decode()
    api = clients.wait("the Kubernetes API", lambda: clients.observer.api)
    restart_api_clients(api, authority, clients.wanted.timeout, operation.restore)


def _try_network(clients: Clients, operation: op.Configure, node: NodeState, wanted: str) -> bool:
    """Tries the network changes, and keeps them only if new connections get through.

    Returns True if there was nothing else to change.
    """
    talosctl = clients.talosctl
    live = talosctl.configuration(node.address)
    trial = with_network_of(live.active, wanted)
    if live.saved is None:
        # Talos shows the saved configuration only after an apply. With it, a later run can tell
        # that a trial was cut short.
        talosctl.configure(node.address, live.active, "no-reboot")
    # This is asked first, since the trial may cut Kubernetes off too.
    listens = not (operation.is_repair or operation.is_quiet or clients.nodes.unready([node.name]))
    seconds = min(_LONGEST_TRIAL, clients.wanted.timeout)
    started = time.monotonic()
    # If the change locks us out, the answer is lost.
    with suppress(CallFailed):
        talosctl.configure(node.address, trial, "try", f"--timeout={seconds}s")
    try:
        wait_for(node.name, _settled_check(clients, node, listens), seconds * 2 / 3)
        # Once the timer has run out, an apply would put the changes back with no guard.
        if differences(talosctl.configuration(node.address).active, trial):
            raise StackError("it did not take them, or the trial ran out")
    except StackError as error:
        raise _rolled_back(clients, operation, node, error, started + seconds) from None
    is_all = not compare(trial, wanted)
    talosctl.configure(node.address, wanted if is_all else trial, "no-reboot")
    return is_all


def _rolled_back(
    clients: Clients, operation: op.Configure, node: NodeState, cause: StackError, end: float
) -> StackError:
    def is_back() -> None:
        if time.monotonic() < end:
            raise NotYet("its trial has not run out")
        clients.talosctl.version(node.address)

    fields = ", ".join(str(change) for change in operation.differences if change.is_network)
    wait_for(f"{node.name} to roll back {fields}", is_back, _LONGEST_TRIAL + clients.wanted.timeout)
    return StackError(
        f"{node.name} was cut off by its change of {fields}, and has rolled it back ({cause}). "
        "Fix: see that cluster.adminCidrs holds the address that you run this from, and check the "
        "node's interface and patches."
    )


def _settled_check(clients: Clients, node: NodeState, listens: bool) -> Callable[[], None]:
    """Returns a check that the node has settled.

    Each call opens a new connection, so a new firewall applies to it.
    """
    beats: set[str | None] = set()
    started = time.monotonic()

    def has_settled() -> None:
        if listens:
            beats.add(clients.nodes.heartbeat(node.name))
        clients.talosctl.version(node.address)
        if listens and len(beats) < _HEARTBEATS:
            raise NotYet("its kubelet has not been heard from")
        if not listens and time.monotonic() - started < _SHORTEST_TRIAL:
            raise NotYet("it has only just changed")

    return has_settled


def _has_new_pods(clients: Clients, node: NodeState) -> None:
    """A static pod restarts some time after the apply, and until then the old one is ready."""
    for name, versions in clients.talosctl.static_pod_versions(node.address).items():
        clients.nodes.check_static_pod(f"{name}-{node.name}", versions)


def _with_reboot(
    clients: Clients, operation: op.Rollout, node: NodeState, trigger: Callable[[], object]
) -> None:
    talosctl = clients.talosctl
    is_not_bootstrapped = isinstance(operation, op.Configure) and operation.is_quiet

    def is_back() -> None:
        if (now := talosctl.boot_id(node.address)) == before:
            raise NotYet("it has not rebooted yet")
        if is_not_bootstrapped:
            return
        # Kubernetes takes a while to notice a node that is down.
        if dig(clients.nodes.get(node.name), "status.nodeInfo.bootID") != now:
            raise NotYet("its kubelet has not reported since")
        clients.check_ready(node)
        clients.nodes.uncordon(node.name)

    has_other_members = len(clients.wanted.control_planes) > 1
    if (
        node.is_control_plane
        and has_other_members
        and not (operation.is_repair or is_not_bootstrapped)
    ):
        talosctl.forfeit_leadership(node.address)
    if operation.drains:
        _drain(clients, operation, node)
    before = talosctl.boot_id(node.address)
    trigger()
    clients.about(node).wait(f"{node.name} to come back", is_back)


def _drain(clients: Clients, operation: op.Rollout, node: NodeState) -> None:
    """Drains a node, and waits until its pods have their volumes elsewhere.

    The previous node came back empty, so only these pods show whether volumes attach there.
    """

    def unusable() -> dict[str, str]:
        return clients.observer.health().unusable_storage

    def have_their_volumes() -> None:
        for reason in unusable().values():
            raise NotYet(reason)

    is_watched = clients.wanted.stores and not operation.is_repair and node.name not in unusable()
    clients.nodes.drain(node.name, clients.wanted.timeout)
    if is_watched:
        clients.about(node).wait(
            f"the pods of {node.name} to get their volumes elsewhere", have_their_volumes
        )
