"""Machines becoming one Talos cluster."""

import atexit
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pulumi
import pulumiverse_talos as talos
import yaml
from pydantic import TypeAdapter, ValidationError

from talos_stack.checks import examine
from talos_stack.common.documents import Document, dump, without_empty
from talos_stack.lifecycle import stored
from talos_stack.lifecycle.history import TALOS_CLUSTER
from talos_stack.lifecycle.packing import packed
from talos_stack.lifecycle.recovery.restore import Part, is_restoring_nodes
from talos_stack.lifecycle.wanted import wanted_state
from talos_stack.references import references_in
from talos_stack.render.fields import fields
from talos_stack.render.nodes import NodeRendering
from talos_stack.runtime.backup_key import BackupKey
from talos_stack.runtime.component import Component
from talos_stack.runtime.deletions import hold_deletions
from talos_stack.runtime.dynamic import Props
from talos_stack.runtime.functions import explained
from talos_stack.runtime.generating import generated
from talos_stack.runtime.history import history_of_this_stack
from talos_stack.runtime.image_factory import ImageFactory
from talos_stack.runtime.keys import Keys
from talos_stack.runtime.kubeconfig_copies import remove_copies_of
from talos_stack.runtime.machine import Machine
from talos_stack.runtime.preflight import Checked, preflight
from talos_stack.runtime.resolver import Resolver
from talos_stack.runtime.roster import RESTORE, STAND_STILL, Intent, IntentProvider, Roster
from talos_stack.runtime.secrets import StackSecrets
from talos_stack.runtime.spec import ClusterSpec
from talos_stack.settings.patches import Patch, Patches
from talos_stack.settings.problems import SettingsError, join_names
from talos_stack.settings.reading import Reading
from talos_stack.settings.rules import broken_rules
from talos_stack.talos_node import NodeSettings, TalosNode, takes_routes


@dataclass(frozen=True)
class TalosClusterSettings:
    spec: ClusterSpec
    """The source of the nodes' configurations. Its DNS records and add-ons are not created."""
    machines: Mapping[str, Machine] = field(default_factory=dict)
    """Each node's machine, by the node's name. Own machines need none."""
    addresses: Mapping[str, pulumi.Input[str]] = field(default_factory=dict)
    """Each reserved address, by purpose. Addresses that the stack names may be left out."""
    nodes: Mapping[str, TalosNode] = field(default_factory=dict)
    """The nodes that the program has built, by their names in the stack."""


class TalosCluster(Component):
    """The cluster's secrets, a `TalosNode` for each machine, and the roster that joins them."""

    endpoint: pulumi.Output[str]
    talosconfig: pulumi.Output[str]
    kubeconfig: pulumi.Output[str]
    """Resolves only when the Kubernetes API answers."""

    def __init__(
        self,
        name: str,
        settings: TalosClusterSettings,
        opts: pulumi.ResourceOptions | None = None,
        *,
        checked: Checked | None = None,
        factory: ImageFactory | None = None,
        server_deleter: Mapping[str, pulumi.Input[str]] | None = None,
    ) -> None:
        """Only `Cluster` passes the keywords, since it has made machines before this."""
        spec = _with_patches_of(settings.nodes, settings.spec)
        self._stack = stack = spec.stack
        checked = checked or preflight(
            spec, history_of_this_stack().of_cluster(stack.name, f"{name}-")
        )
        self._checked = checked
        self._rendering, self.history = rendering, history = checked.rendering, checked.history
        self._machines = machines = {
            node: _machine_of(rendered, settings.machines.get(node), settings.nodes.get(node))
            for node, rendered in rendering.nodes.items()
        }
        super().__init__(TALOS_CLUSTER, name, opts, history.prefix)
        self._factory = factory or ImageFactory(self.after())
        self._server_deleter = dict(server_deleter or {})
        fixed = {purpose: str(address) for purpose, address in stack.address_plan.fixed.items()}
        self._resolver = Resolver({**fixed, **settings.addresses}, settings.spec.secrets)
        protected = pulumi.ResourceOptions(parent=self, protect=stack.cluster.deletion_protection)

        self._keys = Keys(stack, history.generations, protected)
        self._client = self._keys.client
        self.endpoint = self._resolver.resolve(rendering.endpoint)
        self.talosconfig = self._talosconfig()

        self._bases = {role: self._base(role) for role in rendering.roles}
        self._pools = {pool: self._pool_configuration(pool) for pool in rendering.nameless_pools}
        self._wanted = wanted_state(rendering)
        intent = Intent(self.part("intent"), self._intent(), protected)
        self.nodes = {
            node: self._node(rendered, settings.nodes.get(node))
            for node, rendered in rendering.nodes.items()
        }
        self.backup_key = BackupKey(protected)
        images = [
            schematic
            for node in stack.nodes
            for schematic in self._factory.register(stack.image_of(node))
        ]
        first = pulumi.ResourceOptions(depends_on=[*self.nodes.values(), *dict.fromkeys(images)])
        self.roster = Roster(self.part("roster"), self._roster(intent), protected.merge(first))
        # The earlier parts of a restore use targets that include no deletion.
        may_delete = not checked.assignment or checked.assignment.part is Part.REST
        if may_delete and not self._wanted.resets_machines:
            hold_deletions(history.record, machines, intent, self.roster)

        # The provider fetches a kubeconfig only once, so each generation of CAs has its own.
        kubeconfig = talos.cluster.Kubeconfig(
            self.part(f"kubeconfig{self._keys.suffix}"),
            node=machines[stack.control_planes[0].name].address,
            client_configuration=self._client,
            opts=self.after(self.roster),
        ).kubeconfig_raw
        kubeconfig.apply(lambda text: atexit.register(remove_copies_of, text))
        for earlier in history.every("talos:cluster/kubeconfig:Kubeconfig").values():
            atexit.register(remove_copies_of, earlier.get("kubeconfigRaw", ""))
        if history.last_restore or checked.assignment:
            # A restore may have had to take a new API address.
            kubeconfig = kubeconfig.apply(
                lambda text: self.endpoint.apply(partial(_with_endpoint, text))
            )
        self.kubeconfig = pulumi.Output.secret(kubeconfig)
        texts = pulumi.Output.all(*self._bases.values(), *self._pools.values())
        saved = texts.apply(history.generator.to_save).apply(packed)
        self.register_outputs({"endpoint": self.endpoint, "generated": pulumi.Output.secret(saved)})

    def facts(self) -> dict[str, pulumi.Output[str]]:
        """What add-ons may refer to."""
        configurations = {f"configuration.{pool}": text for pool, text in self._pools.items()}
        return configurations | {
            "backup.recipient": self.backup_key.recipient,
            "kubeconfig": self.kubeconfig,
        }

    @property
    def way_to_reset(self) -> Props:
        """The addresses of the user's own machines, and the talosconfig, for `destroy`."""
        if not self._wanted.resets_machines:
            return {}
        places = {node.name: [node.address, node.boot_address] for node in self._wanted.nodes}
        return {"machines": places, "talosconfig": self.talosconfig}

    def _intent(self) -> Props:
        wanted, machines = self._wanted, self._machines
        assignment = self._checked.assignment
        restore = assignment.restore if assignment else self.history.last_restore
        boot_addresses = {
            node.name: node.boot_address for node in wanted.nodes if node.boot_address
        }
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
            "talosconfig": self.talosconfig,
            **self._keys.rotation,
            **without_empty(restore=restore and restore.as_text(), bootAddresses=boot_addresses),
            **dict.fromkeys(IntentProvider.computed),
        }

    def _roster(self, intent: Intent) -> Props:
        rendering = self._rendering
        facts = {name: dict(node.facts) for name, node in self.nodes.items() if node.facts}
        # The roster makes each node's `configuration` from these parts, which take far less room.
        bases = {node.pool.role: self._bases[node.pool.role] for node in self._stack.nodes}
        patches = {name: node.patches for name, node in self.nodes.items()}
        return {
            "name": self._wanted.name,
            "state": stored.as_text(self._wanted),
            "addresses": {name: machine.address for name, machine in self._machines.items()},
            "facts": pulumi.Output.from_input(facts).apply(packed),
            "revision": intent.revision,
            "departed": intent.departed,
            # The revision cannot tell the first try of an edit from a later one.
            "wasSettled": self.history.record.is_settled,
            # References stay unresolved here, so that a preview can show the fields and no secret.
            "roleFields": {name: fields(role.patches) for name, role in rendering.roles.items()},
            "nodeFields": {name: fields(node.patches) for name, node in rendering.nodes.items()},
            "configurations": pulumi.Output.secret(bases),
            "patches": pulumi.Output.secret(patches).apply(packed),
            "secrets": pulumi.Output.secret(
                {secret.name: self._resolver.secrets[secret.name] for secret in rendering.secrets}
            ),
            "serverDeleter": pulumi.Output.secret(self._server_deleter),
            **without_empty(errand=self._errand),
            "talosconfig": self.talosconfig,
            **self._keys.rotation,
        }

    @property
    def _errand(self) -> str | None:
        if is_restoring_nodes(self._stack.name):
            return RESTORE
        return STAND_STILL if self._checked.only_unprotects else None

    def _talosconfig(self) -> pulumi.Output[str]:
        stack, machines = self._stack, self._machines
        # The API address is never an endpoint, since it is down whenever etcd needs repair.
        control_planes = [machines[node.name].address for node in stack.control_planes]
        written = talos.client.get_configuration_output(
            cluster_name=stack.name,
            client_configuration=self._client,
            endpoints=pulumi.Output.all(*control_planes),
            nodes=pulumi.Output.all(control_planes[0]),
            opts=pulumi.InvokeOptions(parent=self),
        )
        return pulumi.Output.secret(explained(written, "Cannot write talosconfig").talos_config)

    def _base(self, role: str) -> pulumi.Output[str]:
        patches = self._texts(self._rendering.roles[role].patches)
        base = partial(self.history.generator.base, self._stack, role)
        return generated(f"the role {role}", base, self.endpoint, self._keys.secrets_file, patches)

    def _pool_configuration(self, name: str) -> pulumi.Output[str]:
        """The whole configuration of a pool's nodes, for machines that an autoscaler makes."""
        pool, generate = (
            self._rendering.nameless_pools[name],
            self.history.generator.saved_configuration,
        )
        base = self._bases[pool.role.name]
        return generated(f"the pool {name}", generate, base, self._texts(pool.patches))

    def _texts(self, patches: Sequence[Document]) -> pulumi.Output[list[str]]:
        return self._resolver.resolve(patches).apply(lambda documents: list(map(dump, documents)))

    def _node(self, rendered: NodeRendering, built: TalosNode | None) -> TalosNode:
        name = rendered.node.name
        node = built or TalosNode(self.part(name), NodeSettings(self._machines[name]), self.after())
        node.join(
            rendered, self._resolver, self._bases[rendered.role.name], self._client, self.history
        )
        return node


def _with_endpoint(kubeconfig: str, endpoint: str) -> str:
    return re.sub(r"(?m)(?<=server: )\S+$", lambda _: endpoint, kubeconfig)


def _with_patches_of(nodes: Mapping[str, TalosNode], spec: ClusterSpec) -> ClusterSpec:
    """The stack with each node's own patches, which the plan could not show otherwise."""
    hostnames = {node.name: node.hostname for node in spec.stack.nodes}
    for name, node in nodes.items():
        if name not in hostnames:
            raise pulumi.RunError(
                f"`nodes` names {name}, which is in none of the stack's pools. "
                f"Fix: add it to a pool, or use one of {join_names(list(hostnames))}."
            )
        if not node.is_free or sum(other is node for other in nodes.values()) > 1:
            raise pulumi.RunError(
                f"The TalosNode of {name} has a configuration already. Fix: build one TalosNode "
                "for each node of each cluster, and leave `configuration` out of its settings."
            )
    patches = {hostnames[name]: _patches(name, node, spec) for name, node in nodes.items()}
    if not any(patches.values()):
        return spec
    stack = spec.stack.with_patches(patches)
    reading = Reading(f"The cluster {stack.name}", broken_rules(stack), stack)
    examine(reading, spec.secrets.texts if isinstance(spec.secrets, StackSecrets) else {})
    try:
        stack = reading.settings
    except SettingsError as error:
        raise pulumi.RunError(str(error)) from None
    # The stack's other warnings were shown when it was read.
    for warning in (problem for problem in reading.problems if "TalosNode" in problem.key):
        pulumi.log.warn(warning.message)
    return ClusterSpec(stack, spec.secrets)


def _patches(name: str, node: TalosNode, spec: ClusterSpec) -> tuple[Patch, ...]:
    given = node.settings.own_patches
    if isinstance(given, list | tuple) and not given:
        return ()
    try:
        patches: tuple[Patch, ...] = TypeAdapter(Patches).validate_python(given)
    except (ValidationError, yaml.YAMLError):
        raise pulumi.RunError(
            f"The TalosNode of {name} has patches that the cluster's plan cannot read. "
            "Fix: give a list of strategic merge patches, with no Output in them."
        ) from None
    for secret in references_in([patch.document for patch in patches]):
        if secret.name not in spec.secrets:
            raise pulumi.RunError(
                f"The TalosNode of {name} has a patch with the secret `{secret.name}`, which the "
                "stack does not read. Fix: move that patch to the node in the stack's pools."
            )
    return tuple(replace(patch, key=f"TalosNode.{patch.key}") for patch in patches)


def _machine_of(rendered: NodeRendering, given: Machine | None, built: TalosNode | None) -> Machine:
    name, site = rendered.node.name, rendered.stack.site
    if given and built and given is not built.machine:
        raise pulumi.RunError(
            f"The node {name} has one machine in `machines`, and another in its TalosNode. "
            "Fix: remove it from `machines`."
        )
    if not (machine := built.machine if built else given):
        address, boot_address = site.addresses_of(rendered.node)
        if not address:
            raise pulumi.RunError(f"The node {name} has no machine. Fix: add it to `machines`.")
        return Machine(pulumi.Output.from_input(address), pulumi.Output.from_input(boot_address))
    has_stray_routes = machine.bgp_neighbors != () and not takes_routes(rendered)
    if has_stray_routes or (machine.patches != () and not built):
        raise pulumi.RunError(
            f"The machine of {name} brings patches or routes that the site {site.provider} does "
            "not expect. Fix: give them to the node as patches, in the stack's pools."
        )
    return machine
