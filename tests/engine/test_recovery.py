"""A real restore, and taking a cluster over."""

import json
from unittest.mock import patch

import pytest

from support.labs import DrivenLab, until
from support.stacks import DAY_ONE, GONE, homelab, lean
from talos_stack.documents import dump
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.rehearsal.plugins import talos_secrets
from talos_stack.rehearsal.plugins.model import revealed
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long

BACKUP = {"addons.etcdBackup": {"bucket": "backups", "endpoint": "http://s3.example.com:8333"}}
BEFORE, AFTER = (Ref("v1", "ConfigMap", name, "default") for name in ("before", "after"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    sections = homelab(DAY_ONE | BACKUP | {"pools.workers": GONE})
    with DrivenLab(tmp_path_factory.mktemp("lab"), sections) as lab:
        lab.up(None, "--skip-preview")
        yield lab


def test_nothing_is_wiped_unasked_or_for_a_damaged_snapshot(lab, tmp_path):
    assert lab.tool("backup").returncode == 0
    declined = lab.tool("restore", "-s", "test", given="yes\n")
    assert "This wipes etcd and all else under /var on cp1, cp2, cp3." in declined.stdout
    assert declined.stderr == "Nothing was changed.\n"
    (tmp_path / "cut").write_bytes(b"x" * 4096)
    damaged = lab.tool("restore", "-s", "test", "--yes", tmp_path / "cut")
    assert "is not a whole etcd snapshot: its checksum does not match" in damaged.stderr
    assert lab.happened("reset") == []


def test_a_node_that_joins_the_old_etcd_again_is_wiped_once_more(lab):
    assert lab.tool("backup").returncode == 0
    reset, wiped = lab.fleet.reset, []

    def late(machine, *arguments):
        if machine.label != "cp2":
            cp2 = lab.fleet.labelled("cp2")
            until(lambda: wiped and cp2.etcd_id)
        reset(machine, *arguments)
        wiped.append(machine.label)

    with patch.object(lab.fleet, "reset", late):
        code, said = lab.told("restore", "--yes")
    assert code == 0, said
    assert wiped.count("cp2") == 2


def test_a_lost_quorum_is_restored_with_what_was_written_before(lab):
    lab.cluster.api.apply(manifest(BEFORE, data={"note": "written before"}), "user")
    assert lab.tool("backup").returncode == 0
    lab.cluster.api.apply(manifest(AFTER), "user")
    for node in ("cp1", "cp2"):
        lab.tool("lab", "rebuild", node)
    assert "has NO quorum" in lab.tool("status", "-s", "test").stdout
    (roster,) = (one["urn"] for one in lab.resources() if one["urn"].endswith("Roster::roster"))
    lab.succeeds("refresh", "--target", roster)
    assert "or run `talos-stack restore`" in lab.fails("up")
    assert lab.happened("bootstrap") == []

    restored = lab.tool("restore", "-s", "test", given="test\n")
    assert restored.returncode == 0, restored.stderr
    assert lab.cluster.api.get(BEFORE)["data"] == {"note": "written before"}
    assert lab.cluster.api.get(AFTER) is None
    lab.succeeds("up", "--refresh")
    assert lab.problems() == []


def test_a_running_cluster_is_taken_over_from_its_secrets(tmp_path):
    theirs = {"pools.workers.patches": [{"machine": {"sysctls": {"vm.swappiness": "1"}}}]}
    with DrivenLab(tmp_path, lean(theirs, control_planes=1, workers=1)) as lab:
        lab.up(None, "--skip-preview")
        exported = json.loads(lab.pulumi("stack", "export", "--show-secrets"))["deployment"]
        (secrets,) = (one for one in exported["resources"] if one["type"].endswith(":Secrets"))
        bundle = talos_secrets.to_file(revealed(secrets["outputs"]["machineSecrets"]))
        (lab.project.folder / "secrets.yaml").write_text(dump(bundle))
        lab.pulumi("stack", "rm", "--yes", "--force", "--preserve-config")
        lab.pulumi("stack", "init", "test")

        lab.edit({"cluster.importSecrets": "secrets.yaml", "pools.workers.patches": GONE})
        refusal = lab.refused({"cluster.kubernetesVersion": "v1.34.3"}, "up")
        assert "the stack file has v1.34.3, and the running cluster has v1.33.5" in refusal
        assert lab.touched() == []

        lab.edit({"pools.control.labels": {"ours": "now"}})
        _, summary = lab.told("summary")
        assert "w1: change machine.sysctls.vm.swappiness (removed)" in summary
        assert "new cluster" not in summary
        lab.steps.fail(Fault("validate", "w1", times=1))
        assert "w1 cannot take its configuration" in lab.fails("up")
        assert lab.touched() == []
        lab.up()
        assert lab.happened("bootstrap", "install", "down") == []
        assert lab.fleet.labelled("cp1").config.get("machine.nodeLabels.ours") == "now"
        # Older engines import the file again in each later run.
        lab.up()
        assert lab.happened("configure", "bootstrap", "reset") == []
        (lab.project.folder / "secrets.yaml").unlink()
        lab.up({"cluster.importSecrets": GONE})
        assert lab.problems() == []

        # The machine keeps its system, so that a new cluster has to upgrade it.
        lab.destroy()
        lab.up({"cluster.talosVersion": "v1.12.6"})
        assert lab.happened("upgrade") == ["upgrade cp1", "upgrade w1"]
        assert lab.problems() == []
