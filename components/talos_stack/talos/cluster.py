"""Machines becoming one Talos cluster."""

import atexit
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulumi
import pulumiverse_talos as talos

from talos_stack.documents import Document, dump
from talos_stack.functions import explained
from talos_stack.kubernetes.leftovers import remove_copies_of
from talos_stack.settings.stack import StackSettings
from talos_stack.talos import credentials, roster_props
from talos_stack.talos.backup_key import BackupKey
from talos_stack.talos.image import ImageFactory
from talos_stack.talos.imported_secrets import import_id
from talos_stack.talos.node import Machine, NodeSettings, TalosNode
from talos_stack.talos.rendering import NodeRendering, Rendering
from talos_stack.talos.resolver import Resolver
from talos_stack.talos.roster import Intent, Roster


@dataclass(frozen=True)
class TalosClusterSettings:
    stack: StackSettings
    factory: ImageFactory
    resolver: Resolver
    machines: Mapping[str, Machine]
    """Each node's machine, by the node's name."""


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
        self._rendering = rendering = Rendering(stack)
        self.endpoint = settings.resolver.resolve(rendering.endpoint)
        self.talosconfig = self._talosconfig()

        roles = sorted({member.pool.role for member in stack.members})
        self._configurations = {role: self._configuration(role) for role in roles}
        intent = Intent(
            roster_props.intent(rendering, machines)
            | {"talosconfig": self.talosconfig, "endpoint": self.endpoint},
            protected,
        )
        self.nodes = {name: self._node(one, intent) for name, one in rendering.nodes.items()}

        first = self.nodes[stack.control_planes[0].name]
        kubeconfig = talos.cluster.Kubeconfig(
            "kubeconfig",
            node=first.address,
            client_configuration=self._client,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[first]),
        ).kubeconfig_raw

        kubeconfig.apply(lambda text: atexit.register(remove_copies_of, text))
        self.backup_key = BackupKey(protected)
        self.roster = Roster(
            {
                **roster_props.roster(rendering, machines),
                "revision": intent.revision,
                "departed": intent.departed,
                "configurations": pulumi.Output.secret(self._configurations),
                "patches": pulumi.Output.secret({n: one.patches for n, one in self.nodes.items()}),
                "talosconfig": self.talosconfig,
                "kubeconfig": kubeconfig,
            },
            protected.merge(pulumi.ResourceOptions(depends_on=list(self.nodes.values()))),
        )
        # The ID, unlike the roster's outputs, stays known in the preview of an update.
        self.kubeconfig = pulumi.Output.secret(self.roster.id.apply(lambda _: kubeconfig))
        self.register_outputs({})

    def _talosconfig(self) -> pulumi.Output[str]:
        stack, machines = self._settings.stack, self._settings.machines
        # Never the API address: it is gone just when etcd needs repair.
        control_planes = [machines[member.name].address for member in stack.control_planes]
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

    def _node(self, node: NodeRendering, intent: Intent) -> TalosNode:
        member = node.member
        machine = self._settings.machines[member.name]
        settings = NodeSettings(
            machine,
            self._configurations[member.pool.role],
            self._client,
            self._settings.resolver.resolve(node.patches, machine.facts),
            once=True,
            staged=self._settings.stack.cluster.import_secrets is not None,
        )
        first = [intent, *self._settings.factory.register(node.stack.image_of(member))]
        return TalosNode(
            member.name, settings, pulumi.ResourceOptions(parent=self, depends_on=first)
        )
