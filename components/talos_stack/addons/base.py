"""The classes that add-ons derive from."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field

from talos_stack.addons.chart_values import ChartValues
from talos_stack.addons.checks import Check
from talos_stack.addons.install import Install, Release, Step
from talos_stack.addons.lists import with_our_lists
from talos_stack.settings.named_secrets import Values
from talos_stack.settings.pins import Chart, Pin, UpgradeRule
from talos_stack.settings.problems import Invalid
from talos_stack.settings.stack import AddonSettings, StackSettings
from talos_stack.settings.values import matching

PinnedVersion = Annotated[
    str,
    matching(
        r"[vV]?\d+\.\d+\.\d+([-+][\w.+-]+)?",
        "is not a pinned version",
        "write one exact version, as in 1.2.3.",
    ),
]
Quantity = Annotated[str, matching(r"[1-9]\d*[MGT]i?", "is not a size", "write it as in 10Gi.")]


class Addon(AddonSettings):
    """An add-on, whose fields are its settings. It imports no Pulumi and mutates no argument."""

    left_on_a_dead_node: ClassVar[str] = ""
    """What breaks on a node that is down while the add-on is removed. Such a removal is refused."""
    pins: ClassVar[tuple[tuple[str, Pin], ...]] = ()
    """For Renovate: the pin that each setting of a version moves. A `chart` needs no entry."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        if data is False:
            raise Invalid("cannot be turned off, since the stack needs it", "remove this line.")
        if isinstance(data, str):
            raise Invalid("is text", "write `true`, `false`, or its settings indented below it.")
        return data

    @abstractmethod
    def install(self, stack: StackSettings) -> Install: ...

    @property
    def gives_up_data(self) -> bool:
        return bool(getattr(self, "destroy_data", False))

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        """What `talos-stack verify` asks of the running cluster."""
        yield from ()


class ChartAddon(Addon):
    chart: ClassVar[Chart]
    upgrade_rule: ClassVar[UpgradeRule | None] = None

    version: PinnedVersion | None = None
    """The chart's version, instead of the pinned one."""
    values: Values = Field(default_factory=dict)
    """Helm values, merged last. A list is [joined](values.md#lists) with the stack's own."""
    destroy_data: bool = False
    """Lets an edit delete its [data](your-own.md#no-edit-loses-data)."""

    @property
    def installed_version(self) -> str:
        return self.chart.at(self.version).version

    def chart_values(self, key: str, ours: Mapping[str, Any] | None = None) -> ChartValues:
        """The user's values merged over `ours`. `key` is the add-on's place in the stack file."""
        return ChartValues(f"{key}.values", ours or {}, self.values)

    def release(
        self, namespace: str, values: Mapping[str, Any] | None = None, after: Sequence[Step] = ()
    ) -> Release:
        """The chart at the user's version, with their values over `values` and lists joined."""
        chart, overrides = self.chart.at(self.version), with_our_lists(values, self.values)
        return Release(chart, namespace, values or {}, overrides, after=after)


class WorkloadAddon(Addon):
    """An add-on that has no chart."""

    version: PinnedVersion | None = None
    """The release, instead of the pinned one."""
    values: Values = Field(default_factory=dict)
    """Merged last into the `spec` of its main object. List items are matched by `name`."""
    destroy_data: bool = False
    """Lets an edit delete its [data](your-own.md#no-edit-loses-data)."""


class DataAddon(ChartAddon):
    data: ClassVar[str]
    """The data that is lost when the add-on is removed."""

    destroy_data: bool = False
    """Allows removing the add-on with its data. Set it, run `pulumi up`, then remove the add-on."""

    @property
    def kept_data(self) -> str | None:
        return None if self.destroy_data else self.data
