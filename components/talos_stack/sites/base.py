"""The interface between a site and everything else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from ipaddress import IPv4Network
from pkgutil import resolve_name
from typing import Any, Protocol

import pulumi

from talos_stack.floating_ip import AddressSource, FloatingIp
from talos_stack.lifecycle.history import History
from talos_stack.runtime.component import Component, part
from talos_stack.runtime.image_factory import ImageFactory
from talos_stack.runtime.machine import Machine
from talos_stack.runtime.secrets import Secrets
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import join_names
from talos_stack.settings.stack import StackSettings

PROVIDERS = "talos-stack:sites:MachineProviders"
"""The component that records with which providers a program makes its machines."""


@dataclass(frozen=True)
class Remains:
    """What a restore has found."""

    missing: Mapping[str, list[str]]
    """The names of the site's resources that it will make again, by their kind."""
    survivors: list[str]
    """The nodes that keep their machines."""
    runs_this_cluster: Callable[[str], bool]
    """Whether the machine at an address belongs to this cluster."""


@dataclass(frozen=True)
class SiteRepair:
    refusals: Sequence[str] = ()
    steps: Mapping[str, Callable[[], None]] = field(default_factory=dict)
    """What has to be done before Pulumi can make the rest, each by its line in the plan."""


class Admissions(Protocol):
    """A site's firewall, as far as it lets single runs through."""

    def admitting(self, stack: StackSettings, source: IPv4Network) -> AbstractContextManager[None]:
        """Lets the source reach both APIs until the block ends."""

    def abandoned(self) -> list[str]:
        """Names each rule that a killed run has left."""

    def sweep(self) -> None:
        """Removes those rules."""


class Site(Component, ABC):
    """Gives floating addresses, and machines in maintenance mode."""

    def __init__(
        self,
        stack: StackSettings,
        secrets: Secrets,
        factory: ImageFactory,
        history: History,
        opts: pulumi.ResourceOptions,
    ) -> None:
        super().__init__("talos-stack:sites:Site", part(opts, stack.site.provider), opts)
        self.stack = stack
        self.secrets = secrets
        self.factory = factory
        self.history = history
        self.server_deleter: dict[str, pulumi.Input[str]] = {}
        """For a site with an autoscaler: the `function` that deletes a server, and its `token`."""
        self.outputs: dict[str, pulumi.Input[Any]] = {}
        """Stack outputs of this site's own."""
        self.addresses: dict[str, pulumi.Output[str]] = {}
        """The addresses by purpose. All are reserved before the first machine is asked for."""
        self.prepare()
        for purpose in stack.address_plan.purposes:
            source = self.address_source(purpose)
            self.addresses[purpose] = FloatingIp(self.part(purpose), source, self.after()).address
        self.register_outputs({"addresses": self.addresses})

    @classmethod
    def refusals(cls, stack: StackSettings, history: History) -> Iterable[str]:
        """The changes that this site cannot take. It is asked before anything is made."""
        return ()

    @classmethod
    def repair(
        cls, stack: StackSettings, history: History, secret: Callable[[str], str], remains: Remains
    ) -> SiteRepair:
        """The site's own part in a restore."""
        return SiteRepair()

    @classmethod
    def admissions(cls, stack: StackSettings, secret: Callable[[str], str]) -> Admissions | None:
        """None for a site with no firewall of its own."""
        return None

    @classmethod
    def cost(cls, stack: StackSettings, history: History, secret: Callable[[str], str]) -> str:
        """What a month costs before and after this run, as a sentence, if the site can tell."""
        return ""

    def boot_image(self, node: Node) -> pulumi.Output[str]:
        image = self.stack.image_of(node)
        return self.factory.once_served(image, self.stack.site.boot_image(image))

    @abstractmethod
    def prepare(self) -> None:
        """Make what all machines share."""

    @abstractmethod
    def address_source(self, purpose: str) -> AddressSource: ...

    @abstractmethod
    def machine(self, node: Node) -> Machine: ...

    def machines(self, given: Mapping[str, Machine]) -> dict[str, Machine]:
        """Only a site that `takes_machines` is given any."""
        return {node.name: self.machine(node) for node in self.stack.nodes}

    def facts(self) -> Mapping[str, pulumi.Input[Any]]:
        """The values that settings and add-ons refer to with `fact`. Called after every machine."""
        return {}


def check_given(stack: StackSettings, machines: Mapping[str, Machine]) -> None:
    """Raises unless the program has given exactly the machines that the site expects."""
    if not stack.site.takes_machines:
        if machines:
            raise pulumi.RunError(
                f"site.provider = {stack.site.provider}: takes no `machines` from the program. "
                "Fix: leave them out, or set site.provider to `program`."
            )
        return
    names, problems = [node.name for node in stack.nodes], []
    if missing := [name for name in names if name not in machines]:
        problems.append(
            f"machines: has no machine for {join_names(missing)}. Fix: give `Cluster` a `Machine` "
            "for each node. To remove a node, take it out of its pool too."
        )
    if surplus := sorted(machines.keys() - set(names)):
        problems.append(
            f"machines: has {join_names(surplus)}, which no pool names. Fix: add each to a pool's "
            "`nodes`, or leave its machine out."
        )
    problems += (
        f"machines[{name!r}]: is a {type(machine).__name__}, and not a `Machine`. "
        "Fix: write `Machine(address, id=...)`."
        for name, machine in machines.items()
        if not isinstance(machine, Machine)
    )
    if problems:
        raise pulumi.RunError("\n".join(problems))


def site_of(stack: StackSettings) -> type[Site]:
    """Imports the site's class on demand, so that a stack needs no other site's SDK."""
    settings = stack.site
    try:
        site: type[Site] = resolve_name(settings.resources)
    except ModuleNotFoundError as error:
        if not settings.extra:
            raise
        raise pulumi.RunError(
            f"site.provider = {settings.provider}: needs the module {error.name}, which is not "
            f"installed.\n    Fix: in the project's environment, run "
            f"`pip install 'talos-stack[{settings.extra}]'`."
        ) from None
    return site
