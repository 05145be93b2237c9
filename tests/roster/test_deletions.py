"""The program fails, so that Pulumi deletes nothing, until the roster has removed a node."""

import asyncio
from types import SimpleNamespace

import pulumi
import pytest
from pulumi.runtime.stack import wait_for_rpcs

from talos_stack.lifecycle.state import NodeState, Record
from talos_stack.runtime.deletions import hold_deletions

W1 = NodeState("w1", "worker", "192.0.2.21")


def run_without_w1(listed, meant, reached):
    async def program():
        pulumi.runtime.settings.configure(pulumi.runtime.Settings("test", "test"))
        output = pulumi.Output.from_input
        intent = SimpleNamespace(nodes=output(listed), revision=output(meant))
        hold_deletions(Record(None, (W1,)), {}, intent, SimpleNamespace(revision=output(reached)))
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
