"""What the settings of every add-on have in common, and how one says what it needs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field
from pydantic.alias_generators import to_snake

from talos_stack.documents import Document
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.base import Secret, Settings
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import Invalid, Problem
from talos_stack.settings.values import matching

if TYPE_CHECKING:
    from talos_stack.settings.stack import StackSettings

SYSTEM = "kube-system"

PodSecurity = Literal["restricted", "baseline", "privileged"]
PinnedVersion = Annotated[
    str,
    matching(
        r"[vV]?\d+\.\d+\.\d+([-+][\w.+-]+)?",
        "is not a pinned version",
        "write one exact version, as in 1.2.3.",
    ),
]
Quantity = Annotated[str, matching(r"[1-9]\d*[MGT]i?", "is not a size", "write it as in 10Gi.")]


@dataclass(frozen=True)
class Port:
    """Ports of every node that the firewall must open."""

    name: str
    protocol: Literal["tcp", "udp"]
    numbers: tuple[int | str, ...]
    source: Literal["anyone", "cluster"] = "cluster"


@dataclass(frozen=True)
class Endpoint:
    """A Service that the Gateway serves under a host name."""

    name: str
    """Its key in the output `urls`, and in Authentik's `protect`."""
    host: str
    service: ServiceRef
    port: int
    login: Literal["own", "none", "machines"] = "own"
    """With none, it is served only behind Authentik. Machines cannot log in there."""
    protected: bool = False
    key: str = ""
    """The setting that chose the host, where the user did."""
    optional: bool = False
    """Whether its add-on also works in a stack that cannot serve it."""


@dataclass(frozen=True)
class Needs:
    """What an add-on asks of the rest of the stack."""

    after: tuple[str, ...] = ()
    """Add-ons that are installed first, where the stack has them."""
    requires: Mapping[str, str] = field(default_factory=dict)
    """Add-ons that the user must name too, each with the reason."""
    foundation: bool = False
    """No other add-on's pods can start before it."""
    volumes: bool = False
    """It claims volumes of the default StorageClass."""
    domain: bool = False
    """It works only in a stack that has `dns`."""
    namespaces: Mapping[str, PodSecurity | None] = field(default_factory=dict)
    secrets: tuple[Secret, ...] = ()
    addresses: Mapping[str, ServiceRef] = field(default_factory=dict)
    endpoints: tuple[Endpoint, ...] = ()
    records: Mapping[str, str] = field(default_factory=dict)
    """Hosts that the wildcard does not serve, each with the purpose of its address."""
    extensions: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()
    talos_patches: tuple[Document, ...] = ()
    control_plane_patches: tuple[Document, ...] = ()
    node_patches: Callable[[Node], Iterable[Document]] = lambda _: ()


class Addon(Settings):
    package: ClassVar[str] = "addons"

    @classmethod
    def expand(cls, data: Any) -> Any:
        if data is False:
            fix = "remove this line, or take out what needs it. For Cilium, set cluster.cni."
            raise Invalid("cannot be turned off, since the stack needs it", fix)
        if isinstance(data, str):
            raise Invalid("is text", "write `true`, `false`, or its settings indented below it.")
        return data

    @property
    def module(self) -> str:
        """Where its `install` is."""
        return f"talos_stack.{self.package}.{to_snake(type(self).__name__)}"

    @property
    def storage_classes(self) -> tuple[str, ...]:
        """The classes that it offers as the default one."""
        return ()

    @property
    def kept_data(self) -> str | None:
        """What would be lost with it, unless the user has given that up."""
        return None

    def brings(self, stack: "StackSettings") -> Mapping[str, "Addon"]:
        """Add-ons that come with it, and before it, whether the user names them or not."""
        return {}

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs()

    def problems(self, stack: "StackSettings") -> Iterator[Problem]:
        yield from ()


class ChartAddon(Addon):
    version: PinnedVersion | None = None
    """The chart's version, instead of the pinned one."""
    values: dict[str, Any] = Field(default_factory=dict)
    """Helm values, merged last."""


class WorkloadAddon(Addon):
    """An add-on that has no chart."""

    version: PinnedVersion | None = None
    """The release, instead of the pinned one."""
    values: dict[str, Any] = Field(default_factory=dict)
    """Merged last into the `spec` of its main object. List items are matched by `name`."""


class DataAddon(ChartAddon):
    data: ClassVar[str]
    """What is lost with it."""

    destroy_data: bool = False
    """Allows taking the add-on out, with its data. Set it, run `pulumi up`, then take it out."""

    @property
    def kept_data(self) -> str | None:
        return None if self.destroy_data else self.data
