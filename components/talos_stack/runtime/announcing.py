"""Shows a plan in Pulumi's output, or stops the run."""

import pulumi

from talos_stack.common.errors import StackError
from talos_stack.lifecycle.stack_plan import StackPlan
from talos_stack.runtime.targets import Targets

_UNCHANGED = "Nothing was changed."
_PARTLY = (
    "This run changes only some resources, which Pulumi lists. The stack file has edits that may "
    "need others, and a preview with no targets shows their plan."
)


def refuse(planned: StackPlan, closing: str = _UNCHANGED) -> None:
    # A preview says what it could not ask. A run must know.
    if reasons := [*planned.refusals, *(() if pulumi.runtime.is_dry_run() else planned.unchecked)]:
        raise StackError("\n\n".join([*reasons, closing]))


def announce(planned: StackPlan, closing: str = _UNCHANGED, roster: str = "") -> None:
    """`roster` is the URN of the resource that carries out the nodes' plan, once there is one."""
    refuse(planned, closing)
    shown = planned
    if any(planned.sections()) and (targets := Targets.of_this_run()):
        nodes = planned.nodes if roster and targets.include(roster) else []
        if nodes != planned.nodes or any(StackPlan(platform=planned.platform).sections()):
            pulumi.log.info(_PARTLY)
            shown = StackPlan(nodes=nodes)
    for section in shown.sections():
        pulumi.log.info(section)
    for warning in planned.platform.warnings:
        pulumi.log.warn(warning)
