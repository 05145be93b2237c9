"""Keeps Pulumi from deleting a machine that the roster has not taken out of the cluster.

Pulumi deletes last, and as a rule only after a run that succeeded. With `--continue-on-error`, or
a `--target` that leaves the roster out, it deletes anyway. Only a program that fails stops it.
"""

from collections.abc import Mapping

import pulumi

from talos_stack.lifecycle.state import Record
from talos_stack.runtime.machine import Machine
from talos_stack.runtime.roster import Intent, Roster
from talos_stack.settings.problems import join_names


def hold_deletions(
    record: Record, machines: Mapping[str, Machine], intent: Intent, roster: Roster
) -> None:
    async def check() -> None:
        leaving = set()
        for node in (*record.attempted, *(record.state.nodes if record.state else ())):
            machine = machines.get(node.name)
            now = await pulumi.Output.from_input(machine.address).future() if machine else ""
            if now not in (None, node.address):
                leaving.add((node.name, node.address))
        if not leaving:
            return
        # An output is None where it is unknown: in a preview, or as its resource has failed.
        listed, meant = await intent.nodes.future(), await intent.revision.future()
        reached = await roster.revision.future()
        if None in (listed, meant, reached) and pulumi.runtime.is_dry_run():
            return
        is_meant = leaving.isdisjoint(
            (name, entry["address"]) for name, entry in (listed or {}).items()
        )
        if reached is None or reached != meant or not is_meant:
            raise pulumi.RunError(
                f"The removal of {join_names(sorted({name for name, _ in leaving}))} has not "
                "finished, "
                "so nothing is deleted. Fix: mend any error above, and run `pulumi up` with no "
                "`--target`."
            )

    # The program ends only when every Output has resolved.
    pulumi.Output[None].from_input(check())  # type: ignore[arg-type]
