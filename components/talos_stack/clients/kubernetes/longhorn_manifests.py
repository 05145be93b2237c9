"""The volumes and PersistentVolumes that a restore makes."""

from talos_stack.clients.kubernetes.longhorn import longhorn_ref
from talos_stack.clients.kubernetes.longhorn_backups import Backup
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, manifest

DRIVER = "driver.longhorn.io"
# These say where the old volume was attached or came from, or Longhorn sets them for a new one.
_NOT_CARRIED_OVER = (
    *("nodeID", "engineNodeID", "migrationNodeID", "lastAttachedBy", "disableFrontend", "image"),
    *("fromBackup", "dataSource", "cloneMode", "backupBlockSize", "snapshotHashingRequestedAt"),
)
_ACCESS_MODES = {"rwo": "ReadWriteOnce", "rwx": "ReadWriteMany", "rwop": "ReadWriteOncePod"}


def successor(old: Document, backup: Backup | None, copies: int, notes: Document) -> Document:
    """The volume that replaces `old`. It keeps the labels, which name recurring jobs and groups."""
    spec = {key: value for key, value in old["spec"].items() if key not in _NOT_CARRIED_OVER}
    spec["numberOfReplicas"] = copies
    if backup:
        spec |= {"fromBackup": backup.url, "size": str(max(backup.size, int(spec.get("size", 0))))}
    else:
        spec.pop("Standby", None)
    labels = {
        key: value
        for key, value in dig(old, "metadata.labels", {}).items()
        if key != "backup-volume" and not (key.startswith("longhorn.io/") and "clone" in key)
    }
    annotations = dig(old, "metadata.annotations", {}) | notes
    return manifest(Ref.of(old), labels=labels, annotations=annotations, spec=spec)


def kept_volume(volume: Document) -> Document:
    """The manifest of a volume that is kept, and so has no backup to wait for."""
    spec = {key: value for key, value in volume["spec"].items() if key not in _NOT_CARRIED_OVER}
    return manifest(Ref.of(volume), annotations=dig(volume, "metadata.annotations"), spec=spec)


def recreated_persistent_volume(persistent: Document) -> Document:
    """A copy of a PersistentVolume. Kubernetes binds it again by the claim's UID in `claimRef`."""
    kept = {key: persistent["metadata"].get(key) for key in ("labels", "annotations")}
    return manifest(Ref.of(persistent), **kept, spec=persistent["spec"])


def from_backup(backup: Backup, parameters: Document, copies: int, notes: Document) -> Document:
    """A volume of which only the backup and the parameters of its StorageClass are known."""
    spec: Document = {
        "fromBackup": backup.url,
        "size": str(backup.size),
        "accessMode": backup.access_mode,
        "frontend": "blockdev",
        "numberOfReplicas": copies,
        "restoreVolumeRecurringJob": "enabled",
        **{key: parameters[key] for key in ("dataEngine", "dataLocality") if key in parameters},
        **{
            key: parameters[key].split(",")
            for key in ("diskSelector", "nodeSelector")
            if parameters.get(key)
        },
    }
    if backup.access_mode == "rwx" and parameters.get("migratable") == "true":
        spec["migratable"] = True
    return manifest(longhorn_ref("Volume", backup.volume), annotations=notes, spec=spec)


def reserved(backup: Backup, storage_class: Document) -> Document:
    """A PersistentVolume whose `claimRef` has no UID, so the next claim of that name gets it."""
    namespace, name = backup.claim.split("/")
    given = dig(storage_class, "parameters", {})
    parameters = {key: value for key, value in given.items() if "csi.storage.k8s.io/" not in key}
    spec = {
        "accessModes": [_ACCESS_MODES[backup.access_mode]],
        "capacity": {"storage": str(backup.size)},
        "claimRef": {"namespace": namespace, "name": name},
        "csi": {
            "driver": DRIVER,
            "volumeHandle": backup.volume,
            "fsType": given.get("csi.storage.k8s.io/fstype") or given.get("fsType", "ext4"),
            "volumeAttributes": parameters,
        },
        "mountOptions": dig(storage_class, "mountOptions", []),
        "persistentVolumeReclaimPolicy": dig(storage_class, "reclaimPolicy", "Delete"),
        "storageClassName": backup.storage_class,
    }
    annotations = {"pv.kubernetes.io/provisioned-by": DRIVER}
    return manifest(
        Ref("v1", "PersistentVolume", backup.volume), annotations=annotations, spec=spec
    )
