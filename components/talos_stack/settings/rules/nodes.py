"""Rules for the nodes: their number, names, disks and labels."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import combinations

from talos_stack.settings.base import if_valid
from talos_stack.settings.disks import VOLUME_NAMES, bytes_in
from talos_stack.settings.dns import API_HOST
from talos_stack.settings.pools import MOST_NODES, Node
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.rules.base import Rule, for_each_node
from talos_stack.settings.stack import StackSettings

# What the NodeRestriction admission plugin lets a worker put on its own Node.
_KUBERNETES_LABEL = re.compile(r"([^/]+\.)?(kubernetes|k8s)\.io/.*")
_SELF_ASSIGNABLE = re.compile(
    r"([^/]+\.)?(kubelet|node)\.kubernetes\.io/.*|topology\.kubernetes\.io/(zone|region)"
)


def _control_planes(stack: StackSettings) -> Iterator[Problem]:
    names = [node.name for node in stack.control_planes]
    if not names:
        fix = "give one pool `role: controlplane` and one or three nodes."
        yield Problem("pools", list(stack.pools), "has no control plane", fix)
    elif len(names) % 2 == 0:
        what = (
            f"has an even number of control planes, and {len(names)} survive no more failures "
            f"than {len(names) - 1}"
        )
        yield Problem("pools", names, what, "add or remove one.", warning=True)
    if names and not stack.workload_nodes:
        key, what = "cluster.controlPlanesRunWorkloads", "leaves no node to run the platform"
        yield Problem(key, False, what, "remove it, or add a worker.", warning=not stack.platform)


def _node_names(stack: StackSettings) -> Iterator[Problem]:
    owners = {API_HOST: "the API's DNS record"}
    for node in stack.nodes:
        if name := if_valid(partial(_unique_name, node)):
            if name in owners:
                fix = "give each node its own name"
                fix += "." if name == node.hostname else ", up to the first dot."
                what = f"is a name already used by {owners[name]}"
                yield Problem(node.key, node.hostname, what, fix)
            elif len(node.name) > 63:
                what = "is longer than 63 characters"
                yield Problem(node.key, node.name, what, "shorten it, or its pool's name.")
            owners.setdefault(name, node.key)


def _unique_name(node: Node) -> str:
    # etcd knows a member by the first label, whatever Kubernetes does.
    return node.short_name if node.is_control_plane else node.name


@for_each_node
def _disks(stack: StackSettings, node: Node) -> Iterator[Problem]:
    install = stack.install_disk(node)
    if install is None:
        fix = "name the disk that Talos may wipe, as in `disks: {install: /dev/sda}`."
        yield Problem(node.disk_key("install"), NO_VALUE, "is missing", fix)
    uses = node.disks.model_copy(update={"install": install}).uses()
    for (first_use, first), (use, disk) in combinations(uses, 2):
        if disk.is_same_as(first):
            what = f"is already used by {node.disk_key(first_use)}"
            yield Problem(node.disk_key(use), disk, what, _own_disk(first_use, use))
        elif disk.is_partition_of(first):
            what = f"is a partition of {node.disk_key(first_use)}, which takes all of it"
            yield Problem(node.disk_key(use), disk, what, _own_disk(first_use, use))


def _own_disk(first_use: str, use: str) -> str:
    can_share = first_use == "install" and use in VOLUME_NAMES
    share = " To share the install disk, write `{partition: 100GiB}`." if can_share else ""
    return f"give each use its own disk.{share}"


@for_each_node
def _partitions(stack: StackSettings, node: Node) -> Iterator[Problem]:
    disks = node.disks
    if disks.partitions and not disks.ephemeral_size:
        key = node.disk_key(next(iter(disks.partitions))).rpartition(".")[0]
        what = "is missing, so Talos would fill the install disk and leave no room for a partition"
        fix = "add it, as in `ephemeralSize: 100GiB`."
        yield Problem(f"{key}.ephemeralSize", NO_VALUE, what, fix)
    sizes = filter(None, (disks.ephemeral_size, *disks.partitions.values()))
    total = sum(map(bytes_in, sizes))
    limit = disks.install and disks.install.size
    if limit and not limit.startswith(">") and total >= bytes_in(limit):
        what = f"cannot hold the {total / 2**30:,.0f}GiB of ephemeralSize and the partitions"
        yield Problem(node.disk_key("install"), disks.install, what, "make those smaller.")


def is_reserved_label(label: str) -> bool:
    return bool(_KUBERNETES_LABEL.fullmatch(label) and not _SELF_ASSIGNABLE.fullmatch(label))


@for_each_node
def _worker_labels(stack: StackSettings, node: Node) -> Iterator[Problem]:
    for label in () if node.is_control_plane else filter(is_reserved_label, node.labels):
        owner = node.key if label in node.entry.labels else f"pools.{node.pool_name}"
        what = "is a label that Kubernetes lets no worker give itself"
        fix = "use your own prefix, or one under node.kubernetes.io/."
        yield Problem(f"{owner}.labels", label, what, fix)


NODE_RULES: tuple[Rule, ...] = (_control_planes, _node_names, _disks, _partitions, _worker_labels)


def too_many_nodes(pools: object) -> Problem | None:
    """Counts before validation, so that an oversized file is refused at once."""
    total = 0
    for pool in pools.values() if isinstance(pools, dict) else ():
        nodes, count = (pool.get("nodes"), pool.get("count")) if isinstance(pool, dict) else (0, 0)
        total += len(nodes) if isinstance(nodes, list) else 0
        total += int(str(count)) if re.fullmatch(r"[0-9]{1,20}", str(count)) else 0
    if total <= MOST_NODES:
        return None
    what = f"has {total:,} nodes, and the limit is {MOST_NODES:,}"
    return Problem("pools", NO_VALUE, what, "split them over several stacks.")
