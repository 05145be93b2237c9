"""One machine becoming a Talos node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pulumi
import pulumiverse_talos as talos

from talos_stack.component import Component
from talos_stack.documents import Document, dig, dump
from talos_stack.lifecycle.history import History
from talos_stack.talos.node import Machine

_TYPE = "talos-stack:talos:TalosNode"
_APPLY = "talos:machine/configurationApply:ConfigurationApply"
_INPUTS = ["node", "clientConfiguration", "machineConfigurationInput", "configPatches", "applyMode"]


@dataclass(frozen=True)
class NodeSettings:
    machine: Machine
    configuration: pulumi.Input[str]
    """A generated machine configuration, which many nodes may share."""
    client_configuration: pulumi.Input[Any]
    """The `client_configuration` of the cluster's `talos.machine.Secrets`."""
    patches: pulumi.Input[Sequence[Document]] | None = None
    """Applied after the routes to its BGP neighbors. The default is the machine's."""
    once: bool = False
    """Sends only the first configuration, and leaves later ones to a roster."""
    staged: bool = False
    """For a node that already runs: the configuration waits for its next boot."""
    by_roster: bool = False
    """Sends nothing, since a `TalosCluster`'s roster sends its `patches`."""
    reboots: bool = False
    """A change that needs a reboot gets one at once, with no drain. Otherwise it is staged."""


class TalosNode(Component):
    """Sends a machine its configuration, upon which it installs Talos."""

    def __init__(
        self, name: str, settings: NodeSettings, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(_TYPE, name, opts)
        machine = settings.machine
        given = machine.patches if settings.patches is None else settings.patches
        own: pulumi.Output[Any]
        if settings.by_roster and isinstance(given, pulumi.Output):
            # A roster's patches hold no further Outputs. To look for some would slow a large fleet.
            own = given
        else:
            own = pulumi.Output.from_input(given)
        routes = machine.bgp_routes.apply(_as_patches)
        self.documents: pulumi.Output[Sequence[Document]] = routes.apply(
            lambda first: own.apply(lambda rest: [*first, *rest])
        )
        # The provider does not treat patches as secret, and one may hold a token.
        self.patches: pulumi.Output[list[str]] = pulumi.Output.secret(
            self.documents.apply(lambda each: [dump(one) for one in each])
        )
        self.address = machine.address
        self.register_outputs({"address": self.address})
        if settings.by_roster:
            return
        address, mode = _delivery(name, settings, self.patches)
        # No `timeouts`: the plugin's bridge fails on a partly set one, and a whole one is untried.
        talos.machine.ConfigurationApply(
            name,
            node=address,
            client_configuration=settings.client_configuration,
            machine_configuration_input=pulumi.Output.secret(settings.configuration),
            config_patches=self.patches,
            apply_mode=mode,
            opts=pulumi.ResourceOptions(
                parent=self, ignore_changes=_INPUTS if settings.once else []
            ),
        )


def _delivery(
    name: str, settings: NodeSettings, patches: pulumi.Output[list[str]]
) -> tuple[pulumi.Input[str], pulumi.Input[str]]:
    """The address to which the configuration goes, and the provider's mode for it."""
    machine = settings.machine
    history = History() if settings.once else _history(pulumi.runtime.get_root_resource())
    sent = history.every(_APPLY).get(name, {})
    former_address = dig(history.every(_TYPE), (name, "address"))
    usual = "staged" if settings.staged else "auto"
    later = "staged_if_needing_reboot" if usual == "auto" and not settings.reboots else usual
    if not sent:
        # The provider would take Talos 1.12 in maintenance mode to need a reboot, and then stage
        # the configuration, which that refuses.
        return machine.boot_address or machine.address, usual

    def choose(values: list[Any]) -> tuple[str, str]:
        address, boot_address, configuration, patches, client = values
        if sent.get("node") not in (address, boot_address):
            # Another machine has taken its place.
            return boot_address, usual
        fields = client if isinstance(client, Mapping) else vars(client)
        certificate = fields.get("client_certificate") or fields.get("clientCertificate")
        was_sent = (
            sent.get("machineConfigurationInput"),
            sent.get("configPatches") or [],
            dig(sent, "clientConfiguration.clientCertificate"),
        )
        if was_sent == (configuration, patches, certificate):
            # Any changed input has the provider send the configuration again.
            return sent["node"], sent.get("applyMode", usual)
        is_moving = former_address == boot_address
        return boot_address if is_moving else address, later

    addresses = machine.address, machine.boot_address or machine.address
    contents = settings.configuration, patches, settings.client_configuration
    chosen = pulumi.Output.unsecret(pulumi.Output.all(*addresses, *contents).apply(choose))
    return chosen[0], chosen[1]


@lru_cache(1)
def _history(_run: object) -> History:
    """All the nodes of one run share one reading of the state."""
    return History.of_this_stack()


def _as_patches(routes: Mapping[str, list[Document]]) -> list[Document]:
    # This form adds to a link that the platform has configured. A LinkConfig would replace it.
    links = [{"interface": name, "routes": each} for name, each in routes.items()]
    return [{"machine": {"network": {"interfaces": links}}}] if links else []
