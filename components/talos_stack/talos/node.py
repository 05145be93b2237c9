"""One machine becoming a Talos node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_network
from typing import Any

import pulumi
import pulumiverse_talos as talos

from talos_stack.component import Component
from talos_stack.documents import Document, dump
from talos_stack.talos import kinds

_INPUTS = ["node", "clientConfiguration", "machineConfigurationInput", "configPatches", "applyMode"]


@dataclass(frozen=True)
class Machine:
    """A machine that waits in maintenance mode, as a site gives it."""

    address: pulumi.Output[str]
    """Where its Talos API answers once it is configured."""
    boot_address: pulumi.Output[str] | None = None
    """Where it answers until then, if that differs."""
    patches: pulumi.Input[Sequence[Document]] = ()
    """Patches that come with the machine."""
    facts: Mapping[str, pulumi.Input[Any]] = field(default_factory=dict)
    """What its site has learnt of it, for the references in its configuration."""


@dataclass(frozen=True)
class BgpNeighbor:
    """A router that is not on the node's own link, so that a session with it needs a route."""

    address: pulumi.Input[str]
    gateway: pulumi.Input[str]
    interface: str = "bond0"


def route_to(address: str, gateway: str) -> Document:
    return {"network": str(ip_network(address)), "gateway": gateway}


@dataclass(frozen=True)
class NodeSettings:
    machine: Machine
    configuration: pulumi.Input[str]
    """A generated machine configuration, which many nodes may share."""
    client_configuration: pulumi.Input[Any]
    """The `client_configuration` of the cluster's `talos.machine.Secrets`."""
    patches: pulumi.Input[Sequence[Document]] | None = None
    """Every patch of this node, in order. The default is the machine's own."""
    once: bool = False
    """Sends only the first configuration, and leaves later ones to a roster."""
    staged: bool = False
    """For a node that already runs: the configuration waits for its next boot."""
    running: bool = False
    """For a node that a roster has taken over: nothing is sent."""
    bgp_neighbors: pulumi.Input[Sequence[BgpNeighbor]] = ()
    """The node gets a route to each."""


class TalosNode(Component):
    """Sends a machine its configuration, upon which it installs Talos."""

    def __init__(
        self, name: str, settings: NodeSettings, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("talos-stack:talos:TalosNode", name, opts)
        machine = settings.machine
        documents = machine.patches if settings.patches is None else settings.patches
        neighbors: pulumi.Output[Any] = pulumi.Output.from_input(settings.bgp_neighbors)
        routes: pulumi.Output[list[Document]] = neighbors.apply(_routes)
        both = pulumi.Output.all(routes, documents)
        self.documents: pulumi.Output[Sequence[Document]] = both.apply(lambda it: [*it[0], *it[1]])
        # The provider does not treat patches as secret, and one may hold a token.
        self.patches: pulumi.Output[list[str]] = pulumi.Output.secret(
            self.documents.apply(lambda each: [dump(one) for one in each])
        )
        first: pulumi.Output[list[str]] = pulumi.Output.secret(
            self.documents.apply(_for_the_provider)
        )
        self.address = machine.address
        self.register_outputs({"address": self.address})
        if settings.running:
            return
        # No `timeouts`: the plugin's bridge fails on a partly set one, and a whole one is untried.
        talos.machine.ConfigurationApply(
            name,
            node=machine.boot_address or machine.address,
            client_configuration=settings.client_configuration,
            machine_configuration_input=pulumi.Output.secret(settings.configuration),
            config_patches=first,
            apply_mode="staged" if settings.staged else "auto",
            opts=pulumi.ResourceOptions(
                parent=self, ignore_changes=_INPUTS if settings.once else []
            ),
        )


def _routes(neighbors: Sequence[BgpNeighbor]) -> pulumi.Output[list[Document]]:
    def patches(known: list[list[str]]) -> list[Document]:
        routes: dict[str, list[Document]] = {}
        for interface, address, gateway in known:
            routes.setdefault(interface, []).append(route_to(address, gateway))
        # This form adds to a link that the platform has configured. A LinkConfig would replace it.
        links = [{"interface": name, "routes": each} for name, each in routes.items()]
        return [{"machine": {"network": {"interfaces": links}}}] if links else []

    fields = [[one.interface, one.address, one.gateway] for one in neighbors]
    return pulumi.Output.all(*fields).apply(patches)


def _for_the_provider(documents: Sequence[Document]) -> list[str]:
    """It refuses a kind that is newer than itself. The roster sends those once the node is up."""
    return [dump(one) for one in documents if not kinds.is_newer_than(kinds.PROVIDER_SERIES, one)]
