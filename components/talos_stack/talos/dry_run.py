"""Each node's whole configuration, made by the real `talosctl` with no provider."""

from collections.abc import Iterable, Mapping
from typing import Any

from talos_stack.documents import Document, dump
from talos_stack.references import Reference, resolve
from talos_stack.talos import offline
from talos_stack.talos.rendering import NodeRendering, Rendering
from talos_stack.waiting import in_parallel


class DryRun:
    def __init__(
        self,
        rendering: Rendering,
        known: Mapping[Reference, Any] | None = None,
        keys: str | None = None,
    ) -> None:
        """A reference that is not `known` gets its placeholder. With no `keys`, it makes some."""
        self._rendering, self._known = rendering, known or {}
        self._secrets = keys or offline.throw_away_secrets()
        self._bases = in_parallel(self._base, rendering.roles)

    def configuration(
        self, node: NodeRendering, facts: Mapping[Reference, Any] | None = None
    ) -> str:
        patches = [dump(resolve(one, {**self._known, **(facts or {})})) for one in node.patches]
        return offline.assemble(self._bases[node.role.name], patches)

    def validate(self, node: NodeRendering) -> list[str]:
        """Raises what Talos refuses, and returns its warnings."""
        readable = list(filter(offline.is_readable, self._texts(node.patches)))
        return offline.validate(offline.assemble(self._bases[node.role.name], readable))

    def _base(self, role: str) -> str:
        cluster = self._rendering.stack.cluster
        return offline.generate(
            self._rendering.stack.name,
            resolve(self._rendering.endpoint, self._known),
            role,
            self._secrets,
            self._texts(self._rendering.roles[role].patches),
            talos_version=cluster.talos_contract,
            kubernetes_version=str(cluster.kubernetes_version).removeprefix("v"),
        )

    def _texts(self, patches: Iterable[Document]) -> list[str]:
        return [dump(resolve(patch, self._known)) for patch in patches]
