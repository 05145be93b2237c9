"""Where an add-on's defaults would fail on a real cluster, and what `status` says of its work."""

import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from support.graph import Graph
from support.stacks import dual_stack, edited, equinix, homelab, problems, settings, sharing_io
from talos_stack.addons.authentik import addon as authentik
from talos_stack.addons.etcd_backup import CRON_JOB
from talos_stack.addons.health import backups, certificates
from talos_stack.addons.install import Object, Release
from talos_stack.common.documents import dig
from talos_stack.render.platform import PlatformRendering

NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)


def install(key, sections):
    return PlatformRendering(settings(sections)).installs[key]


def values(key, sections):
    return [step for step in install(key, sections).steps if isinstance(step, Release)][-1].values


def objects(key, sections):
    found = (step.document for step in install(key, sections).steps if isinstance(step, Object))
    return {document["metadata"]["name"]: document for document in found}


@pytest.mark.parametrize(
    ("version", "count"), [(None, 4), ("1.19.10", 4), ("1.20.1", 0), ("1.19.9", 0)]
)
def test_cephs_key_warnings_are_muted_where_its_crd_can(version, count):
    spec = values("ceph", sharing_io({"addons.ceph.version": version}))["cephClusterSpec"]
    muted = dig(spec, "healthCheck.muteHealthWarning", {})
    assert list(muted.values()) == [{"policy": "mute"}] * count


@pytest.mark.parametrize(
    ("longhorn", "has_policy"),
    [
        ({}, True),
        ({"version": "1.12.0"}, False),
        ({"version": "1.12.0", "values": {"networkPolicies": {"enabled": True}}}, True),
        ({"values": {"networkPolicies": {"restrictInternalTraffic": False}}}, False),
    ],
)
def test_the_iscsi_policy_comes_only_beside_the_charts_own(longhorn, has_policy):
    assert ("iscsi" in objects("longhorn", sharing_io({"addons.longhorn": longhorn}))) == has_policy


@pytest.mark.parametrize(
    ("version", "tag", "path_style"),
    [(None, "v0.1.0-beta.3-3-g38dad7c", "true"), ("0.1.0-beta.3", "v0.1.0-beta.3", "false")],
)
def test_a_backup_job_has_a_deadline_and_reaches_any_s3_server(version, tag, path_style):
    backup = {"bucket": "abc", "endpoint": "https://s3.example.com", "version": version}
    cron = objects("etcdBackup", homelab({"addons.etcdBackup": backup}))["etcd-backup"]
    job = cron["spec"]["jobTemplate"]["spec"]
    (container,) = job["template"]["spec"]["containers"]
    assert job["activeDeadlineSeconds"] == 1800
    assert container["image"].endswith(f":{tag}")
    assert {"name": "USE_PATH_STYLE", "value": path_style} in container["env"]


@pytest.mark.parametrize(
    ("tunneld", "is_sandboxed"),
    [
        ({"public": True}, True),
        ({"public": True, "sandbox": False}, False),
        ({"allowedCidrs": "192.0.2.0/24"}, False),
        ({"allowedCidrs": "192.0.2.0/24", "sandbox": True}, True),
    ],
)
def test_a_strangers_tunnel_neither_gets_nor_sets_the_domains_cookies(tunneld, is_sandboxed):
    _, tunnels = install("tunneld", sharing_io({"addons.tunneld": tunneld})).routes
    filters = {
        key: rule_filter[key]
        for rule_filter in tunnels["spec"]["rules"][0]["filters"]
        for key in rule_filter
    }
    answer = filters.get("responseHeaderModifier", {"add": [], "remove": []})
    assert ("Cookie" in filters["requestHeaderModifier"]["remove"]) == is_sandboxed
    assert ("Set-Cookie" in answer["remove"]) == is_sandboxed
    policies = [header["value"].split() for header in answer["add"]]
    assert (
        any(policy[0] == "sandbox" and "allow-same-origin" not in policy for policy in policies)
        == is_sandboxed
    )


def test_public_tunnels_with_no_sandbox_are_warned_of():
    (told,) = problems(sharing_io({"addons.tunneld.sandbox": False}))
    assert told.startswith("warning: addons.tunneld.sandbox = false: lets strangers' pages use")
    assert "longhorn" in told


@pytest.mark.parametrize(
    ("sections", "added"),
    [
        (homelab(), None),
        (homelab({"cluster.podCidr": "100.64.0.0/16"}), "100.64.0.0/16"),
        (dual_stack(), "fd00:1::/56"),
    ],
)
def test_authentik_trusts_the_gateway_in_any_pod_range(sections, added):
    trusted = dig(authentik.values(settings(sections), {}), "authentik.listen.trusted_proxy_cidrs")
    usual = "127.0.0.0/8,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,fe80::/10,::1/128"
    assert trusted == (added and f"{usual},{added}")


@pytest.mark.parametrize("code", [0, 1])
def test_authentiks_worker_has_started_only_once_the_blueprint_is_applied(tmp_path, code):
    fake = tmp_path / "ak"
    fake.write_text(
        f'#!/bin/sh\n[ "$1" = healthcheck ] && exit\necho "$@" >asked; echo secret >&2; exit {code}'
    )
    fake.chmod(0o755)
    probe = values("authentik", sharing_io())["worker"]["startupProbe"]["exec"]["command"]
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(probe, cwd=tmp_path, env=path, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (code, "")
    asked = (tmp_path / "asked").read_text()
    assert asked == "apply_blueprint mounted/secret-authentik-blueprints/talos-stack.yaml\n"


def test_dns_01_records_are_checked_where_lets_encrypt_sees_them():
    managed = values("certManager", equinix())
    assert managed["dns01RecursiveNameservers"] == "1.1.1.1:53,8.8.8.8:53"
    assert managed["dns01RecursiveNameserversOnly"] is True
    manual = equinix({"dns": {"domain": "example.com", "provider": "manual"}})
    assert "dns01RecursiveNameservers" not in values("certManager", manual)


def test_the_key_knows_that_the_zone_is_someone_elses():
    (key,) = Graph(edited(equinix(), {"dns.createZone": False})).of_kind("PowerDnsKey")
    assert key.inputs["shared"] is True


def ago(**length):
    return (NOW - timedelta(**length)).strftime("%Y-%m-%dT%H:%M:%SZ")


@pytest.mark.parametrize(
    ("schedule", "hours", "said"),
    [
        ("0 */6 * * *", 5, ["5 hours old: a.age"]),
        ("@weekly", 100, ["4 days old: a.age"]),
        ("@hourly", 3, ["3 hours old: a.age", "No etcd backup has been made for 3 hours"]),
        ("@daily", None, ["none yet", "No etcd backup has been made for 9 days"]),
    ],
)
def test_status_shows_the_newest_backups_age_and_objects_to_an_old_one(schedule, hours, said):
    newest = hours and (NOW - timedelta(hours=hours), "a.age")
    job = {"metadata": {"creationTimestamp": ago(days=9)}}
    faults = backups.BackupJob("etcd", CRON_JOB, schedule).overdue(newest and newest[0], job, NOW)
    assert [backups.age(newest, NOW), *(fault.partition(". ")[0] for fault in faults)] == said


def test_status_names_a_backup_job_that_failed():
    status = {"lastScheduleTime": ago(hours=1), "lastSuccessfulTime": ago(hours=7)}
    (fault,) = backups.BackupJob("etcd", CRON_JOB, "@daily").faults({"status": status})
    assert fault.startswith("The etcd backup of 2026-06-01 11:00 UTC failed.")
    for well in ({"active": [{"name": "job"}]}, {"lastSuccessfulTime": ago(minutes=59)}):
        assert (
            list(backups.BackupJob("etcd", CRON_JOB, "@daily").faults({"status": status | well}))
            == []
        )


READY = {"conditions": [{"type": "Ready", "status": "True"}], "notAfter": ago(days=-20)}
ISSUING = {"type": "Issuing", "status": "False", "message": "rate limited"}


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (READY, []),
        ({"conditions": [ISSUING]}, ["has never been issued (rate limited)"]),
        (READY | {"notAfter": ago(days=1)}, ["expired on 2026-05-31"]),
        (READY | {"conditions": []}, ["is not ready"]),
        (
            READY | {"renewalTime": ago(days=9)},
            ["is overdue for renewal, and expires on 2026-06-21"],
        ),
    ],
)
def test_status_names_a_certificate_that_is_not_in_order(status, said):
    header = {"apiVersion": "cert-manager.io/v1", "kind": "Certificate"}
    certificate = header | {"metadata": {"name": "b", "namespace": "a"}, "status": status}
    for fault, words in zip(certificates.certificate_faults(certificate, NOW), said, strict=True):
        assert fault.startswith(f"The certificate a/b {words}")
