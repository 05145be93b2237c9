"""`talos-stack:pools`: the nodes, in groups that share a role and a kind of machine."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from talos_stack.settings.base import Settings
from talos_stack.settings.disks import Disks
from talos_stack.settings.images import ImageSettings
from talos_stack.settings.patches import Patch, Patches
from talos_stack.settings.problems import Invalid, Problem
from talos_stack.settings.values import FullVersion, HostName, Many, Whole, from_text, matching

MOST_NODES = 1000
_VALUE = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_KEY = rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_VALUE}"
_TAINT = re.compile(
    rf"(?P<key>{_KEY})(=(?P<value>{_VALUE})?)?:(?P<effect>NoSchedule|PreferNoSchedule|NoExecute)",
    re.ASCII,
)


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    @classmethod
    def parse(cls, text: str) -> "Taint":
        if match := _TAINT.fullmatch(text):
            return cls(match["key"], match["value"] or "", match["effect"])
        fix = "write KEY=VALUE:EFFECT with the effect NoSchedule, PreferNoSchedule or NoExecute."
        raise Invalid("is not a taint", fix)


def _label_text(value: object) -> object:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else value


def _taint_list(taints: object) -> object:
    """Also takes Talos's own form, `{key: "value:Effect"}`, and Kubernetes's."""
    if isinstance(taints, dict):
        return [f"{key}{'=' if ':' in str(rest) else ':'}{rest}" for key, rest in taints.items()]
    if isinstance(taints, list):
        return [
            f"{taint.get('key')}={_label_text(taint.get('value'))}:{taint.get('effect')}"
            if isinstance(taint, dict) and taint.keys() <= set(Taint._fields)
            else taint
            for taint in taints
        ]
    return taints


def _role(value: object) -> object:
    role = re.sub(r"[-_ ]", "", str(value).lower())
    return role if role in ("controlplane", "worker") else value


_LABEL_FIX = "use up to 63 letters, digits and inner `-`, `_` or `.`."
LabelKey = Annotated[str, matching(_KEY, "is not a label's name", _LABEL_FIX)]
LabelValue = Annotated[
    str,
    matching(f"({_VALUE})?", "is not a label's value", _LABEL_FIX),
    BeforeValidator(_label_text),
]


class NodeEntry(Settings):
    """A node's name, or a mapping."""

    name: HostName = Field(examples=["cp1"])
    """The host name. If it is fully qualified, Kubernetes and the stack use its first label."""
    image: ImageSettings = Field(default_factory=ImageSettings)
    """What differs from the pool's image."""
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Labels on top of the pool's."""
    disks: Disks = Field(default_factory=Disks)
    """Disks that differ from the pool's."""
    patches: Patches = ()
    """Talos patches for this node, applied last."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str | int | float) else data


class Pool(Settings):
    role: Annotated[Literal["controlplane", "worker"], BeforeValidator(_role)]
    """The role of the pool's nodes. It cannot be changed later."""
    nodes: Many[NodeEntry] = ()
    """The pool's nodes."""
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Kubernetes labels for each node."""
    taints: Annotated[
        Many[Annotated[Taint, from_text(Taint.parse)]], BeforeValidator(_taint_list)
    ] = ()
    """Kubernetes taints for each node, as `key=value:NoSchedule`."""
    disks: Disks = Field(default_factory=Disks)
    """Each node's disks."""
    image: ImageSettings = Field(default_factory=ImageSettings)
    """Each node's Talos image."""
    talos_version: FullVersion | None = None
    """The Talos release of these workers, so that they can [go first](day-two.md#upgrade-talos) or
    last. It is at most one minor version away from the cluster's."""
    patches: Patches = ()
    """Talos patches for this pool, applied after the cluster's."""
    max_unavailable: Whole = Field(default=1, ge=1)
    """How many of the pool's workers a rollout updates at once. Control planes go one at a time."""

    @property
    def is_autoscaled(self) -> bool:
        """Whether an autoscaler makes the pool's nodes, so that the stack knows none by name."""
        return False

    @property
    def repels_pods(self) -> bool:
        return any(taint.effect != "PreferNoSchedule" for taint in self.taints)

    def problems(self, key: str) -> Iterator[Problem]:
        """The rules that need only this pool, which is at `key`."""
        yield from ()

    def nodes_of(self, name: str) -> list["Node"]:
        return [
            Node(f"pools.{name}.nodes[{index}]", name, self, entry)
            for index, entry in enumerate(self.nodes)
        ]

    def anyone(self, name: str) -> "Node":
        """A node that represents all nodes of an autoscaled pool."""
        return Node(f"pools.{name}.nodes", name, self, NodeEntry.model_construct(name=name))


class HostedPool(Pool):
    """A pool of machines that the site makes on request."""

    count: Whole | None = Field(default=None, ge=0, le=MOST_NODES)
    """Instead of `nodes`: that many nodes, named `POOL-1`, `POOL-2` and so on."""

    def problems(self, key: str) -> Iterator[Problem]:
        if self.count is not None and self.nodes:
            what = f"is given as well as {key}.nodes"
            yield Problem(f"{key}.count", self.count, what, "keep one of the two.")

    def nodes_of(self, name: str) -> list["Node"]:
        numbers = range(1, (self.count or 0) + 1)
        entries = (NodeEntry.model_construct(name=f"{name}-{number}") for number in numbers)
        counted = [Node(f"pools.{name}.count", name, self, entry) for entry in entries]
        return super().nodes_of(name) or counted


@dataclass(frozen=True)
class Node:
    """A node together with its pool."""

    key: str
    pool_name: str
    pool: Pool
    entry: NodeEntry
    registers_with_fqdn: bool = False

    @property
    def hostname(self) -> str:
        return self.entry.name

    @property
    def short_name(self) -> str:
        return self.hostname.partition(".")[0]

    @property
    def name(self) -> str:
        """The name by which Kubernetes knows the node."""
        return self.hostname if self.registers_with_fqdn else self.short_name

    @property
    def image(self) -> ImageSettings:
        own = self.entry.image
        return self.pool.image.overridden_by(own) if own.model_fields_set else self.pool.image

    def image_key(self, setting: str = "") -> str:
        given = self.entry.image.model_fields_set
        on_node = self.entry.image.fields_by_key()[setting] in given if setting else bool(given)
        return f"{self.key if on_node else f'pools.{self.pool_name}'}.image.{setting}".rstrip(".")

    def patches(self, shared: Sequence[Patch]) -> list[Patch]:
        """The cluster's patches, then the pool's, then the node's. Each has its full key."""
        owners = {
            "cluster": shared,
            f"pools.{self.pool_name}": self.pool.patches,
            self.key: self.entry.patches,
        }
        return [
            replace(patch, key=f"{owner}.{patch.key}")
            for owner, patches in owners.items()
            for patch in patches
        ]

    @property
    def is_control_plane(self) -> bool:
        return self.pool.role == "controlplane"

    @property
    def labels(self) -> dict[str, str]:
        return self.pool.labels | self.entry.labels

    @property
    def disks(self) -> Disks:
        return self.pool.disks.overridden_by(self.entry.disks)

    def disk_key(self, use: str) -> str:
        on_node = Disks.fields_by_key()[use] in self.entry.disks.model_fields_set
        return f"{self.key if on_node else f'pools.{self.pool_name}'}.disks.{use}"
