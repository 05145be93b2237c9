"""Settings of the site whose machines the program makes."""

from collections.abc import Iterator
from typing import ClassVar, Literal, cast

from pydantic import Field

from talos_stack.common.documents import Document, without_empty
from talos_stack.references import MACHINE_ANNOTATION, MACHINE_ID, Pending, Reference
from talos_stack.settings.addresses import API_PORT, AddressPlan
from talos_stack.settings.layout import Layout
from talos_stack.settings.pools import HostedPool, Node, Pool
from talos_stack.sites.own_machines.interfaces import Link
from talos_stack.sites.own_machines.links import vip_documents
from talos_stack.sites.own_machines.network import Endpoint, OwnNetworkSettings, SubnetPool


class ProgramPool(HostedPool, SubnetPool):
    interface: Link = Field(default_factory=Link)
    """The card on which a control plane holds `apiAddress`. The default is its only one."""


class ProgramSettings(OwnNetworkSettings):
    """Machines that your program makes with any provider, and gives to `Cluster`.

    Each keeps the address that DHCP or its platform gave it.
    """

    resources: ClassVar[str] = "talos_stack.sites.program.resources:ProgramMachines"
    rules: ClassVar[tuple[str, ...]] = ("talos_stack.sites.program.rules:RULES",)
    pool_model: ClassVar[type[Pool]] = ProgramPool
    takes_machines: ClassVar[bool] = True

    provider: Literal["program"] = "program"
    endpoint: Endpoint | None = None
    """The Kubernetes API's URL, for life: a DNS name, or a load balancer of yours. The default is
    `apiAddress`."""

    def is_public(self, stack: Layout) -> bool:
        subnets = map(self.subnet_of, stack.nodes)
        return any(subnet is None or subnet.v4.is_global for subnet in subnets)

    def patches(self, node: Node, plan: AddressPlan) -> list[Document]:
        identity = Pending(Reference("machine", MACHINE_ID, "placeholder"))
        marked = {"machine": {"nodeAnnotations": {MACHINE_ANNOTATION: identity}}}
        return [*super().patches(node, plan), marked]

    def link_patches(self, node: Node) -> list[Document]:
        vip = self.vip_of(node)
        return vip_documents(_card_of(node), vip) if vip else []

    def cards(self, node: Node) -> Iterator[Document]:
        if self.vip_of(node):
            yield without_empty(name=_card_of(node).name) | _card_of(node).selector

    def api_endpoint(self, stack: Layout) -> str:
        return self.endpoint or f"https://{self.api_address or ''}:{API_PORT}"


def _card_of(node: Node) -> Link:
    return cast(ProgramPool, node.pool).interface
