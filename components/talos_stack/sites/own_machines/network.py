"""What the sites on a network of the user's own share: the API's address, and those of services."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network
from typing import Annotated, ClassVar, cast
from urllib.parse import urlsplit

from pydantic import Field

from talos_stack.common.documents import Document, dig, talos_document
from talos_stack.references import secret_of
from talos_stack.settings.addresses import (
    API,
    API_PORT,
    NO_LOAD_BALANCERS,
    AddressPlan,
    Claim,
    ServiceRef,
    divide,
)
from talos_stack.settings.base import Secret, Settings, if_valid, while_valid
from talos_stack.settings.disks import Disk
from talos_stack.settings.images import TalosImage
from talos_stack.settings.layout import Layout
from talos_stack.settings.networks import (
    AddressPair,
    AnyAddress,
    IpAddress,
    IpNetwork,
    NetworkPair,
    Networks,
)
from talos_stack.settings.pools import Node, Pool
from talos_stack.settings.problems import Invalid
from talos_stack.settings.routing import Bgp, Layer2, Peering, Routed, Routing
from talos_stack.settings.site import SiteSettings
from talos_stack.settings.values import (
    Address,
    AddressRange,
    Host,
    Many,
    Name,
    Range,
    Whole,
    from_text,
    parse_host,
)

Asn = Annotated[Whole, Field(ge=1, le=4294967295)]


def _endpoint(text: str) -> str:
    match = re.fullmatch(r"(?i)(https://)?([\w.-]+)(?::([0-9]{1,5}))?/?", text)
    if not match or not 0 < int(match[3] or API_PORT) < 65536:
        fix = "write https://HOST:PORT, with a name or an IPv4 address and no path."
        raise Invalid("is not the address of a Kubernetes API", fix)
    # A URL with no port means 443. A bare host means the API's own port.
    port = f":{match[3] or API_PORT}" if match[3] or not match[1] else ""
    return f"https://{parse_host(match[2])}{port}"


def _address_in(url: str) -> IPv4Address | None:
    with suppress(ValueError):
        return IPv4Address(urlsplit(url).hostname or "")
    return None


Endpoint = Annotated[str, from_text(_endpoint)]
_BGP_PASSWORD = "bgpPassword"


class BgpPeer(Settings):
    address: Address = Field(examples=["192.0.2.1"])
    """The router's address."""
    asn: Asn = Field(examples=[65001])
    """The router's AS number."""


class BgpSettings(Settings):
    local_asn: Asn = Field(examples=[65000])
    """The cluster's AS number."""
    peers: Many[BgpPeer] = Field(min_length=1, examples=["[{address: 192.0.2.1, asn: 65001}]"])
    """The routers to which every node announces service addresses."""


class SubnetPool(Pool):
    subnet: Networks | None = None
    """The pool's own network, instead of the site's. It must be routed to the others."""


class OwnNetworkSettings(SiteSettings):
    # Installing wipes the disk, so on someone's own machine it is never guessed.
    default_install_disk: ClassVar[Disk | None] = None
    boots_any_image: ClassVar[bool] = True

    subnet: Networks | None = None
    """The nodes' network, or a list of its IPv4 and IPv6 ranges. Static addresses and the firewall
    need it."""
    nameservers: Many[AnyAddress] = ()
    """The nodes' resolvers. The default is DHCP's, or Talos's public ones."""
    time_servers: Many[Host] = ()
    """The nodes' NTP servers. The default is Talos's public one."""
    api_address: Address | None = None
    """A free address in the control planes' subnet, which one of them holds at a time."""
    endpoint: Endpoint | None = None
    """The Kubernetes API's URL, for life: a DNS name, a load balancer of yours, or a node. The
    default is `apiAddress`, or else the only control plane's address."""
    load_balancer_range: Range | None = None
    """IPv4 addresses for services: outside the subnet with `bgp`, inside it without. With none,
    there is no Gateway."""
    addresses: dict[Name, Address] = Field(default_factory=dict)
    """Addresses of that range by purpose. `ingress` defaults to its first."""
    bgp: BgpSettings | None = None
    """Announces service addresses by BGP instead of on the local network."""
    network: Name = "default"
    """Tells `check` that two stacks with the same addresses are on separate networks."""

    def subnet_of(self, node: Node) -> NetworkPair | None:
        return cast(SubnetPool, node.pool).subnet or self.subnet

    def gateway_of(self, node: Node) -> AddressPair | None:
        return None

    def named_addresses(self, node: Node) -> Iterable[tuple[str, IpAddress]]:
        """The addresses that the settings give the node on its subnet, each with its key."""
        return ()

    def vip_of(self, node: Node) -> str | None:
        return self.floating_api_address() if node.is_control_plane else None

    def hears(self, node: Node, address: IPv4Address) -> bool:
        """Whether the address is on the node's own network, as far as the settings show."""
        subnet = self.subnet_of(node)
        return subnet is None or address in subnet.v4

    @property
    def has_service_addresses(self) -> bool:
        return self.load_balancer_range is not None

    def subnets(self, node: Node) -> tuple[IpNetwork, ...]:
        return tuple(self.subnet_of(node) or ())

    @abstractmethod
    def link_patches(self, node: Node) -> list[Document]:
        """The documents about a node's links, the API's address among them."""

    def patches(self, node: Node, plan: AddressPlan) -> list[Document]:
        patches = self.link_patches(node)
        if self.nameservers:
            servers = [{"address": str(server)} for server in self.nameservers]
            patches.append(talos_document("ResolverConfig", nameservers=servers))
        if self.time_servers:
            patches.append(talos_document("TimeSyncConfig", ntp={"servers": [*self.time_servers]}))
        services = self.load_balancer_range
        if services and not self.bgp and not self.hears(node, services.first):
            # From another subnet, the node's ARP replies would reach no one.
            patches.append({"machine": {"nodeLabels": {NO_LOAD_BALANCERS: ""}}})
        return patches

    def boot_image(self, image: TalosImage) -> str:
        # A board boots from its card, and has no firmware that could start an ISO.
        return image.download("raw.xz" if dig(image.schematic, "overlay") else "iso")

    def floating_api_address(self) -> str | None:
        return str(self.api_address) if self.api_address else None

    def api_clients(self) -> tuple[IpNetwork, ...]:
        balancer = _address_in(self.endpoint or "")
        return (IPv4Network(balancer),) if balancer else ()

    def ranges(self, stack: Layout) -> Iterator[tuple[str, IpNetwork | AddressRange]]:
        yield from (("site.subnet", network) for network in if_valid(lambda: self.subnet) or ())
        if services := if_valid(lambda: self.load_balancer_range):
            yield "site.loadBalancerRange", services
        for node in stack.nodes:
            yield from while_valid(self._ranges_of, node)

    def _ranges_of(self, node: Node) -> Iterator[tuple[str, IpNetwork]]:
        for network in cast(SubnetPool, node.pool).subnet or ():
            yield f"pools.{node.pool_name}.subnet", network

    def addresses_in_use(self, stack: Layout) -> Iterator[tuple[str, IpAddress]]:
        """The addresses that the cluster's machines hold, each with its key."""
        if address := if_valid(lambda: self.api_address):
            yield "site.apiAddress", address

    def routing(self, stack: Layout) -> Routing:
        if not self.has_service_addresses:
            return Routed()
        if not (bgp := self.bgp):
            return Layer2()
        password = secret_of(_BGP_PASSWORD) if stack.has_secret(_BGP_PASSWORD) else None
        peers = tuple((str(peer.address), peer.asn) for peer in bgp.peers)
        are_near = all(self.hears(node, peer.address) for node in stack.nodes for peer in bgp.peers)
        peering = Peering(bgp.local_asn, peers, not are_near, password is not None)
        return Bgp(peering, password, len(peers))

    def address_plan(self, stack: Layout, services: Mapping[str, ServiceRef]) -> AddressPlan:
        whole = self.load_balancer_range
        plan = divide(whole, services, self.addresses) if whole else AddressPlan(services)
        if api := self.api_address or _address_in(self.api_endpoint(stack)):
            return replace(plan, fixed={**plan.fixed, API: api})
        return replace(plan, has_api=False)

    def fixed(self, stack: Layout) -> dict[str, str]:
        is_endpoint = self.api_address and not self.endpoint
        address = {"site.apiAddress": str(self.api_address)} if is_endpoint else {}
        return address | {"site.endpoint": self.api_endpoint(stack)}

    def secrets(self) -> tuple[Secret, ...]:
        return (Secret(_BGP_PASSWORD, "the MD5 password of the BGP sessions", required=False),)

    def claims(self, stack: Layout) -> Iterator[Claim]:
        realm = f"network {self.network}"
        fix = "give each its own. On separate networks, give each stack its own site.network."
        for key, address in self.addresses_in_use(stack):
            if isinstance(address, IPv4Address):
                yield Claim(key, realm, AddressRange(address, address), fix)
        if self.load_balancer_range:
            yield Claim("site.loadBalancerRange", realm, self.load_balancer_range, fix)
