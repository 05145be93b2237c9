"""The machines that the program has made, checked against the settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import pulumi

from talos_stack.references import MACHINE_ID
from talos_stack.runtime.machine import Machine
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import Invalid
from talos_stack.settings.values import parse_address
from talos_stack.sites.base import PROVIDERS
from talos_stack.sites.own_machines.resources import OwnMachines
from talos_stack.sites.program.settings import ProgramSettings


class ProgramMachines(OwnMachines):
    def machines(self, given: Mapping[str, Machine]) -> dict[str, Machine]:
        self._owners: dict[str, str] = {}
        machines = {node.name: self._checked(node, given[node.name]) for node in self.stack.nodes}
        record = pulumi.ComponentResource(PROVIDERS, self.part("providers"), None, self.after())
        record.register_outputs({"packages": _packages_of(list(machines.values()))})
        return machines

    def _checked(self, node: Node, machine: Machine) -> Machine:
        # Through the ID, even a fixed address waits for its machine, and is unknown until then.
        facts = {MACHINE_ID: "", **machine.facts}
        both = pulumi.Output.all(machine.address, facts[MACHINE_ID])
        address = both.apply(partial(self._address, node))
        return replace(machine, address=pulumi.Output.unsecret(address), facts=facts)

    def _address(self, node: Node, values: Sequence[Any]) -> str:
        site, given = cast(ProgramSettings, self.stack.site), values[0]
        subject = f"machines[{node.name!r}].address = {given}"
        try:
            address = parse_address(str(given))
        except Invalid as invalid:
            raise pulumi.RunError(f"{subject}: {invalid.what}. Fix: {invalid.fix}") from None
        owner = self._owners.setdefault(str(address), node.name)
        if address == site.api_address:
            owner = "site.apiAddress"
        elif site.load_balancer_range and address in site.load_balancer_range:
            owner = f"site.loadBalancerRange ({site.load_balancer_range})"
        if owner != node.name:
            fix = "give the machine an address of its own."
            raise pulumi.RunError(f"{subject}: is already used by {owner}. Fix: {fix}")
        # A public address may well be translated to one of the subnet.
        if address.is_private and not site.hears(node, address):
            pulumi.log.warn(
                f"{subject}: is outside its subnet ({site.subnet_of(node)}), so the other nodes "
                "may not reach it. Fix: correct site.subnet, or give its pool a `subnet`."
            )
        return str(address)


async def _packages_of(machines: Sequence[Machine]) -> list[str]:
    """The machines' provider packages. A restore needs them once a refresh drops the machines."""
    makers = {maker for machine in machines for maker in await machine.address.resources()}
    types = {maker.pulumi_resource_type for maker in makers}
    return sorted({kind.partition(":")[0] for kind in types} - {"talos-stack"})
