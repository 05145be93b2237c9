"""Whether scheduled backups are being made, and how old the newest is."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from talos_stack.addons.buckets import longest_pause
from talos_stack.addons.checks import Failed, RunningCluster, Skipped, fail_on, span, time_at
from talos_stack.documents import Document, dig
from talos_stack.kubernetes.manifests import Ref
from talos_stack.kubernetes.namespaces import LONGHORN_NAMESPACE

Snapshot = tuple[datetime, str]
"""When it was written, and its name."""


def etcd_is_backed_up(cluster: RunningCluster, cron_job: Ref, schedule: str) -> str:
    job, now = cluster.find(cron_job), datetime.now(UTC)
    if job is None:
        raise Failed(f"The {cron_job} does not exist. Run `pulumi up --refresh`.")
    newest = max(cluster.etcd_snapshots(), default=None)
    fail_on([*overdue("etcd", newest and newest[0], schedule, job, now), *job_faults("etcd", job)])
    if newest is None:
        raise Skipped("No backup has been due yet. `talos-stack backup` takes one now.")
    return f"The newest is {age(newest, now)}"


def volumes_are_backed_up(job_name: str, schedule: str, cluster: RunningCluster) -> str:
    def longhorn(kind: str, name: str = "") -> Ref:
        return Ref("longhorn.io/v1beta2", kind, name, LONGHORN_NAMESPACE)

    target = cluster.find(longhorn("BackupTarget", "default"))
    if not dig(target, "status.available"):
        reasons = [found.get("message", "") for found in dig(target, "status.conditions", ())]
        hint = "Check addons.longhorn.backup and the bucket's keys."
        fail_on(["Longhorn cannot reach its bucket", *filter(None, reasons)], hint)
    job = cluster.find(Ref("batch/v1", "CronJob", job_name, LONGHORN_NAMESPACE))
    if job is None:
        raise Failed(f"Longhorn has made no CronJob for its RecurringJob {job_name}.")
    # Longhorn skips a volume that has not changed, so only the job shows whether one is overdue.
    last_run, now = time_at(job, "status.lastSuccessfulTime"), datetime.now(UTC)
    fail_on([*overdue("volume", last_run, schedule, job, now), *job_faults("volume", job)])
    backups = [
        (written, Ref.of(volume).name)
        for volume in cluster.every(longhorn("Volume"))
        if (written := time_at(volume, "status.lastBackupAt"))
    ]
    if not backups:
        raise Skipped("The bucket answers, and no volume has been due for a backup yet.")
    return f"The newest is {age(max(backups), now)}"


def age(newest: Snapshot | None, now: datetime) -> str:
    return f"{span(now - newest[0])} old: {newest[1]}" if newest else "none yet"


def overdue(
    subject: str, last: datetime | None, schedule: str, job: Document | None, now: datetime
) -> Iterator[str]:
    since = last or time_at(job, "metadata.creationTimestamp") or now
    if (pause := now - since) > timedelta(hours=longest_pause(schedule) + 1):
        yield f"No {subject} backup has been made for {span(pause)}. Its schedule is {schedule}"


def job_faults(subject: str, job: Document | None) -> Iterator[str]:
    started = time_at(job, "status.lastScheduleTime")
    done = time_at(job, "status.lastSuccessfulTime")
    if started and not dig(job, "status.active") and not (done and done >= started):
        see = f"`kubectl -n {dig(job, 'metadata.namespace')} describe jobs`"
        yield f"The {subject} backup of {started:%Y-%m-%d %H:%M} UTC failed. See {see}"
