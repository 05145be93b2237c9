"""Longhorn's node and volume controllers, with their default settings.

A volume with `spec.nodeID` is wanted there. The stand-in makes one, `example`, which any node
may attach, and serves any other.
"""

import json
from dataclasses import dataclass
from itertools import count

from talos_stack.documents import Document, dig
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane, timestamp
from talos_stack.rehearsal.kubernetes.releases import Release
from talos_stack.rehearsal.kubernetes.storage import longhorn_webhooks
from talos_stack.rehearsal.kubernetes.storage.disks import Disks
from talos_stack.rehearsal.talos.machine import Machine

_HAS_DISK = "node.longhorn.io/create-default-disk"
_DISKS = "node.longhorn.io/default-disks-config"
_PATH, _LABEL = "/var/mnt/longhorn", "u-longhorn"


@dataclass(eq=False)
class _Replica:
    name: str
    volume: str
    node: str
    machine: Machine
    boot_id: str
    disk: str
    """The ID of the file system that it lies on."""
    has_data: bool
    has_failed: bool = False
    shown: Document | None = None

    @property
    def is_healthy(self) -> bool:
        return self.has_data and not self.has_failed


@dataclass(frozen=True)
class _Node:
    is_evicting: bool
    takes_replicas: bool
    disk: str


class Longhorn:
    def __init__(self, control_plane: ControlPlane, disks: Disks) -> None:
        self._control_plane, self.disks = control_plane, disks
        self._namespace = ""
        self._replicas: list[_Replica] = []
        self._written: set[str] = set()
        """The volumes that have had data."""
        self._numbers = count(1)
        self.unfit_versions = {"v1.13.8"}
        """The versions of Talos under which iSCSI fails, so that no volume attaches."""

    @property
    def holders(self) -> set[str]:
        return {one.node for one in self._replicas}

    def copies(self, volume: str = "example") -> list[str]:
        """The nodes that really have its data."""
        own = (one for one in self._replicas if one.volume == volume and one.is_healthy)
        return sorted(one.node for one in own if self._serves(one))

    def _exists(self, replica: _Replica) -> bool:
        return self.disks.exists(replica.machine) and replica.disk == _file_system(replica.machine)

    def _serves(self, replica: _Replica) -> bool:
        return self._exists(replica) and self.disks.serves(replica.machine)

    def reconcile(self, release: Release | None) -> None:
        if release is None:
            self._uninstall()
            return
        if not self._namespace:
            self._install(release)
        nodes = self._reconcile_nodes()
        listed = {Ref.of(one).name for one in self._every("Replica")}
        self._replicas = [one for one in self._replicas if one.name in listed or not one.shown]
        volumes = self._every("Volume")
        for volume in volumes:
            self._reconcile_volume(volume, nodes)
        names = {Ref.of(one).name for one in volumes}
        for orphan in [one for one in self._replicas if one.volume not in names]:
            self._delete(orphan)

    def _install(self, release: Release) -> None:
        api = self._control_plane.api
        for policy in longhorn_webhooks.policies():
            api.apply(policy, "longhorn")
        copies = int(dig(release.values, "persistence.defaultClassReplicaCount", 3))
        ref = self._ref("Volume", "example")._replace(namespace=release.namespace)
        api.apply(manifest(ref, spec={"numberOfReplicas": copies, "nodeID": "any"}), "longhorn")
        self._namespace = release.namespace

    def _uninstall(self) -> None:
        if not self._namespace:
            return
        for policy in longhorn_webhooks.policies():
            self._control_plane.api.delete(Ref.of(policy))
        for kind in ("Volume", "Replica", "Node"):
            for one in self._every(kind):
                self._control_plane.api.delete(Ref.of(one))
        self._namespace, self._replicas, self._written = "", [], set()

    def _reconcile_nodes(self) -> dict[str, _Node]:
        api = self._control_plane.api
        kubernetes = {Ref.of(one).name: one for one in api.list(Ref("v1", "Node"))}
        own = {Ref.of(one).name: one for one in self._every("Node")}
        for name in kubernetes.keys() - own.keys():
            spec = {"name": name, "allowScheduling": True, "evictionRequested": False}
            own[name] = api.apply(manifest(self._ref("Node", name), spec=spec), "longhorn")
        machines = self.disks.machines()
        return {n: self._reconcile_node(own[n], kubernetes.get(n), machines.get(n)) for n in own}

    def _reconcile_node(
        self, own: Document, kubernetes: Document | None, machine: Machine | None
    ) -> _Node:
        ref, spec = Ref.of(own), own["spec"]
        is_ready = bool(kubernetes and machine and machine.works)
        reason = (
            "" if is_ready else "KubernetesNodeNotReady" if kubernetes else "KubernetesNodeGone"
        )
        condition = {"type": "Ready", "status": str(is_ready), "reason": reason}
        has_disk = bool(kubernetes and machine and _has_disk(kubernetes, machine))
        if has_disk and not spec.get("disks"):
            spec["disks"] = {"default": {"path": _PATH, "allowScheduling": True}}
            self._control_plane.api.patch(ref, {"spec": {"disks": spec["disks"]}})
        shown = dig(own, "status.diskStatus", {})
        found = _file_system(machine) if machine and is_ready and has_disk else ""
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
        return _Node(is_ready and spec["evictionRequested"], has_room and is_open, found)

    def _disk_status(self, node: str, shown: Document | None, found: str) -> Document:
        """Longhorn keeps the ID that it first found at a disk's path, and accepts no other."""
        known = dig(shown, "diskUUID") or found
        reason = "NoDiskInfo" if not found else "DiskFilesystemChanged" if found != known else ""
        here = (one for one in self._replicas if (one.node, one.disk) == (node, known))
        return {
            "diskUUID": known,
            "conditions": [{"type": "Ready", "status": str(not reason), "reason": reason}],
            "scheduledReplica": {replica.name: 1 for replica in here},
        }

    def _attaches(self, node: str) -> bool:
        machines = self.disks.machines()
        asked = [machines[node]] if node in machines else machines.values()
        return any(one.works and one.image.version not in self.unfit_versions for one in asked)

    def _reconcile_volume(self, volume: Document, nodes: dict[str, _Node]) -> None:
        name, wanted = Ref.of(volume).name, volume["spec"]["numberOfReplicas"]
        evicting = {node for node, one in nodes.items() if one.is_evicting}
        evicted = [one for one in self._of(name) if one.node in evicting]
        # A detached volume is attached for as long as an eviction needs it.
        target = volume["spec"].get("nodeID")
        is_attached = bool(evicted or (target and self._attaches(target)))
        if is_attached:
            self._notice_failures(name)
        if is_attached or name not in self._written:
            self._replenish(name, wanted, nodes, evicted)
        healthy = [one for one in self._of(name) if one.is_healthy]
        if len(healthy) >= wanted:
            spent = [one for one in self._of(name) if one.has_failed]
            for replica in (
                *spent,
                *[one for one in evicted if one in healthy][: len(healthy) - wanted],
            ):
                self._delete(replica)

        replicas = self._of(name)
        healthy = [one for one in replicas if one.is_healthy]
        kept = (one.has_data and self._exists(one) for one in replicas)
        if name in self._written and not any(kept):
            self.disks.lose(f"Longhorn volume {name}", "its last replica is gone")
        for replica in replicas:
            self._show(replica, [one for one in healthy if one not in evicted] == [replica])
        robustness = "healthy" if len(healthy) >= wanted else "degraded"
        robustness = "faulted" if not healthy else robustness if is_attached else "unknown"
        state = "attached" if is_attached else "attaching" if target else "detached"
        status = {"robustness": robustness, "state": state}
        if name in self._written and not status.items() <= volume.get("status", {}).items():
            self._control_plane.set_status(Ref.of(volume), status)

    def _notice_failures(self, volume: str) -> None:
        for one in self._of(volume):
            if not self._serves(one) or one.machine.boot_id != one.boot_id:
                one.has_failed = True

    def _replenish(
        self, volume: str, wanted: int, nodes: dict[str, _Node], evicted: list[_Replica]
    ) -> None:
        replicas, is_new = self._of(volume), volume not in self._written
        has_source = any(one.is_healthy for one in replicas)
        for one in replicas:
            # With no source, a failed replica that has come back is salvaged.
            is_usable = self._serves(one) and (has_source or one.has_data)
            if not one.is_healthy and is_usable and self.disks.has_copied(one, one.node):
                one.has_data, one.has_failed, one.boot_id = True, False, one.machine.boot_id
        # A failed replica holds its place while its node may return. Longhorn waits 10 minutes.
        counted = [one for one in replicas if one not in evicted and self.disks.exists(one.machine)]
        taken = {one.node for one in replicas if self.disks.exists(one.machine)}
        free = sorted(
            name for name, one in nodes.items() if one.takes_replicas and name not in taken
        )
        for node in free[: max(0, wanted - len(counted))] if has_source or is_new else ():
            if machine := self.disks.machines().get(node):
                name = f"{volume}-r-{next(self._numbers)}"
                self._replicas.append(
                    _Replica(name, volume, node, machine, machine.boot_id, nodes[node].disk, is_new)
                )
                self._written.add(volume)

    def _show(self, replica: _Replica, is_last: bool) -> None:
        labels = {"longhornvolume": replica.volume, "longhornnode": replica.node}
        labels[longhorn_webhooks.LAST_COPY] = str(is_last).lower()
        before = dig(replica.shown, "spec", {})
        spec = {
            "volumeName": replica.volume,
            "nodeID": replica.node,
            "diskID": replica.disk,
            "active": True,
            "healthyAt": (before.get("healthyAt") or timestamp()) if replica.has_data else "",
            "failedAt": (before.get("failedAt") or timestamp()) if replica.has_failed else "",
        }
        wanted = manifest(self._ref("Replica", replica.name), labels=labels, spec=spec)
        if replica.shown is None:
            self._control_plane.api.apply(wanted, "longhorn")
        elif wanted != replica.shown:
            # A patch, so that a replica that was just deleted is not made again.
            self._control_plane.api.patch(Ref.of(wanted), wanted)
        replica.shown = wanted

    def _delete(self, replica: _Replica) -> None:
        self._show(replica, is_last=False)
        self._control_plane.api.delete(self._ref("Replica", replica.name))
        self._replicas.remove(replica)
        self.disks.steps.record("replica-deleted", replica.node, replica.volume)

    def _of(self, volume: str) -> list[_Replica]:
        return [one for one in self._replicas if one.volume == volume]

    def _every(self, kind: str) -> list[Document]:
        return self._control_plane.api.list(self._ref(kind))

    def _ref(self, kind: str, name: str = "") -> Ref:
        return Ref("longhorn.io/v1beta2", kind, name, self._namespace)


def _file_system(machine: Machine) -> str:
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
