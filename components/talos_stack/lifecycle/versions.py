"""The steps between versions of Talos and of Kubernetes that a cluster cannot take."""

from collections.abc import Iterator

from talos_stack.clients.talos.command import INSTALL_TALOSCTL
from talos_stack.lifecycle.situation import Situation
from talos_stack.settings.capabilities import Capabilities
from talos_stack.settings.problems import join_names
from talos_stack.settings.values import Version


def talos_versions(now: Situation) -> Iterator[str]:
    wanted, before = now.wanted, now.record.state
    running: dict[tuple[str, Version, Version], list[str]] = {}
    for node in (*now.present, *now.silent):
        recorded = before and before.talos_of(now.record.node(node.name) or node)
        if version := now.seen.talos_of(node) or recorded:
            key = f"pools.{node.pool}" if node.talos else "cluster"
            running.setdefault((key, wanted.talos_of(node), version), []).append(node.name)
    oldest = min(now.kubernetes_versions, default=wanted.kubernetes)
    lost_etcd = list(_etcd_downgrade(now))
    for (key, talos, version), names in sorted(running.items()):
        subject = f"{key}.talosVersion = {talos}"
        steps, who = talos.minor - version.minor, f"{version}, which {join_names(names)} run"
        if steps > 1:
            nearer = f"{version.major}.{version.minor + 1}"
            yield f"{subject}: skips a minor version from {who}. Fix: upgrade to {nearer} first."
        elif not lost_etcd and (steps < -1 or (steps < 0 and not wanted.allows_downgrade)):
            fix = "stay on it, or set cluster.allowDowngrade" if steps == -1 else "go one at a time"
            yield f"{subject}: is a downgrade by a minor version from {who}. Fix: {fix}."
        if oldest < wanted.kubernetes and not Capabilities(talos.series).runs(oldest.series):
            yield (
                f"{subject}: does not run the present Kubernetes {oldest}. "
                "Fix: upgrade Kubernetes first, in a `pulumi up` of its own."
            )
    yield from lost_etcd


def _etcd_downgrade(now: Situation) -> Iterator[str]:
    """etcd moves to a new version once every member runs it. Until then, one may go back."""
    wanted, before = now.wanted.talos, now.record.state
    staying = (node for node in (*now.present, *now.silent) if node.is_control_plane)
    recorded = before.talos if before else None
    running = [now.seen.talos_of(node) or recorded for node in staying]
    oldest = min(filter(None, running), default=recorded or wanted)
    theirs, ours = Capabilities(oldest.series).etcd, Capabilities(wanted.series).etcd
    if wanted < oldest and ours != theirs:
        yield (
            f"cluster.talosVersion = {wanted}: is a downgrade from {oldest}, and its etcd {ours} "
            f"does not start in a cluster that has run etcd {theirs}, even with "
            f"cluster.allowDowngrade. Fix: stay on {oldest.major}.{oldest.minor}. A pool of "
            "workers can go back by its own talosVersion."
        )


def kubernetes_step(now: Situation) -> Iterator[str]:
    wanted = now.wanted.kubernetes
    subject = f"cluster.kubernetesVersion = {wanted}"
    oldest, newest = min(now.kubernetes_versions), max(now.kubernetes_versions)
    if newest.series > wanted.series:
        yield _no_way_back(subject, oldest, newest)
    elif wanted.minor > oldest.minor + 1:
        nearer = f"{oldest.major}.{oldest.minor + 1}"
        yield f"{subject}: skips a minor version from {oldest}. Fix: upgrade to {nearer} first."


def kubernetes_versions(now: Situation) -> Iterator[str]:
    wanted, before = now.wanted, now.record.state
    if not now.upgrades_kubernetes or (wanted.is_adopting and not before):
        return
    subject = f"cluster.kubernetesVersion = {wanted.kubernetes}"
    yield from kubernetes_step(now)
    if new := [node.name for node in now.joining if not now.is_first_run]:
        yield (
            f"{subject}: changes while nodes are added ({join_names(new)}), which would run it "
            "before the cluster does. Fix: do one, run `pulumi up`, then do the other."
        )
    # A control plane that is down is waited for, as for any other change.
    if down := [
        node.name
        for node in now.silent
        if node.name in now.excused and not now.no_control_plane_answers
    ]:
        yield (
            f"{subject}: needs every node, and there is no answer from {join_names(down)}. "
            "Fix: repair or remove that first."
        )
    if (client := now.seen.client) and client.series < wanted.newest_talos.series:
        yield (
            f"talosctl {client} is older than the nodes' Talos {wanted.newest_talos}, and does not "
            f"know the path to Kubernetes {wanted.kubernetes}. Fix: {INSTALL_TALOSCTL}."
        )
    is_too_new = before and not Capabilities(before.talos.series).runs(wanted.kubernetes.series)
    if is_too_new and wanted.autoscaled:
        yield (
            f"{subject}: does not run on the Talos that the autoscaler's servers still start with. "
            "Fix: upgrade Talos first, in a `pulumi up` of its own."
        )


def _no_way_back(subject: str, oldest: Version, newest: Version) -> str:
    if oldest.series == newest.series:
        return (
            f"{subject}: is a downgrade from {newest} by a minor version, which is not supported. "
            f"Fix: stay on {newest.major}.{newest.minor}."
        )
    return (
        f"{subject}: parts of the cluster already run {newest}, and cannot go back. "
        f"Fix: set it to {newest}, so that the upgrade comes to an end."
    )
