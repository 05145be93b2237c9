"""What `status` says of the work that add-ons do by themselves: backups and certificates."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from talos_stack.addons.buckets import longest_pause
from talos_stack.addons.etcd_backup import CRON_JOB, EtcdBackup
from talos_stack.documents import Document, dig
from talos_stack.errors import StackError
from talos_stack.kubernetes.api import KubernetesApi
from talos_stack.kubernetes.manifests import Ref
from talos_stack.operations.live import LiveStack

_BACKUP = "newest etcd backup"


class Fact(NamedTuple):
    name: str
    text: str


def upkeep(live: LiveStack, api: KubernetesApi | None) -> Iterator[Fact | str]:
    """Facts, and problems as plain text. There is no `api` while Kubernetes does not answer."""
    now = datetime.now(UTC)
    if settings := live.settings.addon(EtcdBackup):
        from talos_stack.operations.bucket import Bucket  # Here, since its client loads slowly.

        job = api.get(CRON_JOB) if api else None
        try:
            snapshots = Bucket(settings, live, is_brief=True).snapshots()
        except StackError as error:
            # The bucket may well answer only the cluster.
            yield Fact(_BACKUP, f"unknown. {error}")
        else:
            yield from backup_age(max(snapshots, default=None), settings.schedule, job, now)
        yield from backup_job_faults(job)
    if api and live.settings.has("certificates"):
        for certificate in api.every(Ref("cert-manager.io/v1", "Certificate")):
            yield from certificate_faults(certificate, now)


def backup_age(
    newest: tuple[datetime, str] | None, schedule: str, job: Document | None, now: datetime
) -> Iterator[Fact | str]:
    yield Fact(_BACKUP, f"{_span(now - newest[0])} old: {newest[1]}" if newest else "none yet")
    since = newest[0] if newest else _time(job, "metadata.creationTimestamp") or now
    if now - since > timedelta(hours=longest_pause(schedule) + 1):
        yield f"No etcd backup has been made for {_span(now - since)}. Its schedule is {schedule}"


def backup_job_faults(job: Document | None) -> Iterator[str]:
    started, done = (_time(job, f"status.last{one}Time") for one in ("Schedule", "Successful"))
    if started and not dig(job, "status.active") and not (done and done >= started):
        see = f"`kubectl -n {CRON_JOB.namespace} describe jobs`"
        yield f"The etcd backup of {started:%Y-%m-%d %H:%M} UTC failed. See {see}"


def certificate_faults(certificate: Document, now: datetime) -> Iterator[str]:
    ref, end = Ref.of(certificate), _time(certificate, "status.notAfter")
    conditions = {one["type"]: one for one in dig(certificate, "status.conditions", ())}
    renewal = _time(certificate, "status.renewalTime")
    if end is None:
        fault = "has never been issued"
    elif end < now:
        fault = f"expired on {end:%Y-%m-%d}"
    elif dig(conditions, "Ready.status") != "True":
        fault = "is not ready"
    elif renewal and now - renewal > timedelta(days=1):
        fault = f"is overdue for renewal, and expires on {end:%Y-%m-%d}"
    else:
        return
    why = dig(conditions, "Issuing.message") or dig(conditions, "Ready.message", "no reason given")
    see = f"`kubectl -n {ref.namespace} describe certificates,orders,challenges`"
    yield f"The certificate {ref.namespace}/{ref.name} {fault} ({why}). See {see}"


def _time(document: Document | None, path: str) -> datetime | None:
    text = dig(document, path)
    return datetime.fromisoformat(text) if text else None


def _span(length: timedelta) -> str:
    minutes = max(0, length // timedelta(minutes=1))
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} hours" if minutes < 48 * 60 else f"{length.days} days"
