"""Putting a new Longhorn volume behind a claim, which itself is never deleted.

Longhorn deletes a volume's PersistentVolume and claim along with it, and a StatefulSet would then
start on an empty one. So the PersistentVolume is withdrawn first, and made again only once the data
is there. Meanwhile the claim is `Lost`, which no pod can mount, and a ConfigMap holds all that is
needed to finish.

Every function may be called again after an interruption, and raises `NotYet` while unfinished.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from talos_stack.clients.kubernetes.api import KubernetesApi, NotFound, Refused
from talos_stack.clients.kubernetes.longhorn import longhorn_ref
from talos_stack.clients.kubernetes.longhorn_backups import bound_claim
from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.namespaces import LONGHORN_NAMESPACE
from talos_stack.common.waiting import NotYet

_LABEL, _MANAGER = "talos-stack/replacing-volume", "talos-stack-restore"
_RECORDS = Ref("v1", "ConfigMap", "", LONGHORN_NAMESPACE)


@dataclass(frozen=True)
class Replacement:
    title: str
    """The claim, or the volume where it has none."""
    volume: Document
    persistent_volumes: list[Document]
    old_uid: str = ""
    """The UID of the old volume, which has the same name and has lost its data."""

    @property
    def name(self) -> str:
        return Ref.of(self.volume).name

    @property
    def record(self) -> Ref:
        return _RECORDS._replace(name=f"restore-{self.name}")


def unfinished(api: KubernetesApi) -> tuple[Replacement, ...]:
    records = api.list(_RECORDS, labelSelector=_LABEL)
    return tuple(Replacement(**json.loads(record["data"]["replacement"])) for record in records)


def withdraw(api: KubernetesApi, replacement: Replacement) -> None:
    data = {"replacement": json.dumps(asdict(replacement))}
    api.apply(manifest(replacement.record, labels={_LABEL: "true"}, data=data), _MANAGER)
    ref = Ref.of(replacement.volume)
    if (old := api.get(ref)) is None or old["metadata"]["uid"] != replacement.old_uid:
        return
    for persistent in map(Ref.of, replacement.persistent_volumes):
        with suppress(NotFound):
            # Otherwise its provisioner would delete the volume, and Longhorn would delete the
            # claim.
            api.patch(persistent, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
        _delete_at_once(api, persistent)
        # Kubernetes would consider the new volume attached, and never ask Longhorn to attach it.
        for attachment in api.list(Ref("storage.k8s.io/v1", "VolumeAttachment")):
            if dig(attachment, "spec.source.persistentVolumeName") == persistent.name:
                _delete_at_once(api, Ref.of(attachment))
    users = dig(old, "status.kubernetesStatus", {})
    if users.get("pvName") or bound_claim(users):
        # Longhorn notes this itself only if the volume's owner sees the PersistentVolume go.
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        unbound = {"pvName": "", "pvStatus": "", "lastPVCRefAt": now}
        with suppress(NotFound):
            api.patch(ref, {"status": {"kubernetesStatus": unbound}}, "status")
        raise NotYet("Longhorn still ties the old volume to its claim")
    api.delete(ref)
    if api.get(ref):
        raise NotYet(f"Longhorn has not finished deleting the old volume {ref.name}")


def make(api: KubernetesApi, replacement: Replacement) -> None:
    if api.get(Ref.of(replacement.volume)) is None:
        try:
            api.request("POST", api.path(longhorn_ref("Volume")), replacement.volume)
        except Refused as refusal:
            # Its webhook refuses a volume until the engine image is on the nodes.
            raise NotYet(f"Longhorn refuses the volume {replacement.name}: {refusal}") from None


def hand_over(api: KubernetesApi, replacement: Replacement) -> None:
    make(api, replacement)
    ref, wanted = Ref.of(replacement.volume), replacement.volume["spec"]
    volume = api.get(ref)
    if wanted.get("fromBackup") and not wanted.get("Standby"):
        _check_restored(replacement, dig(volume, "status", {}))
    if int(dig(volume, "spec.size", 0)) < int(wanted.get("size", 0)):
        try:
            # It was expanded after its last backup.
            api.patch(ref, {"spec": {"size": wanted["size"]}})
        except Refused as refusal:
            raise NotYet(f"Longhorn does not expand {ref.name}: {refusal}") from None
    for persistent in replacement.persistent_volumes:
        if dig(live := api.get(Ref.of(persistent)), "metadata.deletionTimestamp"):
            _delete_at_once(api, Ref.of(persistent))
            raise NotYet(f"the old {Ref.of(persistent)} is still being deleted")
        if live is None:
            api.request("POST", api.path(Ref("v1", "PersistentVolume")), persistent)
    api.delete(replacement.record)


def _check_restored(replacement: Replacement, status: Document) -> None:
    if status.get("restoreInitiated") and not status.get("restoreRequired"):
        return
    conditions = dig(status, "conditions", ())
    said = "; ".join(filter(None, (condition.get("message") for condition in conditions)))
    if status.get("robustness") == "faulted":
        raise StackError(
            f"Longhorn could not restore {replacement.title} ({said or 'it gives no reason'}). "
            f"Fix: mend that, run `kubectl -n {LONGHORN_NAMESPACE} delete volumes.longhorn.io "
            f"{replacement.name}`, and run the restore again."
        )
    raise NotYet(said or "Longhorn is still reading the backup")


def _delete_at_once(api: KubernetesApi, ref: Ref) -> None:
    """Also removes the finalizers, which wait for a claim that stays or a volume that is gone."""
    api.delete(ref)
    with suppress(NotFound):
        api.patch(ref, {"metadata": {"finalizers": None}})
