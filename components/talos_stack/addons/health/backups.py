"""Whether scheduled backups are being made, and how old the newest is."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Protocol

from talos_stack.addons.checks import RunningCluster, Skipped, fail_on, span, time_at
from talos_stack.addons.schedules import longest_pause
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.common.namespaces import LONGHORN_NAMESPACE
from talos_stack.settings.stack import StackSettings

Snapshot = tuple[datetime, str]
"""The time at which a backup was written, and its name."""
VOLUMES = Ref("longhorn.io/v1beta2", "Volume", namespace=LONGHORN_NAMESPACE)
_TARGET = Ref(VOLUMES.api_version, "BackupTarget", "default", LONGHORN_NAMESPACE)
_BACKUPS = Ref(VOLUMES.api_version, "Backup", namespace=LONGHORN_NAMESPACE)
_TIME_TO_RUN = timedelta(hours=1)


class Objects(Protocol):
    """What the clients of `status` and of `verify` have in common."""

    def find(self, ref: Ref) -> Document | None: ...

    def every(self, ref: Ref) -> list[Document]: ...


class BackupJob(NamedTuple):
    """A CronJob that makes backups. `status`, `verify` and the alerts all judge it by this."""

    subject: str
    ref: Ref
    schedule: str
    remake: str = "Run `pulumi up --refresh`"
    """What to do when the CronJob is missing."""

    @property
    def patience(self) -> timedelta:
        """A backup is overdue when there has been none for this long."""
        return longest_pause(self.schedule) + _TIME_TO_RUN

    @property
    def see(self) -> str:
        return f"See `kubectl -n {self.ref.namespace} describe cronjobs,jobs`"

    def overdue(self, last: datetime | None, job: Document | None, now: datetime) -> Iterator[str]:
        since = last or time_at(job, "metadata.creationTimestamp") or now
        if (pause := now - since) > self.patience:
            late = f"No {self.subject} backup has been made for {span(pause)}"
            yield f"{late}. Its schedule is {self.schedule}. {self.see}"

    def faults(self, job: Document | None) -> Iterator[str]:
        """`job` is the CronJob as the cluster has it."""
        stopped = f"No {self.subject} backup is scheduled: the {self.ref}"
        if job is None:
            yield f"{stopped} does not exist. {self.remake}"
        elif dig(job, "spec.suspend"):
            patch = f"patch cronjob {self.ref.name} -p " + """'{"spec":{"suspend":false}}'"""
            yield f"{stopped} is suspended. Run `kubectl -n {self.ref.namespace} {patch}`"
        started = time_at(job, "status.lastScheduleTime")
        done = time_at(job, "status.lastSuccessfulTime")
        if started and not dig(job, "status.active") and not (done and done >= started):
            yield f"The {self.subject} backup of {started:%Y-%m-%d %H:%M} UTC failed. {self.see}"


def etcd_is_backed_up(cluster: RunningCluster, backups: BackupJob) -> str:
    job, now = cluster.find(backups.ref), datetime.now(UTC)
    newest = max(cluster.etcd_snapshots(), default=None) if job else None
    fail_on([*backups.overdue(newest and newest[0], job, now), *backups.faults(job)])
    if newest is None:
        raise Skipped("No backup has been due yet. `talos-stack backup` takes one now.")
    return f"The newest is {age(newest, now)}"


def volume_job(stack: StackSettings) -> BackupJob | None:
    """Longhorn's add-on imports this module, so its settings are found by name."""
    backup = getattr(stack.addons.named("longhorn"), "backup", None)
    return _volume_job("longhorn-backup", backup.schedule) if backup else None


def _volume_job(name: str, schedule: str) -> BackupJob:
    remake = (
        "Longhorn makes it from the RecurringJob of that name. Run `pulumi up --refresh`, "
        "and if it stays away, read the log of longhorn-manager"
    )
    ref = Ref("batch/v1", "CronJob", name, LONGHORN_NAMESPACE)
    return BackupJob("volume", ref, schedule, remake)


def volume_faults(backups: BackupJob, cluster: Objects, now: datetime) -> Iterator[str]:
    if not dig(target := cluster.find(_TARGET), "status.available"):
        reasons = [condition.get("message") for condition in dig(target, "status.conditions") or ()]
        hint = "Check addons.longhorn.backup and the bucket's keys"
        sentences = "Longhorn cannot reach its bucket", *filter(None, reasons), hint
        yield ". ".join(sentence.rstrip(".") for sentence in sentences)
    job = cluster.find(backups.ref)
    # Longhorn skips a volume that has not changed, so only the job shows whether one is overdue.
    yield from backups.overdue(time_at(job, "status.lastSuccessfulTime"), job, now)
    yield from backups.faults(job)
    # The job may succeed though the backup of a volume has failed.
    in_order = sorted(
        cluster.every(_BACKUPS), key=lambda made: dig(made, "metadata.creationTimestamp", "")
    )
    last = {dig(made, ("metadata", "labels", "backup-volume")): made for made in in_order}
    for name in (Ref.of(volume).name for volume in cluster.every(VOLUMES)):
        if dig(made := last.get(name), "status.state") == "Error":
            why = dig(made, "status.error", "no reason given")
            backup = f"backups.longhorn.io {dig(made, 'metadata.name')}"
            see = f"`kubectl -n {LONGHORN_NAMESPACE} describe {backup}`"
            yield f"The last backup of the volume {name} failed ({why}). See {see}"


def newest_of(volumes: list[Document]) -> Snapshot | None:
    written = ((time_at(volume, "status.lastBackupAt"), volume) for volume in volumes)
    return max(((at, Ref.of(volume).name) for at, volume in written if at), default=None)


def volumes_are_backed_up(job_name: str, schedule: str, cluster: RunningCluster) -> str:
    now = datetime.now(UTC)
    fail_on(volume_faults(_volume_job(job_name, schedule), cluster, now))
    if not (newest := newest_of(cluster.every(VOLUMES))):
        raise Skipped("The bucket answers, and no volume has been due for a backup yet.")
    return f"The newest is {age(newest, now)}"


def age(newest: Snapshot | None, now: datetime) -> str:
    return f"{span(now - newest[0])} old: {newest[1]}" if newest else "none yet"
