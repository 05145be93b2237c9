"""A machine that is to become a Talos node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_network
from typing import Any

import pulumi

from talos_stack.common.documents import Document
from talos_stack.references import MACHINE_ID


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
    id: pulumi.Input[str] | None = None
    """Its provider's ID, which tells it from a machine that replaces it at the same address."""

    def __post_init__(self) -> None:
        if self.id is not None and MACHINE_ID not in self.facts:
            identity = pulumi.Output.unsecret(pulumi.Output.from_input(self.id).apply(str))
            object.__setattr__(self, "facts", {**self.facts, MACHINE_ID: identity})

    @property
    def bgp_routes(self) -> pulumi.Output[dict[str, list[Document]]]:
        """The routes to the machine's BGP neighbors, by interface."""
        neighbors: pulumi.Output[Any] = pulumi.Output.from_input(self.bgp_neighbors)
        fields: pulumi.Output[Any] = neighbors.apply(
            lambda resolved: pulumi.Output.all(
                *([neighbor.interface, neighbor.address, neighbor.gateway] for neighbor in resolved)
            )
        )
        return fields.apply(_routes)


def _routes(neighbors: Sequence[Sequence[str]]) -> dict[str, list[Document]]:
    routes: dict[str, list[Document]] = {}
    for interface, address, gateway in neighbors:
        route = {"network": str(ip_network(address)), "gateway": gateway}
        routes.setdefault(interface, []).append(route)
    return routes
