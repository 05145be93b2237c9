"""Settings of the Hetzner Cloud site."""

from collections.abc import Iterable, Mapping
from ipaddress import IPv4Network
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from talos_stack.addons.base import Addon
from talos_stack.common.documents import Document, talos_document
from talos_stack.references import Pending, Reference, address_of
from talos_stack.settings.addresses import INGRESS, AddressPlan, Claim, ServiceRef
from talos_stack.settings.base import Secret
from talos_stack.settings.images import TalosImage
from talos_stack.settings.layout import Layout
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.pools import Node, Pool
from talos_stack.settings.site import SiteSettings
from talos_stack.settings.values import LOWER_CASE, Network, Whole, matching
from talos_stack.sites.hetzner.autoscaler import Autoscaler
from talos_stack.sites.hetzner.controllers import TOKEN, CloudController, Csi
from talos_stack.sites.hetzner.pools import (
    Architecture,
    HetznerPool,
    Plan,
    architecture_of,
    autoscaled,
    pool_of,
)

SERVER_ID = Reference("machine", "serverId", "1")
_PUBLIC, _PRIVATE = "eth0", "eth1"
NETWORK_ZONES = {
    **dict.fromkeys(("fsn1", "nbg1", "hel1"), "eu-central"),
    "ash": "us-east",
    "hil": "us-west",
    "sin": "ap-southeast",
}


class HetznerSettings(SiteSettings):
    """Servers, a private network and floating IPs in Hetzner Cloud."""

    resources: ClassVar[str] = "talos_stack.sites.hetzner.resources:Hetzner"
    extra: ClassVar[str | None] = "hetzner"
    rules: ClassVar[tuple[str, ...]] = ("talos_stack.sites.hetzner.rules:RULES",)
    resizer: ClassVar[str | None] = "talos_stack.sites.hetzner.resizing:HetznerServers"
    pool_model: ClassVar[type[Pool]] = HetznerPool
    platform: ClassVar[str | None] = "hcloud"
    has_firewall: ClassVar[bool] = True
    announces: ClassVar[bool] = False
    has_layer2: ClassVar[bool] = False
    proxy_protocol_annotations: ClassVar[Mapping[str, str]] = {
        "load-balancer.hetzner.cloud/uses-proxyprotocol": "true"
    }
    has_data_disks: ClassVar[bool] = False
    switches: ClassVar[tuple[str, ...]] = ("loadBalancer",)
    steps: ClassVar[Mapping[str, list[str]]] = {
        "token and plans": [],
        "addresses": ["token and plans"],
        "network and firewall": ["token and plans"],
        "machines": ["network and firewall"],
        "Talos on disk": ["machines", "Talos image"],
    }
    metadata_addresses: ClassVar[tuple[str, ...]] = ("169.254.169.254",)

    provider: Literal["hetzner"] = "hetzner"
    location: Annotated[Literal["fsn1", "nbg1", "hel1", "ash", "hil", "sin"], LOWER_CASE]
    """Where the servers and addresses are, for life."""
    subnet: Network = IPv4Network("10.0.0.0/16")
    """The private network, for life."""
    load_balancer: (
        Annotated[
            str,
            matching(r"lb\d+", "is not a load balancer type", "write it as in lb11."),
            BeforeValidator(lambda value: "lb11" if value is True else value),
        ]
        | None
    ) = None
    """A type such as `lb11`: ingress comes through a load balancer, not a floating IP."""
    snapshots: dict[Architecture, Annotated[Whole, Field(ge=1)]] = Field(default_factory=dict)
    """IDs of ready Talos snapshots, under `x86` and `arm`, of this version and schematic."""
    seed_plans: dict[Architecture, Plan] = Field(default_factory=dict)
    """The plan of the server whose snapshot the autoscaler uses. The default is the smallest."""
    cloud_controller: CloudController = Field(default_factory=CloudController)
    csi: Csi = Field(default_factory=Csi)
    autoscaler: Autoscaler = Field(default_factory=Autoscaler)

    def subnets(self, node: Node) -> tuple[IpNetwork, ...]:
        return (self.subnet,)

    def patches(self, node: Node, plan: AddressPlan) -> list[Document]:
        # Any document about a link turns Talos's default DHCP off.
        patches = [talos_document("DHCPv4Config", name=link) for link in (_PUBLIC, _PRIVATE)]
        if not node.pool.is_autoscaled:
            # The server's name starts with the cluster's, so the controller cannot find it by the
            # node's.
            identity = {"providerID": Pending("hcloud://", SERVER_ID)}
            patches.append({"machine": {"kubelet": {"extraConfig": identity}}})
        token = Pending(Reference("secret", TOKEN, "placeholder-token"))
        return patches + [
            talos_document("HCloudVIPConfig", name=address_of(use), link=_PUBLIC, apiToken=token)
            for use in plan.purposes
            if node.is_control_plane and use not in plan.delegated
        ]

    def boot_image(self, image: TalosImage) -> str:
        return image.download("raw.xz")

    def architecture(self, node: Node) -> str:
        return "arm64" if architecture_of(pool_of(node).plan) == "arm" else "amd64"

    def service_annotations(self, stack: Layout, purpose: str) -> dict[str, str]:
        wanted = {
            "name": f"{stack.name}-{purpose}",
            "location": self.location,
            "type": self.load_balancer or "",
            "use-private-ip": "true",
            "disable-private-ingress": "true",
        }
        return {f"load-balancer.hetzner.cloud/{key}": value for key, value in wanted.items()}

    def routes_pods(self, stack: Layout) -> bool:
        return self.cloud_controller.makes_routes

    def seed_plan(self, architecture: Architecture) -> str:
        """A snapshot fits no disk that is smaller than its own."""
        x86 = "cpx11" if NETWORK_ZONES[self.location].startswith("us-") else "cpx12"
        return self.seed_plans.get(architecture, "cax11" if architecture == "arm" else x86)

    def ranges(self, stack: Layout) -> Iterable[tuple[str, IpNetwork]]:
        return [("site.subnet", self.subnet)]

    def addons(self, stack: Layout) -> dict[str, Addon]:
        addons: dict[str, Addon] = {"cloudController": self.cloud_controller, "csi": self.csi}
        return addons | ({"autoscaler": self.autoscaler} if autoscaled(stack) else {})

    def address_plan(self, stack: Layout, services: Mapping[str, ServiceRef]) -> AddressPlan:
        return AddressPlan(services, delegated=(INGRESS,) if self.load_balancer else ())

    def fixed(self, stack: Layout) -> dict[str, str]:
        return {"site.location": self.location, "site.subnet": str(self.subnet)}

    def hardware(self, node: Node) -> dict[str, str]:
        return {"plan": pool_of(node).plan}

    def claims(self, stack: Layout) -> Iterable[Claim]:
        fix = "give each its own: it names or labels all that the stack makes in the project."
        return [Claim("cluster.name", "hetzner", stack.name, fix)]

    def secrets(self) -> tuple[Secret, ...]:
        return (Secret(TOKEN, "a Read & Write API token, of 64 characters", pattern=r"\w{64}"),)
