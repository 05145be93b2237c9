"""Backups to the lab's bucket, and what `status` says of them and of certificates."""

import re

import pytest

from support.labs import DrivenLab, cli
from support.stacks import DAY_ONE, GONE, homelab, lean, project
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.rehearsal.steps import Fault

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
