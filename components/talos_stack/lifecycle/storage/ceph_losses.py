"""What a restore cannot bring back of Ceph, and the daemons that it must not bring back."""

from collections.abc import Iterator
from dataclasses import dataclass

from talos_stack.common.documents import dig
from talos_stack.common.namespaces import CEPH_NAMESPACE
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.storage.base import Loss
from talos_stack.settings.problems import join_names

# Field numbers of a Deployment: spec.template.spec.nodeSelector, whose one value is the host.
_HOST = 2, 3, 2, 7, 2
_GUIDE = "Rook's Disaster Recovery guide"


@dataclass(frozen=True)
class ForgetOsds(op.StorageOperation):
    hosts: tuple[str, ...] = ()

    @property
    def goal(self) -> str:
        return f"the OSDs of {join_names(list(self.hosts))} to go"

    def action(self) -> str:
        return (
            f"delete the OSDs' Deployments of {join_names(list(self.hosts))}, which left the stack"
        )


def losses(loss: Loss) -> Iterator[str]:
    monitors, osds = _hosts(loss, "mon"), set(_hosts(loss, "osd"))
    rebuilt, size = sorted(osds & loss.rebuilt), _smallest_pool(loss)
    unless = " unless those machines still have their data disks" * loss.may_have_kept_disks
    if rebuilt and len(rebuilt) >= size:
        part = "All" if osds <= loss.rebuilt else "Some"
        yield (
            f"{part} of Ceph's data had no copy but on {join_names(rebuilt)}. It cannot be "
            f"recovered{unless}, since the stack makes no backup of Ceph."
        )
    elif rebuilt:
        yield f"Ceph rebuilds the copies that were on {join_names(rebuilt)}{unless}."
    lost = sorted(host for host in monitors if host in loss.gone)
    if lost and len(lost) == len(monitors):
        yield (
            f"All of Ceph's monitors were on {join_names(lost)}, so no Ceph volume works after the "
            "restore. If OSDs are left, rebuild the monitors' store from them, by \"Recovery using "
            "OSDs\" in Ceph's manual. Else remove addons.ceph with `destroyData`, and add it again."
        )
    elif lost and 2 * len(lost) >= len(monitors):
        yield (
            f"{len(lost)} of Ceph's {len(monitors)} monitors were on {join_names(lost)}. Unless "
            "Rook "
            'had moved them, no Ceph volume works until you follow "Restoring Mon Quorum" in '
            f"{_GUIDE}."
        )
    if left := sorted(osds & loss.left):
        yield (
            f"{join_names(left)} had OSDs in the snapshot, and left the stack. If Ceph still lists "
            "them, purge them with `ceph osd purge`."
        )
    if osds and (came := loss.came("ceph")):
        names = join_names(came)
        yield f"{names} came after the snapshot. Rook finds the OSDs on their disks again."


def _hosts(loss: Loss, daemon: str) -> list[str]:
    deployments = loss.snapshot.texts("deployments", _HOST).items()
    prefix = f"{CEPH_NAMESPACE}/rook-ceph-{daemon}-"
    own = (texts for name, texts in deployments if name.startswith(prefix) and "canary" not in name)
    return [host for (host,) in own if host]


def _smallest_pool(loss: Loss) -> int:
    pools = loss.snapshot.custom_objects("ceph.rook.io/cephblockpools")
    sizes = filter(None, (dig(pool, "spec.replicated.size") for pool in pools))
    return int(min(sizes, default=loss.wanted.stores["ceph"].replicas))
