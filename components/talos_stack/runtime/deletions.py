"""Keeps Pulumi from deleting a machine that the roster has not taken out of the cluster.

Pulumi deletes last, and as a rule only after a run that succeeded. With `--continue-on-error`, or
a `--target` that leaves the roster out, it deletes anyway. Only a program that fails stops it.
"""

from collections.abc import Mapping
from typing import Any

import pulumi

from talos_stack.common.documents import dig
from talos_stack.lifecycle.packing import unpack
from talos_stack.lifecycle.state import Record
from talos_stack.references import MACHINE_ID
from talos_stack.runtime.machine import Machine
from talos_stack.runtime.roster import Intent, Roster
from talos_stack.settings.problems import join_names


def hold_deletions(
    record: Record, machines: Mapping[str, Machine], intent: Intent, roster: Roster
) -> None:
    async def check() -> None:
        leaving, replaced = set(), {}
        for node in (*record.attempted, *(record.state.nodes if record.state else ())):
            machine = machines.get(node.name)
            address = await _value_of(machine.address) if machine else ""
            if address not in (None, node.address):
                leaving.add((node.name, node.address))
            identity = await _value_of(machine.facts.get(MACHINE_ID)) if machine else None
            if identity and node.machine not in ("", identity):
                replaced[node.name] = identity
        if not (leaving or replaced):
            return
        # An output is None where it is unknown: in a preview, or as its resource has failed.
        listed, meant = await intent.nodes.future(), await intent.revision.future()
        reached = await roster.revision.future()
        if None in (listed, meant, reached) and pulumi.runtime.is_dry_run():
            return
        is_meant = leaving.isdisjoint(
            (name, entry["address"]) for name, entry in (listed or {}).items()
        )
        if replaced and reached is not None:
            facts = unpack(await _value_of(roster.facts))
            is_meant &= all(dig(facts, (name, MACHINE_ID)) == new for name, new in replaced.items())
        if reached is None or reached != meant or not is_meant:
            names = join_names(sorted({*replaced, *(name for name, _ in leaving)}))
            raise pulumi.RunError(
                f"The removal of {names} has not finished, so nothing is deleted. Fix: mend any "
                "error above, and run `pulumi up` with no `--target`."
            )

    # The program ends only when every Output has resolved.
    pulumi.Output[None].from_input(check())  # type: ignore[arg-type]


async def _value_of(given: pulumi.Input[Any]) -> Any:
    return await pulumi.Output.from_input(given).future()
