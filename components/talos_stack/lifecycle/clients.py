"""What every operation on a live cluster works with."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from talos_stack.clients.kubernetes.nodes import Nodes
from talos_stack.clients.talos.diagnosis import explained
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.lifecycle.observer import Observer
from talos_stack.lifecycle.state import ClusterState, NodeState

Result = TypeVar("Result")
_MOST_ASKED = 10


@dataclass(frozen=True)
class Clients:
    observer: Observer
    talosctl: Talosctl
    configuration: Callable[[NodeState], str]
    """A node's whole wanted configuration."""
    delete_server: Callable[[str], None] | None = None
    """Deletes a server of the autoscaler's by its provider ID."""
    secrets: Collection[str] = field(default=(), repr=False)
    """The stack's secrets that a node's log might hold."""
    subjects: tuple[NodeState, ...] = ()

    @property
    def wanted(self) -> ClusterState:
        return self.observer.wanted

    @property
    def nodes(self) -> Nodes:
        return Nodes(self.observer.api)

    def about(self, *nodes: NodeState) -> "Clients":
        """The same clients, whose waits report on these nodes when they are stuck."""
        return replace(self, subjects=nodes)

    def wait(self, what: str, condition: Callable[[], Result]) -> Result:
        return wait_for(what, condition, self.wanted.timeout, self._explain)

    def _explain(self, reason: str) -> str:
        """Diagnoses a stuck wait from the unready nodes, its subjects and the control planes."""
        unready: Collection[str] = ()
        with suppress(StackError):
            unready = self.nodes.unready({node.name for node in self.wanted.nodes})
        subjects = {node.name for node in self.subjects}
        names = {*unready, *subjects}
        suspects = [node for node in self.wanted.nodes if node.name in names]
        suspects.sort(key=lambda node: (node.name not in unready, node.name not in subjects))
        asked = (*suspects[:_MOST_ASKED], *self.wanted.control_planes)
        addresses = {node.name: node.address for node in asked}
        return explained(reason, self.talosctl, addresses, self.secrets, subjects)

    def check_ready(self, node: NodeState) -> None:
        for reason in self.nodes.unready([node.name]).values():
            raise NotYet(f"{node.name} {reason}")
