"""Each node's whole configuration outside a run, with placeholders for what is not known."""

from collections.abc import Iterable, Mapping
from typing import Any

from talos_stack.clients.talos import offline
from talos_stack.clients.talos.command import client_version
from talos_stack.common.documents import Document, dump
from talos_stack.common.waiting import in_parallel
from talos_stack.references import Reference, resolve
from talos_stack.render.generator import Generator
from talos_stack.render.nodes import NodeRendering, Rendering


class DryRun:
    def __init__(
        self,
        rendering: Rendering,
        resolved: Mapping[Reference, Any] | None = None,
        keys: str | None = None,
        generator: Generator | None = None,
    ) -> None:
        """References missing from `resolved` get placeholders. The default keys are throw-away."""
        fixed = rendering.stack.address_plan.fixed
        self.known = {Reference("address", use): str(address) for use, address in fixed.items()}
        self.known |= resolved or {}
        self._rendering, self._generator = rendering, generator or Generator()
        self._keys = keys or self._generator.throw_away_keys
        self._bases = in_parallel(self._base, rendering.roles)

    def configuration(
        self, node: NodeRendering, facts: Mapping[Reference, Any] | None = None
    ) -> str:
        patches = self._texts(node.patches, facts)
        return self._generator.configuration(self._bases[node.role.name], patches)

    def validate(self, node: NodeRendering) -> list[str]:
        """Raises what Talos refuses, and returns its warnings."""
        generator, talos = self._generator, self._rendering.stack.talos_of(node.node)
        is_known = client_version().series >= talos.series
        make = generator.configuration if is_known else generator.by_talosctl
        return offline.validate(make(self._bases[node.role.name], self._texts(node.patches)))

    def _base(self, role: str) -> str:
        rendering = self._rendering
        endpoint = resolve(rendering.endpoint, self.known)
        patches = self._texts(rendering.roles[role].patches)
        return self._generator.base(rendering.stack, role, endpoint, self._keys, patches)

    def _texts(
        self, patches: Iterable[Document], facts: Mapping[Reference, Any] | None = None
    ) -> list[str]:
        values = {**self.known, **(facts or {})}
        return [dump(resolve(patch, values)) for patch in patches]
