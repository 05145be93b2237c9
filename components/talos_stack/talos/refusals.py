"""The changes that a live cluster cannot take, each with the way out."""

from collections.abc import Iterator

from talos_stack.settings.cluster import CONTRACTS, KUBERNETES_SUPPORT
from talos_stack.settings.values import Version
from talos_stack.talos.listing import Listing, Props


def refusals(old: Listing, new: Listing) -> Iterator[str]:
    rebuild = "or build a new stack and move the workloads over"
    yield from _unchangeable(old.props["fixed"], new.props["fixed"], "the cluster", rebuild)
    for name in sorted(old.nodes.keys() & new.nodes.keys()):
        before, after = (side.props["nodes"][name]["fixed"] for side in (old, new))
        replace = f"or delete the line of {name}, run `pulumi up`, and add it again"
        yield from _unchangeable(before, after, name, replace)
    yield from _reused_addresses(old, new)

    contract, before = new.props["contract"], old.props["contract"]
    if CONTRACTS[contract] < CONTRACTS[before]:
        yield f"cluster.talosContract = {contract}: cannot be lowered. Fix: keep {before}."
    yield from _skips("cluster.talosVersion", old.talos, new.talos)
    yield from _skips("cluster.kubernetesVersion", old.kubernetes, new.kubernetes)
    yield from _not_together(old, new)


def _unchangeable(before: Props, after: Props, subject: str, way_out: str) -> Iterator[str]:
    for key in sorted(before.keys() & after.keys()):
        if before[key] != after[key]:
            yield (
                f"{key} = {after[key]}: cannot change while {subject} runs. "
                f"Fix: set it back to {before[key]}, {way_out}."
            )


def _reused_addresses(old: Listing, new: Listing) -> Iterator[str]:
    leaving = {one.address: name for name, one in old.nodes.items() if name not in new.nodes}
    for node in new.nodes.values():
        if other := leaving.get(node.address):
            yield (
                f"{node.name} takes the address {node.address} of {other}, which is still running. "
                f"Fix: delete the line of {other}, run `pulumi up`, and add {node.name} then."
            )


def _skips(key: str, before: Version, after: Version) -> Iterator[str]:
    if after.series < before.series:
        yield (
            f"{key} = {after}: is a downgrade from {before} by a minor version, which is not "
            f"supported. Fix: stay on {before.major}.{before.minor}."
        )
    elif after.minor > before.minor + 1:
        yield (
            f"{key} = {after}: skips a minor version from {before}. "
            f"Fix: upgrade to {before.major}.{before.minor + 1} first."
        )


def _not_together(old: Listing, new: Listing) -> Iterator[str]:
    added = ", ".join(sorted(new.nodes.keys() - old.nodes.keys()))
    if added and old.kubernetes != new.kubernetes:
        yield (
            f"cluster.kubernetesVersion = {new.kubernetes}: changes while nodes are added "
            f"({added}), which would run it before the cluster does. "
            "Fix: do one, run `pulumi up`, then do the other."
        )
    if old.kubernetes.series < KUBERNETES_SUPPORT[new.talos.series][0]:
        yield (
            f"cluster.talosVersion = {new.talos}: does not run the present Kubernetes "
            f"{old.kubernetes}. Fix: upgrade Kubernetes first, in a `pulumi up` of its own."
        )
    if new.upgraded_since(old) and len(new.control_planes) == 2:
        yield (
            "Talos cannot be upgraded with two control planes, since etcd stops when one reboots. "
            "Fix: add a third."
        )


def stale_client(new: Listing, client: Version) -> Iterator[str]:
    if client.series < new.talos.series:
        yield (
            f"talosctl {client} is older than the nodes' Talos {new.talos}, and does not know the "
            f"path to Kubernetes {new.kubernetes}. Fix: put talosctl {new.talos} on PATH."
        )
