"""The user's own machines, for which nothing has to be made."""

import pulumi

from talos_stack.floating_ip import FixedAddress
from talos_stack.runtime.machine import Machine
from talos_stack.settings.pools import Node
from talos_stack.sites.base import Site


class OwnMachines(Site):
    def prepare(self) -> None:
        self.settings = self.stack.site
        nodes = self.stack.nodes
        self.outputs["bootImage"] = self.boot_image(nodes[0])
        if len({self.settings.boot_image(self.stack.image_of(node)) for node in nodes}) > 1:
            self.outputs["bootImages"] = {node.name: self.boot_image(node) for node in nodes}

    def address_source(self, purpose: str) -> FixedAddress:
        return FixedAddress(str(self.stack.address_plan.fixed[purpose]))

    def machine(self, node: Node) -> Machine:
        address, boot_address = self.settings.addresses_of(node)
        return Machine(pulumi.Output.from_input(address), pulumi.Output.from_input(boot_address))
