"""`talos-stack restore` on the user's own machines, from each kind of disaster."""

import subprocess
from unittest.mock import patch

import pytest

from support.disasters import (
    AFTER,
    SNAPSHOT,
    assert_is_back,
    back_up,
    kill_restore_at,
    lose,
    restore,
)
from support.labs import TALOS_STACK, DrivenLab, until
from support.stacks import lean
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long

CONTROL_PLANES = "cp1", "cp2", "cp3"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    sections = lean({"addons.metricsServer": {}}, workers=1)
    with DrivenLab(tmp_path_factory.mktemp("lab"), sections) as lab:
        lab.up(None, "--skip-preview")
        yield lab


@pytest.fixture
def lab(running):
    back_up(running)
    return running


def test_nothing_is_touched_unasked_or_for_a_damaged_snapshot(lab, tmp_path):
    declined = lab.tool("restore", "-s", "test", SNAPSHOT, given="yes\n")
    assert "- cp1, cp2, cp3: delete what etcd holds, and reboot." in declined.stdout
    assert f"What is lost:\n- Whatever changed in Kubernetes after {SNAPSHOT}" in declined.stdout
    assert "etcd has a quorum, so the cluster itself needs no restore." in declined.stdout
    assert (declined.stderr, lab.touched()) == ("Nothing was changed.\n", [])
    (tmp_path / "cut").write_bytes(b"x" * 4096)
    damaged = lab.tool("restore", "-s", "test", "--yes", tmp_path / "cut")
    assert "is not a whole etcd snapshot: its checksum does not match" in damaged.stderr
    assert lab.touched() == []


def test_a_lost_quorum_comes_back_and_the_survivor_keeps_its_disk(lab):
    survivor = lab.fleet.labelled("cp3")
    var = survivor.volumes.partitions["EPHEMERAL"]
    lose(lab, "cp1", "cp2")
    assert "has NO quorum" in lab.told("status")[1]
    restored = lab.tool("restore", "-s", "test", SNAPSHOT, given="test\n")
    assert restored.returncode == 0, restored.stdout + restored.stderr
    assert lab.happened("clear-etcd", "reset") == ["clear-etcd cp3"]
    assert survivor.volumes.partitions["EPHEMERAL"] is var
    assert "whose pods know another etcd or CA" in restored.stdout
    assert not survivor.config.get("machine.pods")
    assert_is_back(lab)


def test_every_control_plane_comes_back_after_an_up_that_could_not_help(lab):
    lose(lab, *CONTROL_PLANES)
    assert "or run `talos-stack restore`" in lab.fails("up", "--refresh")
    assert lab.happened("bootstrap") == []
    restore(lab)
    assert lab.happened("down") == []
    assert_is_back(lab)


def test_a_node_that_joins_the_old_etcd_again_is_emptied_once_more(lab):
    cp2, reboot = lab.fleet.labelled("cp2"), lab.fleet.reboot

    def rejoining(machine):
        reboot(machine)
        if machine is cp2 and len(lab.happened("down")) <= 3:
            machine.etcd_id = 1

    with patch.object(lab.fleet, "reboot", rejoining):
        restore(lab)
    assert lab.happened("clear-etcd").count("clear-etcd cp2") == 2
    assert_is_back(lab)


def test_no_other_command_gets_in_until_the_restore_has_finished(lab):
    lose(lab, "cp1", "cp2")
    lab.steps.fail(Fault("api"))
    command = TALOS_STACK, "restore", "--yes", "-s", "test", SNAPSHOT
    with lab.start(*command, stdout=subprocess.DEVNULL) as restoring:
        until(lambda: lab.happened("bootstrap"))
        assert "is locked by" in lab.told("reboot")[1]
        assert "locked" in lab.fails("up")
        lab.steps.heal()
    assert restoring.returncode == 0
    assert_is_back(lab)


@pytest.mark.parametrize("step", ["clear-etcd", "install", "bootstrap"])
def test_it_is_killed_before_etcd_is_back_and_run_again(lab, step):
    lose(lab, "cp1", "cp2")
    kill_restore_at(lab, step)
    until(lambda: all(machine.stage.name != "BOOTING" for machine in lab.fleet.machines))
    restore(lab)
    assert_is_back(lab)


@pytest.mark.parametrize("step", ["kubelet", "release"])
def test_it_is_killed_after_that_and_keeps_what_was_written_since(lab, step):
    lose(lab)
    kill_restore_at(lab, step)
    unfinished = f"The restore from {SNAPSHOT} has not finished."
    assert unfinished in lab.fails("up", "--skip-preview")
    assert unfinished in lab.told("reboot")[1]
    lab.cluster.api.apply(manifest(since := Ref("v1", "ConfigMap", step, "default")), "user")
    code, said = lab.told("restore", "--yes")
    assert code == 0, said
    assert lab.happened("bootstrap", "down") == []
    assert lab.cluster.api.get(since)
    assert_is_back(lab)


def test_an_etcd_whose_api_has_not_started_is_kept_and_the_restore_can_be_called_off(lab):
    lose(lab)
    lab.steps.fail(Fault("api"))
    kill_restore_at(lab, "bootstrap")
    code, said = lab.told("restore", "--yes")
    assert (code, lab.touched()) == (1, [])
    assert "etcd runs, and may be the restored one, but that cannot be asked" in said

    lab.steps.heal()
    until(lambda: lab.cluster.control_plane.is_up)
    assert "`TALOS_STACK_ABANDON_RESTORE=1 pulumi up --refresh`" in lab.fails("up")
    lab.succeeds("up", "--refresh", env=lab.environment | {"TALOS_STACK_ABANDON_RESTORE": "1"})
    assert_is_back(lab)


def test_control_planes_that_are_off_are_left_out_unless_all_are(lab):
    for name in CONTROL_PLANES:
        lab.tool("lab", "off", name)
    code, said = lab.told("restore", "--yes", SNAPSHOT)
    assert code == 1
    assert "There is no answer from cp1, cp2, cp3, so etcd has nowhere to start." in said

    lab.tool("lab", "on", "cp3")
    until(lambda: lab.fleet.labelled("cp3").works)
    assert "cp1 does not answer, and still holds the old etcd. Wipe it" in restore(lab)
    assert lab.cluster.api.get(AFTER) is None
    lose(lab, "cp1", "cp2")
    lab.succeeds("up", "--refresh")
    assert_is_back(lab)


def test_dead_control_planes_leave_the_stack_file_and_the_refusal_s_command_works(lab):
    for name in ("cp2", "cp3"):
        lab.tool("lab", "off", name)
    lab.edit({"pools.control.nodes": lab.setting("pools.control.nodes")[:1]})
    assert "`talos-stack restore`" in lab.fails("up")
    restore(lab)
    assert (lab.node("cp2"), lab.node("cp3")) == (None, None)
    assert lab.told("status")[0] == 0
