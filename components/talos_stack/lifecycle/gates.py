"""What must hold at the moment of an operation that could cost a quorum or data.

The runner observes again before each such operation, and waits for as long as it has an obstacle.
"""

from collections.abc import Collection, Iterator
from itertools import dropwhile

from talos_stack.kubernetes.ceph import Ceph
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.observation import Observation
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import Node
from talos_stack.talos.authorities import Stage


def is_gated(operation: op.Operation) -> bool:
    if isinstance(operation, op.Configure) and operation.is_quiet:
        return False
    if isinstance(operation, op.Await):
        return not operation.nodes
    gated = op.Rollout | op.Remove | op.Evacuate | op.Recycle | op.UpgradeKubernetes | op.Verify
    return isinstance(operation, gated)


def obstacle(operation: op.Operation, now: Situation, excused: Collection[str]) -> str | None:
    return next(_obstacles(operation, now, excused), None) if is_gated(operation) else None


def _obstacles(operation: op.Operation, now: Situation, excused: Collection[str]) -> Iterator[str]:
    seen, nodes = now.seen, operation.nodes
    if isinstance(operation, op.Rollout) and operation.is_repair:
        names = [node.etcd_name for node in nodes if node.etcd_name in seen.etcd.healthy]
        is_needed = names and len(seen.etcd.voters) > 1 and not seen.etcd.survives_without(names)
        if operation.reboots and is_needed:
            yield f"etcd would lose its quorum ({seen.etcd.sick})"
        return
    if now.is_unborn:
        return
    if not seen.etcd.has_quorum:
        yield f"etcd has no quorum ({seen.etcd.sick})"
    if seen.kubelets is None:
        yield f"the Kubernetes API does not answer ({seen.api_fault})"
    if isinstance(operation, op.Await):
        return
    if isinstance(operation, op.Remove):
        yield from _before_leaving_etcd(nodes[0], seen)
    if isinstance(operation, op.Remove | op.Evacuate):
        yield from _before_losing_copies(operation, now)
        return

    touches_etcd = not nodes or any(node.is_control_plane for node in nodes)
    if touches_etcd and (fault := seen.etcd.fault):
        yield fault
    for node in now.wanted.by_name.values():
        if touches_etcd and node.is_control_plane and node.etcd_name not in seen.etcd.voters:
            yield f"{node.name} is not a member of etcd"
        is_needed = touches_etcd or not node.is_control_plane
        is_excused = node.name in excused or _has_yet_to_drop(node, operation, now)
        if is_needed and not is_excused and (fault := seen.kubelet(node.name).fault):
            yield f"{node.name} {fault}"
    if (isinstance(operation, op.Rollout) and operation.reboots) or (
        isinstance(operation, op.Verify) and operation.storage and not excused
    ):
        yield from storage_faults(seen, nodes)


def _has_yet_to_drop(node: Node, operation: op.Operation, now: Situation) -> bool:
    """The API servers that have dropped the old CA refuse its kubelet, until it does so too."""
    if not (isinstance(operation, op.Rotate) and operation.stage is Stage.NEW):
        return False
    return node in dropwhile(lambda one: one not in operation.nodes, now.wanted.control_planes)


def _before_leaving_etcd(node: Node, seen: Observation) -> Iterator[str]:
    etcd = seen.etcd
    if node.is_control_plane and node.etcd_name in etcd.voters:
        staying = etcd.voters - {node.etcd_name}
        if (healthy := len(staying & etcd.healthy.keys())) <= len(staying) / 2:
            count = f"only {healthy} of the {len(staying)}"
            yield f"{count} etcd members that stay are healthy ({etcd.sick})"


def storage_faults(seen: Observation, nodes: Collection[Node] | None = None) -> Iterator[str]:
    """Of the storage that has copies on these nodes. The default is all of it."""
    names = {node.name for node in nodes or ()}
    if ceph := seen.ceph:
        hosts = {daemon.node for daemon in (*ceph.osds, *ceph.monitors)}
        if nodes is None or hosts & names or any("ceph" in node.stores for node in nodes):
            if ceph.health != "HEALTH_OK":
                yield f"Ceph is {ceph.health or 'not up'} ({ceph.details})"
            elif seen.is_ceph_stale:
                yield "Ceph has not been checked since a node came back"
    for volume in seen.volumes:
        if (nodes is None or volume.nodes & names) and volume.robustness in ("degraded", "faulted"):
            yield f"the Longhorn volume {volume.name} is {volume.robustness}"


def _before_losing_copies(operation: op.Remove | op.Evacuate, now: Situation) -> Iterator[str]:
    """A node that is down or drained degrades the storage by itself. Only others' faults hold."""
    (node,), stores, seen = operation.nodes, now.wanted.stores, now.seen
    is_removal = isinstance(operation, op.Remove)
    concerned = [name for name in stores if is_removal or name == getattr(operation, "store", "")]
    for name in concerned:
        is_expendable = stores[name].destroy_data
        own = {node.name, *(one.name for one in now.giving_up(name))}
        if is_expendable and not (operation.is_alive and now.wanted.holders(name)):
            continue
        if name == "longhorn":
            keeps_its_copies = operation.is_alive and not is_removal
            yield from _longhorn_faults(node, own, keeps_its_copies, seen)
        elif seen.ceph:
            yield from _ceph_faults(node, own, seen)
            if is_removal and not is_expendable:
                yield from _before_losing_a_monitor(node, seen.ceph)
            is_replaced = isinstance(operation, op.Remove) and operation.is_replaced
            if is_removal and not is_replaced and now.copies_on(node.name, name):
                yield f"{node.name} still has OSDs of Ceph's"


def _longhorn_faults(
    node: Node, own: set[str], keeps_its_copies: bool, seen: Observation
) -> Iterator[str]:
    for volume in (one for one in seen.volumes if node.name in one.nodes):
        working = {name for name in volume.healthy_on if not seen.kubelet(name).fault}
        if not keeps_its_copies and not working - {node.name}:
            yield f"the Longhorn volume {volume.name} has no healthy copy on another node"
        # A copy that is being built for the eviction is one more than the volume asks for.
        missing = volume.wanted_copies - len(working | (volume.nodes & own))
        if missing > 0 and (failed := sorted(volume.nodes - working - own)):
            yield f"the Longhorn volume {volume.name} is degraded on {', '.join(failed)}"


def _before_losing_a_monitor(node: Node, ceph: Ceph) -> Iterator[str]:
    """Rook replaces a monitor only after its node has gone, and only while there is a quorum."""
    others = [one for one in ceph.monitors if one.node != node.name]
    up, total = sum(one.is_up for one in others), len(ceph.monitors)
    if len(others) < total and up <= total / 2:
        yield f"only {up} of Ceph's {total} monitors are up on other nodes"


def _ceph_faults(node: Node, own: set[str], seen: Observation) -> Iterator[str]:
    assert seen.ceph, "the caller has asked"
    daemons = (*seen.ceph.osds, *seen.ceph.monitors)
    if all(daemon.node != node.name for daemon in daemons):
        return
    down = {daemon.node for daemon in daemons if not daemon.is_up}
    is_explained = down or own & seen.ceph.emptying
    if others := sorted(down - own):
        yield f"Ceph has daemons down on {', '.join(others)} ({seen.ceph.details})"
    elif seen.ceph.health != "HEALTH_OK" and not is_explained:
        yield f"Ceph is {seen.ceph.health or 'not up'} ({seen.ceph.details})"
