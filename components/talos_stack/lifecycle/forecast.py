"""The plan as it can be known before a run: for the preview, `status`, and every refusal."""

import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from talos_stack.clients.talos import offline
from talos_stack.clients.talos.secrets_file import from_provider, imported_keys
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.documents import dig
from talos_stack.lifecycle import stored
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.servers import servers_of
from talos_stack.lifecycle.state import NodeState
from talos_stack.lifecycle.wanted import wanted_state
from talos_stack.references import Reference, references_in
from talos_stack.render.dry_run import DryRun
from talos_stack.render.nodes import Rendering
from talos_stack.settings.stack import StackSettings

if TYPE_CHECKING:
    from talos_stack.lifecycle.observer import Observer

HEADING = "The plan for the nodes:"


def keys_to_import(stack: StackSettings) -> str | None:
    if not (path := stack.cluster.import_secrets):
        return None
    addresses = (stack.site.addresses_of(node)[0] for node in stack.control_planes)
    return imported_keys(path, tuple(filter(None, addresses)))


class Forecast:
    def __init__(
        self, rendering: Rendering, history: History, secret: Callable[[str], str | None]
    ) -> None:
        """`secret` gives a secret of the stack's configuration by its key."""
        self.rendering, self._history = rendering, history
        self._roster = history.roster
        self._facts = stored.facts_in(self._roster) if self._roster else {}
        self.secrets = {reference.name: secret(reference.name) for reference in rendering.secrets}
        record = history.record
        if self._roster.get("secrets", self.secrets) != self.secrets:
            record = replace(record, is_settled=False)
        self.record = record
        nodes = (*(record.state.nodes if record.state else ()), *record.attempted)
        addresses = {node.name: node.address for node in nodes}
        self.wanted = stored.with_machines(wanted_state(rendering), addresses, self._facts)
        self._lock = threading.Lock()

    @property
    def is_at_rest(self) -> bool:
        """Whether the last run reached this very state, and no refresh has found drift since."""
        is_reached = self.record.is_settled and self.record.state == self.wanted
        return is_reached and "drift" not in self._roster

    @property
    def secret_texts(self) -> list[str]:
        """The secrets that the nodes have now, and the secrets that they will get."""
        return list(
            filter(None, (*self._roster.get("secrets", {}).values(), *self.secrets.values()))
        )

    def observer(self) -> "Observer":
        from talos_stack.lifecycle.observer import Observer

        rotation = self._history.generations.rotation
        drifted, servers = (
            dig(self._roster, "drift.nodes", ()),
            servers_of(self.wanted, self.secrets),
        )
        return Observer(
            self.record, self.wanted, self.talosctl, self._configuration, rotation, drifted, servers
        )

    @cached_property
    def talosctl(self) -> Talosctl | None:
        """A client with a new certificate, since the one in the state may have expired."""
        if rotation := self._history.generations.rotation:
            from talos_stack.clients.talos.rotation_clients import for_any_stage

            return for_any_stage(rotation)
        return Talosctl(offline.talosconfig(self._keys)) if self._keys else None

    @cached_property
    def _keys(self) -> str | None:
        if secrets := self._history.generations.machine_secrets:
            return from_provider(secrets)
        return keys_to_import(self.rendering.stack)

    @cached_property
    def _dry_run(self) -> DryRun:
        addresses = self._history.every("talos-stack:sites:FloatingIp")
        values = {
            Reference("address", use): outputs.get("address") for use, outputs in addresses.items()
        }
        values |= {Reference("secret", name): value for name, value in self.secrets.items()}
        values = {reference: value for reference, value in values.items() if value}
        return DryRun(self.rendering, values, self._keys, self._history.generator)

    def _configuration(self, node: NodeState) -> str | None:
        rendered = self.rendering.nodes[node.name]
        facts = {
            Reference("machine", key): value
            for key, value in self._facts.get(node.name, {}).items()
        }
        needed: Collection[Reference] = set(references_in(rendered.patches))
        if any(reference.kind == "machine" and reference not in facts for reference in needed):
            return None
        with self._lock:
            dry_run = self._dry_run
        return dry_run.configuration(rendered, facts)
