"""Longhorn's buckets, which outlive the cluster, and the controllers that list what they hold.

Nothing is polled, so a bucket is read again only when that is asked for.
"""

import json
from dataclasses import dataclass
from itertools import count
from urllib.parse import parse_qs

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane, timestamp
from talos_stack.rehearsal.kubernetes.releases import Release


@dataclass(frozen=True)
class Stored:
    name: str
    content: bytes
    size: str
    taken_at: str
    labels: Document
    storage_class: str


class Backups:
    def __init__(self, control_plane: ControlPlane) -> None:
        self._control_plane = control_plane
        self._buckets: dict[str, dict[str, list[Stored]]] = {}
        """The backups by target URL and volume name, oldest first."""
        self._numbers = count(1)
        self._namespace = ""
        self.is_reachable = True

    def add(self, volume: Document, content: bytes) -> None:
        api, ref = self._control_plane.api, Ref.of(volume)
        target = api.get(self._ref("BackupTarget", "default"))
        url, users = dig(target, "spec.backupTargetURL"), dig(volume, "status.kubernetesStatus", {})
        assert url, "Longhorn has no backup target"
        labels = {"longhorn.io/volume-access-mode": dig(volume, "spec.accessMode") or "rwo"}
        labels |= {"KubernetesStatus": json.dumps(users)} if users else {}
        persistent = users.get("pvName") and api.get(Ref("v1", "PersistentVolume", users["pvName"]))
        stored = Stored(
            f"backup-{next(self._numbers):016x}",
            content,
            dig(volume, "spec.size", "0"),
            timestamp(),
            labels,
            dig(persistent, "spec.storageClassName", ""),
        )
        self._buckets.setdefault(url, {}).setdefault(ref.name, []).append(stored)
        api.patch(
            self._ref("BackupTarget", "default"), {"status": {"lastSyncedAt": None}}, "status"
        )
        last = {"lastBackup": stored.name, "lastBackupAt": stored.taken_at}
        self._control_plane.set_status(ref, last)

    def find(self, url: str) -> Stored | None:
        """The webhook takes only a backup that the cluster lists."""
        target, _, query = url.partition("?")
        asked = {key: value for key, (value,) in parse_qs(query).items()}
        stored = self._buckets.get(target, {}).get(asked.get("volume", ""), ())
        backup = next((backup for backup in stored if backup.name == asked.get("backup")), None)
        is_listed = backup and self._control_plane.api.get(self._ref("Backup", backup.name))
        return backup if is_listed and self.is_reachable else None

    def reconcile(self, release: Release) -> None:
        api, self._namespace = self._control_plane.api, release.namespace
        ref = self._ref("BackupTarget", "default")
        url = dig(release.values, "defaultBackupStore.backupTarget", "")
        target = api.get(ref)
        if target is None or (url and dig(target, "spec.backupTargetURL") != url):
            target = api.apply(manifest(ref, spec={"backupTargetURL": url}), "longhorn")
            self._control_plane.set_status(ref, {"lastSyncedAt": None})
            return
        if not (url := dig(target, "spec.backupTargetURL")):
            return
        if not self.is_reachable:
            if _is_due(target):
                fault = {"type": "Unavailable", "status": "True", "message": "connection refused"}
                self._control_plane.set_status(ref, {"available": False, "conditions": [fault]})
            return
        bucket = self._buckets.get(url, {})
        for folder in api.list(self._ref("BackupVolume")):
            if _is_due(folder) and (name := folder["spec"]["volumeName"]) in bucket:
                self._read_folder(Ref.of(folder), url, name)
        # The folders are read a tick later, as another controller does that.
        if _is_due(target):
            now = timestamp()
            for name in list(bucket):
                spec = {"backupTargetName": "default", "volumeName": name, "syncRequestedAt": now}
                folder_ref = self._ref("BackupVolume", f"{name}-5f3a9c1e")
                api.apply(manifest(folder_ref, spec=spec), "longhorn")
                self._control_plane.set_status(folder_ref, {"lastSyncedAt": None})
            status = {"available": True, "conditions": [], "lastSyncedAt": now}
            self._control_plane.set_status(ref, status)

    def _read_folder(self, ref: Ref, url: str, volume: str) -> None:
        backups = list(self._buckets[url][volume])
        for backup in backups:
            listed = self._ref("Backup", backup.name)
            self._control_plane.api.apply(manifest(listed, spec={}), "longhorn")
            status = {
                "state": "Completed",
                "url": f"{url}?backup={backup.name}&volume={volume}",
                "snapshotCreatedAt": backup.taken_at,
                "labels": backup.labels,
                "volumeName": volume,
                "volumeSize": backup.size,
            }
            self._control_plane.set_status(listed, status)
        last = backups[-1]
        status = {
            "lastBackupName": last.name,
            "lastBackupAt": last.taken_at,
            "size": last.size,
            "storageClassName": last.storage_class,
            "lastSyncedAt": timestamp(),
        }
        self._control_plane.set_status(ref, status)

    def _ref(self, kind: str, name: str = "") -> Ref:
        return Ref("longhorn.io/v1beta2", kind, name, self._namespace)


def _is_due(resource: Document) -> bool:
    last = dig(resource, "status.lastSyncedAt")
    return not last or dig(resource, "spec.syncRequestedAt", "") > last
