"""Nodes coming and going on Equinix. Each test finds and leaves three healthy control planes."""

import re
from itertools import count

import pytest

from support.labs import DrivenLab
from support.stacks import DAY_ONE, equinix
from talos_stack.rehearsal import audits
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long

NODES = "pools.control.nodes"
NEW_NAMES = (f"node{number}" for number in count(4))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with DrivenLab(tmp_path_factory.mktemp("scaling"), equinix(DAY_ONE)) as lab:
        lab.up(None, "--skip-preview")
        yield lab
        # `destroy` checks no quorum.
        for node in lab.setting(NODES)[1:]:
            lab.fleet.switch_off(lab.fleet.labelled(node))
        lab.destroy()
        assert lab.problems(audits.AFTERWARDS) == []


def urn_of(lab, node):
    (urn,) = (
        resource["urn"]
        for resource in lab.resources()
        if resource["urn"].endswith(f"Device::{node}")
    )
    return urn


def test_additions_come_first_and_no_flag_deletes_a_machine_before_its_removal(lab):
    first, second, third = lab.setting(NODES)
    new = [next(NEW_NAMES), next(NEW_NAMES)]
    unfinished = f"The removal of {first}, {second} has not finished, so nothing is deleted."
    # Pulumi 3.125 may trip over either flag by itself, before the program can refuse.
    trips = "registered twice|whose registration isn't pending|unknown provider"
    stops = re.compile(f"{unfinished}|{trips}").search
    lab.edit({NODES: [third]})
    assert stops(lab.fails("up", "--target", f"**{first}**", "--skip-preview"))
    assert lab.happened("release-machine") == []

    lab.steps.fail(Fault("leave-etcd", first))
    lab.edit({NODES: [third, *new]})
    assert stops(lab.fails("up", "--continue-on-error", "--skip-preview"))
    assert sorted(lab.happened("install", "release-machine")) == [f"install {name}" for name in new]
    lab.steps.heal()

    lab.up()
    steps = lab.happened("leave-etcd", "reset", "release-machine")
    assert steps[:4] == [
        f"{do} {name}" for name in (first, second) for do in ("leave-etcd", "reset")
    ]
    assert sorted(steps[4:]) == [f"release-machine {first}", f"release-machine {second}"]
    assert (f"{first}.sharing.io.", "A") not in lab.dns.zones.by_name["sharing.io."].records
    lab.assert_is_healthy()


def test_no_control_plane_leaves_before_the_new_one_has_an_api_server(lab):
    (old, *staying), new = lab.setting(NODES), next(NEW_NAMES)
    lab.steps.fail(Fault("static-pods", new))
    # The second run finds the new node ready and in etcd, and has to wait all the same.
    for _ in range(2):
        assert f"to join: {new} has no API server yet" in lab.stopped({NODES: [*staying, new]})
        assert lab.happened("leave-etcd") == []
    lab.steps.heal()
    lab.up()
    assert lab.happened("leave-etcd") == [f"leave-etcd {old}"]
    lab.assert_is_healthy()


def test_a_dead_control_plane_blocks_other_removals_and_is_replaced_by_changing_its_line(lab):
    dead, second, third = lab.setting(NODES)
    assert lab.tool("lab", "off", dead).returncode == 0
    assert (
        f"Cannot remove {second}: only 1 of the 2 etcd members that stay are healthy "
        f"(not healthy: {dead})"
    ) in lab.refused({NODES: [dead, third]})

    lab.up({NODES: [second, third, next(NEW_NAMES)]})
    assert lab.happened("leave-etcd", "reset") == [f"leave-etcd {dead}"]
    assert sorted(member.name for member in lab.fleet.etcd.up) == lab.setting(NODES)
    lab.assert_is_healthy()


def test_a_machine_is_replaced_by_no_edit_but_on_explicit_request(lab):
    node = lab.setting(NODES)[0]
    output = lab.refused({"site.metro": "sv", "pools.control.plan": "m3.small.x86"}, "up")
    assert "site.metro = sv: cannot change while the cluster runs" in output
    assert f"plan = m3.small.x86: cannot change while {node} runs" in output
    assert lab.touched() == []

    lab.succeeds("up", "--replace", urn_of(lab, node))
    steps = "machine", "leave-etcd", "install", "release-machine"
    assert lab.happened(*steps) == [f"{step} {node}" for step in steps]
    lab.assert_is_healthy()
