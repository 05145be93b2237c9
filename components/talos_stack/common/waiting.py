"""Waits for a condition, each with a deadline."""

import sys
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

import tenacity

from talos_stack.common.errors import StackError

Item = TypeVar("Item")
Result = TypeVar("Result")
Explanation = Callable[[str], str]
"""Adds detail to the reason why a wait is stuck. It is called for each report and for the error."""
_REPORT_EVERY = 30
_interrupted = threading.Event()


class NotYet(StackError):
    """A condition does not hold, for a reason that may pass."""


def progress(message: str) -> None:
    """Pulumi shows a provider's standard error while the step runs."""
    sys.stderr.write(message + "\n")
    sys.stderr.flush()


@contextmanager
def reporting(what: str) -> Iterator[None]:
    """Shows that a long call is still running."""
    done = threading.Event()

    def report() -> None:
        for seconds in count(_REPORT_EVERY, _REPORT_EVERY):
            if done.wait(_REPORT_EVERY):
                return
            progress(f"Still running {what} after {seconds} s")

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def in_parallel(work: Callable[[Item], Result], items: Collection[Item]) -> dict[Item, Result]:
    """Each item with its result, in the items' order."""
    with ThreadPoolExecutor(32) as pool:
        try:
            return dict(zip(items, pool.map(work, items), strict=True))
        except KeyboardInterrupt:
            # Only the main thread gets a Ctrl-C. The others would go on to their next step.
            _interrupted.set()
            pool.shutdown()
            _interrupted.clear()
            raise


def wait_for(
    what: str, condition: Callable[[], Result], seconds: float, explain: Explanation = str
) -> Result:
    """Call `condition` until it stops raising `NotYet`."""
    return tenacity.Retrying(**policy(what, seconds, explain))(condition)


def policy(what: str, seconds: float, explain: Explanation = str) -> dict[str, Any]:
    reports = 0

    def cause(attempt: tenacity.RetryCallState) -> str:
        return explain(str(attempt.outcome and attempt.outcome.exception()))

    def report(attempt: tenacity.RetryCallState) -> None:
        nonlocal reports
        if (waited := attempt.seconds_since_start or 0) > (reports + 1) * _REPORT_EVERY:
            reports += 1
            progress(f"Still waiting for {what} after {waited:.0f} s: {cause(attempt)}")

    def give_up(attempt: tenacity.RetryCallState) -> None:
        last = attempt.outcome.exception() if attempt.outcome else None
        raise StackError(f"Waited {seconds:.0f} s for {what}: {cause(attempt)}") from last

    def stop_if_interrupted(_: tenacity.RetryCallState) -> None:
        if _interrupted.is_set():
            raise KeyboardInterrupt

    return {
        "before": stop_if_interrupted,
        "retry": tenacity.retry_if_exception_type(NotYet),
        "wait": tenacity.wait_exponential(multiplier=0.1, exp_base=1.3, max=1),
        "stop": tenacity.stop_after_delay(seconds),
        "before_sleep": report,
        "retry_error_callback": give_up,
    }
