"""An address that belongs to a purpose and not to a machine."""

from dataclasses import dataclass
from typing import Protocol

import pulumi

from talos_stack.runtime.component import Component


class AddressSource(Protocol):
    def reserve(self, name: str, opts: pulumi.ResourceOptions) -> pulumi.Input[str]:
        """Make whatever holds the address for us, and return the address."""


@dataclass(frozen=True)
class FixedAddress:
    """An address of the user's own network, which needs no reserving."""

    address: str

    def reserve(self, name: str, opts: pulumi.ResourceOptions) -> str:
        return self.address


class FloatingIp(Component):
    """Reserves one address. Talos's VIP or the service announcer decides which node answers."""

    address: pulumi.Output[str]

    def __init__(
        self, name: str, source: AddressSource, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("talos-stack:sites:FloatingIp", name, opts)
        reserved = source.reserve(name, self.after())
        self.address = pulumi.Output.from_input(reserved)
        self.register_outputs({"address": self.address})
