"""One machine becoming a Talos node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import pulumi
import pulumiverse_talos as talos

from talos_stack.common.documents import Document, dig, dump
from talos_stack.lifecycle.history import TALOS_CLUSTER, History
from talos_stack.lifecycle.stored import BOOT_ADDRESS
from talos_stack.references import Reference, references_in
from talos_stack.render.generator import Generator
from talos_stack.render.nodes import NodeRendering
from talos_stack.runtime.component import Component
from talos_stack.runtime.generating import generated
from talos_stack.runtime.history import history_of_this_stack
from talos_stack.runtime.machine import Machine
from talos_stack.runtime.resolver import Resolver
from talos_stack.settings.routing import PEER_ROUTES

_TYPE = "talos-stack:talos:TalosNode"
_APPLY = "talos:machine/configurationApply:ConfigurationApply"
_INPUTS = ["node", "clientConfiguration", "machineConfigurationInput", "configPatches", "applyMode"]


@dataclass(frozen=True)
class NodeSettings:
    machine: Machine
    configuration: pulumi.Input[str] | None = None
    """A generated configuration, which many nodes may share. None for a `TalosCluster`'s node."""
    client_configuration: pulumi.Input[Any] = None
    """The `client_configuration` of the cluster's `talos.machine.Secrets`."""
    patches: pulumi.Input[Sequence[Document]] | None = None
    """Applied after the routes to its BGP neighbors. The default is the machine's."""
    once: bool = False
    """Sends only the first configuration, and leaves later ones to a roster."""
    staged: bool = False
    """For a node that already runs: the configuration waits for its next boot."""
    by_roster: bool = False
    """Sends nothing, even if the node has a `configuration`."""
    reboots: bool = False
    """A change that needs a reboot gets one at once, with no drain. Otherwise it is staged."""

    @property
    def own_patches(self) -> pulumi.Input[Sequence[Document]]:
        return self.machine.patches if self.patches is None else self.patches


class TalosNode(Component):
    """A machine with its patches and the routes to its BGP neighbors, and so its configuration.

    With a `configuration` in its settings it is a lone node, and sends the result itself. With
    none it belongs to a `TalosCluster`, whose roster sends it.
    """

    patches: pulumi.Output[list[str]]
    """The patches that this node adds to the shared configuration, in order."""
    facts: Mapping[str, pulumi.Input[Any]]
    """The facts about the machine that the patches refer to."""

    def __init__(
        self, name: str, settings: NodeSettings, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        is_lone = settings.configuration is not None
        super().__init__(_TYPE, name, opts if is_lone else _also_as_a_clusters_child(name, opts))
        self.settings, self.machine = settings, settings.machine
        self.address, self.facts = self.machine.address, self.machine.facts
        self._shared: pulumi.Input[str] | None = settings.configuration
        self._generator: Generator | None = None
        if not is_lone:
            # It registers no outputs, since the engine would write the whole state for each node.
            return
        if settings.client_configuration is None and not settings.by_roster:
            raise pulumi.RunError(
                f"The TalosNode {name} has a `configuration`, and no key to send it with. "
                "Fix: give it the `client_configuration` of the cluster's secrets."
            )
        routes = self.machine.bgp_routes.apply(_as_patches)
        both = pulumi.Output.all(routes, settings.own_patches)
        self.patches = _as_texts(both.apply(lambda lists: [*chain(*lists)]))
        self.register_outputs({"address": self.address})
        if not settings.by_roster:
            self._send(settings)

    @cached_property
    def configuration(self) -> pulumi.Output[str]:
        """Its whole configuration. It is generated only for a program that reads this."""
        name = self.pulumi_resource_name
        if self._shared is None:
            raise pulumi.RunError(
                f"The TalosNode {name} has no configuration yet. "
                "Fix: read it after you have given the node to a TalosCluster."
            )
        generator = self._generator or Generator()
        return generated(f"the node {name}", generator.configuration, self._shared, self.patches)

    def join(
        self,
        rendered: NodeRendering,
        resolver: Resolver,
        base: pulumi.Output[str],
        client: pulumi.Output[Any],
        history: History,
    ) -> None:
        """Called by the node's `TalosCluster`. The rendering already holds the node's patches."""
        machine, name = self.machine, self.pulumi_resource_name
        site_address, _ = rendered.stack.site.addresses_of(rendered.node)
        if machine.boot_address is not None and not site_address:
            self.facts = {BOOT_ADDRESS: machine.boot_address, **self.facts}
        if takes_routes(rendered):
            routes = machine.bgp_routes.apply(lambda by_link: [*chain(*by_link.values())])
            self.facts = {PEER_ROUTES: routes, **self.facts}
        self._shared, self._generator = base, history.generator
        self.patches = _as_texts(resolver.resolve(rendered.patches, self.facts))
        # Release 0.1.0 had the provider send each first configuration. Those resources stay.
        if name.startswith(history.prefix) and name[len(history.prefix) :] in history.every(_APPLY):
            self._send(NodeSettings(machine, base, client, once=True))

    @property
    def is_free(self) -> bool:
        """Whether a `TalosCluster` may take it."""
        return self._shared is None

    def _send(self, settings: NodeSettings) -> None:
        name = self.pulumi_resource_name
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


def takes_routes(rendered: NodeRendering) -> bool:
    """Whether its site's network has a place for routes to BGP neighbors."""
    return Reference("machine", PEER_ROUTES) in references_in(rendered.generated)


def _also_as_a_clusters_child(
    name: str, opts: pulumi.ResourceOptions | None
) -> pulumi.ResourceOptions | None:
    """Adds an alias, so that a node built by the program keeps the state that it had as a child of
    its cluster.
    """
    parent = opts.parent if opts else None
    if parent and parent.pulumi_resource_type == TALOS_CLUSTER:
        return opts
    former = pulumi.create_urn(name, f"{TALOS_CLUSTER}${_TYPE}", parent)
    return pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(aliases=[former]))


def _as_texts(documents: pulumi.Output[Any]) -> pulumi.Output[list[str]]:
    # The provider does not treat patches as secret, and one may hold a token.
    return pulumi.Output.secret(documents.apply(lambda resolved: list(map(dump, resolved))))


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
        # the configuration, which maintenance mode refuses.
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
    return history_of_this_stack()


def _as_patches(routes: Mapping[str, list[Document]]) -> list[Document]:
    # This form adds to a link that the platform has configured. A LinkConfig would replace it.
    links = [{"interface": name, "routes": link_routes} for name, link_routes in routes.items()]
    return [{"machine": {"network": {"interfaces": links}}}] if links else []
