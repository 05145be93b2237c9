"""Fits the user's patches onto what the stack generates, so that each has the effect it shows.

Talos appends to lists, drops zero values, and refuses an older field beside its newer document.
So where a patch overlaps a generated value, that value is deleted first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from talos_stack.common.documents import Document, dig, means_the_same, nest, without_empty
from talos_stack.render import merging
from talos_stack.render.derived import Derived
from talos_stack.render.merging import HEADER, Deletion, FieldPath, Outline
from talos_stack.settings.patches import Patch
from talos_stack.settings.problems import Problem

# Each of these lists is a single choice, so the user's list replaces ours.
_CHOICES = {
    *("ResolverConfig.nameservers", "machine.network.nameservers"),
    *("TimeSyncConfig.ntp.servers", "machine.time.servers"),
    *("machine.kubelet.nodeIP.validSubnets", "cluster.etcd.advertisedSubnets"),
    *("VolumeConfig.encryption.keys", "UserVolumeConfig.encryption.keys"),
    *("RegistryMirrorConfig.endpoints", "BondConfig.links"),
}
# Talos's merge treats each of these values as if it were left out.
_ZEROS = ("", "0", "accept")
_DERIVED = "is derived, and the rest of the stack relies on it"


@dataclass
class Fitting:
    """One node's patches as they are sent, and the configuration that they lead to."""

    derived: Derived
    defaults: Outline
    """What Talos's own generator writes."""
    ours: Outline
    """The configuration before the user's patches."""
    given: Sequence[Patch]
    patches: list[Document] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    deletions: dict[tuple[str, str], bool] = field(default_factory=dict)
    """Whether each of the user's deletions found its field, by its location and that field."""

    def __post_init__(self) -> None:
        self.outline = self.ours
        self._trees = [merging.outline_of(patch.document) for patch in self.given]
        for patch in _conversions_to_older_fields(self.ours, self._trees):
            self._send(patch)
        self._generated = self.outline
        for given, tree in zip(self.given, self._trees, strict=True):
            self._fit(given, tree)

    def origin(self, path: str | FieldPath) -> str | None:
        """The location of the last of the user's patches that sets or deletes this field."""
        steps = tuple(path.split(".")) if isinstance(path, str) else path
        for patch, tree in reversed(list(zip(self.given, self._trees, strict=True))):
            deleted = (deletion.path for deletion in merging.deletions_in(tree))
            if dig(tree, steps) is not None or any(
                prefix == steps[: len(prefix)] for prefix in deleted
            ):
                return _where(patch, steps)
        return None

    def _send(self, patch: Document) -> None:
        self.patches.append(patch)
        self.outline = merging.patched(self.outline, [patch])

    def _fit(self, patch: Patch, tree: Outline) -> None:
        for deletion in merging.deletions_in(tree):
            self._delete(patch, deletion)
        if not (rest := merging.without_deletions(tree)):
            return
        for name, fix in self.derived.changed_by(rest):
            path = tuple(name.split("."))
            written = patch.field(path) if patch.kind else name
            self.problems.append(Problem(_where(patch, path), written, _DERIVED, fix))
        for path in list(self.derived.restated_twins(rest)):
            rest = _without(rest, path)
        if rest:
            self._send(
                merging.document_of(self._fit_value(rest, self.outline, self._generated, ()))
            )

    def _delete(self, patch: Patch, deletion: Deletion) -> None:
        where, name = _where(patch, deletion.path), ".".join(deletion.path)
        is_there = deletion.finds_something_in(self.outline)
        # Deleting what the stack has deleted already only restates it.
        self.deletions[where, name] = is_there or deletion.finds_something_in(self.defaults)
        restates_hostname = any(dig(tree, "machine.network.hostname") for tree in self._trees)
        if not is_there or (name == "HostnameConfig" and restates_hostname):
            return
        if not deletion.item and (fix := self.derived.lost_by(deletion)):
            what = "holds a derived value, which the rest of the stack relies on"
            self.problems.append(Problem(where, name, what, fix))
        else:
            self._send(deletion.as_patch(self.outline))

    def _fit_value(self, theirs: Any, now: Any, generated: Any, path: FieldPath | None) -> Any:
        """The user's value without what it restates. Conflicting values are deleted first.

        `path` is None inside a list, where Talos can delete nothing.
        """
        if isinstance(theirs, dict) and isinstance(now, dict):
            fitted = dict(theirs)
            for key, value in theirs.items():
                inner = None if path is None else (*path, key)
                if key not in merging.REPLACED or isinstance(value, str):
                    fitted[key] = self._fit_value(value, now.get(key), dig(generated, [key]), inner)
            return fitted
        if isinstance(theirs, list) and isinstance(now, list) and isinstance(generated, list):
            return self._fit_list(theirs, now, generated, path)
        if path and theirs in _ZEROS and now is not None and str(now) != theirs:
            self._send(Deletion(path).as_patch(self.outline))
        return theirs

    def _fit_list(
        self, theirs: list[Any], now: list[Any], generated: list[Any], path: FieldPath | None
    ) -> list[Any]:
        name = path[-1] if path else ""
        only_excludes = all(str(item).startswith("!") for item in theirs)
        is_choice = path and ".".join((merging.kind_of(path[0]), *path[1:])) in _CHOICES
        if path and is_choice and now is generated and not only_excludes:
            self._send(Deletion(path).as_patch(self.outline))
            return theirs
        kept = []
        for item in theirs:
            ours, index = (merging.position_of(item, items, name) for items in (generated, now))
            if index is not None:
                below = None if ours is None else generated[ours]
                kept.append(self._fit_value(item, now[index], below, None))
            elif not any(means_the_same(item, other) for other in now):
                kept.append(item)
        return kept


def _where(patch: Patch, path: Sequence[str]) -> str:
    return patch.where(path[1:] if merging.is_title(path[0]) else path)


def _without(tree: Outline, path: FieldPath) -> Outline:
    """The tree without this field, and without any mapping or document that this leaves empty."""
    rest = Deletion(path).applied_to(tree)
    parent = dig(rest, path[:-1]) if len(path) > 1 else None
    is_empty = parent is not None and parent.keys() <= set(HEADER)
    return _without(rest, path[:-1]) if is_empty else rest


def _conversions_to_older_fields(ours: Outline, theirs: Sequence[Outline]) -> Iterator[Document]:
    """If a patch uses an older field, deletes our document and moves its values to that form."""

    def uses(*fields: str | FieldPath) -> bool:
        return any(dig(tree, path) is not None for tree in theirs for path in fields)

    def gives_way(title: str, *older: str | FieldPath) -> bool:
        is_named = any(title in tree for tree in theirs)
        return title in ours and uses(*older) and not is_named

    network = ("nameservers", "searchDomains", "disableSearchDomain")
    if gives_way("ResolverConfig", *(f"machine.network.{name}" for name in network)):
        yield Deletion(("ResolverConfig",)).as_patch(ours)
        servers = [server["address"] for server in ours["ResolverConfig"].get("nameservers", ())]
        yield nest(
            ("machine", "network"), without_empty(nameservers=servers, disableSearchDomain=True)
        )
    if dig(ours, "HostnameConfig.hostname") and uses("machine.features.stableHostname"):
        yield Deletion(("HostnameConfig",)).as_patch(ours)
        yield nest(("machine", "network", "hostname"), ours["HostnameConfig"]["hostname"])
    if gives_way("TimeSyncConfig", "machine.time"):
        yield Deletion(("TimeSyncConfig",)).as_patch(ours)
        yield nest(("machine", "time", "servers"), ours["TimeSyncConfig"]["ntp"]["servers"])
    for title, volume in merging.documents_of(ours, "VolumeConfig").items():
        if uses(f"machine.systemDiskEncryption.{volume['name'].lower()}"):
            yield Deletion((title,)).as_patch(ours)
    for title, mirror in merging.documents_of(ours, "RegistryMirrorConfig").items():
        if gives_way(title, ("machine", "registries", "mirrors", mirror["name"])):
            yield Deletion((title,)).as_patch(ours)
