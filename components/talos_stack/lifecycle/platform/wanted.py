"""The platform as a stack file wants it, and what a run records so that the next can plan."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from talos_stack.addons import install as steps
from talos_stack.addons.base import Addon
from talos_stack.common.documents import Document, dig, leaves, merge
from talos_stack.common.manifests import Ref, as_lines, drops_claims_when_scaled, from_lines
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.platform.changes import origin
from talos_stack.lifecycle.platform.contents import (
    Contents,
    Objects,
    Owner,
    Release,
    nulls_in,
    replicas_in,
)
from talos_stack.lifecycle.platform.recorded import (
    ROUTES,
    applied_resources,
    attempts,
    unfinished_attempts,
)
from talos_stack.references import references_in, resolve
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.pins import Chart, LocalChart
from talos_stack.settings.stack import StackSettings, setting_of

Applied = steps.Manifests | steps.Bundle


def wanted_contents(
    platform: PlatformRendering, left_to_flux: set[str], tried: Mapping[str, Document]
) -> Contents:
    releases = []
    objects = [Objects(ROUTES, tuple(Ref.of(route.document) for route in platform.routes))]
    for key, install in platform.installs.items():
        owner = Owner(setting_of(key), gives_up_data(platform.stack, key))
        objects.append(Objects(owner, tuple(_single_objects(install))))
        for step in install.steps:
            if isinstance(step, Applied):
                objects.append(
                    Objects(owner, _refs_of(step), name_of(step), replicas=_shrinking_sets(step))
                )
            elif isinstance(step, steps.Release) and key not in left_to_flux:
                values = merge(step.values, step.overrides)
                release = wanted_release(owner, step.namespace, step.name, step.chart, values)
                releases.append(
                    replace(release, edit=int(dig(tried, (name_of(step), "revision"), 0)))
                )
    return Contents(tuple(releases), tuple(objects))


def wanted_release(
    owner: Owner, namespace: str, name: str, chart: Chart, values: Document
) -> Release:
    files = chart.digest if isinstance(chart, LocalChart) else ""
    return Release(owner, namespace, name, chart, files, values, nulls_in(values))


def gives_up_data(stack: StackSettings, key: str) -> bool:
    return cast(Addon, stack.platform[key]).gives_up_data


def name_of(step: Applied | steps.Release) -> str:
    if isinstance(step, steps.Release):
        return f"Release {step.path}"
    return f"{type(step).__name__} {step.name}"


def record_of(platform: PlatformRendering, key: str) -> Document:
    """The outputs of one part's component."""
    install = platform.installs[key]
    holds = [
        *map(str, _single_objects(install)),
        *(step.path for step in install.steps if isinstance(step, steps.Release)),
        *(name_of(step) for step in install.steps if isinstance(step, steps.Bundle)),
    ]
    record = {"holds": holds, "destroyData": gives_up_data(platform.stack, key)}
    if key in platform.stack.handed_over:
        record["needs"] = list(_needs_in_words(platform.stack, key))
    return record


def next_attempts(
    platform: PlatformRendering,
    history: History,
    secret: Callable[[str], str | None],
    rolled_back: Collection[str] = (),
) -> dict[str, Document]:
    """A run that fails halfway saves nothing of a resource. So each edit first raises a revision.

    The resource then differs from its state until it has been applied whole, even if the edit is
    taken back. The objects of the attempts that failed are kept too, to be pruned.
    """
    before, unfinished, upcoming = attempts(history), unfinished_attempts(history), {}
    frozen = [step for key in platform.stack.handed_over for step in platform.installs[key].steps]
    for step in (step for step in platform.steps if isinstance(step, Applied | steps.Release)):
        name, digest = name_of(step), _digest(step, secret)
        last = before.get(name)
        is_behind = isinstance(step, steps.Release) and step.path in rolled_back
        if last and ((last["digest"] == digest and not is_behind) or step in frozen):
            upcoming[name] = last
        elif isinstance(step, steps.Release):
            # A release from before 0.3.0 starts at 0, which leaves it unchanged.
            first = int(is_behind or step.path not in history.releases)
            upcoming[name] = {"digest": digest, "revision": last["revision"] + 1 if last else first}
        else:
            objects = [*unfinished.get(name, {}).get("objects", ()), *as_lines(_refs_of(step))]
            revision = last["revision"] + 1 if last else 0
            upcoming[name] = {
                "digest": digest,
                "revision": revision,
                "objects": sorted(set(objects)),
            }
    return upcoming


def moved_out(platform: PlatformRendering, history: History) -> dict[str, list[str]]:
    """For each entry, the objects that have moved to another entry, and that it must not prune."""
    wanted_by: dict[object, set[str]] = defaultdict(set)
    for step in (step for step in platform.steps if isinstance(step, Applied)):
        for identity in (identity for ref in _refs_of(step) for identity in ref.identities):
            wanted_by[identity].add(name_of(step))
    return {
        name: as_lines(
            ref for ref in from_lines(outputs["objects"]) if wanted_by[ref.identity] - {name}
        )
        for name, outputs in applied_resources(history).items()
    }


def _digest(step: Applied | steps.Release, secret: Callable[[str], str | None]) -> str:
    content: list[object]
    if isinstance(step, steps.Release):
        values = merge(step.values, step.overrides)
        # The order of the keys is no reason for an upgrade.
        in_order = sorted(leaves(values), key=lambda leaf: str(leaf[0]))
        content = [origin(wanted_release(ROUTES, "", "", step.chart, values)), in_order]
    elif isinstance(step, steps.Bundle):
        content = [step.release.url, step.copy, step.patches]
    else:
        content = [step.namespace, step.objects]
    return _digest_of(content, secret)


def objects_digest(platform: PlatformRendering, secret: Callable[[str], str | None]) -> str:
    """A digest of the objects that Pulumi's provider applies one by one."""
    return _digest_of([document for _, document in platform.own_objects()], secret)


def _digest_of(content: list[Any], secret: Callable[[str], str | None]) -> str:
    secrets = {ref: secret(ref.name) for ref in references_in(content) if ref.kind == "secret"}
    text = json.dumps(resolve(content, secrets), default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _shrinking_sets(step: Applied) -> tuple[tuple[Ref, int], ...]:
    """The StatefulSets whose claims go with their pods."""
    if isinstance(step, steps.Bundle):
        return ()
    return replicas_in(filter(drops_claims_when_scaled, step.objects), step.namespace)


def _refs_of(step: Applied) -> tuple[Ref, ...]:
    """The objects that a step applies. A bundle's objects are unknown until it is downloaded."""
    if isinstance(step, steps.Bundle):
        return ()
    return tuple(Ref.of(document).within(step.namespace) for document in step.objects)


def _single_objects(install: steps.Install) -> Iterator[Ref]:
    for step in install.steps:
        if isinstance(step, steps.Object):
            yield Ref.of(step.document)
        elif isinstance(step, steps.Secrets):
            yield from (Ref("v1", "Secret", *reversed(path.split("/"))) for path in step.data)


def _needs_in_words(stack: StackSettings, key: str) -> Iterator[str]:
    """What the rest of the stack keeps up for a part, and would take down once it has left."""
    needs = stack.needs[key]
    patches = needs.talos_patches or needs.control_plane_patches or needs.extensions or needs.ports
    if patches or any(list(needs.node_patches(node)) for node in stack.nodes):
        yield "its part of the nodes' configuration"
    for name, level in needs.namespaces.items():
        if level not in (None, "baseline") and not name.startswith("kube-"):
            yield f"the level {level} of the namespace {name}"
    served = (stack.endpoints.get(endpoint.name) for endpoint in needs.endpoints)
    yield from (f"the route to {stack.name_of(endpoint.host)}" for endpoint in served if endpoint)
    yield from (f"the address `{purpose}`" for purpose in needs.addresses)
