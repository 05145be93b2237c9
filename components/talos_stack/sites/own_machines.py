"""The user's own machines, for which nothing has to be made."""

import pulumi

from talos_stack.settings.pools import Node
from talos_stack.settings.sites.own_machines import OwnMachinesSettings
from talos_stack.sites.base import Site
from talos_stack.sites.floating_ip import FixedAddress
from talos_stack.sites.routing import Bgp, Layer2, Peering, Routed, Routing
from talos_stack.talos.node import Machine


class OwnMachines(Site):
    def prepare(self) -> None:
        assert isinstance(self.stack.site, OwnMachinesSettings)
        self.settings = self.stack.site
        nodes = self.stack.nodes
        self.outputs["bootImage"] = self.boot_image(nodes[0])
        if len({self.settings.boot_image(self.stack.image_of(one)) for one in nodes}) > 1:
            self.outputs["bootImages"] = {one.name: self.boot_image(one) for one in nodes}

    def address_source(self, purpose: str) -> FixedAddress:
        return FixedAddress(str(self.stack.address_plan.fixed[purpose]))

    def machine(self, node: Node) -> Machine:
        address, boot_address = self.settings.addresses_of(node)
        return Machine(pulumi.Output.from_input(address), pulumi.Output.from_input(boot_address))

    def routing(self) -> Routing:
        if not self.settings.has_service_addresses:
            return Routed()
        if not (bgp := self.settings.bgp):
            return Layer2()
        password = self.secrets.get("bgpPassword")
        peering = Peering(
            bgp.local_asn,
            tuple((str(peer.address), peer.asn) for peer in bgp.peers),
            multihop=not all(
                self.settings.hears(node, peer.address)
                for node in self.stack.nodes
                for peer in bgp.peers
            ),
            has_password=password is not None,
        )
        return Bgp(pulumi.Output.from_input(peering), password, len(bgp.peers))


SITE = OwnMachines
