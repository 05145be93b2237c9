"""The generations of a cluster's CAs, as the state holds them.

The cluster's first secrets stay for life. Each rotation adds another set, of which only the Talos
and Kubernetes CAs are used. None is ever deleted, so a failed run loses no key that a node needs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from talos_stack.clients.talos.authorities import SECTIONS, Authorities, Rotation
from talos_stack.common.documents import Document


def authorities_in(machine_secrets: Mapping[str, Any]) -> Authorities:
    return {use: dict(machine_secrets["certs"][use]) for use in SECTIONS}


def with_authorities(first: Mapping[str, Any], later: Mapping[str, Any]) -> Document:
    return {**first, "certs": {**first["certs"], **authorities_in(later)}}


@dataclass(frozen=True)
class Generations:
    first: Document | None = field(default=None, repr=False)
    """The first secrets count as the generation that the stack file named at the first `up`."""
    later: Mapping[int, Document] = field(default_factory=dict, repr=False)
    reached: int | None = None
    """The generation that the last successful run reached."""

    @property
    def unfinished(self) -> int | None:
        return max(
            (number for number in self.later if self.reached and number > self.reached),
            default=None,
        )

    @property
    def rotated_to(self) -> Document | None:
        """The secrets of the last rotation that has finished."""
        return self.later.get(self.reached) if self.reached else None

    @property
    def machine_secrets(self) -> Document | None:
        """The machine secrets, with the CAs that the last successful run left."""
        return self.first and with_authorities(self.first, self.rotated_to or self.first)

    @property
    def rotation(self) -> Rotation | None:
        if not (self.unfinished and (secrets := self.machine_secrets)):
            return None
        return Rotation(authorities_in(secrets), authorities_in(self.later[self.unfinished]))
