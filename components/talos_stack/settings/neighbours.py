"""What the stacks of one project would take from each other."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from talos_stack.settings import stack_file
from talos_stack.settings.addresses import Claim
from talos_stack.settings.base import while_valid
from talos_stack.settings.problems import Problem, SettingsError
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import AddressRange


def collisions(stack: StackSettings, path: Path) -> Iterator[Problem]:
    ours = _claims(stack)
    for name in stack_file.stacks_in(path.parent):
        other = stack_file.path_of(name, path.parent)
        # Another stack's own problems are for its own check.
        with suppress(SettingsError):
            if other != path and (partial := stack_file.read_file(other).partial):
                yield from _shared(ours, _claims(partial), other.name)


def _claims(stack: StackSettings) -> list[Claim]:
    domain = while_valid(lambda: stack.dns.claims() if stack.dns else ())
    return [*domain, *while_valid(lambda: stack.site.claims(stack))]


def _shared(ours: list[Claim], theirs: list[Claim], file: str) -> Iterator[Problem]:
    exact = {(one.realm, one.value): one for one in theirs}
    ranges = [one for one in theirs if _is_wide(one)]
    for claim in ours:
        overlapping = (
            one for one in (theirs if _is_wide(claim) else ranges) if _overlap(claim, one)
        )
        if other := exact.get((claim.realm, claim.value)) or next(overlapping, None):
            shown = str(claim.value).removesuffix("/32")
            yield Problem(claim.key, shown, f"is also claimed by {other.key} of {file}", claim.fix)


def _is_wide(claim: Claim) -> bool:
    return isinstance(claim.value, AddressRange) and claim.value.first != claim.value.last


def _overlap(one: Claim, other: Claim) -> bool:
    return (
        one.realm == other.realm
        and isinstance(one.value, AddressRange)
        and isinstance(other.value, AddressRange)
        and one.value.overlaps(other.value)
    )
