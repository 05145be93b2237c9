"""Hides the tracebacks that would bury the error which Pulumi reports."""

import asyncio
import sys
from typing import Any

import pulumi


def hide_needless() -> None:
    asyncio.get_event_loop().set_exception_handler(tell_once)
    _hide_interrupts()


def tell_once(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Pulumi reports a failed Output. asyncio would add a traceback for each that waited on it."""
    if not isinstance(context.get("exception"), pulumi.RunError):
        loop.default_exception_handler(context)


def _hide_interrupts() -> None:
    """Once a resource has failed, newer engines interrupt the program, even as it exits."""
    show, show_at_exit = sys.excepthook, sys.unraisablehook

    def while_running(kind: type[BaseException], *details: Any) -> None:
        if kind is not KeyboardInterrupt:
            show(kind, *details)

    def while_exiting(ignored: "sys.UnraisableHookArgs") -> None:
        if ignored.exc_type is not KeyboardInterrupt:
            show_at_exit(ignored)

    sys.excepthook, sys.unraisablehook = while_running, while_exiting
