"""Spares a run the time that Pulumi's Python SDK would waste. docs/speed.md has the figures."""

import atexit
import gc
import os
from importlib import import_module
from types import SimpleNamespace

import pulumi


def collect_garbage_seldom() -> None:
    """The SDK keeps hundreds of objects for each node until the end, so there is little to find."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def skip_debug_messages() -> None:
    """For each resource the SDK sends about five, and stops until the engine has taken each.

    It cannot know whether the user passed `--debug`. The program's own messages are still sent.
    """
    if os.environ.get("TALOS_STACK_DEBUG"):
        return
    quiet_log = SimpleNamespace(**vars(pulumi.log) | {"debug": lambda *_, **__: None})
    for module in ("invoke", "resource", "rpc_manager"):
        vars(import_module(f"pulumi.runtime.{module}"))["log"] = quiet_log
