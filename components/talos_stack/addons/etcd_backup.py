"""Sidero's talos-backup on a schedule, with a Talos identity that can only take snapshots."""

import re
from typing import Annotated

from pydantic import Field

from talos_stack.addons.base import WorkloadAddon
from talos_stack.addons.install import Crds, Install, Object, Secrets
from talos_stack.addons.workloads import RESTRICTED, variables
from talos_stack.documents import Document, overlay, present
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.pins import Image
from talos_stack.references import fact, secret_of
from talos_stack.settings.base import Secret
from talos_stack.settings.needs import Needs
from talos_stack.settings.problems import Invalid
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Url, Word, from_text, matching

IMAGE = Image("ghcr.io/siderolabs/talos-backup", "v0.1.0-beta.3")
NAMESPACE = "etcd-backup"
# Each variable that S3 clients read, with the secret that fills it.
KEYS = {"AWS_ACCESS_KEY_ID": "backupAccessKeyId", "AWS_SECRET_ACCESS_KEY": "backupSecretAccessKey"}
_NAME = "etcd-backup"
_IDENTITY = Ref("talos.dev/v1alpha1", "ServiceAccount", "talos", NAMESPACE)
_LIMITS = (59, 23, 31, 12, 6)
_NAMES = r"(?i)sun|mon|tue|wed|thu|fri|sat|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"


def _schedule(text: str) -> str:
    def fits(field: str, limit: int) -> bool:
        numbers = map(int, re.findall(r"(?<![/\d])\d{1,9}", field))
        return bool(re.fullmatch(r"[0-9*/,-]+", field)) and all(one <= limit for one in numbers)

    fields = re.sub(_NAMES, "1", text).split()
    if text in ("@hourly", "@daily", "@weekly", "@monthly") or (
        len(fields) == len(_LIMITS) and all(map(fits, fields, _LIMITS))
    ):
        return text
    raise Invalid("is not a schedule", 'write five cron fields in quotes, as in "0 */6 * * *".')


class EtcdBackup(WorkloadAddon):
    """Encrypted etcd snapshots in an S3 bucket. Its main object is its CronJob."""

    bucket: Annotated[
        str,
        matching(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "is not a bucket", "write its bare name."),
    ] = Field(examples=["my-backups"])
    """A bucket that exists. Its own lifecycle rules must expire old snapshots."""
    endpoint: Url | None = None
    """The S3 server. The default is Amazon's."""
    region: Word = "us-east-1"
    """The bucket's region."""
    prefix: Word | None = None
    """The folder in the bucket. The default is the cluster's name."""
    schedule: Annotated[str, from_text(_schedule)] = "0 */6 * * *"
    """When to take one, in UTC."""

    def folder(self, stack: StackSettings) -> str:
        return (self.prefix or stack.name).strip("/")

    def needs(self, stack: StackSettings) -> Needs:
        access = {
            "enabled": True,
            "allowedRoles": ["os:etcd:backup"],
            "allowedKubernetesNamespaces": [NAMESPACE],
        }
        return Needs(
            namespaces={NAMESPACE: "restricted"},
            secrets=tuple(Secret(key, f"the bucket's {name}") for name, key in KEYS.items()),
            control_plane_patches=(
                {"machine": {"features": {"kubernetesTalosAPIAccess": access}}},
            ),
        )

    def install(self, stack: StackSettings) -> Install:
        keys = {name: secret_of(key) for name, key in KEYS.items()}
        account = manifest(_IDENTITY, spec={"roles": ["os:etcd:backup"]})
        identity = Object(account, after=[Crds("Talos", [_IDENTITY])])
        first = [Secrets({f"{NAMESPACE}/{_NAME}": keys}), identity]
        return Install(Object(cron_job(self, stack), after=first))


def cron_job(settings: EtcdBackup, stack: StackSettings) -> Document:
    environment = present(
        BUCKET=settings.bucket,
        AWS_REGION=settings.region,
        CUSTOM_S3_ENDPOINT=settings.endpoint,
        # This release has it the wrong way round: `false` turns path style on.
        USE_PATH_STYLE="false" if settings.endpoint else None,
        S3_PREFIX=settings.folder(stack),
        CLUSTER_NAME=stack.name,
        AGE_X25519_PUBLIC_KEY=fact("backup.recipient"),
    )
    container = {
        "name": _NAME,
        "image": str(IMAGE.at(settings.version)),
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
        "jobTemplate": {"spec": {"template": {"spec": pod}}},
    }
    ref = Ref("batch/v1", "CronJob", _NAME, NAMESPACE)
    return manifest(ref, spec=overlay(spec, settings.values))
