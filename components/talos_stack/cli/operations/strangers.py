"""Finds the Nodes and etcd members that are in the cluster but unknown to its stack."""

from collections.abc import Collection, Iterator

from talos_stack.lifecycle.observation import Observation
from talos_stack.lifecycle.state import ClusterState, Record


def strangers(
    wanted: ClusterState, record: Record, seen: Observation, others: Collection[str] = ()
) -> Iterator[str]:
    """`others` are the addresses of nodes that the program has joined outside the stack file."""
    # A node that was just deleted from the stack file is still known, since `up` will remove it.
    states = [wanted, *([record.state] if record.state else [])]
    stack_nodes = [*(node for state in states for node in state.nodes), *record.attempted]
    others = set(others) - {node.address for node in stack_nodes}
    autoscaled = tuple(start for state in states for start in state.autoscaled)
    names = {node.name for node in stack_nodes}
    for name, kubelet in sorted((seen.kubelets or {}).items()):
        is_joined = kubelet.internal_address in others or kubelet.public_address in others
        if not (name in names or name.startswith(autoscaled) or is_joined):
            yield (
                f"The Node {name} is not in the stack file. Add it there, or switch its machine "
                f"off and run `kubectl delete node {name}`"
            )
    control_planes = [node for node in stack_nodes if node.is_control_plane]
    names = {node.etcd_name for node in control_planes}
    addresses = {*others, *(node.address for node in control_planes)}
    for name, member in sorted(seen.etcd.members.items()):
        # A member has no name until it has started, so only its address can tell whose it is.
        is_ours = member.address in (addresses if name == member.id else others)
        if not (name in names or is_ours):
            through = next(iter(seen.etcd.healthy.values())).address
            yield (
                f"The etcd member {name} at {member.address} is not in the stack file, and counts "
                f"towards the quorum. Run `talosctl -n {through} etcd remove-member {member.id}`"
            )
