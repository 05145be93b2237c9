"""Longhorn, on the volume that Talos makes of each `disks.longhorn`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import Field

from talos_stack.addons import longhorn_values
from talos_stack.addons.alerts import watches_volumes
from talos_stack.addons.buckets import SECRETS, BucketName, credentials
from talos_stack.addons.chart_values import ChartValues, Expected
from talos_stack.addons.checks import Check
from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.addons.health.backups import volumes_are_backed_up
from talos_stack.addons.install import Install, Object, Secrets, Step
from talos_stack.addons.kube_prometheus_stack import NAMESPACE as MONITORING
from talos_stack.addons.lists import joined
from talos_stack.addons.routes import SSO
from talos_stack.addons.schedules import Schedule
from talos_stack.addons.storage import ReplicatedStorage, holders, mount_path, user_volume
from talos_stack.addons.workloads import (
    in_namespace,
    labels_of,
    network_policy,
    spread,
    tolerations,
)
from talos_stack.common.documents import Document, dig, without_empty
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.namespaces import LONGHORN_NAMESPACE
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.base import Settings
from talos_stack.settings.needs import Endpoint, Needs
from talos_stack.settings.pins import Chart, UpgradeRule
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Url, Whole, Word
from talos_stack.settings.versions import TALOS, WorksWith

_PATH = mount_path("longhorn")
_BACKUP = "longhorn-backup"
_EXTENSIONS = ("iscsi-tools", "util-linux-tools")


class VolumeBackup(Settings):
    """Backups of every Longhorn volume in an S3 bucket. They are not encrypted."""

    bucket: BucketName = Field(examples=["my-volumes"])
    """A bucket that exists. No lifecycle rule may expire its files, since backups share them."""
    endpoint: Url | None = None
    """The S3 server. The default is Amazon's."""
    region: Word = "us-east-1"
    """The bucket's region."""
    prefix: Word | None = None
    """The folder in the bucket. The default is `longhorn/` and the cluster's name."""
    schedule: Schedule = "0 3 * * *"
    """When to back up, in UTC."""
    keep: Whole = Field(default=14, ge=1, le=100)
    """How many backups of each volume are kept."""

    def target(self, stack: StackSettings) -> str:
        folder = (self.prefix or f"longhorn/{stack.name}").strip("/")
        return f"s3://{self.bucket}@{self.region}/{folder}".rstrip("/") + "/"


class Longhorn(ReplicatedStorage):
    """Replicated volumes on each node's `disks.longhorn`, as the StorageClass `longhorn`."""

    chart = Chart("longhorn", "1.12.1", "https://charts.longhorn.io")
    upgrade_rule = UpgradeRule("Longhorn", goes_back="never")
    works_with = (
        WorksWith(TALOS, "its volumes are reported not to attach there", broken=("1.13.8",)),
    )
    data = "every Longhorn volume"
    use = "longhorn"
    switches = ("backup",)

    backup: VolumeBackup | None = None
    """Scheduled backups of the volumes."""

    @classmethod
    def lasting_extensions(cls, stack: StackSettings) -> tuple[str, ...]:
        # Longhorn is uninstalled after the nodes are changed, and needs them until then.
        return _EXTENSIONS if holders(stack, cls.use) else ()

    @property
    def storage_classes(self) -> tuple[str, ...]:
        return ("longhorn",) if self.given.is_on("persistence.createStorageClass", True) else ()

    @property
    def given(self) -> ChartValues:
        return self.chart_values("addons.longhorn")

    def needs(self, stack: StackSettings) -> Needs:
        dashboard = ServiceRef(LONGHORN_NAMESPACE, "longhorn-frontend")
        return Needs(
            namespaces={LONGHORN_NAMESPACE: "privileged"},
            secrets=SECRETS if self.backup else (),
            extensions=_EXTENSIONS,
            endpoints=(Endpoint("longhorn", "longhorn", dashboard, 80, login="none"),),
            node_patches=partial(self._node_patches, stack),
        )

    def _node_patches(self, stack: StackSettings, node: Node) -> Iterator[Document]:
        yield from _longhorn_volume(stack, node)
        if node.disks.longhorn or not node.is_control_plane or stack.control_planes_run_workloads:
            yield from longhorn_values.second_engine(self.given)

    def _expected(self, stack: StackSettings) -> Iterator[Expected]:
        if not self.destroy_data:
            harm, fix = "lets an uninstall delete every volume", "set destroyData instead."
            yield Expected("defaultSettings.deletingConfirmationFlag", False, harm, fix, True)
        if self.backup:
            harm = "is not the bucket of addons.longhorn.backup"
            yield Expected("defaultBackupStore.backupTarget", self.backup.target(stack), harm)

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        yield from super().problems(stack)
        if self.values:
            final = self.chart_values("addons.longhorn", values(self, stack))
            yield from longhorn_values.problems(final, stack)
            yield from final.departures(self._expected(stack))
        if not self.backup:
            return
        if self.chart.at(self.version).numbers < (1, 8):
            what, fix = "is too old for `backup`", "use 1.8.0 or later."
            yield Problem("addons.longhorn.version", self.version, what, fix)
        etcd = stack.addon(EtcdBackup)
        if etcd and (etcd.bucket, etcd.endpoint) == (self.backup.bucket, self.backup.endpoint):
            what = "is also etcdBackup's, and a rule that expires old files would ruin its backups"
            fix = f"use another bucket, or expire only the folder {etcd.folder(stack)}/."
            yield Problem("addons.longhorn.backup.bucket", etcd.bucket, what, fix, warning=True)

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        if self.backup:
            yield Check("backups", partial(volumes_are_backed_up, _BACKUP, self.backup.schedule))

    def install(self, stack: StackSettings) -> Install:
        first: list[Step] = [Object(fence())]
        later = [iscsi()] if stack.cni == "cilium" and _fences_its_engines(self) else []
        is_scraped = self.given.is_on("metrics.serviceMonitor.enabled") or watches_volumes(stack)
        if is_scraped and "kubePrometheusStack" in stack.addons and _fences_its_engines(self):
            later.append(metrics())
        if self.backup:
            keys = credentials() | without_empty(AWS_ENDPOINTS=self.backup.endpoint)
            first.append(Secrets({f"{LONGHORN_NAMESPACE}/{_BACKUP}": keys}))
            later.append(recurring_backup(self.backup))
        ours = values(self, stack)
        release = self.release(LONGHORN_NAMESPACE, ours, after=first)
        release = replace(release, overrides=_with_our_taints(ours, release.overrides))
        return Install(release, *(Object(document, after=[release]) for document in later))


def _longhorn_volume(stack: StackSettings, node: Node) -> Iterator[Document]:
    """Longhorn uses the path only once it exists, and Talos creates it only to mount the volume.

    With the label `true`, or with a mount for the kubelet, it would be made on the system disk.
    """
    if not node.disks.longhorn:
        return
    yield user_volume(stack, node, "longhorn")
    disks = json.dumps([{"path": _PATH, "allowScheduling": True}])
    labels = {"node.longhorn.io/create-default-disk": "config"}
    annotations = {longhorn_values.DISKS_ANNOTATION: disks}
    yield {"machine": {"nodeLabels": labels, "nodeAnnotations": annotations}}


def values(settings: Longhorn, stack: StackSettings) -> Document:
    replicas, tolerated = settings.copies(stack), tolerations(stack, holders(stack, "longhorn"))
    sidecars = ("attacher", "provisioner", "resizer", "snapshotter")
    store = settings.backup and {
        "backupTarget": settings.backup.target(stack),
        "backupTargetCredentialSecret": _BACKUP,
    }
    return {
        **without_empty(defaultBackupStore=store),
        "global": {"tolerations": tolerated},
        "persistence": {
            "defaultClass": stack.default_storage_class == "longhorn",
            "defaultClassReplicaCount": replicas,
        },
        "defaultSettings": without_empty(
            defaultDataPath=_PATH,
            # Otherwise a node with no disk for it would keep volumes on its system disk.
            createDefaultDiskLabeledNodes=True,
            storageReservedPercentageForDefaultDisk=5,
            defaultReplicaCount=replicas,
            taintToleration=";".join(f"{taint['key']}:{taint['effect']}" for taint in tolerated)
            or None,
            # The default never lets a node with a volume's only copy be drained.
            nodeDrainPolicy="allow-if-replica-is-stopped" if replicas == 1 else None,
            deletingConfirmationFlag=settings.destroy_data,
            # Otherwise a volume that no pod uses at that hour would never be backed up.
            allowRecurringJobWhileVolumeDetached=True if settings.backup else None,
        ),
        "csi": {f"{name}ReplicaCount": spread(stack, most=3) for name in sidecars},
        "longhornUI": {"replicas": 1},
    }


def _with_our_taints(ours: Document, given: Mapping[str, Any]) -> Document:
    """Adds our tolerations where the user's would hide them, though they are not the same list."""
    added: Document = {}
    for part in ("longhornManager", "longhornDriver"):
        if dig(given, (part, "tolerations")):
            added[part] = {"tolerations": ours["global"]["tolerations"]}
    values = joined(added, given)
    texts = [dig(side, "defaultSettings.taintToleration") for side in (ours, given)]
    if all(isinstance(text, str) and text for text in texts):
        taints = (taint.strip() for text in texts for taint in text.split(";"))
        values["defaultSettings"]["taintToleration"] = ";".join(filter(None, dict.fromkeys(taints)))
    return values


def recurring_backup(backup: VolumeBackup) -> Document:
    """The group `default` holds every volume that names no job or group of its own."""
    spec = {
        "name": _BACKUP,
        "task": "backup",
        "cron": backup.schedule,
        "retain": backup.keep,
        "groups": ["default"],
        "concurrency": 2,
    }
    ref = Ref("longhorn.io/v1beta2", "RecurringJob", _BACKUP, LONGHORN_NAMESPACE)
    return manifest(ref, spec=spec)


def fence() -> Document:
    """The dashboard has no login, so no pod but Authentik's may reach it."""
    rules = [{"from": [in_namespace(SSO.service.namespace)]}]
    return network_policy("dashboard", LONGHORN_NAMESPACE, {"app": "longhorn-ui"}, ingress=rules)


def _fences_its_engines(settings: Longhorn) -> bool:
    """Whether the chart has a policy for its engines. Ours alone would block all but iSCSI."""
    if settings.chart.at(settings.version).numbers < (1, 12, 1):
        return settings.given.is_on("networkPolicies.enabled")
    return settings.given.is_on("networkPolicies.restrictInternalTraffic", True)


def metrics() -> Document:
    """Admits Prometheus, which the chart's policy blocks.

    No one else is admitted, since the same port serves Longhorn's API.
    """
    prometheus = {"podSelector": {"matchLabels": labels_of("prometheus")}}
    rules = [{"from": [in_namespace(MONITORING) | prometheus], "ports": [{"port": 9500}]}]
    return network_policy("metrics", LONGHORN_NAMESPACE, {"app": "longhorn-manager"}, ingress=rules)


def iscsi() -> Document:
    """Admits iSCSI, since Cilium may see a node's own as external, which the chart's policy drops.

    In Cilium, an `ipBlock` never matches pods.
    """
    rules = [{"from": [{"ipBlock": {"cidr": "0.0.0.0/0"}}], "ports": [{"port": 3260}]}]
    engines = {"longhorn.io/component": "instance-manager"}
    return network_policy("iscsi", LONGHORN_NAMESPACE, engines, ingress=rules)
