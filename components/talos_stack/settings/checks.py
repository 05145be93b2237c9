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
    names = [member.name for member in stack.control_planes]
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
    for member in stack.members:
        with suppress(Unreadable):
            # etcd knows a member by the first label, whatever Kubernetes does.
            name = member.short_name if member.is_control_plane else member.name
            if name in owners:
                what, fix = (
                    f"is a name already used by {owners[name]}",
                    "give each node its own name",
                )
                fix += "." if name == member.hostname else ", up to the first dot."
                yield Problem(member.key, member.hostname, what, fix)
            elif len(member.name) > 63:
                what = "is longer than 63 characters"
                yield Problem(member.key, member.name, what, "shorten it, or its pool's name.")
            owners.setdefault(name, member.key)


def _disks(stack: StackSettings) -> Iterator[Problem]:
    for member in stack.members:
        with suppress(Unreadable):
            install = stack.install_disk(member)
            if install is None:
                fix = "name the disk that Talos may wipe, as in `disks: {install: /dev/sda}`."
                yield Problem(member.disk_key("install"), NO_VALUE, "is missing", fix)
            uses = member.disks.model_copy(update={"install": install}).uses()
            for (first_use, first), (use, disk) in combinations(uses, 2):
                if disk.is_same_as(first):
                    what = f"is already used by {member.disk_key(first_use)}"
                    yield Problem(member.disk_key(use), disk, what, "give each use its own disk.")
                elif disk.is_partition_of(first):
                    what = f"is a partition of {member.disk_key(first_use)}, which takes all of it"
                    yield Problem(member.disk_key(use), disk, what, "give each use its own disk.")


def is_reserved_label(label: str) -> bool:
    return bool(_KUBERNETES_LABEL.fullmatch(label) and not _SELF_ASSIGNABLE.fullmatch(label))


def _worker_labels(stack: StackSettings) -> Iterator[Problem]:
    for member in stack.members:
        for label in () if member.is_control_plane else member.labels:
            if is_reserved_label(label):
                owner = member.key if label in member.node.labels else f"pools.{member.pool_name}"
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
