"""What a plan has to say besides its operations."""

from collections.abc import Iterator, Sequence

from talos_stack.clients.talos.volumes import label_of
from talos_stack.lifecycle.observation import Reach
from talos_stack.lifecycle.operations import Operation
from talos_stack.lifecycle.resizing import stopped
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import ClusterState
from talos_stack.settings.capabilities import NEWEST_KUBERNETES, NEWEST_TALOS
from talos_stack.settings.problems import join_names
from talos_stack.settings.registry import SITES

UNASKED = "No control plane answers, so the nodes, etcd and the storage could not be asked."


def notes(now: Situation, operations: Sequence[Operation]) -> Iterator[str]:
    seen, before = now.seen, now.record.state
    if now.no_control_plane_answers and not any(node.is_control_plane for node in stopped(now)):
        yield f"{UNASKED} {likely_cause(before or now.wanted)}"
        if before and before.admin_cidrs != now.wanted.admin_cidrs:
            yield "cluster.adminCidrs has changed. It must hold the address that you run this from."
    elif seen.kubelets is None and not now.is_not_bootstrapped:
        yield f"Kubernetes and the storage could not be asked: {seen.api_fault}."
    behind = set(now.behind)
    for node in now.silent:
        silence = f"{node.name} {now.reach(node).value}"
        if now.reach(node) is Reach.BLANK:
            yield f"{silence}. To install it again, run `pulumi up --refresh`."
        elif now.is_rotating:
            yield f"{silence}. The rotation cannot finish until it returns, or its line is deleted."
        elif node in behind:
            what = "configuration"
            if (recorded := now.record.node(node.name)) and recorded.installer != node.installer:
                what = f"image ({now.wanted.talos_of(node)}) and configuration"
            what = f"plan ({node.plan}) and {what}" if now.record.has_other_plan(node) else what
            yield f"{silence}. It gets its {what} in the first `up` after it returns."
        elif not now.no_control_plane_answers:
            yield f"{silence}."
    if unseen := [
        node.name for node in now.joining if node.address and now.reach(node) is Reach.SILENT
    ]:
        yield f"{join_names(unseen)}: no answer yet, so cards and disks could not be checked."
    for node in (
        now.leaving if now.wanted.resets_machines and not now.no_control_plane_answers else ()
    ):
        # It may have been configured, and have gone down before it could join.
        if node.name not in now.wanted.by_name and not now.has_left_a_trace(node):
            yield f"{node.name} is gone. Unless it has been reset, wipe it before it starts again."
    for node in now.present:
        if node.name in now.excused:
            yield f"{node.name} {seen.kubelet(node.name).fault}. No gate waits for it."
        for use, fault in seen.volume_faults(node).items():
            if not now.awaits_a_volume(node):
                yield f"{node.name}: Talos cannot mount disks.{use} ({fault})."
    for store in seen.stores:
        yield from store.notes(now)
    for node in now.blank:
        hardware = seen.machine(node).hardware
        labels = {partition.label for partition in hardware.partitions} if hardware else ()
        for use in (volume for volume in node.volumes if label_of(volume) in labels):
            if use not in node.sizes or (hardware and hardware.system_disk):
                yield f"{node.name} has a volume for disks.{use} already, and keeps what is in it."
    if held := now.kept_open:
        names = join_names([node.name for node in held])
        yield f"{names}: these keep their configuration, and their pods, until a worker is ready."
    if now.is_rotating:
        yield "The rotation revokes every talosconfig and kubeconfig. Fetch both outputs again."
    elif not before and now.wanted.is_adopting and (number := now.wanted.ca_generation) > 1:
        yield f"The imported certificate authorities are kept, and count as generation {number}."
    delayed = {change for node in now.present for change in now.differences(node) if change.delay}
    yield from (
        f"{change.field} {change.delay}."
        for change in sorted(delayed)
        if not now.is_not_bootstrapped
    )
    if operations and (untested := _untested(now.wanted)):
        yield f"{' and '.join(untested)}: untested, and treated like the newest that is known."


def likely_cause(cluster: ClusterState) -> str:
    """Why a run may not reach a cluster that is well."""
    if not cluster.admin_cidrs:
        return "Most likely this machine has no route to their network, and needs a VPN."
    way_in = "Run this from there"
    if SITES[cluster.fixed["site.provider"]].has_firewall:
        way_in += ", or under `talos-stack admit`"
    ranges = join_names(list(cluster.admin_cidrs))
    return f"Most likely this machine's address is outside cluster.adminCidrs ({ranges}). {way_in}."


def _untested(wanted: ClusterState) -> list[str]:
    versions = (
        ("Talos", wanted.newest_talos, NEWEST_TALOS),
        ("Kubernetes", wanted.kubernetes, NEWEST_KUBERNETES),
    )
    return [f"{name} {version}" for name, version, known in versions if version.series > known]
