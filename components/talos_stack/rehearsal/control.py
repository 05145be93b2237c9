"""How a command inside the lab tells the lab what to do."""

import os
import sys
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

import httpx2

from talos_stack.common.errors import StackError
from talos_stack.rehearsal.network.web import Answer, Request
from talos_stack.rehearsal.steps import STEPS, Fault
from talos_stack.rehearsal.workspace import MARK

if TYPE_CHECKING:
    from talos_stack.rehearsal.kubernetes.lab_cluster import LabCluster
    from talos_stack.rehearsal.sites.base import SiteStandIn

URL = "http://lab.invalid"


def ask(action: str, arguments: dict[str, object]) -> str:
    if MARK not in os.environ:
        raise StackError("This works only inside `talos-stack rehearse -s STACK -- bash`.")
    answer = httpx2.post(f"{URL}/{action}", json=arguments, timeout=None)
    if answer.is_error:
        raise StackError(answer.text)
    return answer.text


def obey(cluster: "LabCluster", site: "SiteStandIn", request: Request) -> Answer:
    given, fleet, steps = request.json, cluster.fleet, cluster.fleet.steps
    try:
        match request.path[1:]:
            case "steps":
                return 200, "".join(f"{step:16}{title}\n" for step, title in STEPS.items())
            case "journal":
                return 200, steps.as_text()
            case "fail":
                steps.fail(Fault(**given))
            case "slow":
                steps.slow(**given)
            case "degrade":
                cluster.storage.set_healthy(False)
            case "heal":
                steps.heal()
                for machine in fleet.machines:
                    machine.unfit_versions.clear()
                cluster.storage.set_healthy(True)
            case "off":
                fleet.switch_off(fleet.labelled(given["node"]))
            case "on":
                fleet.reboot(fleet.labelled(given["node"]))
            case "rebuild":
                fleet.rebuild(fleet.labelled(given["node"]))
            case "lose":
                for machine in [fleet.labelled(node) for node in dict.fromkeys(given["nodes"])]:
                    site.lose(machine)
            case "unfit":
                fleet.labelled(given["node"]).unfit_versions.add(given["version"])
            case "move":
                fleet.admin_address = IPv4Address(given["address"])
            case "upgrade-k8s":
                cluster.upgrade_kubernetes(given["arguments"])
    except StackError as error:
        return 400, str(error)
    return 200, ""


if __name__ == "__main__":
    try:
        # The lab's `talosctl` runs this module in place of that one subcommand.
        ask("upgrade-k8s", {"arguments": sys.argv[1:]})
    except StackError as failure:
        sys.exit(str(failure))
