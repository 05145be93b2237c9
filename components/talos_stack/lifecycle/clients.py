"""What every operation on a live cluster works with."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from talos_stack.kubernetes.nodes import Nodes
from talos_stack.lifecycle.observer import Observer
from talos_stack.lifecycle.state import ClusterState, Node
from talos_stack.talos.diagnosis import explained
from talos_stack.talos.talosctl import Talosctl
from talos_stack.waiting import NotYet, wait_for

Result = TypeVar("Result")
_MOST_ASKED = 10


@dataclass(frozen=True)
class Clients:
    observer: Observer
    talosctl: Talosctl
    configuration: Callable[[Node], str]
    """A node's whole wanted configuration."""
    delete_server: Callable[[str], None] | None = None
    """Deletes a server of the autoscaler's by its provider ID."""
    secrets: Collection[str] = field(default=(), repr=False)
    """The stack's secrets that a node's log might hold."""

    @property
    def wanted(self) -> ClusterState:
        return self.observer.wanted

    @property
    def nodes(self) -> Nodes:
        return Nodes(self.observer.api)

    def wait(self, what: str, condition: Callable[[], Result]) -> Result:
        return wait_for(what, condition, self.wanted.timeout, partial(self._explain, what))

    def _explain(self, what: str, reason: str) -> str:
        """Asks the nodes that the wait is about, and the control planes, which all waits need."""
        words = set(re.findall(r"[\w.-]*\w", f"{what} {reason}"))
        named = [node for node in self.wanted.nodes if node.name in words][:_MOST_ASKED]
        asked = {node.name: node.address for node in (*named, *self.wanted.control_planes)}
        return explained(reason, self.talosctl, asked, self.secrets, words)

    def check_ready(self, node: Node) -> None:
        for reason in self.nodes.unready([node.name]).values():
            raise NotYet(f"{node.name} {reason}")
