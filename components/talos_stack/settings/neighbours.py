"""Finds what two stacks of one project both claim, such as an address or a domain."""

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
        # Another stack's problems are reported when that stack is checked.
        with suppress(SettingsError):
            if other != path and (partial := stack_file.read_file(other).partial):
                yield from _shared_claims(ours, _claims(partial), other.name)


def _claims(stack: StackSettings) -> list[Claim]:
    domain = while_valid(lambda: stack.dns.claims() if stack.dns else ())
    return [*domain, *while_valid(lambda: stack.site.claims(stack))]


def _shared_claims(ours: list[Claim], theirs: list[Claim], file: str) -> Iterator[Problem]:
    exact = {(their_claim.realm, their_claim.value): their_claim for their_claim in theirs}
    ranges = [their_claim for their_claim in theirs if _spans_several_addresses(their_claim)]
    for claim in ours:
        overlapping = (
            their_claim
            for their_claim in (theirs if _spans_several_addresses(claim) else ranges)
            if _overlap(claim, their_claim)
        )
        if other := exact.get((claim.realm, claim.value)) or next(overlapping, None):
            shown = str(claim.value).removesuffix("/32")
            yield Problem(claim.key, shown, f"is also claimed by {other.key} of {file}", claim.fix)


def _spans_several_addresses(claim: Claim) -> bool:
    return isinstance(claim.value, AddressRange) and claim.value.first != claim.value.last


def _overlap(claim: Claim, other: Claim) -> bool:
    return (
        claim.realm == other.realm
        and isinstance(claim.value, AddressRange)
        and isinstance(other.value, AddressRange)
        and claim.value.overlaps(other.value)
    )
