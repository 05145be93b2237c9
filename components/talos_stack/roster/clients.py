"""What every operation on a live cluster works with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from talos_stack.kubernetes.nodes import Nodes
from talos_stack.roster.observer import Observer
from talos_stack.roster.state import ClusterState, Node
from talos_stack.talos.talosctl import Talosctl
from talos_stack.waiting import NotYet, wait_for

Result = TypeVar("Result")


@dataclass(frozen=True)
class Clients:
    observer: Observer
    talosctl: Talosctl
    configuration: Callable[[Node], str]
    """A node's whole wanted configuration."""
    delete_server: Callable[[str], None] | None = None
    """Deletes a server of the autoscaler's by its provider ID."""

    @property
    def wanted(self) -> ClusterState:
        return self.observer.wanted

    @property
    def nodes(self) -> Nodes:
        return Nodes(self.observer.api)

    def wait(self, what: str, condition: Callable[[], Result]) -> Result:
        return wait_for(what, condition, self.wanted.timeout)

    def check_ready(self, node: Node) -> None:
        for reason in self.nodes.unready([node.name]).values():
            raise NotYet(f"{node.name} {reason}")
