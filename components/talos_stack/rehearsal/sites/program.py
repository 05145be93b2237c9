"""A provider of machines for a program that makes its own, and the program that uses it."""

import threading
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import cast
from uuid import uuid4

from talos_stack.common.documents import Document, without_empty
from talos_stack.rehearsal.plugins.host import LAB, LAB_VERSION
from talos_stack.rehearsal.plugins.model import Plugin, Resource
from talos_stack.rehearsal.sites.own_hardware import rack_drives
from talos_stack.rehearsal.sites.own_machines import OwnNetwork
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Image
from talos_stack.rehearsal.talos.hardware import Hardware
from talos_stack.rehearsal.talos.links import Uplink
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.rehearsal.talos.rack import Rack
from talos_stack.settings.pools import Node
from talos_stack.sites.program.settings import ProgramPool

_TYPE = f"{LAB}:index:Machine"
_ANY_NETWORK = IPv4Network("198.18.0.0/24")
_PROGRAM = f'''\
"""The lab runs this in place of your program, whose provider it does not have."""

import pulumi

from talos_stack import BootImages, Cluster, Machine, load_stack

spec = load_stack()
images = BootImages("images", spec)
machines = {{}}
for node in spec.stack.nodes:
    inputs = {{"name": node.name, "image": images.url(node.name), "address": None}}
    options = pulumi.ResourceOptions(version="{LAB_VERSION}", ignore_changes=["image"])
    server = pulumi.CustomResource("{_TYPE}", node.name, inputs, options)
    machines[node.name] = Machine(server.address, id=server.id)
Cluster(spec.stack, spec.secrets, machines=machines).export()
'''


class ProgramMachines(OwnNetwork):
    title = "your program's provider"
    program = _PROGRAM

    def __post_init__(self) -> None:
        super().__post_init__()
        self.made: dict[str, Machine] = {}
        self._leased: set[IPv4Address] = set()
        self._leasing = threading.Lock()

    def plugins(self) -> dict[str, Callable[[], Plugin]]:
        def create(inputs: Document) -> tuple[str, Document]:
            identity = str(uuid4())
            machine = self.make(identity, inputs["name"], inputs["image"])
            return identity, {"address": machine.addresses[0]}

        machine = Resource(
            {"name": str, "image": str},
            create,
            ("name", "image"),
            delete=lambda identity, _: self.delete(identity),
            exists=lambda identity, _: identity in self.made,
        )
        return {LAB: lambda: Plugin({_TYPE: machine})}

    def make(self, identity: str, name: str, url: str, address: str | None = None) -> Machine:
        """Without an `address` and prefix from its platform, a machine gets an unused lease."""
        stack = self.stack()
        *_, schematic, version, _ = url.split("/")
        if schematic not in self.fleet.schematics:
            raise Refusal(f"the Image Factory has no schematic {schematic}")
        if not (node := next((node for node in stack.nodes if node.name == name), None)):
            raise Refusal(f"the lab has no hardware for {name}, which no pool names")
        lease = IPv4Interface(address) if address else self._lease(node)
        if holder := self.fleet.at(str(lease.ip)):
            raise Refusal(f"{holder.label} has the address {lease.ip} already")
        rack, card = Rack(lease.ip.packed), cast(ProgramPool, node.pool).interface
        if card.name:
            rack.named_card(card.name)
        else:
            traits = without_empty(
                permanentAddr=card.mac, driver=card.driver, busPath=card.bus_path
            )
            rack.selected_card(traits | {"physical": True})
        rack.cards_for(stack.patches_of(node))
        rack_drives(rack, node, stack.patches_of(node))
        uplink = Uplink(lease, (lease,), (lease.network[1],), frozenset([rack.cards[0].name]))
        arch = stack.image_of(node).arch
        hardware = Hardware(tuple(rack.cards), tuple(rack.drives), uplink=uplink, arch=arch)
        image = Image(version, schematic, secure_boot=node.image.secure_boot)
        machine = Machine(name, str(lease.ip), hardware, image)
        with self.steps.run("machine", name, f"{version} {schematic}"):
            self.made[identity] = machine
            self.fleet.add(machine)
        return machine

    def _lease(self, node: Node) -> IPv4Interface:
        site = self._settings
        network = subnet.v4 if (subnet := site.subnet_of(node)) else _ANY_NETWORK
        peers = (peer.address for peer in site.bgp.peers) if site.bgp else ()
        taken = {network[1], site.api_address, *site.nameservers, *peers}
        with self._leasing:
            for address in network.hosts():
                is_for_services = site.load_balancer_range and address in site.load_balancer_range
                if address not in taken and address not in self._leased and not is_for_services:
                    self._leased.add(address)
                    return IPv4Interface((address, network.prefixlen))
        raise Refusal(f"{network} has no free address")

    def delete(self, identity: str) -> None:
        if machine := self.made.get(identity):
            with self.steps.run("release-machine", machine.label):
                self.fleet.discard(self.made.pop(identity))

    def lose(self, machine: Machine) -> None:
        self.delete(next(identity for identity, made in self.made.items() if made is machine))

    def defects(self, machine: Machine) -> Iterator[str]:
        if not machine.interfaces:
            yield "it has no address"

    def leftovers(self) -> list[str]:
        return [f"machine {machine.label}" for machine in self.made.values()]
