"""Clears the obstacles to a restore on Hetzner that Pulumi cannot fix."""

from collections.abc import Iterator
from functools import partial

from hcloud.servers import BoundServer

from talos_stack.lifecycle.history import History
from talos_stack.settings.problems import join_names
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.base import Remains, SiteRepair
from talos_stack.sites.hetzner.api import HetznerApi, delete_server
from talos_stack.sites.hetzner.pools import stack_selector


def repair(stack: StackSettings, history: History, token: str, remains: Remains) -> SiteRepair:
    if remains.survivors and remains.missing.keys() & {"Network", "NetworkSubnet"}:
        refusal = (
            "The private network is gone, and with it the addresses of "
            f"{join_names(remains.survivors)} "
            "in it. Fix: delete those servers too, and run this again."
        )
        return SiteRepair([refusal])
    steps = {
        f"Delete the server {server.name}, which a run that was killed has left half made.": (
            partial(delete_server, token, f"hcloud://{server.id}")
        )
        for server in _half_made(HetznerApi(token), stack, history)
        if not remains.runs_this_cluster(_address_of(server))
    }
    return SiteRepair(steps=steps)


def _half_made(api: HetznerApi, stack: StackSettings, history: History) -> Iterator[BoundServer]:
    """Servers that the state lacks, or whose image it does not show as written.

    None of them was ever configured.
    """
    state = history.record.state
    used = {node.machine for node in state.nodes} if state else set()
    commands = history.every("command:remote:Command").values()
    written = {str(identity) for command in commands for identity in command.get("triggers", ())}
    recorded = history.every("hcloud:index/server:Server").values()
    from_snapshots = {props["ipv4Address"] for props in recorded if not props.get("rescue")}
    names = {f"{stack.name}-{node.name}" for node in stack.nodes}
    for server in api.servers(stack_selector(stack.name)):
        is_whole = str(server.id) in used | written or _address_of(server) in from_snapshots
        if server.name in names and not is_whole:
            yield server


def _address_of(server: BoundServer) -> str:
    return str(server.public_net.ipv4.ip) if server.public_net and server.public_net.ipv4 else ""
