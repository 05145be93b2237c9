"""Checks that look at more than one setting."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations

from talos_stack.settings.base import Unreadable
from talos_stack.settings.dns import API_HOST
from talos_stack.settings.image_checks import IMAGE_CHECKS
from talos_stack.settings.network_checks import NETWORK_CHECKS
from talos_stack.settings.platform_checks import PLATFORM_CHECKS
from talos_stack.settings.pools import MOST_NODES, HostedPool
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import Check, StackSettings

# What the NodeRestriction admission plugin lets a worker put on its own Node.
_KUBERNETES_LABEL = re.compile(r"([^/]+\.)?(kubernetes|k8s)\.io/.*")
_SELF_ASSIGNABLE = re.compile(
    r"([^/]+\.)?(kubelet|node)\.kubernetes\.io/.*|topology\.kubernetes\.io/(zone|region)"
)


def cross_check(stack: StackSettings) -> list[Problem]:
    """Run every check. One that needs an invalid value stops there; that value is reported."""
    checks: list[Check] = [
        lambda stack: stack.cluster.version_problems(),
        lambda stack: stack.dns.problems() if stack.dns else (),
        *NETWORK_CHECKS,
        _pool_sizes,
        _control_planes,
        _node_names,
        _disks,
        _worker_labels,
        *IMAGE_CHECKS,
        *PLATFORM_CHECKS,
    ]
    with suppress(Unreadable):
        checks += stack.site.checks()
    with suppress(Unreadable):
        checks += [addon.problems for addon in stack.platform.values()]
    problems: dict[str, Problem] = {}
    for check in checks:
        with suppress(Unreadable):
            for problem in check(stack):
                # A pool's mistake is found once for each of its nodes.
                problems.setdefault(str(problem), problem)
    return list(problems.values())


def _pool_sizes(stack: StackSettings) -> Iterator[Problem]:
    for name, pool in stack.pools.items():
        if isinstance(pool, HostedPool) and pool.count is not None and pool.nodes:
            what = f"is given as well as pools.{name}.nodes"
            yield Problem(f"pools.{name}.count", pool.count, what, "keep one of the two.")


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
        with suppress(Unreadable):
            # etcd knows a member by the first label, whatever Kubernetes does.
            name = node.short_name if node.is_control_plane else node.name
            if name in owners:
                what, fix = (
                    f"is a name already used by {owners[name]}",
                    "give each node its own name",
                )
                fix += "." if name == node.hostname else ", up to the first dot."
                yield Problem(node.key, node.hostname, what, fix)
            elif len(node.name) > 63:
                what = "is longer than 63 characters"
                yield Problem(node.key, node.name, what, "shorten it, or its pool's name.")
            owners.setdefault(name, node.key)


def _disks(stack: StackSettings) -> Iterator[Problem]:
    for node in stack.nodes:
        with suppress(Unreadable):
            install = stack.install_disk(node)
            if install is None:
                fix = "name the disk that Talos may wipe, as in `disks: {install: /dev/sda}`."
                yield Problem(node.disk_key("install"), NO_VALUE, "is missing", fix)
            uses = node.disks.model_copy(update={"install": install}).uses()
            for (first_use, first), (use, disk) in combinations(uses, 2):
                if disk.is_same_as(first):
                    what = f"is already used by {node.disk_key(first_use)}"
                    yield Problem(node.disk_key(use), disk, what, "give each use its own disk.")
                elif disk.is_partition_of(first):
                    what = f"is a partition of {node.disk_key(first_use)}, which takes all of it"
                    yield Problem(node.disk_key(use), disk, what, "give each use its own disk.")


def is_reserved_label(label: str) -> bool:
    return bool(_KUBERNETES_LABEL.fullmatch(label) and not _SELF_ASSIGNABLE.fullmatch(label))


def _worker_labels(stack: StackSettings) -> Iterator[Problem]:
    for node in stack.nodes:
        for label in () if node.is_control_plane else node.labels:
            if is_reserved_label(label):
                owner = node.key if label in node.entry.labels else f"pools.{node.pool_name}"
                what = "is a label that Kubernetes lets no worker give itself"
                fix = "use your own prefix, or one under node.kubernetes.io/."
                yield Problem(f"{owner}.labels", label, what, fix)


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
