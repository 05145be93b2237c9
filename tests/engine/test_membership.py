"""Nodes that die, leave and come back. Each test leaves three control planes and two workers."""

import pytest

from support.labs import DrivenLab, until
from support.stacks import GONE, lean
from talos_stack.common.documents import dig
from talos_stack.rehearsal.steps import Fault
from talos_stack.rehearsal.talos.machine import Stage

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with DrivenLab(tmp_path_factory.mktemp("membership"), lean()) as lab:
        lab.up(None, "--skip-preview")
        yield lab


def take_pods(lab):
    nodes = lab.cluster.every("v1", "Node")
    return [node["metadata"]["name"] for node in nodes if not dig(node, "spec.taints")]


def test_a_removal_that_is_taken_back_halfway_brings_the_member_back(lab):
    nodes = lab.setting("pools.control.nodes")
    lab.steps.fail(Fault("reset", "cp3", times=1))
    assert "told to fail here" in lab.stopped({"pools.control.nodes": nodes[:2]})
    assert lab.happened("leave-etcd") == ["leave-etcd cp3"]

    output = lab.up({"pools.control.nodes": nodes})
    assert "cp3: reboot, to become a member of etcd again." in output
    assert lab.happened("down", "reset") == ["down cp3"]
    lab.assert_is_healthy()


def test_a_dead_worker_blocks_only_what_needs_it_and_catches_up(lab):
    lab.tool("lab", "off", "w2")
    lab.tool("lab", "rebuild", "cp1")
    until(lambda: lab.fleet.labelled("cp1").stage is Stage.MAINTENANCE)
    output = lab.up({"pools.workers.labels": {"rack": "b"}}, "--refresh")
    assert "w2 does not answer. It gets its configuration in the first `up` after it" in output
    steps = ["leave-etcd cp1", "configure cp1", "configure w1"]
    assert lab.happened("leave-etcd", "configure") == steps
    assert sorted(member.name for member in lab.fleet.etcd.up) == ["cp1", "cp2", "cp3"]

    output = lab.refused({"cluster.kubernetesVersion": "v1.34.3"}, "up")
    assert "needs every node, and there is no answer from w2" in output

    lab.tool("lab", "on", "w2")
    until(lambda: lab.fleet.labelled("w2").works)
    lab.up()
    assert lab.happened("configure") == ["configure w2"]
    assert lab.node("w2")["metadata"]["labels"]["rack"] == "b"
    lab.assert_is_healthy()


def test_control_planes_take_pods_while_no_untainted_worker_does(lab):
    workers, seen = lab.setting("pools.workers"), []
    lab.steps.watchers.append(lambda event: event.step == "reset" and seen.append(take_pods(lab)))
    lab.steps.fail(Fault("reset", "w2", after=True, times=1))
    assert "told to fail here" in lab.stopped({"pools.workers": GONE})
    lab.steps.watchers.pop()
    assert seen[0][:3] == ["cp1", "cp2", "cp3"]

    # The answer to that reset was lost.
    lab.up()
    assert [machine.label for machine in lab.fleet.machines if not machine.configuration] == [
        "w1",
        "w2",
    ]
    assert take_pods(lab) == ["cp1", "cp2", "cp3"]

    lab.give("w2", disks=["/dev/sda", "/dev/sdb"])
    moved = workers | {"nodes": workers["nodes"][1:], "disks": {"install": "/dev/sdb"}}
    output = lab.refused({"pools.workers": moved}, "up")
    assert "has Talos installed on /dev/sda, and would stay there instead of moving" in output
    assert "`talos.experimental.wipe=system`" in output
    lab.tool("lab", "rebuild", "w2")
    until(lambda: lab.fleet.labelled("w2").stage is Stage.MAINTENANCE)
    lab.up({"pools.workers": moved | {"taints": "gpu=yes:NoSchedule"}})
    assert lab.fleet.labelled("w2").system_disk.path == "/dev/sdb"
    assert take_pods(lab) == ["cp1", "cp2", "cp3"]

    nodes = [workers["nodes"][0], workers["nodes"][1] | {"disks": moved["disks"]}]
    lab.up({"pools.workers": workers | {"nodes": nodes}})
    assert lab.happened("install", "configure")[:2] == ["configure w1", "install w1"]
    assert take_pods(lab) == ["w1", "w2"]
    lab.assert_is_healthy()
    lab.succeeds("preview", "--expect-no-changes")
