"""What the lab asks of a site's stand-in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar
from urllib.parse import SplitResult

from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.rehearsal.kubernetes.releases import Releases
from talos_stack.rehearsal.network.shell import Shell
from talos_stack.rehearsal.network.web import Service
from talos_stack.rehearsal.plugins.model import Plugin
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.rehearsal.talos.flows import Peer
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.settings.registry import Registry
from talos_stack.settings.site import SiteSettings
from talos_stack.settings.stack import StackSettings

_STAND_INS = Registry(
    "talos_stack.rehearsal.sites",
    {
        "equinix-metal": "equinix:Equinix",
        "hetzner": "hetzner:Hetzner",
        "own-machines": "own_machines:OwnMachines",
        "program": "program:ProgramMachines",
    },
)


@dataclass(eq=False)
class SiteStandIn(ABC):
    title: ClassVar[str]
    program: ClassVar[str | None] = None
    """Runs in place of the user's program, where that would call a provider that the lab lacks."""
    fleet: Fleet
    stack: Callable[[], StackSettings]
    """The stack file as it is now."""
    secrets: Mapping[str, str]

    def __post_init__(self) -> None:
        self.steps = self.fleet.steps

    def plugins(self) -> dict[str, Callable[[], Plugin]]:
        return {}

    def services(self) -> dict[str, Service]:
        """The site's web APIs, by URL."""
        return {}

    def dial(self, host: str, port: int) -> Shell:
        raise Refusal(f"nothing on {self.title} answers SSH")

    def look_around(self) -> None:
        """Called before a machine is looked for."""
        return

    def lose(self, machine: Machine) -> None:
        """Loses the machine. A hosted site deletes it, as a user would in the console."""
        self.fleet.rebuild(machine, keeps_data_disks=False)

    def screen(self, address: str, port: int) -> None:
        """Refuses an administrator's connection that the site's own firewall would drop."""
        return

    def run_controllers(self, releases: Releases) -> None:
        """What the site's own controllers in the cluster do, at every tick."""
        return

    def unlisted_nodes(self) -> set[str]:
        """The nodes that the site's controllers made, which the stack file does not name."""
        return set()

    def defects(self, machine: Machine) -> Iterable[str]:
        """The problems that a machine's configuration would cause on this site."""
        return ()

    def far_peers(self, machine: Machine) -> Iterable[Peer]:
        """The nodes in other subnets that must reach this one."""
        return ()

    def foreign_endpoint(self) -> SplitResult | None:
        """Someone else's load balancer or DNS name, which leads to the control planes."""
        return None

    def fronts_api(self, host: str, port: int) -> bool:
        endpoint = self.foreign_endpoint()
        return endpoint is not None and (endpoint.hostname, endpoint.port or 443) == (host, port)

    @abstractmethod
    def holds(self, machine: Machine, address: str) -> bool:
        """Whether this control plane's VIP can bring the address to it."""

    def bgp_problems(
        self, machine: Machine, local_asn: int, peer: str, asn: int, ttl: int
    ) -> Iterable[str]:
        """Why this BGP session would not come up."""
        yield f"{self.title} has no BGP peer"

    def delivers(self, address: str) -> bool:
        """Whether the site brings a service's address to a node with no announcement."""
        return False

    def balances(self, service: Document) -> str | None:
        """The address that the site's own controller would give to a Service."""
        return None

    def reaches_by_layer2(self, machine: Machine, address: str) -> bool:
        return False

    @abstractmethod
    def leftovers(self) -> list[str]:
        """What should be gone after `destroy`."""


def stand_in_for(site: SiteSettings) -> type[SiteStandIn]:
    if site.provider not in _STAND_INS:
        raise StackError(
            f"site.provider = {site.provider}: cannot be rehearsed, since its package has no "
            f"stand-in. Fix: register one in {_STAND_INS.group}."
        )
    stand_in: type[SiteStandIn] = _STAND_INS[site.provider]
    return stand_in
