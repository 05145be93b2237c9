"""The differences between the recorded and the wanted platform.

If there are none, the cluster is not queried.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from talos_stack.common.manifests import CRD, Ref
from talos_stack.lifecycle.platform.contents import Contents, Objects, Owner, Release
from talos_stack.references import Computed, Pending, resolve


@dataclass(frozen=True)
class Install:
    release: Release


@dataclass(frozen=True)
class Upgrade:
    before: Release
    release: Release

    @property
    def changes_the_chart(self) -> bool:
        return origin(self.before) != origin(self.release)


@dataclass(frozen=True)
class Adopt(Upgrade):
    """Someone else's release becomes the stack's. `before` is what Helm has recorded of it."""

    revision: int = 0


@dataclass(frozen=True)
class Uninstall:
    release: Release
    is_moved: bool = False
    """Whether its owner stays, and installs it again under another name or namespace."""


@dataclass(frozen=True)
class Prune:
    objects: Objects
    is_removed: bool
    """Whether its owner has left the stack file too."""


@dataclass(frozen=True)
class ScaleDown:
    """Fewer replicas for a StatefulSet that deletes the claims of the pods that it removes."""

    owner: Owner
    ref: Ref
    replicas: int


Change = Install | Upgrade | Uninstall | Prune | ScaleDown


def changes(recorded: Contents, wanted: Contents) -> list[Change]:
    parts: list[Release | Objects] = [*wanted.releases, *wanted.objects]
    owners = {part.owner.name: part.owner for part in parts}
    before = {ref.identity: count for group in recorded.objects for ref, count in group.replicas}
    smaller = (
        ScaleDown(group.owner, ref, count)
        for group in wanted.objects
        for ref, count in group.replicas
        if count < before.get(ref.identity, 0)
    )
    return [
        *_of_releases(recorded, wanted, owners),
        *_of_objects(recorded, wanted, owners),
        *smaller,
    ]


def _of_releases(
    recorded: Contents, wanted: Contents, owners: Mapping[str, Owner]
) -> Iterator[Change]:
    left = list(recorded.releases)
    for release in wanted.releases:
        # Pulumi deletes a release that has moved to another owner, also under its old name.
        same = (
            old for old in left if (old.path, old.owner.name) == (release.path, release.owner.name)
        )
        if (before := next(same, None)) is None:
            yield Install(release)
            continue
        left.remove(before)
        has_same_values = are_same(before.values, release.values) and before.nulls == release.nulls
        if origin(before) != origin(release) or not has_same_values or before.edit != release.edit:
            yield Upgrade(before, release)
    for old in left:
        owner = owners.get(old.owner.name)
        yield Uninstall(replace(old, owner=owner or old.owner), is_moved=bool(owner))


def _of_objects(
    recorded: Contents, wanted: Contents, owners: Mapping[str, Owner]
) -> Iterator[Prune]:
    """Finds the objects to prune.

    An object may move between entries, but one that Pulumi created is deleted even if an entry now
    lists it.
    """
    bundles = {
        group.applied_as for group in wanted.objects if group.applied_as.startswith("Bundle")
    }
    kept = {
        (bool(group.applied_as), identity)
        for group in wanted.objects
        for ref in group.refs
        for identity in ref.identities
    }

    def goes(ref: Ref, group: Objects) -> bool:
        is_applied = bool(group.applied_as)
        return (is_applied, ref.identity) not in kept and not (is_applied and ref.kind == CRD)

    for group in (group for group in recorded.objects if group.applied_as not in bundles):
        if going := tuple(ref for ref in group.refs if goes(ref, group)):
            owner = owners.get(group.owner.name)
            yield Prune(replace(group, owner=owner or group.owner, refs=going), not owner)


def origin(release: Release) -> tuple[str, ...]:
    chart = release.chart
    return chart.name, chart.version.lstrip("vV"), chart.repository or "", release.files


def is_known(value: Any) -> bool:
    """False for a reference or an Output, which has no value until the run."""
    is_plain = value is None or isinstance(value, str | int | float | Mapping | list | tuple)
    return is_plain and not isinstance(value, Pending)


def are_same(recorded: Any, wanted: Any) -> bool:
    """A value that is not known yet counts as unchanged. The text around a reference is known."""
    if isinstance(wanted, Pending) and len(wanted.parts) > 1:
        parts = (re.escape(part) if isinstance(part, str) else ".*" for part in wanted.parts)
        return bool(re.fullmatch("".join(parts), str(recorded), re.DOTALL))
    if not is_known(wanted):
        return True
    if isinstance(recorded, Mapping) and isinstance(wanted, Mapping):
        keys = recorded.keys() | wanted.keys()
        return all(are_same(recorded.get(key), wanted.get(key)) for key in keys)
    if isinstance(recorded, list | tuple) and isinstance(wanted, list | tuple):
        return len(recorded) == len(wanted) and all(map(are_same, recorded, wanted))
    return bool(recorded == wanted)


def as_last_known(wanted: Any, recorded: Any) -> Any:
    """Replaces each value that is not known yet with the recorded one, or with a placeholder."""
    if not is_known(wanted):
        is_reference = isinstance(wanted, Pending | Computed)
        placeholder = resolve(wanted, {}) if is_reference else "placeholder"
        return recorded if recorded is not None and are_same(recorded, wanted) else placeholder
    if isinstance(wanted, Mapping):
        below = recorded if isinstance(recorded, Mapping) else {}
        return {key: as_last_known(value, below.get(key)) for key, value in wanted.items()}
    if isinstance(wanted, list | tuple):
        items = dict(enumerate(recorded)) if isinstance(recorded, list) else {}
        return [as_last_known(item, items.get(index)) for index, item in enumerate(wanted)]
    # Pulumi stores every number as a float.
    return int(wanted) if isinstance(wanted, float) and wanted.is_integer() else wanted
