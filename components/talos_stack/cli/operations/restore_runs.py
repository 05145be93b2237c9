"""The runs of Pulumi that a restore is made of."""

import json
import os
import signal
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from pulumi.runtime.rpc import UNKNOWN

from talos_stack.cli.operations.engine_output import EngineOutput
from talos_stack.cli.operations.live import LiveStack
from talos_stack.clients import programs
from talos_stack.clients.pulumi_cli import run_pulumi
from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.common.masking import masked
from talos_stack.lifecycle.history import DYNAMIC
from talos_stack.lifecycle.platform.recorded import PARTS, PLATFORM
from talos_stack.lifecycle.recovery.restore import Assignment, Part
from talos_stack.runtime.parallelism import room_for
from talos_stack.settings.problems import join_names
from talos_stack.sites.base import PROVIDERS

_SITE, _ADDRESS = "talos-stack:sites:Site$", "talos-stack:sites:FloatingIp$"
_IMAGES = "talos-stack:talos:BootImages"
# The resources that the nodes need. Providers are included, since the next refresh uses the
# Kubernetes provider's kubeconfig.
_BELOW_THE_PLATFORM = (
    _SITE,
    _ADDRESS,
    "talos-stack:talos:",
    "talos:imageFactory/",
    "pulumi:providers:",
)


@dataclass(frozen=True)
class Survey:
    """What a refreshed preview has found out about the site."""

    addresses: Mapping[str, str]
    """Each node's address, which is empty if its machine has yet to be created."""
    made: Mapping[str, list[str]]
    """The names of the site's resources that have to be made, by their kind."""
    lost_addresses: list[str]
    """The purposes of the reserved addresses that are gone."""
    targets: list[str]
    """The resources that the run for the nodes may touch. None of them would be deleted."""


def survey(live: LiveStack, assignment: Assignment) -> Survey:
    prefix = live.history.prefix
    recorded = {resource["urn"]: resource for resource in live.resources}
    ours = [f"**{part}**" for part in _BELOW_THE_PLATFORM]
    targets = [*ours, *_needed_by_the_roster(recorded, prefix), *_possible_machines(live)]
    flags = "--json", "--refresh", "--show-sames", *_flags(live, targets)
    done = run_pulumi("preview", *flags, environment=_environment(assignment))
    preview = json.loads(done.stdout or "{}")
    output = EngineOutput()
    for diagnostic in preview.get("diagnostics", ()):
        output.note(diagnostic)
    if done.returncode and not output.only_paused:
        errors = "\n".join(dict.fromkeys(output.errors)) or masked(done.stderr.strip())
        raise StackError(f"The preview of the machines failed, so nothing was changed:\n{errors}")
    steps = preview["steps"]
    (intent,) = {
        step["urn"]: step["newState"]["inputs"]
        for step in steps
        if step["urn"].endswith(f"{DYNAMIC}Intent::{prefix}intent") and "newState" in step
    }.values()
    addresses = {name: node["address"] for name, node in intent["nodes"].items()}
    _check_nodes(live, addresses)
    planned = {step["urn"]: step["newState"] for step in steps if "newState" in step}
    needed = _needed_by_the_roster(planned, prefix)
    steps = [
        step
        for step in steps
        if step["urn"] in needed or _is_below_the_platform(step["urn"], prefix)
    ]
    made: dict[str, list[str]] = {}
    lost = []
    for types, name in _creations(steps, needed):
        made.setdefault(types.rpartition(":")[2], []).append(name.removeprefix(prefix))
        if _ADDRESS in types and name.removeprefix(prefix) in live.outputs["addresses"]:
            lost.append(name.removeprefix(prefix))
    declared = {step["urn"] for step in steps if step["op"] not in ("refresh", "delete")}
    return Survey(
        {name: "" if address == UNKNOWN else address for name, address in addresses.items()},
        made,
        list(dict.fromkeys(lost)),
        # The engine refuses a target that the state lacks, unless that is a pattern.
        sorted(urn if urn in recorded else urn.replace("urn", "*", 1) for urn in declared),
    )


def run_part(live: LiveStack, assignment: Assignment, targets: Collection[str] = ()) -> None:
    message = f"--message=talos-stack restore: {assignment.part}"
    flags = "--yes", "--refresh", "--skip-preview", "--non-interactive", "--json"
    engine = subprocess.Popen(
        [programs.command("pulumi"), "up", *flags, message, *_flags(live, targets)],
        env=_environment(assignment),
        stdout=subprocess.PIPE,
        text=True,
    )
    output = EngineOutput()
    # Ctrl-C reaches the engine too, which then finishes its steps and releases the lock.
    earlier = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with engine:
            output.show(engine.stdout or ())
    finally:
        signal.signal(signal.SIGINT, earlier)
    if engine.returncode and not output.only_paused:
        raise StackError(
            f"The restore has stopped. Fix: mend any error above, and run `talos-stack restore "
            f"{live.selection}` again. It goes on from here."
        )


def bring_up(live: LiveStack, assignment: Assignment, addon: str) -> None:
    """Updates one add-on to match the stack file, with its dependencies in the cluster."""
    component = f"${PARTS['']}::{live.history.prefix}{addon}"
    parents = {resource["urn"]: resource.get("parent", "") for resource in live.resources}

    def is_part(urn: str) -> bool:
        return bool(urn) and (urn.endswith(component) or is_part(parents.get(urn, "")))

    needed = _with_dependencies(
        {resource["urn"]: resource for resource in live.resources}, filter(is_part, parents)
    )
    # With no target, the run would touch everything.
    if targets := [urn for urn in needed if PLATFORM in urn]:
        run_part(live, replace(assignment, part=Part.STORAGE), targets)


def _flags(live: LiveStack, targets: Collection[str]) -> list[str]:
    parallel = f"--parallel={room_for(len(live.settings.nodes))}"
    return [f"--stack={live.name}", parallel, *(f"--target={urn}" for urn in targets)]


def _environment(assignment: Assignment) -> dict[str, str]:
    # A provider that was recorded by a release before 0.3.0 lacks this setting.
    return {**os.environ, "PULUMI_K8S_SKIP_UPDATE_UNREACHABLE": "true", **assignment.environment}


def _check_nodes(live: LiveStack, nodes: Collection[str]) -> None:
    if differing := sorted({node.name for node in live.settings.nodes} ^ set(nodes)):
        raise StackError(
            f"The program's nodes differ in {join_names(differing)} from those of its last `pulumi "
            "up`, so nothing was changed. Fix: take that edit back until the restore has finished."
        )


def _is_below_the_platform(urn: str, prefix: str) -> bool:
    """Whether the resource is a provider, or a part of this cluster that its nodes need."""
    _, _, types, name = urn.split("::", 3)
    is_of_this_cluster = name.startswith(prefix) or "pulumi:providers:" in types
    return is_of_this_cluster and any(part in types for part in _BELOW_THE_PLATFORM)


def _creations(steps: list[Document], needed: Collection[str]) -> Iterator[tuple[str, str]]:
    """The types and the name of each resource that a site or the program would create."""
    for step in steps:
        _, _, types, name = step["urn"].split("::", 3)
        is_of_a_site = (_SITE in types or _ADDRESS in types) and DYNAMIC not in types
        is_ordered = (
            step["op"] in ("create", "replace")
            if step["urn"] in needed
            else (is_of_a_site and step["op"] == "create")
        )
        if is_ordered and dig(step, "newState.custom"):
            yield types, name


def _needed_by_the_roster(resources: Mapping[str, Document], prefix: str) -> set[str]:
    """The program's own resources that the nodes depend on, such as their machines."""
    rosters = (urn for urn in resources if urn.endswith(f"{DYNAMIC}Roster::{prefix}roster"))
    types = {urn: urn.split("::")[2] for urn in _with_dependencies(resources, rosters)}
    return {urn for urn, kind in types.items() if "talos-stack:" not in kind or _IMAGES in kind}


def _possible_machines(live: LiveStack) -> list[str]:
    """URN patterns for everything that the program creates with its machines' providers.

    A refresh drops a lost machine from the state, and from what the roster depends on. Only a
    preview that may make it can then show that the roster needs it.
    """
    packages = dig(live.history.every(PROVIDERS), "providers.packages", ())
    components = (
        resource["urn"].split("::")[2] for resource in live.resources if not resource.get("custom")
    )
    parents = {"", *(f"{types}$" for types in components if "talos-stack:" not in types)}
    return sorted(f"**::{parent}{package}:*:*::**" for parent in parents for package in packages)


def _with_dependencies(resources: Mapping[str, Document], urns: Iterable[str]) -> set[str]:
    reached, unseen = set[str](), set(urns)
    while unseen:
        reached |= unseen
        needs = (dig(resources, (urn, "dependencies")) or () for urn in unseen)
        unseen = {needed for dependencies in needs for needed in dependencies} - reached
    return reached
