"""Machines becoming one Talos cluster."""

import atexit
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pulumi
import pulumiverse_talos as talos

from talos_stack.documents import Document, dump
from talos_stack.dynamic import Props
from talos_stack.functions import explained
from talos_stack.kubernetes.leftovers import remove_copies_of
from talos_stack.roster import stored
from talos_stack.roster.deletions import hold_deletions
from talos_stack.roster.history import History
from talos_stack.roster.resources import Intent, Roster
from talos_stack.roster.wanted import wanted_state
from talos_stack.settings.stack import StackSettings
from talos_stack.talos import credentials
from talos_stack.talos.backup_key import BackupKey
from talos_stack.talos.fields import fields
from talos_stack.talos.image import ImageFactory
from talos_stack.talos.imported_secrets import import_id
from talos_stack.talos.node import Machine, NodeSettings, TalosNode
from talos_stack.talos.rendering import NodeRendering, Rendering
from talos_stack.talos.resolver import Resolver


@dataclass(frozen=True)
class TalosClusterSettings:
    rendering: Rendering
    history: History
    factory: ImageFactory
    resolver: Resolver
    machines: Mapping[str, Machine]
    """Each node's machine, by the node's name."""
    checked: frozenset[str] = frozenset()
    """The nodes whose machines have been held to their configurations already."""
    server_deleter: Mapping[str, pulumi.Input[str]] = field(default_factory=dict)
    """How the roster deletes a server of the site's autoscaler."""

    @property
    def stack(self) -> StackSettings:
        return self.rendering.stack


class TalosCluster(pulumi.ComponentResource):
    """The cluster's secrets, a `TalosNode` for each machine, and the roster that joins them."""

    endpoint: pulumi.Output[str]
    talosconfig: pulumi.Output[str]
    kubeconfig: pulumi.Output[str]
    """Resolves only when the Kubernetes API answers."""

    def __init__(
        self, name: str, settings: TalosClusterSettings, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("talos-stack:talos:TalosCluster", name, None, opts)
        self._settings = settings
        stack, machines = settings.stack, settings.machines
        protected = pulumi.ResourceOptions(parent=self, protect=stack.cluster.deletion_protection)

        self._secrets = talos.machine.Secrets(
            "secrets",
            talos_version=stack.cluster.talos_contract,
            # A lower version would replace the CAs.
            opts=protected.merge(
                pulumi.ResourceOptions(
                    ignore_changes=["talosVersion"], import_=import_id(stack.cluster.import_secrets)
                )
            ),
        )
        self._client = credentials.client_configuration(self._secrets)
        self._rendering = rendering = settings.rendering
        self.endpoint = settings.resolver.resolve(rendering.endpoint)
        self.talosconfig = self._talosconfig()

        roles = sorted({node.pool.role for node in stack.nodes})
        self._configurations = {role: self._configuration(role) for role in roles}
        self._wanted = wanted_state(rendering)
        # A node that was taken over has had its first configuration from someone else.
        sent = settings.history.every("talos:machine/configurationApply:ConfigurationApply")
        new = {n.name for n in self._wanted.nodes if not settings.history.record.node(n.name)}
        new = set() if self._wanted.is_adopting else new - sent.keys()
        intent = Intent(self._intent(new - settings.checked), protected)
        self.nodes = {
            name: self._node(one, intent, name in new or name in sent)
            for name, one in rendering.nodes.items()
        }
        self.backup_key = BackupKey(protected)
        after_nodes = pulumi.ResourceOptions(depends_on=list(self.nodes.values()))
        self.roster = Roster(self._roster(intent), protected.merge(after_nodes))
        if not self._wanted.resets_machines:
            hold_deletions(settings.history.record, machines, intent, self.roster)

        # After the roster, which installs a first control plane that the provider could not.
        kubeconfig = talos.cluster.Kubeconfig(
            "kubeconfig",
            node=machines[stack.control_planes[0].name].address,
            client_configuration=self._client,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[self.roster]),
        ).kubeconfig_raw
        kubeconfig.apply(lambda text: atexit.register(remove_copies_of, text))
        self.kubeconfig = pulumi.Output.secret(kubeconfig)
        self.register_outputs({})

    def _intent(self, unchecked: set[str]) -> Props:
        wanted, machines = self._wanted, self._settings.machines
        nodes = tuple(one for one in wanted.nodes if one.name in unchecked and one.disks)
        return {
            "name": wanted.name,
            # A takeover that failed must leave the cluster to its owner.
            "resetMachines": wanted.resets_machines and not wanted.is_adopting,
            "digest": hashlib.sha256(
                stored.as_text(replace(wanted, timeout=0)).encode()
            ).hexdigest(),
            "nodes": {
                node.name: {"role": node.role, "address": machines[node.name].address}
                for node in wanted.nodes
            },
            "unchecked": stored.as_text(replace(wanted, nodes=nodes)) if nodes else "",
            "talosconfig": self.talosconfig,
        }

    def _roster(self, intent: Intent) -> Props:
        settings, rendering = self._settings, self._rendering
        return {
            "name": self._wanted.name,
            "state": stored.as_text(self._wanted),
            "addresses": {name: one.address for name, one in settings.machines.items()},
            "facts": {
                name: dict(one.facts) for name, one in settings.machines.items() if one.facts
            },
            "revision": intent.revision,
            "departed": intent.departed,
            # The revision cannot tell the first try of an edit from a later one.
            "wasSettled": settings.history.record.is_settled,
            # With their references unresolved, so that a preview knows them and sees no secret.
            "roleFields": {name: fields(one.patches) for name, one in rendering.roles.items()},
            "nodeFields": {name: fields(one.patches) for name, one in rendering.nodes.items()},
            "configurations": pulumi.Output.secret(self._configurations),
            "patches": pulumi.Output.secret({n: one.patches for n, one in self.nodes.items()}),
            "secrets": pulumi.Output.secret(
                {one.name: settings.resolver.secrets[one.name] for one in rendering.secrets}
            ),
            "serverDeleter": pulumi.Output.secret(dict(settings.server_deleter)),
            "talosconfig": self.talosconfig,
        }

    def _talosconfig(self) -> pulumi.Output[str]:
        stack, machines = self._settings.stack, self._settings.machines
        # Never the API address: it is gone just when etcd needs repair.
        control_planes = [machines[node.name].address for node in stack.control_planes]
        generated = talos.client.get_configuration_output(
            cluster_name=stack.name,
            client_configuration=self._client,
            endpoints=pulumi.Output.all(*control_planes),
            nodes=pulumi.Output.all(control_planes[0]),
            opts=pulumi.InvokeOptions(parent=self),
        )
        return pulumi.Output.secret(explained(generated, "Cannot write talosconfig").talos_config)

    def pool_configuration(self, name: str) -> pulumi.Output[str]:
        """The whole configuration of a pool's nodes, for machines that something else makes."""
        pool = self._rendering.nameless_pools[name]
        return self._configuration(pool.role.name, pool.patches)

    def _configuration(self, role: str, more: Sequence[Document] = ()) -> pulumi.Output[str]:
        stack = self._settings.stack
        shared = self._settings.resolver.resolve([*self._rendering.roles[role].patches, *more])
        generated = talos.machine.get_configuration_output(
            cluster_name=stack.name,
            cluster_endpoint=self.endpoint,
            machine_type=role,
            machine_secrets=credentials.machine_secrets(self._secrets),
            talos_version=stack.cluster.talos_contract,
            kubernetes_version=str(stack.cluster.kubernetes_version),
            config_patches=shared.apply(lambda each: [dump(patch) for patch in each]),
            docs=False,
            examples=False,
            opts=pulumi.InvokeOptions(parent=self),
        )
        generated = explained(generated, f"Cannot generate the {role} configuration")
        return pulumi.Output.secret(generated.machine_configuration)

    def _node(self, rendered: NodeRendering, intent: Intent, is_ours: bool) -> TalosNode:
        node = rendered.node
        machine = self._settings.machines[node.name]
        settings = NodeSettings(
            machine,
            self._configurations[node.pool.role],
            self._client,
            self._settings.resolver.resolve(rendered.patches, machine.facts),
            once=True,
            running=not is_ours,
        )
        first = [intent, *self._settings.factory.register(rendered.stack.image_of(node))]
        return TalosNode(node.name, settings, pulumi.ResourceOptions(parent=self, depends_on=first))
