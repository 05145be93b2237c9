"""Gives Hetzner's servers another type. The provider would cut their power with no drain."""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from hcloud.actions import ActionTimeoutException
from hcloud.server_types import ServerType
from hcloud.servers import BoundServer

from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.lifecycle.servers import Server
from talos_stack.lifecycle.state import ClusterState, NodeState
from talos_stack.sites.hetzner.api import HetznerApi, NoRoom, plan_problems
from talos_stack.sites.hetzner.controllers import TOKEN
from talos_stack.sites.hetzner.pools import stack_selector

# Talos stops its pods before it powers off, and gives up on them well within this time.
_SECONDS_TO_SHUT_DOWN = 300


class HetznerServers:
    def __init__(self, state: ClusterState, secrets: Mapping[str, str | None]) -> None:
        self._state, self._api = state, HetznerApi(secrets.get(TOKEN) or "")

    def look(self, nodes: Collection[NodeState]) -> dict[str, Server]:
        by_id = {str(each.id): each for each in self._api.servers(stack_selector(self._state.name))}
        by_name = {server.name: server for server in by_id.values()}
        found = {
            node: server
            for node in nodes
            if (server := by_id.get(node.machine) or by_name.get(f"{self._state.name}-{node.name}"))
        }
        obstacles = self._obstacles(
            {node: server for node, server in found.items() if _plan(server) != node.plan}
        )
        return {
            node.name: Server(_plan(server), server.status == "running", obstacles.get(node, ""))
            for node, server in found.items()
        }

    def _obstacles(self, due: Mapping[NodeState, BoundServer]) -> dict[NodeState, str]:
        plans, obstacles = self._api.plans() if due else {}, {}
        location = self._state.fixed["site.location"]
        for node, server in due.items():
            key, now, new = (
                f"pools.{node.pool}.plan",
                plans.get(_plan(server)),
                plans.get(node.plan),
            )
            fix = f"set it back to {_plan(server)}, or add a new pool and then remove this one"
            if new and now and new.architecture != now.architecture:
                what = f"is for {new.architecture}, and the pool's servers are {now.architecture}"
                obstacles[node] = f"{key} = {node.plan}: {what}. Fix: {fix}."
            elif new and (new.disk or 0) < (size := server.primary_disk_size or 0):
                what = f"has a disk of {new.disk} GB, and the servers' {size} GB cannot shrink"
                obstacles[node] = f"{key} = {node.plan}: {what}. Fix: {fix}."
            elif server.status != "migrating":
                obstacles[node] = next(plan_problems(plans, {key: node.plan}, location), "")
        return obstacles

    def resize(self, node: NodeState, seconds: float) -> None:
        api, identity = self._api, int(node.machine)
        asked_at: float | None = None
        failure: NoRoom | None = None

        def advance() -> None:
            """Does the next step that the server's state calls for."""
            nonlocal asked_at, failure
            with api.typed_errors():
                server = api.client.servers.get_by_id(identity)
                is_due = _plan(server) != node.plan and not failure
                if server.locked or server.status not in ("running", "off"):
                    raise NotYet(f"it is {server.status}")
                if server.status == "running" and not is_due:
                    return
                if server.status == "off" and not is_due:
                    server.power_on()
                elif server.status == "off":
                    try:
                        _change_type(api, server, node.plan)
                    except NoRoom as refusal:
                        failure = refusal
                elif asked_at is None:
                    server.shutdown()
                    asked_at = time.monotonic()
                elif time.monotonic() - asked_at > min(_SECONDS_TO_SHUT_DOWN, seconds / 2):
                    server.power_off()
            raise NotYet(f"it is {server.status}")

        wait_for(f"the server of {node.name} to become a {node.plan}", advance, seconds)
        if failure:
            raise StackError(
                f"{node.name} could not become a {node.plan}, and has been started as it was "
                f"({failure}). Fix: run `pulumi up` again later, or choose another plan."
            )


def _change_type(api: HetznerApi, server: BoundServer, plan: str) -> None:
    # A long copy of the disk outlasts the library's wait, and is then followed by its status.
    with api.typed_errors(), suppress(ActionTimeoutException):
        # With the old disk, the server can go back to its old plan.
        server.change_type(ServerType(name=plan), upgrade_disk=False).wait_until_finished()


def _plan(server: BoundServer) -> str:
    return str(server.server_type and server.server_type.name)
