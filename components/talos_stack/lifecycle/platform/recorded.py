"""The platform as the state records it.

Pulumi's own resources say what exists. Each component's outputs say whose it is, and whether its
data is given up. Those outlive the component's children, also when a run fails.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from talos_stack.common.documents import Document, dig, load_all
from talos_stack.common.manifests import Ref, from_lines
from talos_stack.lifecycle.history import DYNAMIC, History
from talos_stack.lifecycle.platform.appliers import PROVIDERS
from talos_stack.lifecycle.platform.contents import (
    EDIT,
    Contents,
    Objects,
    Owner,
    Release,
    replicas_in,
)
from talos_stack.settings.pins import Chart
from talos_stack.settings.stack import setting_of

PLATFORM = "talos-stack:addons:Platform"
HELM_RELEASE = "talos-stack:addons:HelmRelease"
RELEASE = "kubernetes:helm.sh/v3:Release"
# Types of their own let the user's releases and manifests have any name.
PARTS = {
    "": "talos-stack:addons:Addon",
    "releases": "talos-stack:addons:UserRelease",
    "manifests": "talos-stack:addons:UserManifests",
}
ROUTES = Owner("The platform")
"""The owner of the routes, and of what a state from before release 0.3.0 does not place."""


def parts_of(history: History) -> dict[str, Document]:
    """What each add-on, release and entry has recorded of itself, by its key."""
    return {
        f"{section}.{name}".lstrip("."): outputs
        for section, kind in PARTS.items()
        for name, outputs in history.every(kind).items()
    }


def handovers(history: History) -> dict[str, Document]:
    """The parts that were left to Flux, by their keys."""
    return history.every(f"{DYNAMIC}Handover")


def recorded_contents(
    history: History, wanted: Contents, left_to_flux: Collection[str]
) -> Contents:
    """The recorded contents, without the parts left to Flux, which are never changed or deleted."""
    parts = parts_of(history)
    keys = {held: key for key, part in parts.items() for held in part.get("holds", ())}
    keys |= {
        path: key for key, handover in handovers(history).items() for path in handover["releases"]
    }

    def owner_of(key: str | None) -> Owner:
        return Owner(setting_of(key), bool(dig(parts, (key, "destroyData")))) if key else ROUTES

    releases = []
    # A state from before release 0.3.0 does not say which add-on a release is of.
    of_addons = {
        release.path: release.owner
        for release in wanted.releases
        if not release.owner.name.startswith("releases.")
    }
    for types, outputs in _in_the_platform(history):
        if types[-1] == RELEASE:
            release = release_in(
                outputs, history.every(HELM_RELEASE).get(outputs["name"], {}), ROUTES
            )
            key = (
                f"releases.{release.name}" if PARTS["releases"] in types else keys.get(release.path)
            )
            if key not in left_to_flux:
                owner = owner_of(key) if key else of_addons.get(release.path, ROUTES)
                releases.append(replace(release, owner=owner))

    by_owner: dict[str | None, list[Ref]] = {}
    for ref in single_objects(history):
        by_owner.setdefault(keys.get(str(ref)), []).append(ref)
    groups = {(key, ""): tuple(refs) for key, refs in by_owner.items()}
    applied = applied_resources(history)
    for name, outputs in applied.items():
        groups[_key_of(name, keys), name] = from_lines(outputs["objects"])
    objects = [
        Objects(owner_of(key), refs, name, replicas=_replicas(applied.get(name, {})))
        for (key, name), refs in groups.items()
        if key not in left_to_flux
    ]
    staying = {group.applied_as for group in wanted.objects}
    for name, attempt in unfinished_attempts(history).items():
        if (key := _key_of(name, keys)) not in left_to_flux:
            identities = {ref.identity for ref in groups.get((key, name), ())}
            refs = tuple(
                ref for ref in from_lines(attempt["objects"]) if ref.identity not in identities
            )
            objects.append(Objects(owner_of(key), refs, name, is_orphaned=name not in staying))
    return Contents(tuple(releases), tuple(objects))


def release_in(outputs: Document, component: Document, owner: Owner) -> Release:
    """Builds a release from the outputs of the provider's `Release` and of its `HelmRelease`."""
    chart = Chart(outputs["chart"], outputs.get("version", ""), dig(outputs, "repositoryOpts.repo"))
    said = (part.rpartition(" ") for part in (outputs.get("description") or "").split(", "))
    described = {subject: value for subject, _, value in said}
    return Release(
        owner,
        outputs["namespace"],
        outputs["name"],
        chart,
        files=described.get("files", ""),
        values=outputs.get("values") or {},
        nulls=tuple(component.get("nulls", ())),
        edit=int(described.get(EDIT, 0)),
    )


def single_objects(history: History) -> dict[Ref, Document]:
    """The objects that Pulumi's provider has made, each as it was sent."""
    return {
        Ref.of(sent): sent
        for types, outputs in _in_the_platform(history)
        if types[-1] != RELEASE and (sent := outputs.get("__inputs") or outputs)
    }


def applied_resources(history: History) -> dict[str, Document]:
    """The outputs of each `Manifests` and `Bundle`, by its kind and name."""
    return {
        f"{kind} {name}": outputs
        for kind in PROVIDERS
        for name, outputs in history.every(DYNAMIC + kind).items()
        if outputs["name"] == name
    }


def attempts(history: History) -> dict[str, Document]:
    """What the last run was about to apply or install, by each resource's kind and name."""
    return dict(dig(history.dynamic("DataGuard", "data"), "attempts", {}))


def unfinished_attempts(history: History) -> dict[str, Document]:
    applied = applied_resources(history)
    return {
        name: attempt
        for name, attempt in attempts(history).items()
        if name.partition(" ")[0] in PROVIDERS
        and (name not in applied or applied[name].get("revision", 0) != attempt["revision"])
    }


def _replicas(applied: Document) -> tuple[tuple[Ref, int], ...]:
    texts = (text for key, text in applied.get("texts", {}).items() if "StatefulSet " in key)
    return replicas_in((load_all(text)[0] for text in texts), applied.get("namespace", ""))


def _key_of(applied_as: str, keys: Mapping[str, str]) -> str | None:
    kind, name = applied_as.split(" ")
    return f"manifests.{name}" if kind == "Manifests" else keys.get(applied_as)


def _in_the_platform(history: History) -> Iterator[tuple[list[str], Document]]:
    """The provider's resources. A patch is left out, since it deletes nothing."""
    for urn, outputs in history.resources.items():
        _, _, path, name = urn.split("::", 3)
        types = path.split("$")
        if PLATFORM in types and types[-1].startswith("kubernetes:") and not path.endswith("Patch"):
            metadata = outputs.get("metadata", {})
            own = "/".join(filter(None, (metadata.get("namespace"), metadata.get("name"))))
            if name == history.prefix + (outputs.get("name", "") if types[-1] == RELEASE else own):
                yield types, outputs
