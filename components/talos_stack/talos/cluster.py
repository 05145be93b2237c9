"""Machines becoming one Talos cluster."""

import atexit
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pulumi
import pulumiverse_talos as talos

from talos_stack.documents import Document, dump
from talos_stack.functions import explained
from talos_stack.kubernetes.leftovers import remove_copies_of
from talos_stack.settings.pools import Member, Node
from talos_stack.settings.stack import StackSettings
from talos_stack.talos import changes, credentials, patches, roster_props
from talos_stack.talos.backup_key import BackupKey
from talos_stack.talos.image import TalosImage
from talos_stack.talos.imported_secrets import import_id
from talos_stack.talos.node import Machine, NodeSettings, TalosNode
from talos_stack.talos.roster import Intent, Roster


@dataclass(frozen=True)
class TalosClusterSettings:
    stack: StackSettings
    image: TalosImage
    api_address: pulumi.Output[str]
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
        self.endpoint = settings.api_address.apply(patches.endpoint)
        self.talosconfig = self._talosconfig()

        roles = sorted({member.pool.role for member in stack.members})
        self._configurations = {role: self._configuration(role) for role in roles}
        intent = Intent(
            roster_props.intent(stack, machines)
            | {"talosconfig": self.talosconfig, "endpoint": self.endpoint},
            protected,
        )
        self.nodes = {member.name: self._node(member, intent) for member in stack.members}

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
                **roster_props.roster(stack, machines),
                "revision": intent.revision,
                "departed": intent.departed,
                "installer": settings.image.installer,
                "configurations": pulumi.Output.secret(self._configurations),
                "patches": pulumi.Output.secret({n: one.patches for n, one in self.nodes.items()}),
                "nodeFields": {
                    name: pulumi.Output.unsecret(node.documents.apply(changes.fields))
                    for name, node in self.nodes.items()
                },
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

    def pool_configuration(self, name: str, from_site: Sequence[Document]) -> pulumi.Output[str]:
        """The whole configuration of a pool's nodes, for machines that something else makes."""
        stack = self._settings.stack
        anyone = Member(f"pools.{name}", name, stack.pools[name], Node(name=name))
        return self._configuration(anyone.pool.role, patches.for_nameless(stack, anyone, from_site))

    def _configuration(self, role: str, more: Sequence[Document] = ()) -> pulumi.Output[str]:
        stack = self._settings.stack
        known = pulumi.Output.all(self._settings.image.installer, self._settings.api_address)
        shared = known.apply(lambda both: patches.for_role(stack, role, *both))
        generated = talos.machine.get_configuration_output(
            cluster_name=stack.name,
            cluster_endpoint=self.endpoint,
            machine_type=role,
            machine_secrets=credentials.machine_secrets(self._secrets),
            talos_version=stack.cluster.talos_contract,
            kubernetes_version=str(stack.cluster.kubernetes_version),
            config_patches=shared.apply(lambda each: [dump(patch) for patch in (*each, *more)]),
            docs=False,
            examples=False,
            opts=pulumi.InvokeOptions(parent=self),
        )
        generated = explained(generated, f"Cannot generate the {role} configuration")
        return pulumi.Output.secret(generated.machine_configuration)

    def _node(self, member: Member, intent: Intent) -> TalosNode:
        machine = self._settings.machines[member.name]
        complete = partial(patches.for_node, self._settings.stack, member)
        settings = NodeSettings(
            machine,
            self._configurations[member.pool.role],
            self._client,
            pulumi.Output.from_input(machine.patches).apply(complete),
            once=True,
            staged=self._settings.stack.cluster.import_secrets is not None,
        )
        return TalosNode(
            member.name, settings, pulumi.ResourceOptions(parent=self, depends_on=[intent])
        )
