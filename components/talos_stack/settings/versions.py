"""The versions of other parts that an add-on works with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from talos_stack.settings.pins import numbers_in

KUBERNETES, TALOS = "Kubernetes", "Talos"


@dataclass(frozen=True)
class WorksWith:
    part: str
    """`KUBERNETES`, `TALOS`, or the key of another add-on."""
    reason: str
    """What goes wrong with any other version."""
    oldest: str = ""
    newest: str = ""
    """Each bound is a series such as `1.31`, or a release such as `1.31.2`."""
    broken: tuple[str, ...] = ()
    """Releases between the bounds that do not work."""
    since: str = ""
    until: str = ""
    """The first and the last of the add-on's own versions for which this holds."""
    warning: bool = False
    """Other versions are untested, and not known to fail."""
    when: Callable[[Any], bool] = lambda _: True
    """Tells whether the constraint applies to a given stack."""

    def holds_for(self, own_version: str) -> bool:
        return _is_between(own_version, self.since, self.until)

    def admits(self, version: str) -> bool:
        is_broken = numbers_in(version) in map(numbers_in, self.broken)
        return not is_broken and _is_between(version, self.oldest, self.newest)

    @property
    def wanted(self) -> str:
        if self.oldest and self.newest:
            return f"{self.oldest} to {self.newest}"
        if self.oldest or self.newest:
            return f"{self.oldest} or newer" if self.oldest else f"{self.newest} or older"
        return f"other than {', '.join(self.broken)}"


def _is_between(version: str, oldest: str, newest: str) -> bool:
    numbers, highest = numbers_in(version), numbers_in(newest)
    return numbers_in(oldest) <= numbers and numbers[: len(highest)] <= highest
