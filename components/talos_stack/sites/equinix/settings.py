"""Settings of the Equinix Metal site."""

from collections.abc import Mapping
from ipaddress import IPv4Network
from typing import Annotated, ClassVar, Literal, cast

from pydantic import AfterValidator, Field

from talos_stack.common.documents import Document
from talos_stack.references import Pending, Reference, address_of, fact
from talos_stack.settings.addresses import API, AddressPlan
from talos_stack.settings.base import Secret
from talos_stack.settings.images import TalosImage
from talos_stack.settings.layout import Layout
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.pools import HostedPool, Node, Pool
from talos_stack.settings.routing import PEER_ROUTES, Bgp, Peering
from talos_stack.settings.site import SiteSettings
from talos_stack.settings.values import matching

TOKEN = "equinix-metal:authToken"
PRIVATE_NETWORK = IPv4Network("10.0.0.0/8")
_EXAMPLE = Peering(65000, (("169.254.255.1", 65530), ("169.254.255.2", 65530)), multihop=True)
_ROUTES = Reference(
    "machine",
    PEER_ROUTES,
    [{"network": f"{peer}/32", "gateway": "10.0.0.1"} for peer, _ in _EXAMPLE.peers],
)
_CONSOLES = {"amd64": "console=ttyS1,115200n8", "arm64": "console=ttyAMA0,115200"}
_UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class EquinixPool(HostedPool):
    plan: Annotated[
        str, matching(r"[a-z0-9]+(\.[a-z0-9]+)+", "is not a plan", "write it as in c3.medium.x86.")
    ] = Field(examples=["c3.medium.x86"])
    """The kind of server."""

    @property
    def architecture(self) -> str:
        return "arm64" if ".arm" in self.plan else "amd64"


def pool_of(node: Node) -> EquinixPool:
    return cast(EquinixPool, node.pool)


class EquinixSettings(SiteSettings):
    """Servers, reserved addresses and BGP from Equinix Metal, which closed on 2026-06-30."""

    resources: ClassVar[str] = "talos_stack.sites.equinix.resources:Equinix"
    extra: ClassVar[str | None] = "equinix"
    rules: ClassVar[tuple[str, ...]] = ("talos_stack.sites.equinix.rules:RULES",)
    has_layer2: ClassVar[bool] = False
    pool_model: ClassVar[type[Pool]] = EquinixPool
    # Equinix hands out private addresses from anywhere in 10.0.0.0/8.
    default_pod_cidr: ClassVar[IPv4Network] = IPv4Network("172.24.0.0/14")
    default_service_cidr: ClassVar[IPv4Network] = IPv4Network("172.28.0.0/16")

    steps: ClassVar[Mapping[str, list[str]]] = {
        **SiteSettings.steps,
        "BGP sessions": ["machines"],
        "BGP neighbors": ["BGP sessions"],
    }
    # metadata.platformequinix.com, and the address that EC2's tools ask.
    metadata_addresses: ClassVar[tuple[str, ...]] = ("192.80.8.124", "169.254.169.254")

    provider: Literal["equinix-metal"] = "equinix-metal"
    project_id: Annotated[
        str,
        matching(_UUID, "is not a project's ID", "copy the UUID from the project's settings."),
        AfterValidator(str.lower),
    ] = Field(examples=["00000000-0000-4000-8000-000000000000"])
    """A project that has BGP enabled."""
    metro: Annotated[
        str,
        matching(r"[A-Za-z]{2}", "is not a metro", "write its two letters, as in `sv`."),
        AfterValidator(str.lower),
    ] = Field(examples=["sv"])
    """Where the servers and addresses are."""

    def subnets(self, node: Node) -> tuple[IpNetwork, ...]:
        return (PRIVATE_NETWORK,)

    def patches(self, node: Node, plan: AddressPlan) -> list[Document]:
        """Talos bonds the cards from Equinix's metadata. This adds to that bond."""
        # Talos adds these routes itself only if the session is older than its boot.
        bond: Document = {"interface": "bond0", "routes": Pending(_ROUTES)}
        if node.is_control_plane:
            token = Pending(Reference("secret", TOKEN, "placeholder-token"))
            # Equinix's VIP has no document of its own, so this is the older form throughout.
            bond["vip"] = {"ip": address_of(API), "equinixMetal": {"apiToken": token}}
        return [{"machine": {"network": {"interfaces": [bond]}}}]

    def boot_image(self, image: TalosImage) -> str:
        return image.pxe("equinixMetal")

    def architecture(self, node: Node) -> str:
        return pool_of(node).architecture

    def routing(self, stack: Layout) -> Bgp:
        return Bgp(fact("bgp.peering", _EXAMPLE), fact("bgp.password"), len(_EXAMPLE.peers))

    def kernel_args(self, stack: Layout) -> tuple[str, ...]:
        # The installed system takes its arguments from the installer image, not from the PXE boot.
        consoles = {_CONSOLES[pool_of(node).architecture] for node in stack.nodes}
        return (*sorted(consoles), "talos.platform=equinixMetal")

    def fixed(self, stack: Layout) -> dict[str, str]:
        return {"site.projectId": self.project_id, "site.metro": self.metro}

    def hardware(self, node: Node) -> dict[str, str]:
        return {"plan": pool_of(node).plan}

    def secrets(self) -> tuple[Secret, ...]:
        return (Secret(TOKEN, "a read-write API key of the Equinix Metal project"),)
