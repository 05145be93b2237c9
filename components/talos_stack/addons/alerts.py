"""Prometheus's alerts for the work that add-ons do by themselves: backups and certificates."""

from collections.abc import Iterator
from typing import cast

from talos_stack.addons import cert_manager
from talos_stack.addons.base import ChartAddon
from talos_stack.addons.checks import span
from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.addons.health.backups import BackupJob, volume_job
from talos_stack.common.documents import Document
from talos_stack.common.namespaces import LONGHORN_NAMESPACE
from talos_stack.settings.stack import StackSettings

# For each add-on, the values with which its chart makes a monitor of its own.
_OWN_MONITORS = {
    "certManager": ("prometheus.servicemonitor.enabled", "prometheus.podmonitor.enabled"),
    "longhorn": ("metrics.serviceMonitor.enabled",),
}
# The chart's own monitors move the certificate's namespace to `exported_namespace`.
_BY_CERTIFICATE = "max by (name, namespace, exported_namespace)"
_NAMESPACE = "{{ or $labels.exported_namespace $labels.namespace }}"
_TWO_WEEKS = 14 * 24 * 3600


def rule_groups(stack: StackSettings, has_state_metrics: bool) -> Iterator[Document]:
    etcd, volumes = stack.addon(EtcdBackup), volume_job(stack)
    jobs = [job for job in (etcd.job if etcd else None, volumes) if job]
    if jobs and has_state_metrics:
        yield {"name": "backups", "rules": [rule for job in jobs for rule in _backup_rules(job)]}
    if volumes:
        yield {"name": "volumes", "rules": [_volume_rule(volumes)]}
    if "certManager" in stack.addons:
        yield {"name": "certificates", "rules": list(_certificate_rules())}


def watches_volumes(stack: StackSettings) -> bool:
    """Whether the alerts need Prometheus to reach Longhorn."""
    has_alerts = getattr(stack.addons.named("kubePrometheusStack"), "alerts", False)
    return bool(has_alerts and volume_job(stack))


def pod_monitors(stack: StackSettings) -> Iterator[tuple[str, Document]]:
    """The name and `spec` of each PodMonitor that the rules need, and that no chart makes."""

    def is_unwatched(key: str) -> bool:
        addon = cast(ChartAddon | None, stack.addons.named(key))
        given = addon.chart_values(f"addons.{key}") if addon else None
        return given is not None and not any(map(given.is_on, _OWN_MONITORS[key]))

    def spec(namespace: str, labels: Document, port: str) -> Document:
        return {
            "namespaceSelector": {"matchNames": [namespace]},
            "selector": {"matchLabels": labels},
            "podMetricsEndpoints": [{"port": port, "honorLabels": True}],
        }

    if is_unwatched("certManager"):
        labels = {
            "app.kubernetes.io/instance": "cert-manager",
            "app.kubernetes.io/component": "controller",
        }
        yield "certificates", spec(cert_manager.NAMESPACE, labels, "http-metrics")
    if watches_volumes(stack) and is_unwatched("longhorn"):
        yield "volumes", spec(LONGHORN_NAMESPACE, {"app": "longhorn-manager"}, "manager")


def _backup_rules(job: BackupJob) -> Iterator[Document]:
    selector = f'{{namespace="{job.ref.namespace}", cronjob="{job.ref.name}"}}'
    succeeded, created, suspended = (
        f"max by (namespace, cronjob) (kube_cronjob_{name}{selector})"
        for name in ("status_last_successful_time", "created", "spec_suspend")
    )
    name = f"{job.subject.capitalize()}Backup"
    yield _rule(
        f"{name}Overdue",
        # A job that has never succeeded has no time of its last success.
        f"time() - ({succeeded} or {created}) > {job.patience.total_seconds():.0f}",
        "5m",
        "critical",
        f"No {job.subject} backup has succeeded for more than {span(job.patience)}.",
        f"Its schedule is {job.schedule}. {job.see}, and run `talos-stack status`.",
    )
    yield _rule(
        f"{name}NotScheduled",
        f"absent(kube_cronjob_created{selector}) or {suspended} == 1",
        "1h",
        "warning",
        f"The {job.ref} is missing or suspended.",
        "Run `talos-stack status`, which names the fix.",
    )


def _volume_rule(job: BackupJob) -> Document:
    """Longhorn's job may succeed though a volume's backup failed, and skips an unchanged volume."""
    seconds, by_volume = round(job.patience.total_seconds()), "max by (volume, pvc, pvc_namespace)"
    writes = f"max_over_time(longhorn_volume_write_throughput[{seconds}s] offset {seconds}s)"
    return _rule(
        "VolumeNotBackedUp",
        # The volume had writes between one and two periods ago, and its last backup is older.
        f"time() - {by_volume} (longhorn_volume_last_backup_at) > {2 * seconds} "
        f"and {by_volume} ({writes}) > 0",
        "15m",
        "warning",
        "The claim {{ $labels.pvc_namespace }}/{{ $labels.pvc }} has changes that are more than "
        f"{span(job.patience)} old, and in no backup.",
        f"See `kubectl -n {LONGHORN_NAMESPACE} describe backuptargets,backups.longhorn.io`.",
    )


def _certificate_rules() -> Iterator[Document]:
    end, renewal = (
        f"{_BY_CERTIFICATE} (certmanager_certificate_{name}_timestamp_seconds)"
        for name in ("expiration", "renewal")
    )
    certificate = f"The certificate {_NAMESPACE}/{{{{ $labels.name }}}}"
    see = f"See `kubectl -n {_NAMESPACE} describe certificates,orders,challenges`."
    left = f"({end} > 0) - time()"
    yield _rule(
        "CertificateExpiresSoon",
        # A fraction of the renewal window suits any certificate lifetime. A time that is not
        # set reads as 0.
        f"{left} < 0.75 * ({end} - ({renewal} > 0)) or ({left} < {_TWO_WEEKS} and {renewal} == 0)",
        "15m",
        "critical",
        f"{certificate} has not been renewed, and expires soon or has expired.",
        see,
    )
    yield _rule(
        "CertificateNotReady",
        f'{_BY_CERTIFICATE} (certmanager_certificate_ready_status{{condition="True"}}) == 0',
        "1h",
        "warning",
        f"{certificate} is not ready.",
        see,
    )


def _rule(
    name: str, expression: str, wait: str, severity: str, summary: str, description: str
) -> Document:
    return {
        "alert": name,
        "expr": expression,
        "for": wait,
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": description},
    }
