"""What is installed in a cluster, as the state records it or as the stack file wants it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from talos_stack.documents import leaves
from talos_stack.kubernetes.manifests import Ref
from talos_stack.pins import Chart


@dataclass(frozen=True)
class Owner:
    """An add-on, a release or an entry of the stack file, or a component of a program."""

    name: str
    """What messages call it."""
    destroy_data: bool = False
    setting: str = "`destroyData: true`"
    """How the user gives up its data."""


@dataclass(frozen=True)
class Release:
    owner: Owner
    namespace: str
    name: str
    chart: Chart
    files: str = ""
    """The digest of a chart that is a folder."""
    values: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    nulls: tuple[str, ...] = ()
    """The paths of the values that are null, since a program gets the state without those."""

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Objects:
    owner: Owner
    refs: tuple[Ref, ...]
    applied_as: str = ""
    """`Manifests` or `Bundle` and its name, with a space between. Pulumi makes any other."""
    is_orphaned: bool = False
    """Whether a run that failed has left them with no resource that would prune them."""


@dataclass(frozen=True)
class Contents:
    releases: tuple[Release, ...] = ()
    objects: tuple[Objects, ...] = ()


def nulls_in(values: Mapping[str, Any]) -> tuple[str, ...]:
    paths = (path for path, value in leaves(dict(values)) if value is None)
    return tuple(sorted(".".join(map(str, path)) for path in paths))
