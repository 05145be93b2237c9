"""Says at the start of a run that Pulumi's limit on parallel steps will slow it down."""

import pulumi
from pulumi.runtime.settings import SETTINGS

from talos_stack.lifecycle.history import History
from talos_stack.settings.stack import StackSettings

# Records, addresses and objects run beside the slow steps, and need room too.
_SPARE = 32


def room_for(slow_steps: int) -> int:
    return max(slow_steps, _SPARE) + _SPARE


def warn_of_a_queue(stack: StackSettings, history: History) -> None:
    """Warns if new machines or add-ons will queue.

    Each occupies one of the engine's parallel slots until it is done.
    """
    installed = (history.dynamic("DataGuard", "data") or {}).get("installed", ())
    ordered = () if stack.site.keeps_machines else stack.nodes
    slow, what = max(
        (sum(not history.record.node(node.name) for node in ordered), "machines"),
        (sum(key not in installed for key in stack.platform), "add-ons"),
    )
    if 0 < (limit := SETTINGS.parallel or 0) < slow:
        # A plain preview is not slowed, and its warnings end up in pull requests.
        say = pulumi.log.info if pulumi.runtime.is_dry_run() else pulumi.log.warn
        say(
            f"Pulumi takes {limit} step{'s' * (limit > 1)} at a time, so {slow} new {what} will "
            f"queue. Fix: run `pulumi up --parallel {room_for(slow)}`."
        )
