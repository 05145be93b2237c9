"""`talosctl upgrade-k8s`. The real one watches pods that the lab does not run."""

import re
from argparse import ArgumentParser
from collections.abc import Sequence

from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane
from talos_stack.rehearsal.kubernetes.kubelets import CONTROL_PLANE
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.rehearsal.talos.kinds import Series
from talos_stack.rehearsal.talos.releases import check_kubernetes
from talos_stack.settings.values import Version


def upgrade_kubernetes(
    fleet: Fleet, control_plane: ControlPlane, arguments: Sequence[str], client: Series
) -> None:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--to", nargs="?", const="", default="")
    for flag, default in (("dry-run", ""), ("manifests-no-prune", ""), ("upgrade-kubelet", "true")):
        parser.add_argument(f"--{flag}", nargs="?", const="true", default=default)
    given, _ = parser.parse_known_args(arguments)
    if given.manifests_no_prune and client < (1, 13):
        raise Refusal("unknown flag: --manifests-no-prune")
    if not (fleet.etcd.has_quorum and control_plane.is_up):
        raise Refusal("error fetching controlplane nodes: the Kubernetes API does not answer")
    try:
        wanted = Version.parse(given.to)
    except ValueError:
        raise Refusal("the lab needs --to with a version") from None

    with_kubelets, machines = given.upgrade_kubelet == "true", []
    for node in control_plane.api.list(Ref("v1", "Node")):
        if with_kubelets or CONTROL_PLANE in node["metadata"]["labels"]:
            machine = fleet.running_at(node["status"]["addresses"][0]["address"])
            if not machine.works:
                raise Refusal(f"error getting the Talos version of {machine.label}")
            check_kubernetes(wanted.minor, machine.image, client)
            machines.append(machine)
    images = (
        machine.config.get("cluster.apiServer.image")
        for machine in machines
        if machine.is_control_plane
    )
    lowest = min(Version.parse(image.rpartition(":")[2]) for image in images)
    if wanted.minor - lowest.minor not in (0, 1):
        raise Refusal(f"unsupported upgrade path {lowest} to {wanted}")
    if given.dry_run == "true":
        return

    image = r"(/kube[\w-]+):v[\d.]+" if with_kubelets else r"(/kube-[\w-]+):v[\d.]+"
    for machine in sorted(
        machines, key=lambda machine: (not machine.is_control_plane, machine.label)
    ):
        with fleet.steps.run("upgrade-k8s", machine.label, str(wanted)):
            text = re.sub(image, rf"\1:{wanted}", machine.config.text)
            fleet.patch_and_wait(machine, Configuration(text))
    can_prune = min(client, *(machine.image.series for machine in machines)) >= (1, 13)
    if can_prune and given.manifests_no_prune != "true":
        fleet.steps.record("unsafe", "upgrade-k8s", "it pruned the manifests that Talos dropped")
