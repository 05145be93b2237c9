"""Longhorn in memory, after a restore of etcd, behind the calls that the product makes.

It follows longhorn-manager 1.12.1. Its controllers take one turn after every write.
"""

import json
from copy import deepcopy
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

from talos_stack.clients.kubernetes.api import NotFound, Refused
from talos_stack.clients.talos.errors import CallFailed, failure_of
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.waiting import NotYet
from talos_stack.lifecycle.state import ClusterState, NodeState, Store
from talos_stack.lifecycle.storage.base import Access, Loss
from talos_stack.lifecycle.storage.longhorn import LonghornStorage
from talos_stack.settings.values import Version

PATH, BUCKET = "/var/mnt/longhorn", "s3://volumes@here/"
BEFORE, SNAPSHOT, AFTER, NOW = (f"2026-03-0{day}T03:00:00Z" for day in (1, 2, 3, 4))


class Killed(BaseException):
    pass


def own(kind, name=""):
    return Ref("longhorn.io/v1beta2", kind, name, "longhorn-system")


def claim_ref(name):
    return Ref("v1", "PersistentVolumeClaim", name, "app")


def merged(document, changes):
    result = dict(document) if isinstance(document, dict) else {}
    for key, value in changes.items():
        result[key] = merged(result.get(key), value) if isinstance(value, dict) else value
    return {key: value for key, value in result.items() if value is not None}


class World:
    def __init__(self, names=("w1", "w2", "w3"), store=Store(3)):  # noqa: B008
        self.objects, self.bucket, self.numbers = {}, {}, count()
        self.names, self.store, self.silent, self.rebuilt = list(names), store, set(), set()
        self.disks = {name: (f"{name}-old", {}) for name in names}
        """By node, the disk's ID and the content of each replica's folder."""
        self.offered, self.writes_left, self.is_reachable = {}, None, True
        self.first_names = list(names)
        self.put(Ref("apiextensions.k8s.io/v1", "CustomResourceDefinition", "volumes.longhorn.io"))
        self.put(Ref("storage.k8s.io/v1", "StorageClass", "longhorn"), parameters={"fsType": "xfs"})
        status = {"available": True, "lastSyncedAt": SNAPSHOT}
        self.put(own("BackupTarget", "default"), spec={"backupTargetURL": BUCKET}, status=status)
        for name in names:
            self.put(Ref("v1", "Node", name))
            disks = {"first": {"path": PATH, "allowScheduling": True}}
            self.put(own("Node", name), spec={"allowScheduling": True, "disks": disks})
        self.settle()

    # What happened before the restore.

    def put(self, ref, **fields):
        self.objects[ref] = manifest(ref, **fields)
        self.objects[ref]["metadata"]["uid"] = f"uid-{next(self.numbers)}"
        return self.objects[ref]

    def claim(self, name, nodes, **spec):
        volume = f"pvc-{name}"
        uid = self.put(claim_ref(name), spec={"volumeName": volume})["metadata"]["uid"]
        bound = {"namespace": "app", "name": name, "uid": uid}
        csi = {"driver": "driver.longhorn.io", "volumeHandle": volume}
        persistent = {"claimRef": bound, "csi": csi, "persistentVolumeReclaimPolicy": "Delete"}
        self.put(Ref("v1", "PersistentVolume", volume), spec=persistent)
        source = {"source": {"persistentVolumeName": volume}}
        self.put(Ref("storage.k8s.io/v1", "VolumeAttachment", name), spec=source)
        spec = {"numberOfReplicas": len(nodes), "size": "100", "nodeID": nodes[0]} | spec
        labels = {"recurring-job-group.longhorn.io/nightly": "enabled"}
        self.put(own("Volume", volume), labels=labels, spec=spec)
        for node in nodes:
            self.add_replica(volume, node, f"live {name}")
        self.settle()

    def add_replica(self, volume, node, content):
        folder = f"{volume}-{next(self.numbers):08}"
        self.disks[node][1][folder] = content
        spec = {"volumeName": volume, "nodeID": node, "diskID": self.disks[node][0]}
        spec |= {"dataDirectoryName": folder, "healthyAt": BEFORE}
        return self.put(own("Replica", f"r-{folder}"), spec=spec)

    def back_up(self, claim, at, volume=None, **labels):
        users = json.dumps({"namespace": "app", "pvcName": claim})
        labels |= {"KubernetesStatus": users}
        self.bucket[volume or f"pvc-{claim}"] = at, f"{claim} at {at}", labels

    def wipe(self, *names):
        self.rebuilt.update(names)
        self.disks |= {name: (f"{name}-new", {}) for name in names}

    def remove(self, name):
        self.names.remove(name)
        del self.objects[Ref("v1", "Node", name)], self.disks[name]

    # The product's side.

    @property
    def loss(self):
        kinds = {"longhorn.io/volumes": "Volume", "longhorn.io/replicas": "Replica"}
        snapshot = SimpleNamespace(
            taken_at=datetime.fromisoformat(SNAPSHOT).astimezone(UTC),
            digest="digest",
            nodes=self.first_names,
            custom_objects=lambda resource: self.list(own(kinds.get(resource, "BackupTarget"))),
        )
        uses = {"stores": ("longhorn",), "volumes": ("longhorn",)}
        nodes = tuple(NodeState(name, "worker", name, **uses) for name in self.names)
        version = Version.parse("v1.12.5")
        wanted = ClusterState("test", version, version, nodes, stores={"longhorn": self.store})
        return Loss(snapshot, wanted, frozenset(self.rebuilt))

    @property
    def access(self):
        ready = {"u-longhorn": {"phase": "ready"}}
        return Access(self, SimpleNamespace(get=lambda *_: ready, run=self.talos), self.loss.wanted)

    def plan(self):
        self.carry_out(LonghornStorage.preparations(self.loss))
        return self.retried(lambda: LonghornStorage.salvage(self.loss, self.access))

    def restore(self):
        salvage = self.plan()
        assert salvage.waits == ()
        self.carry_out(salvage.operations)
        return salvage.notes

    def carry_out(self, operations):
        for operation in operations:
            self.retried(lambda step=operation: LonghornStorage.carry_out(step, self.access))

    def retried(self, work):
        for _ in range(10):
            try:
                return work()
            except NotYet:
                self.settle()
        return work()

    def talos(self, address, verb, path):
        if address in self.silent:
            raise CallFailed("no route to host")
        identity, folders = self.disks[address]
        if verb == "read":
            return SimpleNamespace(stdout=json.dumps({"diskUUID": identity}))
        if not folders:
            raise failure_of(f"lstat {path}: no such file or directory")
        return SimpleNamespace(
            stdout="\n".join(["NODE   NAME", *(f"{address:7}{f}" for f in [".", *folders])])
        )

    def get(self, ref):
        return deepcopy(self.objects.get(ref))

    def list(self, ref, **_):
        return [deepcopy(found) for key, found in self.objects.items() if key[:2] == ref[:2]]

    find, every = get, list

    def path(self, ref):
        return ref

    def request(self, _, __, body):
        assert Ref.of(body) not in self.objects
        self.apply(body, "")

    def apply(self, body, _):
        uid = {"uid": f"uid-{next(self.numbers)}"}
        self.objects[Ref.of(body)] = merged(json.loads(json.dumps(body)), {"metadata": uid})
        self.wrote()

    def patch(self, ref, changes, subresource=""):
        if ref not in self.objects:
            raise NotFound(str(ref))
        for name, disk in dig(changes, "spec.disks", {}).items():
            known = dig(self.objects[ref], ("status", "diskStatus", name, "diskUUID"))
            if disk is None and self.replicas(diskID=known):
                raise Refused("remove all replicas first")
        self.objects[ref] = merged(self.objects[ref], changes)
        self.wrote()

    def delete(self, ref):
        if not (found := self.objects.get(ref)):
            return
        if ref.kind == "Replica":
            siblings = self.replicas(volumeName=found["spec"]["volumeName"], failedAt=None)
            if siblings == [found]:
                raise Refused("no other healthy replica available")
            self.drop(found)
        elif ref.kind == "Volume":
            found["metadata"]["deletionTimestamp"] = NOW
        else:
            del self.objects[ref]
        if dig(found, "spec.persistentVolumeReclaimPolicy") == "Delete":
            self.objects[own("Volume", ref.name)]["metadata"]["deletionTimestamp"] = NOW
        self.wrote()

    def wrote(self):
        if self.writes_left is not None:
            self.writes_left -= 1
            if self.writes_left < 0:
                self.writes_left = None
                raise Killed
        self.settle()

    # Longhorn's side.

    def replicas(self, **fields):
        found = self.list(own("Replica"))
        return [r for r in found if all(r["spec"].get(k) == v for k, v in fields.items())]

    def folders_of(self, replica):
        identity, folders = self.disks.get(replica["spec"]["nodeID"], ("", {}))
        return folders if identity == replica["spec"]["diskID"] else {}

    def drop(self, replica):
        self.folders_of(replica).pop(replica["spec"]["dataDirectoryName"], None)
        del self.objects[Ref.of(replica)]

    def content(self, volume):
        found = self.replicas(volumeName=volume, failedAt=None)
        contents = (self.folders_of(r).get(r["spec"]["dataDirectoryName"]) for r in found)
        return next((content for content in contents if content is not None), None)

    def settle(self):
        for ref, found in list(self.objects.items()):
            if ref in self.objects and ref[:2] == own("Node")[:2] and ref.name in self.disks:
                self.settle_node(found, self.disks[ref.name][0])
            elif ref.kind == "Volume":
                self.settle_volume(ref.name, found)
            elif ref.kind == "BackupTarget" and dig(found, "spec.syncRequestedAt"):
                self.read_bucket(found)

    def settle_node(self, node, found):
        shown = {}
        for name in node["spec"]["disks"]:
            known = dig(node, ("status", "diskStatus", name, "diskUUID"), found)
            reason = "" if known == found else "DiskFilesystemChanged"
            ready = {"type": "Ready", "status": str(not reason), "reason": reason}
            shown[name] = {"diskUUID": known, "conditions": [ready]}
        node["status"] = {"diskStatus": shown}

    def settle_volume(self, name, volume):
        status, spec = volume.setdefault("status", {}), volume["spec"]
        users, persistent = status.get("kubernetesStatus", {}), Ref("v1", "PersistentVolume", name)
        if "deletionTimestamp" in volume["metadata"]:
            for replica in self.replicas(volumeName=name):
                self.drop(replica)
            if users.get("pvName"):
                self.objects.pop(persistent, None)
            if users.get("pvcName") and not users.get("lastPVCRefAt"):
                self.objects.pop(claim_ref(users["pvcName"]), None)
            del self.objects[Ref.of(volume)]
            return
        if spec.get("fromBackup") and not status.get("restoreInitiated"):
            status |= {"restoreInitiated": True, "restoreRequired": True}
            spec["size"] = "100"
        elif not self.replicas(volumeName=name):
            source = spec.get("fromBackup", "").rpartition("=")[2]
            for node in self.usable()[: spec["numberOfReplicas"]]:
                self.add_replica(name, node, self.bucket[source][1] if source else "")
                status["restoreRequired"] = False
        if claim := dig(self.objects.get(persistent), "spec.claimRef.name"):
            status["kubernetesStatus"] = {"pvName": name, "namespace": "app", "pvcName": claim}
            self.offered.setdefault(claim, set()).add(self.content(name))

    def usable(self):
        def has_its_disk(name):
            shown = dig(self.objects[own("Node", name)], "status.diskStatus", {}).values()
            return any(disk["diskUUID"] == self.disks[name][0] for disk in shown)

        return [name for name in self.names if name not in self.silent and has_its_disk(name)]

    def read_bucket(self, target):
        if not self.is_reachable:
            target["status"] |= {"available": False, "conditions": [{"message": "access denied"}]}
            return
        now = target["spec"].pop("syncRequestedAt")
        target["status"] = {"available": True, "lastSyncedAt": now}
        for volume, (at, _, labels) in self.bucket.items():
            status = {"lastSyncedAt": now, "lastBackupName": volume, "size": "100"}
            status["storageClassName"] = "longhorn"
            self.put(own("BackupVolume", volume), spec={"volumeName": volume}, status=status)
            status = {"state": "Completed", "url": f"{BUCKET}?volume={volume}", "labels": labels}
            self.put(own("Backup", volume), status=status | {"snapshotCreatedAt": at})
