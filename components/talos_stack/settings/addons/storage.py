"""Settings of the add-ons that give volumes."""

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from talos_stack.documents import Document, talos_document
from talos_stack.settings.addons.base import SYSTEM, ChartAddon, DataAddon, Endpoint, Needs
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.values import Host, Many, Whole, Word, matching

if TYPE_CHECKING:
    from talos_stack.settings.stack import StackSettings

LONGHORN_NAMESPACE = "longhorn-system"
LONGHORN_PATH = "/var/mnt/longhorn"
LONGHORN_EXTENSIONS = ("iscsi-tools", "util-linux-tools")
CEPH_NAMESPACE = "rook-ceph"


def holders(stack: "StackSettings", use: str) -> list[Node]:
    """The nodes that give a disk to `longhorn` or to `ceph`."""
    return [node for node in stack.nodes if getattr(node.disks, use)]


def ceph_devices(node: Node) -> Document:
    """The node's entry in the CephCluster."""
    disks = node.disks.ceph
    if all(disk.path for disk in disks):
        return {"name": node.name, "devices": [{"name": disk.path} for disk in disks]}
    # Rook knows no serial numbers, but a disk's link under by-id ends in its serial or its WWID.
    paths = (disk.link_pattern or re.escape(disk.path or "") for disk in disks)
    return {"name": node.name, "devicePathFilter": f"^({'|'.join(paths)})$"}


class ReplicatedStorage(DataAddon):
    """An add-on that keeps each copy of its data on another node's disks."""

    use: ClassVar[str]
    """Its key under `addons` and under `disks`."""

    replicas: Whole | None = Field(default=None, ge=1, le=10)
    """The copies of each volume. The default is 3, or as many as there are nodes with a disk for
    it. It falls only when you set it."""

    def copies(self, stack: "StackSettings") -> int:
        return self.replicas or max(1, min(3, len(holders(stack, self.use))))

    def problems(self, stack: "StackSettings") -> Iterator[Problem]:
        key, count = f"addons.{self.use}", len(holders(stack, self.use))
        fix = f"give three nodes a disk for it, as in `disks: {{{self.use}: /dev/sdb}}` on a pool."
        if not stack.site.has_data_disks:
            what = "needs disks, and this site has none"
            yield Problem(key, NO_VALUE, what, "use the site's volumes.")
        elif count == 0:
            fix += " To let the last of them go with all data, set its `destroyData`."
            yield Problem(key, NO_VALUE, "has no disk on any node", fix, warning=self.destroy_data)
        elif self.replicas and self.replicas > count:
            what = f"is more than the {count} of the nodes that give it a disk"
            yield Problem(f"{key}.replicas", self.replicas, what, "lower it, or give more disks.")
        elif not self.replicas and count < min(3, len(stack.workload_nodes)):
            what = f"keeps only {count} of the usual 3 copies of each volume"
            yield Problem(key, NO_VALUE, what, fix, warning=True)


class Longhorn(ReplicatedStorage):
    """Replicated volumes on each node's `disks.longhorn`, as the StorageClass `longhorn`."""

    data: ClassVar[str] = "every Longhorn volume"
    use: ClassVar[str] = "longhorn"

    @property
    def storage_classes(self) -> tuple[str, ...]:
        return ("longhorn",)

    def needs(self, stack: "StackSettings") -> Needs:
        dashboard = ServiceRef(LONGHORN_NAMESPACE, "longhorn-frontend")
        return Needs(
            namespaces={LONGHORN_NAMESPACE: "privileged"},
            extensions=LONGHORN_EXTENSIONS,
            endpoints=(Endpoint("longhorn", "longhorn", dashboard, 80, login="none"),),
            node_patches=partial(_longhorn_volume, stack),
        )


def _longhorn_volume(stack: "StackSettings", node: Node) -> Iterator[Document]:
    if not (disk := node.disks.longhorn):
        return
    match = " && ".join(["!system_disk", *disk.conditions])
    provisioning = {"diskSelector": {"match": match}, "minSize": "1GiB", "grow": True}
    yield talos_document(
        "UserVolumeConfig",
        name="longhorn",
        provisioning=provisioning,
        encryption=stack.cluster.encryption,
    )
    mount = {"source": LONGHORN_PATH, "destination": LONGHORN_PATH, "type": "bind"}
    kubelet = {"extraMounts": [mount | {"options": ["bind", "rshared", "rw"]}]}
    labels = {"node.longhorn.io/create-default-disk": "true"}
    yield {"machine": {"kubelet": kubelet, "nodeLabels": labels}}


class Ceph(ReplicatedStorage):
    """Rook Ceph on each node's `disks.ceph`: `ceph-block`, `ceph-filesystem` and `ceph-bucket`.

    `values` are those of the chart `rook-ceph-cluster`.
    """

    data: ClassVar[str] = "every Ceph volume and bucket"
    use: ClassVar[str] = "ceph"

    operator_values: dict[str, Any] = Field(default_factory=dict)
    """Values of the chart `rook-ceph`."""
    driver_values: dict[str, Any] = Field(default_factory=dict)
    """Values of the chart `ceph-csi-drivers`."""

    @property
    def storage_classes(self) -> tuple[str, ...]:
        return ("ceph-block", "ceph-filesystem")

    def needs(self, stack: "StackSettings") -> Needs:
        dashboard = ServiceRef(CEPH_NAMESPACE, "rook-ceph-mgr-dashboard")
        return Needs(
            namespaces={CEPH_NAMESPACE: "privileged"},
            # Its own password gives full control of every disk, so that is not enough.
            endpoints=(Endpoint("ceph", "ceph", dashboard, 7000, login="none"),),
        )

    def problems(self, stack: "StackSettings") -> Iterator[Problem]:
        yield from super().problems(stack)
        for node in stack.nodes:
            for disk in node.disks.ceph:
                if not disk.path and not disk.link_pattern:
                    what = "could match several disks, and Ceph would take them all"
                    fix = "give its path, best under /dev/disk/by-id, or its whole serial or wwid."
                    yield Problem(node.disk_key("ceph"), disk, what, fix)


class CsiDriverNfs(ChartAddon):
    """Volumes on an NFS server. With `server` and `share`, it makes the StorageClass `nfs`."""

    server: Host | None = None
    """The NFS server."""
    share: Annotated[str, matching(r"/[!-~]*", "is not a path", "start it with /.")] | None = None
    """The exported folder, in which each volume gets a folder of its own."""
    mount_options: Many[Word] = ("nfsvers=4.1",)
    """Talos runs no `rpc.statd`, so NFSv3 needs `nolock`."""

    @property
    def storage_classes(self) -> tuple[str, ...]:
        return ("nfs",) if self.server else ()

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs(namespaces={SYSTEM: "privileged"})

    def problems(self, stack: "StackSettings") -> Iterator[Problem]:
        if bool(self.server) != bool(self.share):
            key = f"addons.csiDriverNfs.{'share' if self.server else 'server'}"
            yield Problem(key, NO_VALUE, "is missing", "give both server and share, or neither.")
