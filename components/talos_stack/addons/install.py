"""What an add-on installs, as a plain value. `render` writes it, and `up` makes resources of it."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from talos_stack.common.documents import Document
from talos_stack.common.manifests import CHECKSUM, Ref
from talos_stack.references import Computed, Pending, Reference
from talos_stack.settings.pins import Chart, Manifest


@dataclass(frozen=True, eq=False)
class Step:
    after: Sequence["Step"] = field(default=(), kw_only=True)
    """The steps of the same add-on that must be done first."""


@dataclass(frozen=True, eq=False)
class Object(Step):
    """One Kubernetes object."""

    document: Document


@dataclass(frozen=True, eq=False)
class Release(Step):
    """A Helm release. It is done when its pods are ready."""

    chart: Chart
    namespace: str
    values: Mapping[str, Any] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Merged last."""
    own_name: str | None = None
    timeout: int = 600

    @property
    def name(self) -> str:
        """The release's name. The default is the chart's, which keeps object names short."""
        return self.own_name or self.chart.name.rpartition("/")[2]

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, eq=False)
class Bundle(Step):
    """A project's release manifest."""

    name: str
    release: Manifest
    copy: str | None = None
    """The URL or the path of the user's own copy, to install from instead."""
    patches: Sequence[Document] = ()


@dataclass(frozen=True, eq=False)
class Manifests(Step):
    """The objects of the user's own files."""

    name: str
    objects: Sequence[Document]
    files: Sequence[str]
    namespace: str
    """The namespace for objects that name none."""
    timeout: int


@dataclass(frozen=True, eq=False)
class Crds(Step):
    """Waits for kinds that an operator registers only once it runs."""

    name: str
    kinds: Sequence[Ref]


@dataclass(frozen=True)
class GeneratedSecret:
    """A random value that is made once and then kept."""

    override: str = ""
    """A secret of the stack that is used instead, where the user has set it."""
    length: int = 48
    """The number of letters and digits, or of bytes when `base64` is set."""
    base64: bool = False


SecretData = Mapping[str, str | Computed | GeneratedSecret]


@dataclass(frozen=True, eq=False)
class Secrets(Step):
    """Kubernetes Secrets, by `namespace/name`."""

    data: Mapping[str, SecretData]
    type: str | None = None

    def value(self, path: str, key: str) -> str | Computed:
        if isinstance(value := self.data[path][key], GeneratedSecret):
            return Pending(Reference("generated", f"{path}/{key}", "placeholder-generated"))
        return value

    def contents(self, path: str) -> dict[str, str | Computed]:
        return {key: self.value(path, key) for key in self.data[path]}

    @property
    def checksum(self) -> dict[str, Computed]:
        """A pod annotation. When a value changes, it restarts the pods that read the value."""
        return {CHECKSUM: Computed(_checksum, {path: self.contents(path) for path in self.data})}


def _checksum(values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class Install:
    def __init__(
        self,
        *steps: Step,
        credentials: Mapping[str, str | Computed] | None = None,
        routes: Sequence[Document] = (),
        pods_wait_for: Step | None = None,
        outputs: Mapping[str, Computed] | None = None,
    ) -> None:
        # Secrets come first, since other steps refer to their values.
        self.steps = _in_order(sorted(steps, key=lambda step: not isinstance(step, Secrets)))
        """The given steps and all their dependencies, each after the steps that it needs."""
        self.credentials = credentials or {}
        """Entries for the stack output `credentials`."""
        self.outputs = outputs or {}
        """The add-on's stack outputs. They are public, even if a secret went into them."""
        self.routes = routes
        """HTTPRoutes for the add-on's only endpoint, where the plain route is not enough."""
        self.pods_wait_for = pods_wait_for
        """The step that other add-ons' pods wait for. The default is the whole add-on."""


def _in_order(steps: Iterable[Step]) -> list[Step]:
    return list(
        dict.fromkeys(needed for step in steps for needed in (*_in_order(step.after), step))
    )
