"""What `status` says of the work that add-ons do by themselves: backups and certificates."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.addons.health import backups
from talos_stack.addons.health.certificates import CERTIFICATE, certificate_faults
from talos_stack.cli.operations.live import LiveStack
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.errors import StackError

_BACKUP = "newest etcd backup"


class Fact(NamedTuple):
    name: str
    text: str


def upkeep(live: LiveStack, api: KubernetesApi | None) -> Iterator[Fact | str]:
    """Yields facts, and problems as plain text. `api` is None while Kubernetes is unreachable."""
    now = datetime.now(UTC)
    if settings := live.settings.addon(EtcdBackup):
        yield from _etcd_backups(settings, live, api, now)
    if api and (job := backups.volume_job(live.settings)):
        newest = backups.newest_of(api.every(backups.VOLUMES))
        yield Fact("newest volume backup", backups.age(newest, now))
        yield from backups.volume_faults(job, api, now)
    if api and live.settings.has("certificates"):
        for certificate in api.every(CERTIFICATE):
            yield from certificate_faults(certificate, now)


def _etcd_backups(
    settings: EtcdBackup, live: LiveStack, api: KubernetesApi | None, now: datetime
) -> Iterator[Fact | str]:
    from talos_stack.cli.operations.bucket import Bucket  # Imported late: it loads slowly.

    job = api.get(settings.job.ref) if api else None
    try:
        newest = max(Bucket(settings, live, is_brief=True).snapshots(), default=None)
    except StackError as error:
        yield Fact(_BACKUP, "unknown")
        yield str(error)
    else:
        yield Fact(_BACKUP, backups.age(newest, now))
        yield from settings.job.overdue(newest and newest[0], job, now)
    yield from settings.job.faults(job) if api else ()
