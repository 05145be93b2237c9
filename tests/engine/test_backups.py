"""Backups to the lab's bucket, and what `status` says of them and of certificates."""

import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from support.labs import DrivenLab, cli
from support.stacks import DAY_ONE, GONE, SHARED, homelab, lean, project
from talos_stack.addons.etcd_backup import CRON_JOB
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.steps import Fault
from talos_stack.rehearsal.talos.membership import Member

pytestmark = pytest.mark.long

BEFORE = Ref("v1", "ConfigMap", "before", "default")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    sections = homelab(DAY_ONE | {"pools.workers": GONE})
    with DrivenLab(tmp_path_factory.mktemp("lab"), sections) as lab:
        lab.talos.certificate_days = lab.fleet.kubeconfig_days = 10
        # The lab starts with no bucket and no keys for one. This one is at Amazon.
        lab.up({"addons.etcdBackup": {"bucket": "backups"}}, "--skip-preview")
        yield lab


def test_status_warns_of_certificates_and_up_renews_them(lab):
    status = lab.tool("status", "-s", "test")
    assert status.returncode == 1
    assert "The kubeconfig expires soon: run `pulumi up` to renew it" in status.stdout
    lab.talos.certificate_days = lab.fleet.kubeconfig_days = 365
    lab.up()
    assert lab.happened("configure", "release", "down") == []

    status = lab.tool("status", "-s", "test")
    shown = " ".join(status.stdout.split())
    assert status.returncode == 0, shown
    assert re.search(r"cp1 controlplane 192.0.2.11 v1.12.5 v1.33.5 (leader|member) ready", shown)
    assert shown.count("leader ready") == 1
    assert "ingress address 203.0.113.240" in shown
    assert shown.count("in 364 days") == 2
    assert lab.problems() == []


def test_a_backup_lands_in_the_bucket_encrypted(lab):
    lab.cluster.api.apply(manifest(BEFORE, data={"note": "written before"}), "user")
    lab.steps.fail(Fault("snapshot", times=1))
    assert "the lab was told to fail here" in lab.tool("backup").stderr
    saved = lab.tool("backup")
    assert saved.stdout.startswith("Saved s3://backups/test/test-"), saved.stderr
    content = lab.buckets.read(saved.stdout.split()[1])
    assert content.startswith(b"age-encryption.org/")
    assert b"written before" not in content


@pytest.fixture
def saved(lab):
    """The path of a new snapshot, which is the only one in the bucket."""
    for path in lab.buckets.paths():
        lab.buckets.delete(path)
    return lab.tool("backup").stdout.split()[1]


def follow(lab, said):
    """Runs the commands that `status` names as fixes."""
    for name in ("kubeconfig", "talosconfig"):
        (lab.workspace.root / name).write_text(lab.outputs()[name])
    for program, *arguments in map(shlex.split, re.findall(r"[Rr]un `([^`]+)`", said)):
        name = {"kubectl": "kubeconfig", "talosctl": "talosconfig"}[program]
        done = lab.run(program, f"--{name}={lab.workspace.root / name}", *arguments)
        assert done.returncode == 0, done.stderr
    for name in ("kubeconfig", "talosconfig"):
        (lab.workspace.root / name).unlink()


def test_a_test_reads_what_the_cron_job_writes_and_asks_no_node(lab, saved):
    # talos-backup puts the time into the name as RFC 3339, with its colons.
    theirs = "test-2026-01-02T03:04:05Z.snap.age"
    lab.buckets.write(f"backups/test/{theirs}", lab.buckets.read(saved))
    asked = []
    lab.proxy.routers.insert(0, lambda host, _: asked.append(host))
    code, said = lab.told("backup", "--test")
    del lab.proxy.routers[0]
    assert code == 0, said
    assert re.search(rf"snapshot {theirs} taken .* UTC, \d min ago", said)
    assert re.search(r"Kubernetes v1.33.5 nodes cp1, cp2, cp3 objects \d+, with \d+ namesp", said)
    assert set(asked) == {"backups.s3.us-east-1.amazonaws.com"}
    assert lab.told("backup", "--test", saved)[0] == 0


def test_a_test_fails_for_what_could_not_be_restored(lab, saved, tmp_path):
    def refusal(*arguments):
        code, said = lab.told("backup", *arguments)
        assert code == 1
        return said

    lab.buckets.write(saved, lab.buckets.read(saved)[:-9])
    assert "is damaged, or not of this stack" in refusal("--test")
    assert "NoSuchKey (The specified key does not exist). Check" in refusal("--test", "no.age")
    assert f"There is no file {tmp_path}/no.age" in refusal("--test", tmp_path / "no.age")
    (tmp_path / "packed").write_bytes(bytes.fromhex("28b52ffd"))
    assert "packed is compressed. Decrypt it" in refusal("--test", tmp_path / "packed")
    assert "packed exists already" in refusal("--to", tmp_path / "packed")
    assert "Add --test to check some.age" in refusal("some.age")
    lab.buckets.delete(saved)
    assert "s3://backups/test/ holds no snapshot. Take one" in refusal("--test")


def test_status_fails_for_a_backup_that_does_not_work(lab, saved):
    lab.buckets.set_time(saved, datetime.now(UTC) - timedelta(hours=8))
    lab.cluster.api.patch(CRON_JOB, {"spec": {"suspend": True}})
    code, said = lab.told("status")
    assert code == 1
    assert "No etcd backup has been made for 8 hours. Its schedule is 0 */6 * * *" in said
    assert "etcd-backup is suspended" in said
    follow(lab, said)

    lab.tool("lab", "fail", "bucket")
    code, said = lab.told("status")
    lab.tool("lab", "heal")
    assert code == 1
    assert "The bucket backups at s3.amazonaws.com answers ServiceUnavailable" in said
    assert "suspended" not in said

    lab.cluster.api.delete(CRON_JOB)
    lab.pulumi("config", "set", "--secret", "talos-stack:backupSecretAccessKey", given="mistyped")
    said = lab.told("status")[1]
    assert "answers SignatureDoesNotMatch" in said
    assert "etcd-backup does not exist. Run `pulumi up --refresh`" in said
    lab.set_secret(key := "talos-stack:backupSecretAccessKey", lab.secrets[key])
    lab.succeeds("up", "--refresh", "--skip-preview")
    lab.buckets.set_time(saved, datetime.now(UTC) - timedelta(hours=6))
    code, said = lab.told("status")
    assert code == 0, said
    assert "newest etcd backup 6 hours old" in said


def test_status_names_strangers_with_commands_that_remove_them(lab):
    lab.cluster.api.apply(manifest(Ref("v1", "Node", "ghost")), "user")
    lab.fleet.etcd.members[7] = Member(7, "old", "192.0.2.99", lab.fleet.labelled("cp1"))
    code, said = lab.told("status")
    assert code == 1
    assert "The Node ghost is not in the stack file" in said
    assert "The etcd member old at 192.0.2.99 is not in the stack file" in said
    follow(lab, said)
    code, said = lab.told("status")
    assert code == 0, said


def test_in_a_shell_a_bucket_that_an_edit_adds_gets_its_keys(tmp_path):
    folder = project(tmp_path, lean({}, control_planes=1, workers=0), "test")
    script = """
        talos-stack check -s test
        pulumi config set --path talos-stack:addons.etcdBackup.bucket backups
        pulumi config set --path talos-stack:addons.etcdBackup.endpoint http://s3.example.com:9000
        pulumi up --yes --skip-preview >/dev/null
        talos-stack backup
    """
    done = cli("rehearse", "-s", "test", "--offline", "--", "sh", "-ec", script, cwd=folder)
    assert "Saved s3://backups/test/test-" in done.stdout, done.stderr
    assert "a secret that nothing uses" not in done.stdout + done.stderr


def test_the_alerts_come_after_prometheus_and_go_with_it(tmp_path):
    addons = {"certManager": {}, "kubePrometheusStack": {}, "etcdBackup": {"bucket": "backups"}}
    sections = homelab({"addons": addons, "pools.workers": GONE})
    # With the real CRDs, the API server refuses a field that they do not have.
    upstream = SHARED / "upstream"
    with DrivenLab(tmp_path, sections, upstream=upstream if upstream.is_dir() else None) as lab:
        lab.up(None, "--skip-preview")
        ours = [
            Ref("monitoring.coreos.com/v1", kind, name, "monitoring")
            for kind, name in (
                ("PrometheusRule", "talos-stack"),
                ("PodMonitor", "talos-stack-certificates"),
            )
        ]
        assert all(map(lab.cluster.api.find, ours))
        lab.up({"addons.kubePrometheusStack": GONE}, "--skip-preview")
        assert not any(map(lab.cluster.api.find, ours))
