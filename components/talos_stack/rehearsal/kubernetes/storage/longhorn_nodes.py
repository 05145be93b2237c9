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
        """`replicas` names those that are recorded on a node's disk."""
        self._control_plane, self._disks, self._replicas = control_plane, disks, replicas
        self._on_system_disks: dict[str, dict[str, bytes]] = {}

    def files(self, machine: Machine) -> dict[str, bytes]:
        """Those below Longhorn's path."""
        if partition := machine.provision().partitions.get(_LABEL):
            return partition.files
        return self._on_system_disks.setdefault(file_system(machine), {})

    def reconcile(self, namespace: str) -> dict[str, Node]:
        api, kind = self._control_plane.api, Ref("longhorn.io/v1beta2", "Node", "", namespace)
        kubernetes = {Ref.of(one).name: one for one in api.list(Ref("v1", "Node"))}
        own = {Ref.of(one).name: one for one in api.list(kind)}
        for name in kubernetes.keys() - own.keys():
            spec = {"name": name, "allowScheduling": True, "evictionRequested": False}
            own[name] = api.apply(manifest(kind._replace(name=name), spec=spec), "longhorn")
        machines = self._disks.machines()
        return {n: self._reconcile_node(own[n], kubernetes.get(n), machines.get(n)) for n in own}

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
        found = file_system(machine) if machine and is_ready and has_disk else ""
        if machine and found:
            self.files(machine)["longhorn-disk.cfg"] = json.dumps({"diskUUID": found}).encode()
        disks = {
            name: self._disk_status(ref.name, shown.get(name), found)
            for name in spec.get("disks", ())
        }
        if (dig(own, "status.conditions"), shown) != ([condition], disks):
            changes: Document = dict.fromkeys(shown)
            for name, disk in disks.items():
                gone = dict.fromkeys(dig(shown, (name, "scheduledReplica"), ()))
                changes[name] = disk | {"scheduledReplica": gone | disk["scheduledReplica"]}
            self._control_plane.set_status(ref, {"conditions": [condition], "diskStatus": changes})
        usable = (name for name, disk in disks.items() if found and disk["diskUUID"] == found)
        has_room = any(spec["disks"][name]["allowScheduling"] for name in usable)
        is_open = spec["allowScheduling"] and not dig(kubernetes, "spec.unschedulable")
        # Nothing is evicted from a node that is down.
        return Node(is_ready and spec["evictionRequested"], has_room and is_open, found)

    def _disk_status(self, node: str, shown: Document | None, found: str) -> Document:
        """Longhorn keeps the ID that it first found at a disk's path, and accepts no other."""
        known = dig(shown, "diskUUID") or found
        reason = "NoDiskInfo" if not found else "DiskFilesystemChanged" if found != known else ""
        return {
            "diskUUID": known,
            "conditions": [{"type": "Ready", "status": str(not reason), "reason": reason}],
            "scheduledReplica": dict.fromkeys(self._replicas(node, known), 1),
        }


def file_system(machine: Machine) -> str:
    """The ID of what lies at Longhorn's path. It is empty while a disk that has gone is mounted."""
    volumes = machine.provision()
    if partition := volumes.partitions.get(_LABEL):
        return partition.uuid
    return "" if _LABEL in volumes.vanished else f"system-{id(machine)}"


def _has_disk(node: Document, machine: Machine) -> bool:
    """For `true`, Longhorn makes its folder wherever that lands. For `config`, it must exist."""
    label = dig(node, ("metadata", "labels", _HAS_DISK))
    if label != "config" or not machine.configuration:
        return bool(label == "true")
    # Talos makes the source of each of the kubelet's mounts.
    made = {one["source"] for one in machine.config.get("machine.kubelet.extraMounts", ())}
    disks = json.loads(dig(node, ("metadata", "annotations", _DISKS), "[]"))
    paths = [one["path"] for one in disks if one.get("allowScheduling")]
    volumes = machine.provision()
    return any(one in made or volumes.is_ready(one.replace("/var/mnt/", "u-")) for one in paths)
