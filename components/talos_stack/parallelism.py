"""Keeps the engine's work parallel, and says so when its limit on steps will slow a run down."""

import asyncio

import pulumi
from pulumi.runtime.settings import SETTINGS
from pulumi.runtime.sync_await import _sync_await

from talos_stack.roster.history import History
from talos_stack.settings.stack import StackSettings

# Records, addresses and objects run beside the slow steps, and need room too.
_SPARE = 32


def let_the_engine_start() -> None:
    """Sends the resources so far, so that their providers start while we describe the rest.

    Pulumi sends nothing until the program waits. This wait is for a time and not for a resource,
    which might itself wait for a machine.
    """
    _sync_await(asyncio.sleep(0.03))


def warn_of_a_queue(stack: StackSettings, history: History) -> None:
    """Each new machine and add-on holds one of the engine's places for as long as it takes."""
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
            f"queue. Fix: run `pulumi up --parallel {max(slow, _SPARE) + _SPARE}`."
        )
