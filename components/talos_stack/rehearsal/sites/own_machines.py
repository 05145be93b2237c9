"""The user's machines, as the stack file describes them, waiting in maintenance mode."""

import threading
from collections.abc import Iterator
from ipaddress import ip_address
from typing import cast
from urllib.parse import SplitResult, urlsplit

from talos_stack.rehearsal.sites.base import SiteStandIn
from talos_stack.rehearsal.sites.own_hardware import hardware_of
from talos_stack.rehearsal.talos.configuration import Image
from talos_stack.rehearsal.talos.flows import Peer
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.sites.own_machines.network import OwnNetworkSettings
from talos_stack.sites.own_machines.nodes import entry_of, interface_of

_RACKING = threading.Lock()


class OwnNetwork(SiteStandIn):
    """The user's switches and routers."""

    @property
    def _settings(self) -> OwnNetworkSettings:
        return cast(OwnNetworkSettings, self.stack().site)

    def foreign_endpoint(self) -> SplitResult | None:
        if not self._settings.endpoint:
            return None
        endpoint, machines = urlsplit(self._settings.endpoint), list(self.fleet.machines)
        own = {
            str(self._settings.api_address),
            *(self._settings.addresses_of(node)[0] for node in self.stack().nodes),
            *(
                vip
                for machine in machines
                for link in machine.network.links.values()
                for vip in link.vips
            ),
        }
        return None if endpoint.hostname in own else endpoint

    def holds(self, machine: Machine, address: str) -> bool:
        return machine.network.holds_vip(address)

    def bgp_problems(
        self, machine: Machine, local_asn: int, peer: str, asn: int, ttl: int
    ) -> Iterator[str]:
        bgp = self._settings.bgp
        routers = (
            {(bgp.local_asn, str(router.address), router.asn) for router in bgp.peers}
            if bgp
            else set()
        )
        if (local_asn, peer, asn) not in routers:
            yield f"no router at {peer} is AS {asn} and expects AS {local_asn}"
        elif ttl == 1 and not self.reaches_by_layer2(machine, peer):
            yield f"{peer} is more than one hop away"

    def reaches_by_layer2(self, machine: Machine, address: str) -> bool:
        return any(ip_address(address) in interface.network for interface in machine.interfaces)


class OwnMachines(OwnNetwork):
    title = "your machines"

    def look_around(self) -> None:
        """A machine is plugged in when the stack file first names it."""
        with _RACKING:
            stack = self.stack()
            present = {machine.label for machine in self.fleet.machines}
            for node in (node for node in stack.nodes if node.name not in present):
                boot_address = str(entry_of(node).boot_address or entry_of(node).address.v4)
                if self.fleet.at(boot_address) is None:
                    version = str(stack.talos_of(node))
                    image = Image(version, secure_boot=node.image.secure_boot)
                    hardware = hardware_of(stack, node)
                    self.fleet.add(Machine(node.name, boot_address, hardware, image))

    def defects(self, machine: Machine) -> Iterator[str]:
        if not machine.interfaces:
            yield "it has no address"
            return
        for node in (node for node in self.stack().nodes if node.name == machine.label):
            # Where patches set up the links, an IPv6 address may come from the router's adverts.
            wanted = entry_of(node).address
            for address in wanted if interface_of(node).managed else [wanted.v4]:
                if str(address) not in machine.addresses:
                    yield f"it lacks its address {address}"
        for peer in self.far_peers(machine):
            if not machine.network.reaches(peer.address):
                yield f"it has no route to {peer.address}"

    def far_peers(self, machine: Machine) -> Iterator[Peer]:
        for node in {node.pool_name: node for node in self.stack().nodes}.values():
            address = ip_address(entry_of(node).address.v4)
            if not self.reaches_by_layer2(machine, str(address)):
                yield Peer(address, node.is_control_plane)

    def leftovers(self) -> list[str]:
        return [
            f"{machine.label} is still configured"
            for machine in self.fleet.machines
            if machine.configuration
        ]
