"""One machine becoming a Talos node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_network
from typing import Any

import pulumi
import pulumiverse_talos as talos

from talos_stack.component import Component
from talos_stack.documents import Document, dump

_INPUTS = ["node", "clientConfiguration", "machineConfigurationInput", "configPatches", "applyMode"]


@dataclass(frozen=True)
class BgpNeighbor:
    """A router that is not on the node's own link, so that a session with it needs a route."""

    address: pulumi.Input[str]
    gateway: pulumi.Input[str]
    interface: str = "bond0"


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
    bgp_neighbors: pulumi.Input[Sequence[BgpNeighbor]] = ()
    """Its node gets a route to each."""

    @property
    def bgp_routes(self) -> pulumi.Output[dict[str, list[Document]]]:
        """By interface."""
        neighbors: pulumi.Output[Any] = pulumi.Output.from_input(self.bgp_neighbors)
        fields: pulumi.Output[Any] = neighbors.apply(
            lambda each: pulumi.Output.all(*([o.interface, o.address, o.gateway] for o in each))
        )
        return fields.apply(_routes)


@dataclass(frozen=True)
class NodeSettings:
    machine: Machine
    configuration: pulumi.Input[str]
    """A generated machine configuration, which many nodes may share."""
    client_configuration: pulumi.Input[Any]
    """The `client_configuration` of the cluster's `talos.machine.Secrets`."""
    patches: pulumi.Input[Sequence[Document]] | None = None
    """Applied after the routes to its BGP neighbors. The default is the machine's."""
    once: bool = False
    """Sends only the first configuration, and leaves later ones to a roster."""
    staged: bool = False
    """For a node that already runs: the configuration waits for its next boot."""
    by_roster: bool = False
    """Sends nothing, since a `TalosCluster`'s roster sends its `patches`."""


class TalosNode(Component):
    """Sends a machine its configuration, upon which it installs Talos."""

    def __init__(
        self, name: str, settings: NodeSettings, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("talos-stack:talos:TalosNode", name, opts)
        machine = settings.machine
        given = machine.patches if settings.patches is None else settings.patches
        own: pulumi.Output[Any]
        if settings.by_roster and isinstance(given, pulumi.Output):
            # A roster's patches hold no further Outputs. To look for some would slow a large fleet.
            own = given
        else:
            own = pulumi.Output.from_input(given)
        routes = machine.bgp_routes.apply(_as_patches)
        self.documents: pulumi.Output[Sequence[Document]] = routes.apply(
            lambda first: own.apply(lambda rest: [*first, *rest])
        )
        # The provider does not treat patches as secret, and one may hold a token.
        self.patches: pulumi.Output[list[str]] = pulumi.Output.secret(
            self.documents.apply(lambda each: [dump(one) for one in each])
        )
        self.address = machine.address
        self.register_outputs({"address": self.address})
        if settings.by_roster:
            return
        # No `timeouts`: the plugin's bridge fails on a partly set one, and a whole one is untried.
        talos.machine.ConfigurationApply(
            name,
            node=machine.boot_address or machine.address,
            client_configuration=settings.client_configuration,
            machine_configuration_input=pulumi.Output.secret(settings.configuration),
            config_patches=self.patches,
            apply_mode="staged" if settings.staged else "auto",
            opts=pulumi.ResourceOptions(
                parent=self, ignore_changes=_INPUTS if settings.once else []
            ),
        )


def _routes(neighbors: Sequence[Sequence[str]]) -> dict[str, list[Document]]:
    routes: dict[str, list[Document]] = {}
    for interface, address, gateway in neighbors:
        route = {"network": str(ip_network(address)), "gateway": gateway}
        routes.setdefault(interface, []).append(route)
    return routes


def _as_patches(routes: Mapping[str, list[Document]]) -> list[Document]:
    # This form adds to a link that the platform has configured. A LinkConfig would replace it.
    links = [{"interface": name, "routes": each} for name, each in routes.items()]
    return [{"machine": {"network": {"interfaces": links}}}] if links else []
