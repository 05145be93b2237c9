"""A stack that is up, as its file and its outputs describe it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from talos_stack.cli.operations.recorded import RecordedCluster, chosen_cluster
from talos_stack.clients import stack_config
from talos_stack.clients.pulumi_cli import pulumi
from talos_stack.clients.pulumi_errors import NoSuchStack
from talos_stack.clients.talos import offline
from talos_stack.clients.talos.command import prefer_talosctl_of
from talos_stack.clients.talos.rotation_clients import for_any_stage
from talos_stack.clients.talos.secrets_file import from_provider
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.lifecycle.clients import Clients
from talos_stack.lifecycle.forecast import Forecast
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.observer import Observer
from talos_stack.lifecycle.state import NodeState
from talos_stack.render.nodes import Rendering
from talos_stack.runtime.history import history_of_export
from talos_stack.settings import stack_file
from talos_stack.settings.problems import SettingsError
from talos_stack.settings.stack import NAMESPACE, StackSettings, full_key


@dataclass(frozen=True)
class LiveStack:
    name: str
    settings: StackSettings
    outputs: Document = field(repr=False)
    resources: list[Document] = field(repr=False)
    recorded: RecordedCluster | None = None
    """The state's record of the cluster. It is set only if the cluster has no stack file."""

    @classmethod
    def open(cls, name: str | None, cluster: str | None = None) -> "LiveStack":
        name = name or _selected_stack()
        settings, resources = _settings_in_file(name), _resources(name)
        history, not_up = history_of_export(resources), f"Run `pulumi up -s {name}` first."
        chosen = chosen_cluster(history, name, cluster)
        if chosen and chosen.source:
            outputs = history.of_cluster(chosen.name, chosen.prefix).receipt.get("outputs")
            if not outputs:
                raise StackError(f"The cluster {chosen.name} is not up. {not_up}")
            return cls(name, chosen.settings(), outputs, resources, chosen)
        if not settings:
            raise StackError(
                f"Neither {stack_file.path_of(name, Path())} nor the state of the stack {name} "
                f"holds a cluster's settings. {not_up}"
            )
        outputs = json.loads(pulumi("stack", "output", "--json", "--show-secrets", "-s", name))
        if "talosconfig" not in outputs:
            raise StackError(f"The stack {name} is not up. {not_up}")
        return cls(name, settings, outputs, resources)

    @classmethod
    @contextmanager
    def locked(
        cls, name: str | None, command: str, cluster: str | None = None
    ) -> Iterator["LiveStack"]:
        """Locks the stack and then reads it, so that no other run can change what was read."""
        from talos_stack.cli.operations.lock import stack_lock

        name = name or _selected_stack()
        # Read the stack first, so that we report a mistake in its file before Pulumi does.
        if not _settings_in_file(name):
            _resources(name)
        with stack_lock(name, command):
            yield cls.open(name, cluster)

    def reopened(self) -> "LiveStack":
        return LiveStack.open(self.name, self.settings.name)

    @property
    def selection(self) -> str:
        """The command-line options that select this cluster."""
        return f"-s {self.name}" + (f" --cluster {self.recorded.name}" if self.recorded else "")

    @property
    def nodes(self) -> list[NodeState]:
        addresses = self.outputs["nodes"]
        return [
            NodeState(node.name, node.pool.role, addresses[node.name])
            for node in self.settings.nodes
            if node.name in addresses
        ]

    @property
    def control_planes(self) -> list[NodeState]:
        return [node for node in self.nodes if node.is_control_plane]

    @cached_property
    def talosctl(self) -> Talosctl:
        """A client for the nodes.

        The output `talosconfig` is stale from the start of a rotation until a whole run succeeds.
        """
        prefer_talosctl_of(self.settings.newest_talos)
        generations = self.history.generations
        if generations.rotation:
            return for_any_stage(generations.rotation)
        if not generations.rotated_to or not generations.machine_secrets:
            return Talosctl(self.outputs["talosconfig"])
        return Talosctl(offline.talosconfig(from_provider(generations.machine_secrets)))

    @cached_property
    def history(self) -> History:
        prefix = self.recorded.prefix if self.recorded else ""
        return history_of_export(self.resources).of_cluster(self.settings.name, prefix)

    def forecast(self) -> Forecast:
        return Forecast(Rendering(self.settings), self.history, self.secret)

    def clients(self, observer: Observer, task: str) -> Clients:
        """Clients for a task that configures no node, such as "A reboot"."""

        def no_configuration(node: NodeState) -> str:
            raise StackError(f"{task} does not configure {node.name}.")

        secrets = list(self.history.roster.get("secrets", {}).values())
        return Clients(observer, self.talosctl, no_configuration, None, secrets)

    def secret(self, key: str) -> str:
        if self.recorded:
            return self.recorded.secrets[key]
        return _configured(self.name, key)

    def secret_if_set(self, key: str) -> str | None:
        if self.recorded:
            return self.recorded.secrets.get(key)
        keys = json.loads(pulumi("config", "--json", "-s", self.name))
        return self.secret(key) if full_key(key) in keys else None


def settings_and_secrets(
    name: str | None, cluster: str | None
) -> tuple[StackSettings, Callable[[str], str]]:
    """A stack that has a file need not be up."""
    name = name or _selected_stack()
    if not cluster and (settings := _settings_in_file(name)):
        return settings, partial(_configured, name)
    live = LiveStack.open(name, cluster)
    return live.settings, live.secret


def _configured(stack: str, key: str) -> str:
    return str(json.loads(pulumi("config", "get", "--json", full_key(key), "-s", stack))["value"])


def _selected_stack() -> str:
    return pulumi("stack", "--show-name").strip()


def _settings_in_file(stack: str) -> StackSettings | None:
    """The stack file's settings, or None if there is no file or it has none of our sections.

    Pulumi keeps a stack file even for a program that builds its settings in code.
    """
    path = stack_file.path_of(stack, Path())
    if not path.is_file():
        return None
    try:
        config = stack_config.config_of(path)
    except SettingsError:
        # A file that cannot be read is reported if it is meant for us.
        if f"{NAMESPACE}:pools" in path.read_text(errors="replace"):
            raise
        return None
    has_sections = any(full_key(key) in config.values for key in StackSettings.fields_by_key())
    return stack_config.settings_of(stack) if has_sections else None


def _resources(stack: str) -> list[Document]:
    try:
        exported = json.loads(pulumi("stack", "export", "--show-secrets", "-s", stack))
    except NoSuchStack:
        # This raises an error that suggests the stack that was probably meant.
        stack_file.compose(stack_file.path_of(stack, Path()))
        raise
    return list((exported["deployment"] or {}).get("resources") or ())
