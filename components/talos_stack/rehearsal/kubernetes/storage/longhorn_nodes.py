"""Longhorn's node controller, and the file system that it finds on each machine."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane
from talos_stack.rehearsal.kubernetes.storage.disks import Disks
from talos_stack.rehearsal.talos.machine import Machine

_HAS_DISK = "node.longhorn.io/create-default-disk"
_DISKS = "node.longhorn.io/default-disks-config"
PATH, _LABEL = "/var/mnt/longhorn", "u-longhorn"


@dataclass(frozen=True)
class Node:
    is_evicting: bool
    takes_replicas: bool
    disk: str


class Nodes:
    def __init__(
        self, control_plane: ControlPlane, disks: Disks, replicas: Callable[[str, str], list[str]]
    ) -> None:
        """`replicas` returns the names of the replicas that are recorded on a node's disk."""
        self._control_plane, self._disks, self._replicas = control_plane, disks, replicas
        self._on_system_disks: dict[str, dict[str, bytes]] = {}

    def files(self, machine: Machine) -> dict[str, bytes]:
        """The machine's files under Longhorn's data path."""
        if partition := machine.provision().partitions.get(_LABEL):
            return partition.files
        return self._on_system_disks.setdefault(file_system(machine), {})

    def reconcile(self, namespace: str) -> dict[str, Node]:
        api, kind = self._control_plane.api, Ref("longhorn.io/v1beta2", "Node", "", namespace)
        kubernetes = {Ref.of(node).name: node for node in api.list(Ref("v1", "Node"))}
        own = {Ref.of(node).name: node for node in api.list(kind)}
        for name in kubernetes.keys() - own.keys():
            spec = {"name": name, "allowScheduling": True, "evictionRequested": False}
            own[name] = api.apply(manifest(kind._replace(name=name), spec=spec), "longhorn")
        machines = self._disks.machines()
        return {
            name: self._reconcile_node(own[name], kubernetes.get(name), machines.get(name))
            for name in own
        }

    def _reconcile_node(
        self, own: Document, kubernetes: Document | None, machine: Machine | None
    ) -> Node:
        ref, spec = Ref.of(own), own["spec"]
        is_ready = bool(kubernetes and machine and machine.works)
        reason = (
            "" if is_ready else "KubernetesNodeNotReady" if kubernetes else "KubernetesNodeGone"
        )
        condition = {"type": "Ready", "status": str(is_ready), "reason": reason}
        has_disk = bool(kubernetes and machine and _has_disk(kubernetes, machine))
        if has_disk and not spec.get("disks"):
            spec["disks"] = {"default": {"path": PATH, "allowScheduling": True}}
            self._control_plane.api.patch(ref, {"spec": {"disks": spec["disks"]}})
        shown = dig(own, "status.diskStatus", {})
        current_id = file_system(machine) if machine and is_ready and has_disk else ""
        if machine and current_id:
            self.files(machine)["longhorn-disk.cfg"] = json.dumps({"diskUUID": current_id}).encode()
        disks = {
            name: self._disk_status(ref.name, shown.get(name), current_id)
            for name in spec.get("disks", ())
        }
        if (dig(own, "status.conditions"), shown) != ([condition], disks):
            changes: Document = dict.fromkeys(shown)
            for name, disk in disks.items():
                gone = dict.fromkeys(dig(shown, (name, "scheduledReplica"), ()))
                changes[name] = disk | {"scheduledReplica": gone | disk["scheduledReplica"]}
            self._control_plane.set_status(ref, {"conditions": [condition], "diskStatus": changes})
        usable = (
            name for name, disk in disks.items() if current_id and disk["diskUUID"] == current_id
        )
        has_room = any(spec["disks"][name]["allowScheduling"] for name in usable)
        is_open = spec["allowScheduling"] and not dig(kubernetes, "spec.unschedulable")
        # Nothing is evicted from a node that is down.
        return Node(is_ready and spec["evictionRequested"], has_room and is_open, current_id)

    def _disk_status(self, node: str, shown: Document | None, current_id: str) -> Document:
        """Longhorn keeps the ID that it first found at a disk's path, and accepts no other."""
        recorded_id = dig(shown, "diskUUID") or current_id
        reason = (
            "NoDiskInfo"
            if not current_id
            else "DiskFilesystemChanged"
            if current_id != recorded_id
            else ""
        )
        return {
            "diskUUID": recorded_id,
            "conditions": [{"type": "Ready", "status": str(not reason), "reason": reason}],
            "scheduledReplica": dict.fromkeys(self._replicas(node, recorded_id), 1),
        }


def file_system(machine: Machine) -> str:
    """The ID of the file system at Longhorn's path, or "" while a removed disk is mounted."""
    volumes = machine.provision()
    if partition := volumes.partitions.get(_LABEL):
        return partition.uuid
    return "" if _LABEL in volumes.vanished else f"system-{id(machine)}"


def _has_disk(node: Document, machine: Machine) -> bool:
    """With the label `true`, Longhorn creates its folder. With `config`, the path must exist."""
    label = dig(node, ("metadata", "labels", _HAS_DISK))
    if label != "config" or not machine.configuration:
        return bool(label == "true")
    # Talos makes the source of each of the kubelet's mounts.
    made = {mount["source"] for mount in machine.config.get("machine.kubelet.extraMounts", ())}
    disks = json.loads(dig(node, ("metadata", "annotations", _DISKS), "[]"))
    paths = [disk["path"] for disk in disks if disk.get("allowScheduling")]
    volumes = machine.provision()
    return any(path in made or volumes.is_ready(path.replace("/var/mnt/", "u-")) for path in paths)
