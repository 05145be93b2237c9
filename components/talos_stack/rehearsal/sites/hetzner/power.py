"""The actions that switch a server off and on, and change its type."""

from talos_stack.common.documents import Document
from talos_stack.rehearsal.sites.hetzner.cloud import (
    PLANS,
    Cloud,
    CloudRefusal,
    architecture_of,
    disk_of,
)

ACTIONS = ("shutdown", "poweroff", "poweron", "change_type")
# Long enough for a caller that does not wait to find the server still running, or locked.
_SHORTEST = 0.3


def act(cloud: Cloud, server: Document, action: str, given: Document) -> Document:
    """Returns what the answer holds besides an action that is done."""
    machine, status = server["machine"], server.get("status", "running")

    def switch_off() -> None:
        if server.get("status", "running") == "running":
            cloud.fleet.switch_off(machine)
            cloud.steps.record("down", machine.label)
            server["status"] = "off"

    if status == "migrating":
        raise CloudRefusal("there is already an action running", "locked")
    if action == "shutdown":
        # This only presses the button. The action succeeds whether or not the system obeys.
        cloud.steps.later("shut-down", machine.label, switch_off, _SHORTEST)
    elif action == "poweroff":
        cloud.steps.record("power-cut", machine.label)
        switch_off()
    elif action == "change_type":
        return {"action": _change_type(cloud, server, given["serverType"], given["upgradeDisk"])}
    elif status == "off":
        _start(cloud, server)
    return {}


def _change_type(cloud: Cloud, server: Document, plan: str, upgrades_disk: bool) -> Document:
    def finish() -> None:
        server.update(serverType=plan, disk=disk_of(plan) if upgrades_disk else server["disk"])
        _start(cloud, server)
        action.update(status="success", progress=100)

    if server.get("status") != "off":
        raise CloudRefusal("the action requires a stopped server", "server_not_stopped")
    is_alike = architecture_of(plan) == architecture_of(server["serverType"])
    if plan not in PLANS or not is_alike or disk_of(plan) < server["disk"]:
        raise CloudRefusal("the server type does not fit the server", "invalid_server_type")
    if server["location"] not in PLANS[plan] or plan in cloud.sold_out:
        raise CloudRefusal("the server type is unavailable", "resource_unavailable")
    server["status"], action = "migrating", cloud.start_action("change_server_type")
    cloud.steps.later("resize", server["machine"].label, finish, _SHORTEST)
    return action


def _start(cloud: Cloud, server: Document) -> None:
    cloud.fleet.reboot(server["machine"])
    server["status"] = "running"
