"""What `status` says of the work that add-ons do by themselves: backups and certificates."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from talos_stack.addons.etcd_backup import CRON_JOB, EtcdBackup
from talos_stack.addons.health import backups
from talos_stack.addons.health.certificates import CERTIFICATE, certificate_faults
from talos_stack.errors import StackError
from talos_stack.kubernetes.api import KubernetesApi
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
            newest = max(snapshots, default=None)
            yield Fact(_BACKUP, backups.age(newest, now))
            yield from backups.overdue("etcd", newest and newest[0], settings.schedule, job, now)
        yield from backups.job_faults("etcd", job)
    if api and live.settings.has("certificates"):
        for certificate in api.every(CERTIFICATE):
            yield from certificate_faults(certificate, now)
