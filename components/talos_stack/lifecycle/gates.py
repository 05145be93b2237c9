"""What must hold at the moment of an operation that could cost a quorum or data.

The runner observes again before each such operation, and waits for as long as it has an obstacle.
"""

from collections.abc import Collection, Iterator
from itertools import dropwhile

from talos_stack.clients.talos.authorities import Stage
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.observation import Observation
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import NodeState


def is_gated(operation: op.Operation) -> bool:
    if isinstance(operation, op.Configure) and operation.is_quiet:
        return False
    if isinstance(operation, op.Await):
        return not operation.nodes
    gated = op.Rollout | op.Remove | op.Evacuate | op.Recycle | op.UpgradeKubernetes | op.Verify
    return isinstance(operation, gated)


def obstacle(
    operation: op.Operation,
    now: Situation,
    excused: Collection[str],
    waiting: Collection[str] = (),
) -> str | None:
    """`excused` and `waiting` are the plan's: the nodes and volumes for which no gate waits."""
    return next(_obstacles(operation, now, excused, waiting), None) if is_gated(operation) else None


def _obstacles(
    operation: op.Operation, now: Situation, excused: Collection[str], waiting: Collection[str]
) -> Iterator[str]:
    seen, nodes = now.seen, operation.nodes
    if isinstance(operation, op.Rollout) and operation.is_repair:
        names = [node.etcd_name for node in nodes if node.etcd_name in seen.etcd.healthy]
        is_needed = names and len(seen.etcd.voters) > 1 and not seen.etcd.survives_without(names)
        if operation.reboots and is_needed:
            yield f"etcd would lose its quorum ({seen.etcd.sick})"
        return
    if now.is_not_bootstrapped:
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
    reboots = isinstance(operation, op.Rollout) and operation.reboots
    verifies = isinstance(operation, op.Verify) and operation.storage
    if reboots or (verifies and not excused):
        yield from storage_faults(seen, nodes)
    if reboots or verifies:
        yield from _volumes_out_of_use(operation, seen, waiting)


def _has_yet_to_drop(node: NodeState, operation: op.Operation, now: Situation) -> bool:
    """Whether a control plane still has to drop the old CA.

    Until it does, the API servers that have dropped that CA refuse its kubelet.
    """
    if not (isinstance(operation, op.Rotate) and operation.stage is Stage.NEW):
        return False
    return node in dropwhile(lambda other: other not in operation.nodes, now.wanted.control_planes)


def _before_leaving_etcd(node: NodeState, seen: Observation) -> Iterator[str]:
    etcd = seen.etcd
    if node.is_control_plane and node.etcd_name in etcd.voters:
        staying = etcd.voters - {node.etcd_name}
        if (healthy := len(staying & etcd.healthy.keys())) <= len(staying) / 2:
            count = f"only {healthy} of the {len(staying)}"
            yield f"{count} etcd members that stay are healthy ({etcd.sick})"


def storage_faults(seen: Observation, nodes: Collection[NodeState] | None = None) -> Iterator[str]:
    """The faults of the stores that have copies on these nodes, or by default of all stores."""
    for store in seen.storage:
        yield from store.faults(nodes)
    if nodes is None:
        yield from seen.unusable_storage.values()


def _volumes_out_of_use(
    operation: op.Operation, seen: Observation, waiting: Collection[str]
) -> Iterator[str]:
    """Stops the rollout when a node is ready but cannot attach a volume."""
    unusable = seen.unusable_storage
    # Such a node itself may reboot, since that is how the change is taken back.
    if isinstance(operation, op.Verify) or not any(
        node.name in unusable for node in operation.nodes
    ):
        yield from unusable.values()
        yield from sorted(seen.waiting_volumes.difference(waiting))


def _before_losing_copies(operation: op.Remove | op.Evacuate, now: Situation) -> Iterator[str]:
    for key, store in now.wanted.stores.items():
        is_concerned = isinstance(operation, op.Remove) or operation.store == key
        is_moved = operation.is_alive and now.wanted.holders(key)
        if is_concerned and (is_moved or not store.destroy_data):
            yield from now.seen.store(key).obstacles(operation, now)
