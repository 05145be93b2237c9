"""Each node's Talos configuration as a plain value. `check`, `render` and `up` all start here.

A value that is not known yet is a `Reference`.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from talos_stack.clients.talos.command import prefer_talosctl_of
from talos_stack.common.documents import Document, dig, talos_document
from talos_stack.references import Reference, references_in
from talos_stack.render import merging, patches
from talos_stack.render.defaults import defaults
from talos_stack.render.derived import Derived
from talos_stack.render.fitting import Fitting
from talos_stack.settings.capabilities import Capabilities
from talos_stack.settings.patches import Patch
from talos_stack.settings.pools import Node
from talos_stack.settings.stack import StackSettings


class RoleRendering:
    """What all nodes of a role share. Talos's generator makes their base from it."""

    def __init__(self, stack: StackSettings, name: str) -> None:
        self.name = name
        self.patches = patches.for_role(stack, name)
        self.defaults = defaults(stack, name)
        self.outline = merging.patched(self.defaults, self.patches)


@dataclass(frozen=True)
class NodeRendering:
    stack: StackSettings
    node: Node
    role: RoleRendering
    generated: Sequence[Document]
    given: Sequence[Patch]
    """The user's patches."""

    @cached_property
    def fitting(self) -> Fitting:
        ours = merging.patched(self.role.outline, self.generated)
        return Fitting(Derived(self.stack, ours), self.role.defaults, ours, self.given)

    @property
    def patches(self) -> list[Document]:
        """What the node adds to its role's base, in order."""
        given = self.fitting.patches if self.given else ()
        return [*self.generated, *given, *self._without_search_domains()]

    def _without_search_domains(self) -> Iterator[Document]:
        """Keeps DHCP's search domains out too, unless the user has decided about the search path.

        With a wildcard record, only a list of the user's own counts as such a decision.
        """
        if not Capabilities(self.stack.talos_of(self.node).series).applies_dhcp_search_domains:
            return
        outline = self.fitting.outline if self.given else self.role.outline
        lists = ("ResolverConfig.searchDomains.domains", "machine.network.searchDomains")
        switches = ("ResolverConfig.searchDomains", "machine.network.disableSearchDomain")
        is_decided = self.given and not self.stack.dns and any(map(self.fitting.origin, switches))
        if is_decided or any(dig(outline, field) is not None for field in lists):
            return
        if "ResolverConfig" in outline:
            yield talos_document("ResolverConfig", searchDomains={"domains": []})
        else:
            yield {"machine": {"network": {"searchDomains": []}}}


class Rendering:
    def __init__(self, stack: StackSettings) -> None:
        self.stack = stack
        prefer_talosctl_of(stack.newest_talos)
        self.endpoint = stack.site.api_endpoint(stack)
        roles: list[str] = sorted({node.pool.role for node in stack.nodes_and_pools})
        self.roles = {role: RoleRendering(stack, role) for role in roles}
        self.nodes = {
            node.name: self._node(node, patches.for_node(stack, node)) for node in stack.nodes
        }
        self.nameless_pools = {
            node.pool_name: self._node(node, patches.for_nameless(stack, node))
            for node in stack.nodes_and_pools[len(stack.nodes) :]
        }

    @cached_property
    def secrets(self) -> list[Reference]:
        """The stack's secrets that the nodes' configurations hold."""
        references = references_in([rendered.patches for rendered in self.nodes.values()])
        return [reference for reference in dict.fromkeys(references) if reference.kind == "secret"]

    @cached_property
    def alike(self) -> list[list[NodeRendering]]:
        """The nodes in groups that differ only in values which the settings have checked."""
        groups: dict[Hashable, list[NodeRendering]] = {}
        for rendered in (*self.nodes.values(), *self.nameless_pools.values()):
            node = rendered.node
            own_patches = tuple(_hashable(patch.document) for patch in node.entry.patches)
            likeness = node.pool_name, own_patches, _shape(rendered.generated)
            groups.setdefault(likeness, []).append(rendered)
        return list(groups.values())

    @property
    def distinct(self) -> list[NodeRendering]:
        """One node of each group, where patches that differ only in its name count as alike too."""
        firsts: dict[Hashable, NodeRendering] = {}
        for rendered in (group[0] for group in self.alike):
            node = rendered.node
            own = repr([_hashable(patch.document) for patch in node.entry.patches])
            # Only a host's first label counts, since a short name may be part of any word.
            nameless = own.replace(f"'{node.short_name}.", "'NAME.")
            firsts.setdefault((node.pool_name, nameless, _shape(rendered.generated)), rendered)
        return list(firsts.values())

    def _node(self, node: Node, generated: list[Document]) -> NodeRendering:
        given = node.patches(self.stack.cluster.patches)
        return NodeRendering(self.stack, node, self.roles[node.pool.role], generated, given)


def _hashable(value: Any) -> tuple[Any, ...]:
    """A key that is equal for equal patches. It keeps types, since Talos tells `1` from `"1"`."""
    if isinstance(value, dict):
        return dict, *((key, _hashable(inner)) for key, inner in value.items())
    if isinstance(value, list):
        return list, *map(_hashable, value)
    return type(value), value


def _shape(value: Any) -> Hashable:
    """The fields and the documents' names, without other values and without labels."""
    if isinstance(value, dict):
        fields = ((key, _shape(inner)) for key, inner in value.items() if key != "nodeLabels")
        return value.get("name"), *fields
    return tuple(map(_shape, value)) if isinstance(value, list) else None
