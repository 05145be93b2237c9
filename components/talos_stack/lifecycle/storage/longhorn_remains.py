"""What is left of Longhorn's volumes once etcd is restored.

Longhorn's own objects are as old as the snapshot, and it reports no stray copy on a disk that it
does not know. So Talos is asked what really lies on each disk.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from talos_stack.addons.storage import mount_path
from talos_stack.clients.kubernetes import longhorn, longhorn_backups, longhorn_replacement
from talos_stack.clients.kubernetes.longhorn import longhorn_ref
from talos_stack.clients.kubernetes.longhorn_backups import Backup, BucketUnreachable, moment
from talos_stack.clients.kubernetes.longhorn_manifests import DRIVER
from talos_stack.clients.kubernetes.longhorn_replacement import Replacement
from talos_stack.clients.kubernetes.nodes import Nodes
from talos_stack.clients.talos.errors import CallFailed, NoSuchFile
from talos_stack.clients.talos.tables import file_names
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.clients.talos.volumes import fault_in
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.common.waiting import in_parallel
from talos_stack.lifecycle.state import NodeState
from talos_stack.lifecycle.storage.base import Access

_USE = "longhorn"


@dataclass(frozen=True)
class Copy:
    """A replica, as Longhorn records it."""

    name: str
    node: str
    disk: str
    folder: str
    was_whole: bool = True
    failed_at: datetime | None = None


@dataclass(frozen=True)
class Disk:
    path: str
    id: str
    """Empty where Longhorn has not written one to it."""
    known_as: str = ""
    """The ID that Longhorn expects at this path."""
    folders: frozenset[str] | None = frozenset()
    """The folders of its replicas. None for a raw block device, which Talos cannot list."""


@dataclass(frozen=True)
class Holder:
    disks: tuple[Disk, ...] = ()
    fault: str = ""
    """Why nothing can be said of its disks."""


@dataclass(frozen=True)
class Remains:
    volumes: Mapping[str, Document] = field(default_factory=dict)
    copies: Mapping[str, list[Copy]] = field(default_factory=dict)
    persistent_volumes: Mapping[str, list[Document]] = field(default_factory=dict)
    """Keyed by the volume's name, like `volumes` and `copies`."""
    holders: Mapping[str, Holder] = field(default_factory=dict)
    """Every node that Kubernetes or the stack file has."""
    departed: tuple[str, ...] = ()
    """The nodes that only Longhorn still knows."""
    backups: tuple[Backup, ...] = ()
    bucket_fault: str = ""
    unfinished: tuple[Replacement, ...] = ()
    bound_claims: frozenset[str] = frozenset()
    storage_classes: Mapping[str, Document] = field(default_factory=dict)


def observe(access: Access) -> Remains:
    api = access.api

    def by_name(ref: Ref) -> dict[str, Document]:
        return {Ref.of(document).name: document for document in api.list(ref)}

    try:
        backups, bucket_fault = longhorn_backups.newest(api), ""
    except BucketUnreachable as fault:
        backups, bucket_fault = (), str(fault)
    volumes, longhorn_nodes = by_name(longhorn_ref("Volume")), by_name(longhorn_ref("Node"))
    copies, persistent = defaultdict(list), defaultdict(list)
    for replica in api.list(longhorn_ref("Replica")):
        if dig(replica, "spec.nodeID") and not dig(replica, "metadata.deletionTimestamp"):
            copies[replica["spec"]["volumeName"]].append(copy_of(replica))
    for persistent_volume in api.list(Ref("v1", "PersistentVolume")):
        if dig(persistent_volume, "spec.csi.driver") == DRIVER:
            persistent[persistent_volume["spec"]["csi"]["volumeHandle"]].append(persistent_volume)
    asked = in_parallel(
        lambda node: _holder(access.talosctl, node, longhorn_nodes.get(node.name)),
        access.wanted.nodes,
    )
    holders = dict.fromkeys(Nodes(api).every(), Holder(fault="is not in the stack file"))
    holders |= {node.name: holder for node, holder in asked.items()}
    claims = api.list(Ref("v1", "PersistentVolumeClaim"))
    bound = (Ref.of(claim) for claim in claims if dig(claim, "spec.volumeName"))
    return Remains(
        volumes,
        dict(copies),
        dict(persistent),
        holders,
        tuple(sorted(longhorn_nodes.keys() - holders.keys())),
        backups,
        bucket_fault,
        longhorn_replacement.unfinished(api),
        frozenset(f"{claim.namespace}/{claim.name}" for claim in bound),
        by_name(Ref("storage.k8s.io/v1", "StorageClass")),
    )


def copy_of(replica: Document) -> Copy:
    spec = replica["spec"]
    return Copy(
        Ref.of(replica).name,
        spec.get("nodeID", ""),
        spec.get("diskID", ""),
        spec.get("dataDirectoryName", ""),
        bool(spec.get("healthyAt")),
        moment(replica, "spec.failedAt"),
    )


def _holder(talosctl: Talosctl, node: NodeState, longhorn_node: Document | None) -> Holder:
    paths = {mount_path(_USE): ""} if _USE in node.volumes else {}
    raw = []
    for name, disk in dig(longhorn_node, "spec.disks", {}).items():
        identity = dig(longhorn_node, ("status", "diskStatus", name, "diskUUID"), "")
        if disk.get("diskType") != "block":
            paths[disk["path"].rstrip("/")] = identity
        else:
            is_other = longhorn.is_another_disk(longhorn_node, name)
            raw.append(Disk(disk["path"], "" if is_other else identity, identity, None))
    try:
        if _USE in node.volumes and (
            fault := fault_in(talosctl.get(node.address, "volumestatuses"), _USE)
        ):
            return Holder(fault=f"has not mounted disks.{_USE} ({fault})")
        return Holder((*(_disk(talosctl, node, *path) for path in paths.items()), *raw))
    except CallFailed as failure:
        return Holder(fault=f"does not answer ({failure})")


def _disk(talosctl: Talosctl, node: NodeState, path: str, known_as: str) -> Disk:
    def output(*arguments: str) -> str:
        try:
            return talosctl.run(node.address, *arguments).stdout
        except NoSuchFile:
            return ""

    identity = json.loads(output("read", f"{path}/longhorn-disk.cfg") or "{}").get("diskUUID", "")
    names = frozenset(file_names(output("list", f"{path}/replicas")))
    return Disk(path, identity, known_as, names - {"."})
