"""The start of every run: the plan, and every refusal, before the first resource exists.

Only this stops a run under all of Pulumi's flags. A resource's own check is skipped by `--target`,
and other resources act while it is still being asked.
"""

from collections.abc import Iterable

import pulumi
from pulumi.runtime import config as runtime_config

from talos_stack.errors import StackError
from talos_stack.roster.forecast import HEADING, Forecast
from talos_stack.roster.history import History
from talos_stack.settings.stack import full_key
from talos_stack.talos.rendering import Rendering


def preflight(rendering: Rendering, history: History, refusals: Iterable[str]) -> frozenset[str]:
    """Shows the plan, or raises. Returns the nodes whose machines it has seen."""
    try:
        return _preflight(rendering, history, list(refusals))
    except StackError as error:
        raise pulumi.RunError(str(error)) from None


def _preflight(rendering: Rendering, history: History, refusals: list[str]) -> frozenset[str]:
    forecast = Forecast(rendering, history, lambda key: runtime_config.get_config(full_key(key)))
    if forecast.is_at_rest:
        _refuse(refusals)
        return frozenset()

    from talos_stack.roster.observation import Reach
    from talos_stack.roster.plan import plan
    from talos_stack.roster.refusals import blind_changes
    from talos_stack.roster.situation import Situation

    with forecast.observer() as observer:
        seen = observer.everything()
    planned = plan(forecast.record, forecast.wanted, seen)
    # A preview says what it could not ask. A run must know.
    unsafe = list(blind_changes(Situation(forecast.record, forecast.wanted, seen)))
    _refuse([*refusals, *planned.refusals, *(() if pulumi.runtime.is_dry_run() else unsafe)])
    if lines := [*planned.lines(), *unsafe]:
        pulumi.log.info("\n".join([HEADING, *(f"- {line}" for line in lines)]))
    answering = (Reach.RUNNING, Reach.BLANK)
    return frozenset(n.name for n in forecast.wanted.nodes if seen.machine(n).reach in answering)


def _refuse(reasons: list[str]) -> None:
    if reasons:
        raise StackError("\n\n".join([*reasons, "Nothing was changed."]))
