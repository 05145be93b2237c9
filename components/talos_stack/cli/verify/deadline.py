"""The one deadline that all checks of a run share."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from talos_stack.addons.checks import Failed
from talos_stack.common.waiting import NotYet

Found = TypeVar("Found")


class Final(Failed):
    """A failure that is not tried again."""


class OutOfTime(Final):
    """A wait was cut short by the deadline."""


class Deadline:
    """A deadline whose waits, unlike `wait_for`, end in every thread on an interrupt."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._cancelled = threading.Event()

    @property
    def seconds_left(self) -> float:
        return 0 if self._cancelled.is_set() else max(0, self._end - time.monotonic())

    def cancel(self) -> None:
        self._cancelled.set()

    def pause(self, seconds: float) -> bool:
        """Waits that long, and says whether there is time for another try."""
        self._cancelled.wait(min(seconds, self.seconds_left))
        return self.seconds_left > 0

    def wait(self, condition: Callable[[], Found]) -> Found:
        """Calls `condition` until it stops raising `NotYet`."""
        while True:
            try:
                return condition()
            except NotYet as reason:
                if not self.pause(0.5):
                    raise OutOfTime(str(reason)) from None
