"""Where Longhorn keeps each volume's copies, and moving them off a node.

Every function may be called again after an interruption, and raises `NotYet` while unfinished.
"""

import hashlib
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from talos_stack.clients.kubernetes.api import KubernetesApi, NotFound, Refused, TryLater
from talos_stack.clients.kubernetes.nodes import Nodes, readiness
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.common.namespaces import LONGHORN_NAMESPACE
from talos_stack.common.waiting import NotYet

# This annotation of Longhorn's Node marks the eviction as ours, and holds what undoes it.
_MARK = "talos-stack/evicting"
_CHANGED = "DiskFilesystemChanged"


@dataclass(frozen=True)
class Volume:
    name: str
    wanted_copies: int
    nodes: frozenset[str]
    """Every node with a replica, healthy or not."""
    healthy_on: frozenset[str]
    robustness: str
    """A detached volume is `unknown`, however few of its copies are left."""
    attaching_to: frozenset[str] = frozenset()
    """The nodes that have asked to attach the volume, and do not have it yet."""
    awaits_its_pod: bool = False
    """Whether the volume is detached while a pod that needs it has not started."""


def volumes(api: KubernetesApi) -> tuple[Volume, ...]:
    if not (documents := api.every(longhorn_ref("Volume"))):
        return ()
    # A detached volume's replica still looks healthy after its node or its disk has died.
    nodes = Nodes(api).every()
    ready = {name for name, node in nodes.items() if readiness(node).get("status") == "True"}
    failed_disks = {
        status.get("diskUUID")
        for holder in api.every(longhorn_ref("Node"))
        for disk, status in dig(holder, "status.diskStatus", {}).items()
        if _readiness(holder, disk).get("status") == "False"
    }
    placed, healthy = defaultdict(set), defaultdict(set)
    for replica in api.every(longhorn_ref("Replica")):
        if node := dig(replica, "spec.nodeID"):
            placed[replica["spec"]["volumeName"]].add(node)
            is_readable = node in ready and dig(replica, "spec.diskID", "") not in failed_disks
            if is_readable and _is_healthy(replica):
                healthy[replica["spec"]["volumeName"]].add(node)
    asked = {
        _name(attachment): attachment for attachment in api.every(longhorn_ref("VolumeAttachment"))
    }
    return tuple(
        Volume(
            name := _name(volume),
            dig(volume, "spec.numberOfReplicas", 1),
            frozenset(placed[name]),
            frozenset(healthy[name]),
            dig(volume, "status.robustness") or "unknown",
            _attaching_to(volume, asked.get(name)),
            _awaits_its_pod(volume),
        )
        for volume in documents
        if not _is_being_deleted(volume)
    )


def _attaching_to(volume: Document, attachment: Document | None) -> frozenset[str]:
    """A volume that fails to attach is detached and tried again, but a pod's ticket stays."""
    if dig(volume, "status.state") == "attached":
        return frozenset()
    tickets = dig(attachment, "spec.attachmentTickets", {}).values()
    nodes = {ticket.get("nodeID") for ticket in tickets if ticket.get("type") == "csi-attacher"}
    return frozenset(filter(None, (*nodes, dig(volume, "spec.nodeID"))))


def _awaits_its_pod(volume: Document) -> bool:
    users = dig(volume, "status.kubernetesStatus", {})
    # With `lastPodRefAt`, the list is of pods that are gone.
    pods = () if users.get("lastPodRefAt") else users.get("workloadsStatus") or ()
    is_pending = any(pod.get("podStatus") == "Pending" for pod in pods)
    return is_pending and dig(volume, "status.state") != "attached"


def disk_faults(api: KubernetesApi, path: str) -> tuple[frozenset[str], frozenset[str]]:
    """The nodes with a new file system at this path, and those whose disk there is unusable."""
    conditions = [
        (_name(holder), _readiness(holder, disk))
        for holder in api.every(longhorn_ref("Node"))
        for disk in _disks(holder, path)
    ]
    return (
        frozenset(name for name, ready in conditions if ready.get("reason") == _CHANGED),
        frozenset(name for name, ready in conditions if ready.get("status") == "False"),
    )


def give_up_disk(api: KubernetesApi, node: str, path: str) -> None:
    """Deletes the copies on a disk that is gone. Each volume must have one elsewhere."""
    holder = api.find(longhorn_ref("Node", node))
    disk_ids = {
        dig(holder, ("status", "diskStatus", disk, "diskUUID")) for disk in _disks(holder, path)
    }
    for replica in _on_node(api, "Replica", node):
        if dig(replica, "spec.diskID") in disk_ids:
            api.delete(Ref.of(replica))


def use_new_disk(api: KubernetesApi, node: str, path: str) -> None:
    """Adds the disk anew, since Longhorn knows a disk by an ID in its file system."""
    holder = api.find(longhorn_ref("Node", node))
    for name, disk in _disks(holder, path).items():
        condition = _readiness(holder, name)
        if condition.get("reason") == _CHANGED:
            old = dig(holder, ("status", "diskStatus", name, "diskUUID"), name)
            new = f"disk-{hashlib.sha256(old.encode()).hexdigest()[:12]}"
            # Longhorn removes only a disk that takes no new copies, and has none left.
            changes: Document = {name: {"allowScheduling": False}}
            if not disk.get("allowScheduling"):
                changes = {name: None, new: disk | {"allowScheduling": True}}
            try:
                api.patch(longhorn_ref("Node", node), {"spec": {"disks": changes}})
            except Refused as refusal:
                raise NotYet(str(refusal)) from None
        if condition.get("status") != "True":
            raise NotYet(condition.get("message") or f"Longhorn has not looked at {path} yet")


def is_another_disk(holder: Document | None, disk: str) -> bool:
    return _readiness(holder, disk).get("reason") == _CHANGED


def check_noticed_new_disk(api: KubernetesApi, node: str, old_id: str) -> None:
    """After a restore of etcd, a disk that is gone looks ready until its node has reported."""
    holder = api.find(longhorn_ref("Node", node))
    for disk, status in dig(holder, "status.diskStatus", {}).items():
        if status.get("diskUUID") == old_id and not is_another_disk(holder, disk):
            raise NotYet(f"Longhorn has not yet seen that {node} has another disk")


def drop_lost_replica(api: KubernetesApi, name: str) -> None:
    """Marks the replica as failed first, since Longhorn keeps the last one that looks healthy."""
    ref, now = longhorn_ref("Replica", name), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    with suppress(NotFound):
        api.patch(ref, {"spec": {"failedAt": now, "lastFailedAt": now}})
    try:
        api.delete(ref)
    except Refused as refusal:
        raise NotYet(str(refusal)) from None


def _disks(holder: Document | None, path: str) -> dict[str, Document]:
    disks = dig(holder, "spec.disks", {}).items()
    return {name: disk for name, disk in disks if disk.get("path", "").rstrip("/") == path}


def _readiness(holder: Document | None, disk: str) -> Document:
    conditions = dig(holder, ("status", "diskStatus", disk, "conditions"), ())
    return next((condition for condition in conditions if condition["type"] == "Ready"), {})


def evicting(api: KubernetesApi) -> frozenset[str]:
    """The nodes whose eviction we requested, and not someone in Longhorn's dashboard."""
    return frozenset(
        _name(holder) for holder in api.every(longhorn_ref("Node")) if _mark_of(holder)
    )


def evict(api: KubernetesApi, node: str, most_copies: int | None, is_alive: bool) -> None:
    """For a dead node, the caller has checked that each volume has a copy elsewhere."""
    if (holder := api.find(longhorn_ref("Node", node))) is None:
        return
    here = [volume for volume in volumes(api) if node in volume.nodes]
    too_many = {
        volume.name: volume.wanted_copies
        for volume in here
        if most_copies is not None and volume.wanted_copies > most_copies
    }
    mark = _mark_of(holder) or {"allowScheduling": dig(holder, "spec.allowScheduling", False)}
    mark["copies"] = too_many | mark.get("copies", {})
    # Eviction is requested first, so that a lower count drops this node's copy and no other.
    if mark != _mark_of(holder) or not dig(holder, "spec.evictionRequested"):
        _change(api, node, mark, allowScheduling=False, evictionRequested=True)
    for name in too_many:
        set_copies(api, name, most_copies)

    left = _on_node(api, "Replica", node)
    if not is_alive:
        # Longhorn evicts nothing from a node that is down.
        for replica in left:
            api.delete(Ref.of(replica))
    elif left:
        names = sorted({replica["spec"]["volumeName"] for replica in left})
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        raise NotYet(f"{node} still has a copy of the Longhorn volume {names[0]}{others}")


def cancel_eviction(api: KubernetesApi, node: str) -> None:
    if mark := _mark_of(api.find(longhorn_ref("Node", node))):
        for name, copies in mark["copies"].items():
            set_copies(api, name, copies)
        _change(api, node, None, allowScheduling=mark["allowScheduling"], evictionRequested=False)


def forget(api: KubernetesApi, node: str) -> None:
    """Deletes Longhorn's record of a node, once Kubernetes's Node is gone."""
    if (holder := api.find(longhorn_ref("Node", node))) is None:
        return
    if _on_node(api, "Replica", node) or _on_node(api, "Engine", node):
        # Longhorn refuses to delete it. A later machine of this name must not be evicted.
        if mark := _mark_of(holder):
            scheduling = mark["allowScheduling"]
            _change(api, node, None, allowScheduling=scheduling, evictionRequested=False)
        return
    if dig(holder, "spec.allowScheduling"):
        _change(api, node, _mark_of(holder), allowScheduling=False)
    try:
        api.delete(Ref.of(holder))
    except Refused as refusal:
        raise NotYet(f"Longhorn has not yet seen {node} go ({refusal})") from None


def _change(api: KubernetesApi, node: str, mark: Document | None, **spec: bool) -> None:
    annotations = {_MARK: json.dumps(mark) if mark else None}
    try:
        api.patch(
            longhorn_ref("Node", node), {"metadata": {"annotations": annotations}, "spec": spec}
        )
    except NotFound:
        return
    except TryLater as refusal:
        raise NotYet(str(refusal)) from None


def set_copies(api: KubernetesApi, volume: str, copies: int | None) -> None:
    with suppress(NotFound):
        api.patch(longhorn_ref("Volume", volume), {"spec": {"numberOfReplicas": copies}})


def _is_healthy(replica: Document) -> bool:
    spec = replica["spec"]
    is_whole = spec.get("healthyAt") and not spec.get("failedAt")
    return bool(is_whole and spec.get("active")) and not _is_being_deleted(replica)


def _is_being_deleted(document: Document) -> bool:
    return "deletionTimestamp" in document["metadata"]


def _mark_of(holder: Document | None) -> Document | None:
    mark: Document | None = json.loads(dig(holder, ("metadata", "annotations", _MARK), "null"))
    return mark


def _on_node(api: KubernetesApi, kind: str, node: str) -> list[Document]:
    here = (
        document
        for document in api.every(longhorn_ref(kind))
        if dig(document, "spec.nodeID") == node
    )
    return [document for document in here if not _is_being_deleted(document)]


def _name(document: Document) -> str:
    return Ref.of(document).name


def longhorn_ref(kind: str, name: str = "") -> Ref:
    return Ref("longhorn.io/v1beta2", kind, name, LONGHORN_NAMESPACE)
