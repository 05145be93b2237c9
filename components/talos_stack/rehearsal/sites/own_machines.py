"""The user's machines, as the stack file describes them, waiting in maintenance mode."""

import threading
from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import cast

from talos_stack.rehearsal.sites.base import SiteStandIn
from talos_stack.rehearsal.talos.configuration import Image
from talos_stack.rehearsal.talos.hardware import Drive, Hardware
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.settings.disks import SIZE, Disk, size_in_bytes
from talos_stack.settings.pools import Member
from talos_stack.settings.sites.own_machines import OwnMachinesSettings
from talos_stack.settings.sites.own_machines.nodes import interface_of, node_of

_SIZE_FACTORS = {">": 2.0, "<": 0.5}
_RACKING = threading.Lock()


class OwnMachines(SiteStandIn):
    title = "your machines"

    @property
    def _settings(self) -> OwnMachinesSettings:
        return cast(OwnMachinesSettings, self.stack().site)

    def look_around(self) -> None:
        """A machine is plugged in when the stack file first names it."""
        with _RACKING:
            stack = self.stack()
            present = {machine.label for machine in self.fleet.machines}
            for member in (one for one in stack.members if one.name not in present):
                boot_address = str(node_of(member).boot_address or node_of(member).address.v4)
                if self.fleet.at(boot_address) is None:
                    image = Image(str(stack.cluster.talos_version))
                    self.fleet.add(Machine(member.name, boot_address, hardware_of(member), image))

    def defects(self, machine: Machine) -> Iterator[str]:
        if not machine.interfaces:
            yield "it has no address"

    def holds(self, machine: Machine, address: str) -> bool:
        links = machine.hardware.links(machine.config)
        return any(
            vip["name"] == address
            and any(IPv4Address(address) in one.network for one in links.get(vip["link"], ()))
            for vip in machine.config.of_kind("Layer2VIPConfig")
        )

    def bgp_problems(
        self, machine: Machine, local_asn: int, peer: str, asn: int, ttl: int
    ) -> Iterator[str]:
        bgp = self._settings.bgp
        routers = (
            {(bgp.local_asn, str(one.address), one.asn) for one in bgp.peers} if bgp else set()
        )
        if (local_asn, peer, asn) not in routers:
            yield f"no router at {peer} is AS {asn} and expects AS {local_asn}"
        elif ttl == 1 and not self.reaches_by_layer2(machine, peer):
            yield f"{peer} is more than one hop away"

    def reaches_by_layer2(self, machine: Machine, address: str) -> bool:
        return any(IPv4Address(address) in one.network for one in machine.interfaces)

    def leftovers(self) -> list[str]:
        return [
            f"{one.label} is still configured" for one in self.fleet.machines if one.configuration
        ]


def hardware_of(member: Member) -> Hardware:
    cards = {
        card.name or f"enp{index}s0f9": card.mac or f"02:00:00:00:00:{index:02x}"
        for index, card in enumerate(interface_of(member).cards)
    }
    drives = (_drive(index, disk) for index, (_, disk) in enumerate(member.disks.uses()))
    return Hardware(cards, tuple(drives))


def _drive(index: int, disk: Disk) -> Drive:
    size = Drive.size
    if wanted := SIZE.fullmatch(disk.size or ""):
        size = int(size_in_bytes(wanted[2], wanted[3]) * _SIZE_FACTORS.get(wanted[1], 1))
    return Drive(disk.path or f"/dev/nvme{index}n9", disk.serial or "", disk.model or "", size)


SITE = OwnMachines
