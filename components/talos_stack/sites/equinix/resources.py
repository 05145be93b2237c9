"""Equinix Metal: reserved addresses, servers booted by iPXE, and a BGP session for each."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from ipaddress import IPv4Address
from typing import Any

import pulumi
import tenacity

from talos_stack.common import waiting
from talos_stack.common.documents import Document, dump
from talos_stack.common.errors import StackError
from talos_stack.render import firewall
from talos_stack.runtime.functions import explained
from talos_stack.runtime.machine import BgpNeighbor, Machine
from talos_stack.settings.pools import Node
from talos_stack.settings.routing import Peering
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.base import Site
from talos_stack.sites.equinix.settings import TOKEN, EquinixSettings, pool_of

with warnings.catch_warnings(action="ignore"):  # It imports the deprecated pkg_resources.
    import pulumi_equinix_metal as metal

_NEIGHBORS = "equinix-metal:index/getDeviceBgpNeighbors:getDeviceBgpNeighbors"
_NEIGHBOR_SECONDS = 120
_PLACE = ("projectId", "metro")


@dataclass(frozen=True)
class EquinixReservedIp:
    """A public address of a metro, as the source of a `FloatingIp`."""

    project_id: pulumi.Input[str]
    metro: str
    description: str | None = None
    """What the console shows. The default is the name of the `FloatingIp`."""
    protect: bool = True

    def reserve(self, name: str, opts: pulumi.ResourceOptions) -> pulumi.Output[str]:
        # Even a new description would replace the block, and so the address.
        keep = pulumi.ResourceOptions(protect=self.protect, ignore_changes=["description", *_PLACE])
        address: pulumi.Output[str] = metal.ReservedIpBlock(
            name,
            project_id=self.project_id,
            metro=self.metro,
            type="public_ipv4",
            quantity=1,
            description=self.description or name,
            opts=opts.merge(keep),
        ).network
        return address


def first_boot(stack: StackSettings) -> str:
    """User data that keeps a new server's unauthenticated API to `adminCidrs`.

    Talos applies a partial configuration and stays in maintenance mode.
    """
    only_admins = firewall.Rule("apid", "tcp", (firewall.TALOS_PORT,), stack.cluster.admin_cidrs)
    return "#!talos\n" + dump(*firewall.documents([only_admins]))


@dataclass(frozen=True)
class _Routers:
    """A server's BGP neighbors. In a mapping, each of their fields would cost an Output."""

    peering: Peering
    password: str = field(repr=False)


def _routers_in(neighbor: Document) -> _Routers:
    peering = Peering(
        local_asn=int(neighbor["customerAs"]),
        peers=tuple((peer, int(neighbor["peerAs"])) for peer in sorted(neighbor["peerIps"])),
        multihop=neighbor["multihop"],
        has_password=neighbor["md5Enabled"],
    )
    return _Routers(peering, neighbor.get("md5Password") or "")


def equinix_bgp_neighbors(
    device: metal.Device, session: metal.BgpSession
) -> pulumi.Output[list[BgpNeighbor]]:
    """The BGP neighbors for a `Machine`. Waits, since Equinix lists them after a delay."""
    gateway = device.networks.apply(lambda networks: _private_network(networks).gateway)
    routers = _routers_of(device.pulumi_resource_name, session, _NEIGHBOR_SECONDS)
    return _neighbors_via(gateway, routers)


def _neighbors_via(
    gateway: pulumi.Output[str], routers: pulumi.Output[_Routers]
) -> pulumi.Output[list[BgpNeighbor]]:
    return routers.apply(
        lambda neighbors: [BgpNeighbor(ip, gateway) for ip, _ in neighbors.peering.peers]
    )


def _routers_of(name: str, session: metal.BgpSession, seconds: int) -> pulumi.Output[_Routers]:
    options = pulumi.InvokeOptions(parent=session, version=version("pulumi-equinix-metal"))

    async def read(device_id: str) -> Document:
        answer = await pulumi.runtime.invoke_async(_NEIGHBORS, {"deviceId": device_id}, options)
        for neighbor in answer.get("bgpNeighbors") or ():
            if neighbor["addressFamily"] == 4 and neighbor["peerIps"]:
                return dict(neighbor)
        raise waiting.NotYet("Equinix lists none, though the BGP session exists")

    async def wait(ids: Sequence[str]) -> _Routers:
        retry = tenacity.AsyncRetrying(**waiting.policy(f"the BGP neighbors of {name}", seconds))
        try:
            return _routers_in(await retry(read, ids[0]))
        except StackError as error:
            raise pulumi.RunError(f"{error}. Run `pulumi up` again.") from None

    # Depend on the session's ID, since this SDK's functions ignore `depends_on`.
    routers: pulumi.Output[_Routers] = pulumi.Output.all(session.device_id, session.id).apply(wait)
    return explained(routers, f"Cannot read the BGP neighbors of {name}")


def _private_network(networks: Sequence[Any]) -> Any:
    return next(network for network in networks if network.family == 4 and not network.public)


class Equinix(Site):
    def prepare(self) -> None:
        assert isinstance(self.stack.site, EquinixSettings)
        self.settings = self.stack.site
        self._first_routers: pulumi.Output[_Routers] | None = None
        project = metal.get_project_output(
            project_id=self.settings.project_id, opts=pulumi.InvokeOptions(parent=self)
        )
        unread = f"site.projectId = {self.settings.project_id}: Equinix does not show the project"
        # All that costs money takes the project from here, and so waits for this check.
        self._project_id = explained(project, unread, f"check it, and the secret {TOKEN}.").apply(
            self._with_bgp
        )

    def address_source(self, purpose: str) -> EquinixReservedIp:
        protect = self.stack.cluster.deletion_protection
        description = f"talos-stack {self.stack.name} {purpose}"
        return EquinixReservedIp(self._project_id, self.settings.metro, description, protect)

    def machine(self, node: Node) -> Machine:
        pool = pool_of(node)
        device = metal.Device(
            self.part(node.name),
            project_id=self._project_id,
            metro=self.settings.metro,
            plan=pool.plan,
            billing_cycle="hourly",
            hostname=node.name,
            tags=[f"talos-stack:{self.stack.name}"],
            operating_system="custom_ipxe",
            ipxe_script_url=self.boot_image(node),
            always_pxe=False,
            user_data=first_boot(self.stack),
            # A change would replace the server. The roster refuses those that matter.
            opts=pulumi.ResourceOptions(parent=self, ignore_changes=["userData", "plan", *_PLACE]),
        )
        session = metal.BgpSession(
            self.part(node.name),
            device_id=device.id,
            address_family="ipv4",
            opts=pulumi.ResourceOptions(parent=self),
        )
        seconds = min(_NEIGHBOR_SECONDS, self.stack.cluster.node_timeout)
        routers = _routers_of(node.name, session, seconds)
        if self._first_routers is None:
            self._first_routers = routers
        routers = pulumi.Output.all(self._first_routers, routers).apply(_peering_as_the_first)
        gateway = device.networks.apply(lambda networks: self._private_gateway(node.name, networks))
        return Machine(device.access_public_ipv4, bgp_neighbors=_neighbors_via(gateway, routers))

    def facts(self) -> dict[str, pulumi.Input[Any]]:
        assert self._first_routers is not None, "a stack has a node"
        return {
            "bgp.peering": self._first_routers.apply(lambda first: first.peering),
            "bgp.password": pulumi.Output.secret(
                self._first_routers.apply(lambda first: first.password)
            ),
        }

    def _with_bgp(self, project: Any) -> str:
        if not any(config.status != "disabled" for config in project.bgp_configs or ()):
            raise pulumi.RunError(
                f"site.projectId = {self.settings.project_id}: the project does not have BGP "
                "enabled, or the key cannot read that.\n    Fix: in the project's console, open "
                "Networking > BGP and activate local BGP."
            )
        return self.settings.project_id

    def _private_gateway(self, name: str, networks: Sequence[Any]) -> str:
        private = _private_network(networks)
        for key, taken in self.stack.cluster_ranges.items():
            if IPv4Address(private.address) in taken.v4:
                raise pulumi.RunError(
                    f"{key} = {taken}: holds {private.address}, which Equinix gave to {name}.\n"
                    "    Fix: use a range outside 10.0.0.0/8."
                )
        return str(private.gateway)


def _peering_as_the_first(routers: Sequence[_Routers]) -> _Routers:
    """One BGP configuration serves all nodes, so no node may start with other peers."""
    first, own = (neighbors.peering for neighbors in routers)
    if own != first:
        raise pulumi.RunError(f"Equinix gave the nodes different BGP peers: {first} and {own}.")
    return routers[1]
