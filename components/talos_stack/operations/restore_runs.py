"""The runs of Pulumi that a restore is made of."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from pulumi.runtime.rpc import UNKNOWN

from talos_stack.documents import Document, dig
from talos_stack.engine import run_pulumi
from talos_stack.errors import StackError
from talos_stack.lifecycle.history import DYNAMIC
from talos_stack.lifecycle.platform.recorded import PARTS, PLATFORM
from talos_stack.lifecycle.recovery.restore import Assignment, Part
from talos_stack.operations.live import LiveStack
from talos_stack.parallelism import room_for

_SITE, _ADDRESS = "talos-stack:sites:Site$", "talos-stack:sites:FloatingIp$"
# What the nodes need. The provider is among it, since the next refresh uses its kubeconfig.
_BELOW_THE_PLATFORM = (
    _SITE,
    _ADDRESS,
    "talos-stack:talos:",
    "talos:imageFactory/",
    "pulumi:providers:",
)


@dataclass(frozen=True)
class Survey:
    """What a refreshed preview has found of the site."""

    addresses: Mapping[str, str]
    """Each node's. It is empty where its machine has to be made."""
    made: Mapping[str, list[str]]
    """The names of the site's resources that have to be made, by their kind."""
    lost_addresses: list[str]
    """The purposes of the reserved addresses that are gone."""
    targets: list[str]
    """All that the run for the nodes may touch. Nothing that it would delete is among it."""


def survey(live: LiveStack, assignment: Assignment) -> Survey:
    targets = [*(f"**{part}**" for part in _BELOW_THE_PLATFORM), *_needed_by_the_roster(live)]
    flags = "--json", "--refresh", "--show-sames", *_flags(live, targets)
    done = run_pulumi("preview", *flags, environment=_environment(assignment))
    preview = json.loads(done.stdout or "{}")
    if done.returncode:
        said = (found["message"] for found in preview.get("diagnostics", ()))
        told = re.sub(r"<\{%[^%]*%\}>", "", "".join(dict.fromkeys(said)) + done.stderr).strip()
        raise StackError(f"The preview of the machines failed, so nothing was changed:\n{told}")
    steps, prefix = preview["steps"], live.history.prefix
    (intent,) = {
        step["urn"]: step["newState"]["inputs"]
        for step in steps
        if step["urn"].endswith(f"{DYNAMIC}Intent::{prefix}intent") and "newState" in step
    }.values()
    addresses = {name: node["address"] for name, node in intent["nodes"].items()}
    made: dict[str, list[str]] = {}
    lost = []
    for types, name in _creations(steps):
        made.setdefault(types.rpartition(":")[2], []).append(name.removeprefix(prefix))
        if _ADDRESS in types and name.removeprefix(prefix) in live.outputs["addresses"]:
            lost.append(name.removeprefix(prefix))
    deleted = {step["urn"] for step in steps if step["op"] == "delete"}
    recorded = {resource["urn"] for resource in live.resources}
    known = {step["urn"] for step in steps if _is_among(step["urn"], targets)}
    return Survey(
        {name: "" if address == UNKNOWN else address for name, address in addresses.items()},
        made,
        list(dict.fromkeys(lost)),
        # The engine refuses a target that the state lacks, unless that is a pattern.
        sorted(urn if urn in recorded else urn.replace("urn", "*", 1) for urn in known - deleted),
    )


def run_part(live: LiveStack, assignment: Assignment, targets: Collection[str] = ()) -> None:
    message = f"--message=talos-stack restore: {assignment.part}"
    flags = "--yes", "--refresh", "--skip-preview", "--suppress-outputs"
    engine = subprocess.Popen(
        ["pulumi", "up", *flags, message, *_flags(live, targets)],
        env=_environment(assignment),
    )
    # Ctrl-C reaches the engine too, which then finishes its steps and releases the lock.
    earlier = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        engine.wait()
    finally:
        signal.signal(signal.SIGINT, earlier)
    if engine.returncode:
        raise StackError(
            f"The restore has stopped. Fix: mend any error above, and run `talos-stack restore -s "
            f"{live.name}` again. It goes on from here."
        )


def bring_up(live: LiveStack, assignment: Assignment, addon: str) -> None:
    """Brings one add-on back to the stack file, with all in the cluster that it depends on."""
    component = f"${PARTS['']}::{live.history.prefix}{addon}"
    parents = {resource["urn"]: resource.get("parent", "") for resource in live.resources}

    def is_part(urn: str) -> bool:
        return bool(urn) and (urn.endswith(component) or is_part(parents.get(urn, "")))

    needed = _with_dependencies(live, filter(is_part, parents))
    # With no target, the run would touch everything.
    if targets := [urn for urn in needed if PLATFORM in urn]:
        run_part(live, replace(assignment, part=Part.STORAGE), targets)


def _flags(live: LiveStack, targets: Collection[str]) -> list[str]:
    parallel = f"--parallel={room_for(len(live.settings.nodes))}"
    return [f"--stack={live.name}", parallel, *(f"--target={urn}" for urn in targets)]


def _environment(assignment: Assignment) -> dict[str, str]:
    # The provider that a release before 0.3.0 has recorded does not have this setting.
    return {**os.environ, "PULUMI_K8S_SKIP_UPDATE_UNREACHABLE": "true", **assignment.environment}


def _is_among(urn: str, targets: Collection[str]) -> bool:
    return urn in targets or any(part in urn for part in _BELOW_THE_PLATFORM)


def _creations(steps: list[Document]) -> Iterator[tuple[str, str]]:
    """The types and the name of each resource that a site's own provider would make."""
    for step in steps:
        _, _, types, name = step["urn"].split("::", 3)
        is_of_a_site = (_SITE in types or _ADDRESS in types) and DYNAMIC not in types
        if step["op"] == "create" and is_of_a_site and dig(step, "newState.custom"):
            yield types, name


def _needed_by_the_roster(live: LiveStack) -> set[str]:
    """The resources of a program's own that its nodes depend on, such as their machines."""
    roster = f"{DYNAMIC}Roster::{live.history.prefix}roster"
    urns = (resource["urn"] for resource in live.resources)
    needed = _with_dependencies(live, (urn for urn in urns if urn.endswith(roster)))
    return {urn for urn in needed if "talos-stack:" not in urn.split("::")[2]}


def _with_dependencies(live: LiveStack, urns: Iterable[str]) -> set[str]:
    needs = {resource["urn"]: resource.get("dependencies") or () for resource in live.resources}
    found, unseen = set[str](), set(urns)
    while unseen:
        found |= unseen
        unseen = {needed for urn in unseen for needed in needs.get(urn, ())} - found
    return found
