"""A stack's nodes, and what they have in common. A site's settings build on this."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from pydantic import PrivateAttr

from talos_stack.common.documents import Document, dig, is_on
from talos_stack.settings.base import Settings, if_valid
from talos_stack.settings.cluster_settings import ClusterSettings
from talos_stack.settings.patches import Patch
from talos_stack.settings.pools import Node, Pool
from talos_stack.settings.values import Name, Version


class Layout(Settings):
    cluster: ClusterSettings
    """What every node has in common."""
    pools: dict[Name, Pool]
    """The nodes, in named groups."""

    _given_secrets: frozenset[str] = PrivateAttr(frozenset())
    _node_patches: Mapping[str, tuple[Patch, ...]] = PrivateAttr({})
    _written: Document | None = PrivateAttr(None)

    @property
    def name(self) -> str:
        assert self.cluster.name, "reading a stack fills in its name"
        return self.cluster.name

    @cached_property
    def nodes(self) -> list[Node]:
        nodes = (node for name, pool in self.pools.items() for node in pool.nodes_of(name))
        return [
            replace(node, registers_with_fqdn=True) if self._uses_fqdn(node) else node
            for node in (map(self._with_added_patches, nodes) if self._node_patches else nodes)
        ]

    def _with_added_patches(self, node: Node) -> Node:
        patches = *node.entry.patches, *self._node_patches.get(node.hostname, ())
        return replace(node, entry=node.entry.model_copy(update={"patches": patches}))

    def _uses_fqdn(self, node: Node) -> bool:
        path = "machine.kubelet.registerWithFQDN"
        return is_on(if_valid(lambda: "." in node.hostname and self.patched_value(node, path)))

    @cached_property
    def nodes_and_pools(self) -> list[Node]:
        """Every node, plus a representative node for each autoscaled pool."""
        scaled = (pool.anyone(name) for name, pool in self.pools.items() if pool.is_autoscaled)
        return [*self.nodes, *scaled]

    @cached_property
    def control_planes(self) -> list[Node]:
        return [node for node in self.nodes if node.is_control_plane]

    @cached_property
    def control_planes_run_workloads(self) -> bool:
        chosen = self.cluster.control_planes_run_workloads
        workers = (node for node in self.nodes if not node.is_control_plane)
        return all(worker.pool.repels_pods for worker in workers) if chosen is None else chosen

    @cached_property
    def workload_nodes(self) -> list[Node]:
        everywhere = self.control_planes_run_workloads
        return [node for node in self.nodes if everywhere or not node.is_control_plane]

    def talos_of(self, node: Node) -> Version:
        return node.pool.talos_version or self.cluster.talos_version

    @property
    def newest_talos(self) -> Version:
        own = (pool.talos_version for pool in self.pools.values())
        return max([self.cluster.talos_version, *filter(None, own)])

    def patches_of(self, node: Node) -> list[Document]:
        """The user's patches for a node, in the order in which they are applied."""
        patches = (*self.cluster.patches, *node.pool.patches, *node.entry.patches)
        return [patch.document for patch in patches]

    def patched_value(self, node: Node, path: str) -> Any:
        """The field's value in the last of the user's patches that sets it."""
        values = (dig(patch, path) for patch in reversed(self.patches_of(node)))
        return next((value for value in values if value is not None), None)

    def with_secrets(self, keys: Iterable[str]) -> Self:
        """A copy that knows which secrets the user has set. It never holds their values."""
        copy = self.model_copy()
        copy._given_secrets = frozenset(keys)
        return copy

    def with_patches(self, by_hostname: Mapping[str, tuple[Patch, ...]]) -> Self:
        """A copy in which some nodes have more patches, after their own."""
        # `model_copy` would keep the cached values that were derived from the former patches.
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        copy = self.model_construct(self.model_fields_set, **fields)
        copy._given_secrets, copy._node_patches = self._given_secrets, by_hostname
        copy._written = self._written
        return copy

    @property
    def written(self) -> Document | None:
        """The sections of a stack that has no file, as a stack file would hold them."""
        return self._written

    def with_written(self, sections: Document) -> Self:
        copy = self.model_copy()
        copy._written = sections
        return copy

    def has_secret(self, key: str) -> bool:
        return key in self._given_secrets
