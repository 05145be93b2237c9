"""Shows a plan in Pulumi's output, or stops the run."""

import pulumi

from talos_stack.common.errors import StackError
from talos_stack.lifecycle.stack_plan import StackPlan

_UNCHANGED = "Nothing was changed."


def refuse(planned: StackPlan, closing: str = _UNCHANGED) -> None:
    # A preview says what it could not ask. A run must know.
    if reasons := [*planned.refusals, *(() if pulumi.runtime.is_dry_run() else planned.unchecked)]:
        raise StackError("\n\n".join([*reasons, closing]))


def announce(planned: StackPlan, closing: str = _UNCHANGED) -> None:
    refuse(planned, closing)
    for section in planned.sections():
        pulumi.log.info(section)
    for warning in planned.platform.warnings:
        pulumi.log.warn(warning)
