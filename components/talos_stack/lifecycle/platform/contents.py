"""What is installed in a cluster, as the state records it or as the stack file wants it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from talos_stack.common.documents import Document, dig, leaves
from talos_stack.common.manifests import Ref
from talos_stack.settings.pins import Chart

EDIT = "talos-stack edit"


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
    edit: int = 0
    """Rises with each edit, so that an interrupted edit that is reverted still counts as a change.
    """

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def description(self) -> str:
        """The provider upgrades a release when this changes, and Helm keeps it in its record."""
        parts = self.files and f"files {self.files}", self.edit and f"{EDIT} {self.edit}"
        return ", ".join(part for part in parts if part)


@dataclass(frozen=True)
class Objects:
    owner: Owner
    refs: tuple[Ref, ...]
    applied_as: str = ""
    """`Manifests NAME` or `Bundle NAME`. It is empty for objects that Pulumi creates itself."""
    is_orphaned: bool = False
    """Whether a run that failed has left them with no resource that would prune them."""
    replicas: tuple[tuple[Ref, int], ...] = ()
    """The replica count of each StatefulSet among the objects."""


@dataclass(frozen=True)
class Contents:
    releases: tuple[Release, ...] = ()
    objects: tuple[Objects, ...] = ()


def nulls_in(values: Mapping[str, Any]) -> tuple[str, ...]:
    paths = (path for path, value in leaves(dict(values)) if value is None)
    return tuple(sorted(".".join(map(str, path)) for path in paths))


def replicas_in(documents: Iterable[Document], namespace: str) -> tuple[tuple[Ref, int], ...]:
    return tuple(
        (Ref.of(document).within(namespace), count)
        for document in documents
        if document["kind"] == "StatefulSet"
        and isinstance(count := dig(document, "spec.replicas", 1), int)
    )
