"""Sidero's talos-backup on a schedule, with a Talos identity that can only take snapshots."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from pydantic import Field

from talos_stack.addons.base import WorkloadAddon
from talos_stack.addons.buckets import SECRETS, BucketName, credentials
from talos_stack.addons.checks import Check
from talos_stack.addons.health.backups import BackupJob, etcd_is_backed_up
from talos_stack.addons.install import Crds, Install, Object, Secrets
from talos_stack.addons.lists import joined
from talos_stack.addons.schedules import Schedule
from talos_stack.addons.workloads import RESTRICTED, variables
from talos_stack.common.documents import Document, dig, without_empty
from talos_stack.common.manifests import Ref, manifest
from talos_stack.references import fact
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Image
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Url, Word

# A build of the main branch. The last release sends checksums that many S3 servers refuse.
IMAGE = Image("ghcr.io/siderolabs/talos-backup", "v0.1.0-beta.3-3-g38dad7c")
NAMESPACE = "etcd-backup"
_NAME = "etcd-backup"
CRON_JOB = Ref("batch/v1", "CronJob", _NAME, NAMESPACE)
_IDENTITY = Ref("talos.dev/v1alpha1", "ServiceAccount", "talos", NAMESPACE)
# One job runs at a time, so one that hangs would hold up all later ones.
_DEADLINE = 1800
# These releases read USE_PATH_STYLE the wrong way round.
_BACKWARDS = ("v0.1.0-beta.2", "v0.1.0-beta.3")

# The CronJob's schedule and variables, each with the setting that it comes from.
_SETTINGS = {
    "schedule": "schedule",
    "BUCKET": "bucket",
    "CUSTOM_S3_ENDPOINT": "endpoint",
    "S3_PREFIX": "prefix",
}


class EtcdBackup(WorkloadAddon):
    """Encrypted etcd snapshots in an S3 bucket. Its main object is its CronJob."""

    pins = (("version", IMAGE),)

    bucket: BucketName = Field(examples=["my-backups"])
    """A bucket that exists. Its own lifecycle rules must expire old snapshots."""
    endpoint: Url | None = None
    """The S3 server. The default is Amazon's."""
    region: Word = "us-east-1"
    """The bucket's region."""
    prefix: Word | None = None
    """The folder in the bucket. The default is the cluster's name."""
    schedule: Schedule = "0 */6 * * *"
    """When to take a snapshot, in UTC."""

    def folder(self, stack: StackSettings) -> str:
        return (self.prefix or "").strip("/") or stack.name

    @property
    def job(self) -> BackupJob:
        return BackupJob("etcd", CRON_JOB, self.schedule)

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        if self.endpoint and urlsplit(self.endpoint).path.strip("/"):
            what = "has a path, which talos-backup refuses"
            fix = "name only the server, and use `bucket` and `prefix` for the rest."
            yield Problem("addons.etcdBackup.endpoint", self.endpoint, what, fix)
        if not self.values:
            return
        key = "addons.etcdBackup.values"
        ours = _job_settings(cron_job(self.model_copy(update={"values": {}}), stack))
        final = _job_settings(cron_job(self, stack))
        for name, setting in _SETTINGS.items():
            if final.get(name) != ours.get(name):
                what = f"change {name}, which `status`, `restore` and the alerts do not follow"
                yield Problem(key, NO_VALUE, what, f"set `{setting}` instead.", warning=True)
        if final.get("ENABLE_COMPRESSION") == "true":
            what = "turn on compression, and `restore` cannot read a compressed snapshot"
            yield Problem(key, NO_VALUE, what, "remove ENABLE_COMPRESSION.", warning=True)

    def needs(self, stack: StackSettings) -> Needs:
        access = {
            "enabled": True,
            "allowedRoles": ["os:etcd:backup"],
            "allowedKubernetesNamespaces": [NAMESPACE],
        }
        return Needs(
            namespaces={NAMESPACE: "restricted"},
            secrets=SECRETS,
            control_plane_patches=(
                {"machine": {"features": {"kubernetesTalosAPIAccess": access}}},
            ),
        )

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        yield Check("backups", lambda cluster: etcd_is_backed_up(cluster, self.job))

    def install(self, stack: StackSettings) -> Install:
        account = manifest(_IDENTITY, spec={"roles": ["os:etcd:backup"]})
        identity = Object(account, after=[Crds("Talos", [_IDENTITY])])
        first = [Secrets({f"{NAMESPACE}/{_NAME}": credentials()}), identity]
        return Install(Object(cron_job(self, stack), after=first))


def cron_job(settings: EtcdBackup, stack: StackSettings) -> Document:
    image = IMAGE.at(settings.version)
    path_style = "false" if image.version in _BACKWARDS else "true"
    environment = without_empty(
        BUCKET=settings.bucket,
        AWS_REGION=settings.region,
        CUSTOM_S3_ENDPOINT=settings.endpoint,
        USE_PATH_STYLE=path_style if settings.endpoint else None,
        S3_PREFIX=settings.folder(stack),
        CLUSTER_NAME=stack.name,
        AGE_X25519_PUBLIC_KEY=fact("backup.recipient"),
    )
    container = {
        "name": _NAME,
        "image": str(image),
        "command": ["/talos-backup"],
        "workingDir": "/tmp",
        "env": variables(**environment),
        "envFrom": [{"secretRef": {"name": _NAME}}],
        "securityContext": RESTRICTED | {"runAsUser": 1000},
        "volumeMounts": [
            {"name": "scratch", "mountPath": "/tmp"},
            {"name": "talos", "mountPath": "/var/run/secrets/talos.dev"},
        ],
    }
    pod = {
        "restartPolicy": "OnFailure",
        "containers": [container],
        "volumes": [
            {"name": "scratch", "emptyDir": {}},
            {"name": "talos", "secret": {"secretName": _IDENTITY.name}},
        ],
    }
    spec = {
        "schedule": settings.schedule,
        "concurrencyPolicy": "Forbid",
        "jobTemplate": {"spec": {"activeDeadlineSeconds": _DEADLINE, "template": {"spec": pod}}},
    }
    return manifest(CRON_JOB, spec=joined(spec, settings.values))


def _job_settings(job: Document) -> Document:
    """The CronJob's schedule, and its container's variables."""
    containers = dig(job, "spec.jobTemplate.spec.template.spec.containers") or ()
    ours = (container for container in containers if dig(container, "name") == _NAME)
    entries = dig(next(ours, None), "env") or ()
    given = {str(dig(entry, "name")): dig(entry, "value") for entry in entries}
    return given | {"schedule": dig(job, "spec.schedule")}
