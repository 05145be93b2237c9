"""The start of every run: the plan, and every refusal, before the first resource exists.

Only this stops a run under all of Pulumi's flags. A resource's own check is skipped by `--target`,
and other resources act while it is still being asked.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pulumi

from talos_stack.errors import StackError
from talos_stack.lifecycle.forecast import HEADING, Forecast
from talos_stack.lifecycle.history import History
from talos_stack.secrets import StackSecrets
from talos_stack.spec import ClusterSpec
from talos_stack.talos.rendering import Rendering


class Checked(NamedTuple):
    """A stack that has passed the preflight."""

    rendering: Rendering
    history: History


def preflight(spec: ClusterSpec, history: History, refusals: Sequence[str] = ()) -> Checked:
    """Shows the plan, or raises."""
    rendering = Rendering(spec.stack)
    # A secret that is an Output counts as unchanged here. The roster compares the real values.
    texts = dict(history.roster.get("secrets", {}))
    texts |= spec.secrets.texts if isinstance(spec.secrets, StackSecrets) else {}
    try:
        _show(Forecast(rendering, history, texts.get), refusals)
    except StackError as error:
        raise pulumi.RunError(str(error)) from None
    return Checked(rendering, history)


def _show(forecast: Forecast, refusals: Sequence[str]) -> None:
    if forecast.is_at_rest:
        _refuse(refusals)
        return

    from talos_stack.lifecycle.plan import plan
    from talos_stack.lifecycle.refusals import blind_changes
    from talos_stack.lifecycle.situation import Situation

    with forecast.observer() as observer:
        seen = observer.everything()
    planned = plan(forecast.record, forecast.wanted, seen)
    # A preview says what it could not ask. A run must know.
    unsafe = list(blind_changes(Situation(forecast.record, forecast.wanted, seen)))
    _refuse([*refusals, *planned.refusals, *(() if pulumi.runtime.is_dry_run() else unsafe)])
    if lines := [*planned.lines(), *unsafe]:
        pulumi.log.info("\n".join([HEADING, *(f"- {line}" for line in lines)]))


def _refuse(reasons: Sequence[str]) -> None:
    if reasons:
        raise StackError("\n\n".join([*reasons, "Nothing was changed."]))
