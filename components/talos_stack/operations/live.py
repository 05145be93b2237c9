"""A stack that is up, as its file and its outputs describe it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from talos_stack.documents import Document
from talos_stack.engine import pulumi
from talos_stack.errors import StackError
from talos_stack.lifecycle.forecast import Forecast
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.state import Node
from talos_stack.settings import stack_file
from talos_stack.settings.stack import StackSettings, full_key
from talos_stack.talos import offline
from talos_stack.talos.rendering import Rendering
from talos_stack.talos.rotation_clients import for_any_stage
from talos_stack.talos.secrets_file import from_provider
from talos_stack.talos.talosctl import Talosctl


@dataclass(frozen=True)
class LiveStack:
    name: str
    settings: StackSettings
    outputs: Document = field(repr=False)

    @classmethod
    def open(cls, name: str | None) -> "LiveStack":
        name = name or _selected()
        settings = stack_file.settings_of(name)
        outputs = json.loads(pulumi("stack", "output", "--json", "--show-secrets", "-s", name))
        if "talosconfig" not in outputs:
            raise StackError(f"The stack {name} is not up. Run `pulumi up -s {name}` first.")
        return cls(name, settings, outputs)

    @classmethod
    @contextmanager
    def locked(cls, name: str | None, command: str) -> Iterator["LiveStack"]:
        """It is read only once the lock is held, so no other run can have changed it since."""
        from talos_stack.operations.lock import stack_lock

        name = name or _selected()
        # A mistake in the stack file is best told in our own words.
        stack_file.settings_of(name)
        with stack_lock(name, command):
            yield cls.open(name)

    @property
    def nodes(self) -> list[Node]:
        addresses = self.outputs["nodes"]
        return [
            Node(node.name, node.pool.role, addresses[node.name])
            for node in self.settings.nodes
            if node.name in addresses
        ]

    @property
    def control_planes(self) -> list[Node]:
        return [node for node in self.nodes if node.is_control_plane]

    @cached_property
    def talosctl(self) -> Talosctl:
        """The output is behind from the start of a rotation until a whole run has succeeded."""
        generations = self.history.generations
        if generations.rotation:
            return for_any_stage(generations.rotation)
        if not generations.rotated_to or not generations.machine_secrets:
            return Talosctl(self.outputs["talosconfig"])
        return Talosctl(offline.talosconfig(from_provider(generations.machine_secrets)))

    @cached_property
    def resources(self) -> list[Document]:
        exported = json.loads(pulumi("stack", "export", "--show-secrets", "-s", self.name))
        return list(exported["deployment"].get("resources", ()))

    @cached_property
    def history(self) -> History:
        return History.of_export(self.resources).of_cluster(self.settings.name)

    def forecast(self) -> Forecast:
        return Forecast(Rendering(self.settings), self.history, self.secret)

    def secret(self, key: str) -> str:
        answer = pulumi("config", "get", "--json", full_key(key), "-s", self.name)
        return str(json.loads(answer)["value"])

    def secret_if_set(self, key: str) -> str | None:
        keys = json.loads(pulumi("config", "--json", "-s", self.name))
        return self.secret(key) if full_key(key) in keys else None


def _selected() -> str:
    return pulumi("stack", "--show-name").strip()
