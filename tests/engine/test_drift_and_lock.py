"""Nodes that were changed by hand, and commands that run at the same time."""

import json
import os
import signal
import subprocess

import pytest

from support.labs import TALOS_STACK, DrivenLab, until
from support.stacks import lean
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    sections = lean(control_planes=1, workers=2)
    with DrivenLab(tmp_path_factory.mktemp("drift"), sections) as lab:
        lab.up(None, "--skip-preview")
        yield lab


def drift_check(lab):
    return lab.told("summary", "--drift")


def by_hand(lab, node, *arguments):
    file = lab.workspace.root / "by-hand"
    file.write_text(lab.outputs()["talosconfig"])
    address = lab.fleet.labelled(node).addresses[0]
    done = lab.run("talosctl", f"--talosconfig={file}", "-e", address, "-n", address, *arguments)
    file.unlink()
    assert done.returncode == 0, done.stderr


def test_changes_by_hand_fail_the_drift_check_until_a_refreshed_up_undoes_them(lab):
    patch = json.dumps({"machine": {"sysctls": {"vm.swappiness": "7"}}})
    by_hand(lab, "w1", "patch", "machineconfig", "--patch", patch)
    w2 = lab.fleet.labelled("w2")
    installer = w2.config.get("machine.install.image").replace("v1.12.5", "v1.12.6")
    by_hand(lab, "w2", "upgrade", f"--image={installer}", "--wait=false")
    until(lambda: "v1.12.6" in lab.node("w2")["status"]["nodeInfo"]["osImage"])
    repairs = [
        "w1: change machine.sysctls.vm.swappiness (removed), with no reboot.",
        "w2: downgrade Talos from v1.12.6 to v1.12.5, with a drain and a reboot.",
    ]
    for code, output in (drift_check(lab), lab.told("status")):
        assert code == 1
        assert [line for line in repairs if line not in output] == [], output

    preview = lab.up(None, "--refresh").partition("Updating")[0]
    assert all(line in preview for line in repairs)
    assert lab.happened("upgrade", "configure") == ["upgrade w2", "configure w1"]
    assert drift_check(lab) == (0, "### Stack `test`: no changes")


@pytest.mark.parametrize(
    ("node", "finding"), [("w1", "w1 does not answer."), ("cp1", "No control plane answers")]
)
def test_a_node_that_is_off_is_drift_until_it_is_back(lab, node, finding):
    before = [resource["urn"] for resource in lab.resources()]
    lab.steps.fail(Fault("reboot", node))
    lab.fleet.reboot(lab.fleet.labelled(node))
    assert finding in lab.succeeds("refresh", "--skip-preview")
    assert [resource["urn"] for resource in lab.resources()] == before
    code, output = drift_check(lab)
    assert code == 1
    assert finding in output

    lab.steps.heal()
    until(lambda: lab.fleet.labelled(node).works)
    until(lambda: lab.fleet.labelled("cp1").serves_kubernetes)
    lab.cluster.kubelets.report()
    assert drift_check(lab) == (0, "### Stack `test`: no changes")


def test_a_reboot_holds_the_stacks_lock_until_ctrl_c(lab):
    state = lab.pulumi("stack", "export")
    lab.steps.fail(Fault("reboot", "w1"))
    command = TALOS_STACK, "reboot", "-s", "test", "w1"
    reboot = lab.start(*command, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        until(lambda: not lab.fleet.labelled("w1").works)
        assert "the stack is currently locked" in lab.fails("up")
        for other in (["reboot", "w2"], ["restore", "--yes"]):
            code, output = lab.told(*other)
            assert code == 1
            assert output.startswith("The stack test is locked by ")
            assert "(pid " in output
    finally:
        os.killpg(reboot.pid, signal.SIGINT)
    assert reboot.wait(10) != 0
    lab.steps.heal()
    assert lab.pulumi("stack", "export") == state

    assert lab.told("reboot", "w2")[0] == 0
    assert lab.pulumi("stack", "export") == state
