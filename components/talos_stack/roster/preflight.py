"""The start of every run: the plan, and every refusal, before the first resource exists.

Only this stops a run under all of Pulumi's flags. A resource's own check is skipped by `--target`,
and other resources act while it is still being asked.
"""

from typing import NamedTuple

import pulumi

from talos_stack.addons.rendering import PlatformRendering
from talos_stack.documents import Document
from talos_stack.errors import StackError
from talos_stack.lifecycle.forecast import Forecast
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.platform.wanted import next_attempts
from talos_stack.lifecycle.stack_plan import StackPlan, clear_the_way, plan_stack
from talos_stack.roster.announcing import announce
from talos_stack.roster.own_releases import OwnReleases
from talos_stack.secrets import StackSecrets
from talos_stack.spec import ClusterSpec
from talos_stack.talos.rendering import Rendering


class Checked(NamedTuple):
    """A stack that has passed the preflight."""

    rendering: Rendering
    history: History
    plan: StackPlan
    attempts: dict[str, Document]
    """What this run will try to apply and install."""


def preflight(
    spec: ClusterSpec, history: History, platform: PlatformRendering | None = None
) -> Checked:
    """Shows the plan, or raises."""
    rendering = Rendering(spec.stack)
    # A secret that is an Output counts as unchanged here. The roster compares the real values.
    texts = dict(history.roster.get("secrets", {}))
    texts |= spec.secrets.texts if isinstance(spec.secrets, StackSecrets) else {}
    try:
        forecast = Forecast(rendering, history, texts.get)
        attempts = next_attempts(platform, history, texts.get) if platform else {}
        planned = plan_stack(forecast, history, platform, attempts)
        announce(planned)
        if planned.platform.has_leftovers and not pulumi.runtime.is_dry_run():
            with forecast.observer() as observer:
                clear_the_way(planned.platform, observer.api, spec.stack.cluster.node_timeout)
    except StackError as error:
        raise pulumi.RunError(str(error)) from None
    OwnReleases.of_this_program(history)
    return Checked(rendering, history, planned, attempts)
