"""The backups in Longhorn's buckets. A restored etcd lists only those that its snapshot did."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from talos_stack.clients.kubernetes.api import KubernetesApi, NotFound
from talos_stack.clients.kubernetes.longhorn import longhorn_ref
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.common.waiting import NotYet


class BucketUnreachable(NotYet):
    pass


@dataclass(frozen=True)
class Backup:
    """The newest backup of a volume."""

    volume: str
    url: str
    taken_at: datetime
    size: int
    claim: str = ""
    """The `namespace/name` that the volume was bound to at that time."""
    storage_class: str = ""
    access_mode: str = "rwo"
    is_encrypted: bool = False


def request_sync(api: KubernetesApi) -> None:
    """Requests a sync. Longhorn acts only on a time later than its last sync, by its own clock."""
    for kind in ("BackupVolume", "BackupTarget"):
        for resource in api.every(longhorn_ref(kind)):
            if last := moment(resource, "status.lastSyncedAt"):
                later = f"{last + timedelta(seconds=1):%Y-%m-%dT%H:%M:%SZ}"
                with suppress(NotFound):
                    api.patch(Ref.of(resource), {"spec": {"syncRequestedAt": later}})


def newest(api: KubernetesApi) -> tuple[Backup, ...]:
    """Raises `NotYet` until Longhorn has answered `request_sync`."""
    for target in api.every(longhorn_ref("BackupTarget")):
        if not (url := dig(target, "spec.backupTargetURL")):
            continue
        if not dig(target, "status.available"):
            messages = [
                condition.get("message") for condition in dig(target, "status.conditions", ())
            ]
            reason = "; ".join(filter(None, messages)) or "it gives no reason"
            raise BucketUnreachable(f"Longhorn cannot read {url} ({reason})")
        if not _is_synced(target):
            raise NotYet(f"Longhorn has not read {url} again")
    return tuple(_newest(api))


def _newest(api: KubernetesApi) -> Iterator[Backup]:
    folders = api.every(longhorn_ref("BackupVolume"))
    backups = {Ref.of(backup).name: backup for backup in api.every(longhorn_ref("Backup"))}
    for folder in folders:
        volume, name = dig(folder, "spec.volumeName", ""), dig(folder, "status.lastBackupName")
        error = dig(folder, "status.messages.error")
        status = dig(backups.get(name), "status", {})
        is_readable = status.get("state") == "Completed" and status.get("url")
        if error or not _is_synced(folder) or (name and not is_readable):
            raise NotYet(
                f"Longhorn has not read the backups of {volume} ({error or 'it gives no reason'}). "
                "If they are damaged, move their folder out of the bucket"
            )
        if name:
            labels = dig(status, "labels", {})
            yield Backup(
                volume,
                status["url"],
                datetime.fromisoformat(status["snapshotCreatedAt"]),
                # Longhorn gives a restored volume this size, whatever was asked for.
                int(dig(folder, "status.size") or status["volumeSize"]),
                bound_claim(json.loads(labels.get("KubernetesStatus", "{}"))),
                dig(folder, "status.storageClassName", ""),
                labels.get("longhorn.io/volume-access-mode", "rwo"),
                "volume-encrypted" in labels,
            )


def bound_claim(status: Document) -> str:
    """The claim in a volume's `kubernetesStatus`. If `lastPVCRefAt` is set, that claim is gone."""
    is_bound = status.get("pvcName") and not status.get("lastPVCRefAt")
    return f"{status['namespace']}/{status['pvcName']}" if is_bound else ""


def moment(document: Document, path: str) -> datetime | None:
    text = dig(document, path)
    return datetime.fromisoformat(text) if text else None


def _is_synced(resource: Document) -> bool:
    last, asked = moment(resource, "status.lastSyncedAt"), moment(resource, "spec.syncRequestedAt")
    return last is not None and (asked is None or asked <= last)
