"""The program fails, so that Pulumi deletes nothing, until the roster has removed a node."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pulumi
import pytest
from pulumi.runtime.stack import wait_for_rpcs

from talos_stack.lifecycle.packing import packed
from talos_stack.lifecycle.state import NodeState, Record
from talos_stack.references import MACHINE_ID
from talos_stack.runtime.deletions import hold_deletions
from talos_stack.runtime.machine import Machine

W1 = NodeState("w1", "worker", "192.0.2.21")


def run_without_w1(listed, meant, reached):
    run(Record(None, (W1,)), {}, listed, meant, reached)


def run(record, identities, listed, meant, reached, recorded=None):
    async def program():
        pulumi.runtime.settings.configure(pulumi.runtime.Settings("test", "test"))
        output = pulumi.Output.from_input
        machines = {name: Machine(output(W1.address), id=new) for name, new in identities.items()}
        intent = SimpleNamespace(nodes=output(listed), revision=output(meant))
        facts = packed({"w1": {MACHINE_ID: recorded}})
        roster = SimpleNamespace(revision=output(reached), facts=output(facts))
        hold_deletions(record, machines, intent, roster)
        await wait_for_rpcs()

    # A runner with a loop of its own leaves that of other tests in place.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(program())


@pytest.mark.parametrize(
    ("listed", "meant", "reached"),
    [
        pytest.param({}, 2, None, id="the roster failed"),
        pytest.param({}, 2, 1, id="a target left the roster out"),
        pytest.param({"w1": {"address": W1.address}}, 1, 1, id="a target left both out"),
    ],
)
def test_only_a_finished_removal_lets_the_program_end(listed, meant, reached):
    with pytest.raises(pulumi.RunError, match="The removal of w1 has not finished"):
        run_without_w1(listed, meant, reached)
    run_without_w1({}, 2, 2)


@pytest.mark.parametrize("reached", [None, 1], ids=["the roster failed", "a target left it out"])
def test_a_machine_that_is_replaced_at_its_address_is_held_too(reached):
    record, listed = Record(None, (replace(W1, machine="old"),)), {"w1": {"address": W1.address}}
    with pytest.raises(pulumi.RunError, match="The removal of w1 has not finished"):
        run(record, {"w1": "new"}, listed, 1, reached, recorded="old")
    run(record, {"w1": "new"}, listed, 1, 1, recorded="new")
