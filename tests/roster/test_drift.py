"""What a refresh makes of an observation, and what a refused lock says."""

from dataclasses import replace

import pytest

from support.plans import healthy, state_of
from support.stacks import lean
from talos_stack.cli.operations.lock import refusal
from talos_stack.lifecycle.drift import Configurations, judge
from talos_stack.lifecycle.observation import Machine, Observation, Reach
from talos_stack.render.differences import Difference
from talos_stack.settings.values import Version

STATE = state_of(lean())
W1 = STATE.by_name["w1"]


def drift_with(**changes):
    seen = healthy(STATE, STATE)
    seen.machines[W1.address] = replace(seen.machines[W1.address], **changes)
    return judge(STATE, seen)


def test_a_cluster_that_is_as_recorded_has_no_drift():
    drift = drift_with()
    assert (drift.state, drift.findings, drift.suspects) == (STATE, (), ())


@pytest.mark.parametrize(
    ("changes", "finding", "suspects"),
    [
        ({"differences": (Difference("machine.sysctls.a"),)}, "w1: change machine.sysctls", 1),
        ({"is_unsaved": True}, "w1: drop the configuration", 1),
        ({"reach": Reach.SILENT}, "w1 does not answer.", 1),
        ({"talos": Version.parse("v1.12.6")}, "w1: downgrade Talos from v1.12.6 to v1.12.5", 0),
        ({"talos": Version.parse("v1.13.0")}, "is a downgrade by a minor version", 0),
        ({"schematic": "another"}, "w1: upgrade Talos to a new image", 0),
        ({"reach": Reach.BLANK}, "w1: install Talos on the blank machine", 0),
    ],
)
def test_a_change_by_hand_is_found(changes, finding, suspects):
    drift = drift_with(**changes)
    assert finding in " ".join(drift.findings)
    assert drift.suspects == ("w1",) * suspects


def test_a_sick_member_of_etcd_is_found_though_the_plan_has_no_repair():
    seen = healthy(STATE, STATE)
    del seen.etcd.healthy["cp2"]
    seen.etcd.faults["cp2"] = "no space"
    assert judge(STATE, seen).findings == ("etcd on cp2 is not healthy (no space).",)


def test_with_no_answer_at_all_every_node_stays_in_the_state():
    silence = Observation({node.address: Machine(Reach.SILENT) for node in STATE.nodes})
    drift = judge(STATE, silence)
    assert drift.state == STATE
    assert drift.findings[0].startswith("No control plane answers")


def test_a_fingerprint_ignores_spelling_and_does_not_outlive_an_edit():
    def fingerprint(configuration, patch="a"):
        props = {"configurations": {"worker": "base"}, "patches": {"w1": [patch]}}
        return Configurations(props).fingerprint(W1, configuration)

    known = fingerprint("a: 1\nb: 2")
    assert fingerprint("{b: 2, a: 1} # the same") == known
    assert known not in (fingerprint("a: 1\nb: 3"), fingerprint("a: 1\nb: 2", patch="b"))


def test_a_refused_lock_names_its_holder_and_not_the_backends_password():
    said = refusal(
        "prod",
        "error: the stack is currently locked by 1 lock(s).\n  postgres://me:hunter2@db/.pulumi/"
        "locks/a.json: created by ada@laptop (pid 7) at 2026-01-01T00:00:00Z\n",
    )
    assert said.startswith("The stack prod is locked by ada@laptop (pid 7) at 2026-01-01T00:00:00Z")
    assert "hunter2" not in said
