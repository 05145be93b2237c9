"""Shared code for the add-ons that keep data on the nodes' own disks."""

import re
from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field
from pydantic.alias_generators import to_snake

from talos_stack.addons.base import DataAddon
from talos_stack.common.documents import Document, talos_document
from talos_stack.settings.disks import VOLUME_NAMES
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Whole


def holders(stack: StackSettings, use: str) -> list[Node]:
    """The nodes that give a disk to the add-on with this key."""
    return [node for node in stack.nodes if getattr(node.disks, to_snake(use))]


def mount_path(use: str) -> str:
    return f"/var/mnt/{VOLUME_NAMES[use]}"


def user_volume(stack: StackSettings, node: Node, use: str) -> Document:
    """Has Talos format and mount the node's disk or partition for an add-on."""
    disk = node.disks.volumes[use]
    match = " && ".join(["!system_disk", *disk.conditions])
    sizes = {"minSize": "1GiB", "grow": True}
    if disk.partition:
        match, sizes = "system_disk", {"minSize": disk.partition, "maxSize": disk.partition}
    return talos_document(
        "UserVolumeConfig",
        name=VOLUME_NAMES[use],
        provisioning={"diskSelector": {"match": match}, **sizes},
        encryption=stack.cluster.encryption,
    )


def on_autoscaled_pools(stack: StackSettings, use: str) -> Iterator[Problem]:
    for name, pool in stack.pools.items():
        if pool.is_autoscaled and (disk := pool.disks.volumes.get(use)):
            what = "would lose its data whenever the autoscaler deletes a server"
            fix = "give it to a pool of a fixed size."
            yield Problem(f"pools.{name}.disks.{use}", disk, what, fix)


def rival_default(stack: StackSettings, key: str, name: str, is_default: bool) -> Iterator[Problem]:
    """Checks that a StorageClass's default mark agrees with the stack's default class."""
    chosen = stack.default_storage_class
    fix = "remove it, and name the default class in cluster.defaultStorageClass."
    if is_default and chosen not in (name, None):
        yield Problem(key, True, f"makes {name} a second default class beside {chosen}", fix)
    elif not is_default and chosen == name:
        is_needed = any(need.volumes for need in stack.needs.values())
        what = "leaves the cluster with no default StorageClass"
        what += ", from which add-ons claim their volumes" * is_needed
        yield Problem(key, False, what, fix, warning=not is_needed)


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
    """The add-on's key under `addons` and under `disks`."""
    provides = ("storage",)

    replicas: Whole | None = Field(default=None, ge=1, le=10)
    """The copies of each volume. The default is 3, or as many as there are nodes with a disk for
    it. It falls only when you set it."""

    def copies(self, stack: StackSettings) -> int:
        return self.replicas or max(1, min(3, len(holders(stack, self.use))))

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        key, count = f"addons.{self.use}", len(holders(stack, self.use))
        fix = f"give three nodes a disk for it, as in `disks: {{{self.use}: /dev/sdb}}` on a pool."
        yield from on_autoscaled_pools(stack, self.use)
        if not stack.site.has_data_disks:
            fix = f"give three nodes `disks: {{{self.use}: {{partition: 100GiB}}}}`."
        if not stack.site.has_data_disks and self.use not in VOLUME_NAMES:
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
