"""The stack's alerts, run by Prometheus's own `promtool`."""

import shutil
import subprocess
from datetime import timedelta

import pytest
import yaml

from support.stacks import problems, settings, sharing_io
from talos_stack.addons.install import Object
from talos_stack.addons.schedules import longest_pause
from talos_stack.render.platform import PlatformRendering

WATCHED = {
    "addons.kubePrometheusStack": {},
    "addons.etcdBackup": {"bucket": "etcd", "schedule": "0 */6 * * *"},
    "addons.longhorn.backup": {"bucket": "volumes", "schedule": "@daily"},
}
HOUR = 3600
# Each series has stood still for two hours when the rules are judged. The clock starts at
# 0, so no time of a certificate can lie further back than that.
NOW = 2 * HOUR


def objects(changes=None):
    stack = settings(sharing_io(WATCHED | (changes or {})))
    steps = PlatformRendering(stack).installs["kubePrometheusStack"].steps
    documents = (step.document for step in steps if isinstance(step, Object))
    return {document["metadata"]["name"]: document for document in documents}


def job(name, made, succeeded=None, suspended=0):
    """What kube-state-metrics says of a CronJob. The times are hours ago."""
    namespace = "longhorn-system" if name == "longhorn-backup" else name
    labels = f'{{namespace="{namespace}", cronjob="{name}", job="kube-state-metrics"}}'
    values = {"created": NOW - made * HOUR, "spec_suspend": suspended}
    if succeeded is not None:
        values["status_last_successful_time"] = NOW - succeeded * HOUR
    return {f"kube_cronjob_{metric}{labels}": value for metric, value in values.items()}


def certificate(ends=None, renews=None, ready=1, labels='namespace="web"'):
    """What cert-manager says of a Certificate. The times are hours ahead."""
    prefix, labels = "certmanager_certificate", f'name="shop", issuer_name="acme", {labels}'
    times = {"expiration": ends, "renewal": renews}
    return {
        f'{prefix}_ready_status{{{labels}, condition="True"}}': ready,
        f'{prefix}_ready_status{{{labels}, condition="False"}}': 1 - ready,
    } | {
        f"{prefix}_{name}_timestamp_seconds{{{labels}}}": NOW + hours * HOUR if hours else 0
        for name, hours in times.items()
    }


ETCD, VOLUMES = job("etcd-backup", 999, 6), job("longhorn-backup", 999, 24)
JOBS = ETCD | VOLUMES
CASES = {
    "all is well": (JOBS | certificate(1440, 720), []),
    "no backup is due yet": (job("etcd-backup", 6) | job("longhorn-backup", 24), []),
    "etcd is overdue": (job("etcd-backup", 999, 8) | VOLUMES, ["EtcdBackupOverdue"]),
    "etcd never succeeded": (job("etcd-backup", 8) | VOLUMES, ["EtcdBackupOverdue"]),
    "volumes are overdue": (ETCD | job("longhorn-backup", 999, 26), ["VolumeBackupOverdue"]),
    "volumes never succeeded": (ETCD | job("longhorn-backup", 26), ["VolumeBackupOverdue"]),
    "suspended": (job("etcd-backup", 999, 1, 1) | VOLUMES, ["EtcdBackupNotScheduled"]),
    "missing": (ETCD, ["VolumeBackupNotScheduled"]),
    "a renewal is under way": (JOBS | certificate(696, -1), []),
    "a renewal is stuck": (JOBS | certificate(1.5, -1.5), ["CertificateExpiresSoon"]),
    "a short life": (JOBS | certificate(16, 8), []),
    "no renewal, and time left": (JOBS | certificate(15 * 24), []),
    "no renewal": (JOBS | certificate(13 * 24), ["CertificateExpiresSoon"]),
    "never issued": (JOBS | certificate(ready=0), ["CertificateNotReady"]),
}


@pytest.fixture
def promtool(tmp_path):
    if not (path := shutil.which("promtool")):
        pytest.skip("needs promtool, which is in Debian's package prometheus")
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(objects()["talos-stack"]["spec"]))

    def run(series, **expectations):
        given = [
            {"series": name, "values": value if isinstance(value, str) else f"{value}+0x130"}
            for name, value in series.items()
        ]
        test = {"interval": "1m", "input_series": given, **expectations}
        file = tmp_path / "test.yaml"
        file.write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
        done = subprocess.run([path, "test", "rules", file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.mark.parametrize("case", CASES)
def test_exactly_these_alerts_fire(case, promtool):
    series, alerts = CASES[case]
    test = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{NOW}s",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
    }
    promtool(series, promql_expr_test=[test])


@pytest.mark.parametrize(
    ("written", "backed_up", "fires"),
    [(20, 10, True), (20, 0, True), (20, 22, False), (60, 10, False), (None, 10, False)],
)
def test_a_volume_alerts_once_a_change_is_overdue_for_a_backup(written, backed_up, fires, promtool):
    """The times are hours from the start. It is now hour 65, and a backup is due every 24."""
    labels = '{volume="pvc-1", pvc="data", pvc_namespace="web", node="w1"}'
    minutes = (written or 0) * 60
    series = {
        f"longhorn_volume_last_backup_at{labels}": f"{backed_up * HOUR}+0x4000",
        f"longhorn_volume_write_throughput{labels}": f"0+0x{minutes} {written or 0} 0+0x4000",
    }
    test = {
        "expr": 'count by (pvc) (ALERTS{alertname="VolumeNotBackedUp", alertstate="firing"})',
        "eval_time": "65h",
        "exp_samples": [{"labels": '{pvc="data"}', "value": 1}] if fires else [],
    }
    promtool(series, promql_expr_test=[test])


def test_an_alert_names_the_certificate_also_under_the_charts_own_monitor(promtool):
    moved = {"namespace": "cert-manager", "exported_namespace": "web"}
    labels = ", ".join(f'{name}="{value}"' for name, value in moved.items())
    alert = {
        "exp_labels": moved | {"name": "shop", "severity": "critical"},
        "exp_annotations": {
            "summary": "The certificate web/shop has not been renewed, and expires soon or has "
            "expired.",
            "description": "See `kubectl -n web describe certificates,orders,challenges`.",
        },
    }
    test = {"alertname": "CertificateExpiresSoon", "eval_time": f"{NOW}s", "exp_alerts": [alert]}
    promtool(certificate(-0.5, -1.5, labels=labels), alert_rule_test=[test])


def test_only_what_is_there_and_scraped_is_watched():
    def groups(changes):
        return [group["name"] for group in objects(changes)["talos-stack"]["spec"]["groups"]]

    assert groups({}) == ["backups", "volumes", "certificates"]
    assert groups({"addons.longhorn": {}}) == ["backups", "certificates"]
    blind = {"values": {"kubeStateMetrics": {"enabled": False}}}
    assert groups({"addons.kubePrometheusStack": blind}) == ["volumes", "certificates"]
    assert list(objects()) == ["talos-stack", "talos-stack-certificates", "talos-stack-volumes"]
    own = {
        "addons.certManager.values": {"prometheus": {"servicemonitor": {"enabled": True}}},
        "addons.longhorn.values": {"metrics": {"serviceMonitor": {"enabled": True}}},
    }
    assert list(objects(own)) == ["talos-stack"]
    longhorn = PlatformRendering(settings(sharing_io(WATCHED))).files({})
    assert "objects/longhorn-system/NetworkPolicy.metrics.yaml" in longhorn
    assert objects({"addons.kubePrometheusStack": {"alerts": False}}) == {}


@pytest.mark.parametrize(
    ("schedule", "hours"),
    [
        ("*/15 * * * *", 0.25),
        ("@hourly", 1),
        ("0 */6 * * *", 6),
        ("0 */7 * * *", 7),
        ("0 9-17 * * *", 16),
        ("0 1,23 * * *", 22),
        ("0 3 * * MON-fri", 72),
        ("@weekly", 7 * 24),
        ("0 0 31 * *", 61 * 24),
        ("0 0 1 * sun", 7 * 24),
        ("0 0 29 feb *", 1461 * 24),
    ],
)
def test_the_longest_pause_follows_from_the_schedule(schedule, hours):
    assert longest_pause(schedule) == timedelta(hours=hours)


def variable(name, value):
    pod = {"containers": [{"name": "etcd-backup", "env": [{"name": name, "value": value}]}]}
    return {"values": {"jobTemplate": {"spec": {"template": {"spec": pod}}}}}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        *(({"schedule": text}, "is not a schedule") for text in ("0 0 31 2 *", "*/0 * * * *")),
        *(({"schedule": text}, "is not a schedule") for text in ("0 5-3 * * *", "0 0 0 * *")),
        ({"endpoint": "https://s3.example.com/mine"}, "has a path, which talos-backup refuses"),
        ({"values": {"schedule": "@weekly"}}, "change schedule, which `status`"),
        (variable("S3_PREFIX", "elsewhere"), "set `prefix` instead"),
        (variable("ENABLE_COMPRESSION", "true"), "cannot read a compressed snapshot"),
    ],
)
def test_a_backup_that_could_not_be_made_or_found_is_reported(given, said):
    assert said in str(problems(sharing_io({"addons.etcdBackup": {"bucket": "etcd"} | given})))
