"""One Equinix cluster on the real engine, from nothing to nothing."""

import json
import re

import pytest

from support.labs import DrivenLab
from support.stacks import DAY_ONE, equinix
from talos_stack.lifecycle.packing import packed
from talos_stack.rehearsal import audits
from talos_stack.rehearsal.audits import secrecy
from talos_stack.rehearsal.dns.zones import RecordSet

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with DrivenLab(tmp_path_factory.mktemp("equinix"), equinix()) as lab:
        lab.steps.slow("bgp-neighbors", 1)
        lab.up()
        yield lab


@pytest.fixture
def empty(tmp_path):
    with DrivenLab(tmp_path, equinix(DAY_ONE | {"pools.control.nodes": ["node1"]})) as lab:
        yield lab


def test_all_that_stops_a_run_is_told_before_anything_is_made(empty):
    lab = empty
    good = lab.project.file.read_text()
    lab.pulumi("config", "rm", "talos-stack:pdnsApiKey")
    lab.edit({"cluster.allowLocalState": False, "dns.tll": 60})
    output = lab.fails("up")
    lab.project.file.write_text(good)
    assert "Pulumi.test.yaml has 3 problems" in output
    assert "dns.tll = 60: is not a setting. Fix: did you mean `ttl`?" in output
    assert "run `pulumi config set --secret talos-stack:pdnsApiKey -s test`" in output
    assert "is a local folder, and the state holds the cluster's only keys" in output
    assert lab.steps.journal == []

    # A function that fails is told in plain words too.
    output = lab.refused({"site.projectId": "11111111-1111-4111-8111-111111111111"})
    assert "Equinix does not show the project: GET /projects/1111" in output
    assert "Fix: check it, and the secret equinix-metal:authToken." in output


def test_a_run_says_when_its_machines_would_queue(empty):
    empty.edit({"pools.workers": {"role": "worker", "plan": "c3.small.x86", "count": 39}})
    advice = "takes 8 steps at a time, so 40 new machines will queue. Fix: run `pulumi up"
    assert f"{advice} --parallel 72`." in empty.succeeds("preview", "--parallel=8")
    assert "will queue" not in empty.succeeds("preview")


def test_one_up_brings_it_up(lab):
    assert lab.problems() == []
    assert [event.subject for event in lab.steps.events("bootstrap")] == ["node1"]
    assert all(
        event.detail.endswith("closed to strangers") for event in lab.steps.events("machine")
    )


def test_the_outputs_are_as_promised(lab):
    outputs, shown = lab.outputs(), lab.pulumi("stack", "output")
    assert outputs["apiEndpoint"] == f"https://{outputs['addresses']['api']}:6443"
    assert list(outputs["nodes"]) == ["node1", "node2", "node3"]
    for secret in ("kubeconfig", "talosconfig", "credentials"):
        assert f"{secret} [secret]" in " ".join(shown.split())


def test_the_audit_knows_the_secrets_that_the_plugins_made(lab):
    outputs = lab.outputs()
    made = [
        re.search(r"client-key-data: (\S+)", outputs["kubeconfig"])[1],
        re.search(r"key: (\S+)", outputs["talosconfig"])[1],
        outputs["credentials"]["backupKey"],
        *map(
            lab.fleet.machines[0].config.get, ("cluster.ca.key", "machine.token", "cluster.secret")
        ),
    ]
    assert set(made) <= lab.every_secret()
    for secret in (*made, json.dumps(packed(made[0]))):
        with lab.workspace.files(left=secret):
            (leak,) = secrecy.leaks(lab, {})
        assert leak.endswith("left holds a secret in clear text")


def test_refresh_sees_dns_drift_and_up_mends_it(lab):
    records = lab.dns.zones.by_name["sharing.io."].records
    records["k8s.sharing.io.", "A"] = RecordSet(300, frozenset(["192.0.2.66"]))
    del records["node2.sharing.io.", "A"]
    assert len(lab.problems()) == 2
    drift = lab.tool("summary", "-s", "test", "--drift")
    assert drift.returncode == 1
    assert "- Create `DnsRecord` `node2`" in drift.stdout
    lab.succeeds("up", "--refresh")
    assert sorted(lab.happened("dns-record", "bootstrap", "configure", "release", "object")) == [
        "dns-record k8s.sharing.io.",
        "dns-record node2.sharing.io.",
    ]
    assert lab.problems() == []


def test_a_lowered_chart_version_is_warned_of(lab):
    good = lab.project.file.read_text()
    lab.edit({"addons.certManager.version": "v1.16.0"})
    _, summary = lab.told("summary")
    lab.project.file.write_text(good)
    warning = r"#### Warnings .* The chart cert-manager is downgraded from v[\d.]+ to v1\.16\.0"
    assert re.search(warning, summary), summary


def test_a_refused_destroy_deletes_nothing(lab):
    before = [resource["urn"] for resource in lab.resources()]
    assert "cannot be deleted because it is protected" in lab.fails("destroy")
    assert [resource["urn"] for resource in lab.resources()] == before
    assert lab.happened("uninstall", "dns-record", "release-machine") == []


def test_preview_and_destroy_need_no_cluster(empty):
    lab = empty
    lab.up(None, "--skip-preview")
    lab.fleet.switch_off(lab.fleet.labelled("node1"))
    lab.succeeds("preview", "--expect-no-changes")
    good = lab.project.file.read_text()
    lab.edit({"pools.control.labels": {"rack": "a"}})
    output = lab.succeeds("preview")
    assert "No control plane answers, so the nodes, etcd and the storage could not be" in output
    lab.project.file.write_text(good)
    lab.up({"cluster.deletionProtection": False})
    lab.every_secret()
    lab.succeeds("destroy")
    assert lab.resources() == []
    assert lab.problems(audits.AFTERWARDS) == []
