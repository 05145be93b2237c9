"""The seam between a site and everything else."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import pulumi

from talos_stack.roster.history import History
from talos_stack.secrets import Secrets
from talos_stack.settings.pools import Node
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.floating_ip import AddressSource, FloatingIp
from talos_stack.sites.routing import Routing
from talos_stack.talos.image import ImageFactory
from talos_stack.talos.node import Machine


class Site(pulumi.ComponentResource, ABC):
    """Gives floating addresses, machines in maintenance mode, and a way to announce services."""

    def __init__(
        self,
        stack: StackSettings,
        secrets: Secrets,
        factory: ImageFactory,
        history: History,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("talos-stack:sites:Site", stack.site.provider, None, opts)
        self.stack = stack
        self.secrets = secrets
        self.factory = factory
        self.history = history
        self.server_deleter: dict[str, pulumi.Input[str]] = {}
        """For a site with an autoscaler: the `function` that deletes a server, and its `token`."""
        self.outputs: dict[str, pulumi.Input[Any]] = {}
        """Stack outputs of this site's own."""
        self.addresses: dict[str, pulumi.Output[str]] = {}
        """By purpose. All are reserved before the first machine is asked for."""
        self.service_annotations: dict[str, Mapping[str, pulumi.Input[str]]] = {}
        """For each delegated purpose: how its Service asks the site's controller."""
        self.prepare()
        for purpose in stack.address_plan.purposes:
            source, child = self.address_source(purpose), pulumi.ResourceOptions(parent=self)
            self.addresses[purpose] = FloatingIp(purpose, source, child).address
        self.register_outputs({})

    @classmethod
    def refusals(cls, stack: StackSettings, history: History) -> Iterable[str]:
        """The changes that this site cannot take. It is asked before anything is made."""
        return ()

    def boot_image(self, node: Node) -> pulumi.Output[str]:
        image = self.stack.image_of(node)
        return self.factory.once_served(image, self.stack.site.boot_image(image))

    @abstractmethod
    def prepare(self) -> None:
        """Make what all machines share."""

    @abstractmethod
    def address_source(self, purpose: str) -> AddressSource: ...

    @abstractmethod
    def machine(self, node: Node) -> Machine: ...

    @abstractmethod
    def routing(self) -> Routing:
        """Asked after every machine."""
