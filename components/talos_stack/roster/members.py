"""The nodes and machines that a program gives to a `TalosCluster`.

All that they bring must become part of the stack's rendering, or the plan could not show it.
"""

from collections.abc import Mapping
from dataclasses import replace

import pulumi
import yaml
from pydantic import TypeAdapter, ValidationError

from talos_stack.checking import examine
from talos_stack.references import references_in
from talos_stack.roster.node import TalosNode, takes_routes
from talos_stack.secrets import StackSecrets
from talos_stack.settings.patches import Patch, Patches
from talos_stack.settings.problems import SettingsError, some
from talos_stack.settings.reading import Reading
from talos_stack.settings.rules import broken_rules
from talos_stack.spec import ClusterSpec
from talos_stack.talos.node import Machine
from talos_stack.talos.rendering import NodeRendering


def with_patches_of(nodes: Mapping[str, TalosNode], spec: ClusterSpec) -> ClusterSpec:
    """The stack with each node's own patches, checked as those of a stack file are."""
    hostnames = {node.name: node.hostname for node in spec.stack.nodes}
    for name, node in nodes.items():
        if name not in hostnames:
            raise pulumi.RunError(
                f"`nodes` names {name}, which is in none of the stack's pools. "
                f"Fix: add it to a pool, or use one of {some(list(hostnames))}."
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


def machine_of(rendered: NodeRendering, given: Machine | None, built: TalosNode | None) -> Machine:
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
