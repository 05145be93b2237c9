"""The servers of a site that can give a running node another plan."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Protocol, cast

from talos_stack.lifecycle.state import ClusterState, NodeState
from talos_stack.settings.registry import SITES


@dataclass(frozen=True)
class Server:
    """What the site says of a node's machine."""

    plan: str
    is_on: bool = True
    obstacle: str = ""
    """Why it cannot take its node's plan, as a refusal."""


class Servers(Protocol):
    def look(self, nodes: Collection[NodeState]) -> dict[str, Server]:
        """By the node's name, for each node whose server exists."""

    def resize(self, node: NodeState, seconds: float) -> None:
        """Takes the server from wherever it is to running, with the node's plan."""


def servers_of(state: ClusterState, secrets: Mapping[str, str | None]) -> Servers | None:
    """`secrets` are those that the nodes' configurations hold, by name."""
    provider = state.fixed.get("site.provider", "")
    if provider not in SITES or not (resizer := SITES[provider].resizer):
        return None
    # `status` may lack the site's SDK. A run has asked for it before this.
    with suppress(ModuleNotFoundError):
        return cast(Servers, resolve_name(resizer)(state, secrets))
    return None
