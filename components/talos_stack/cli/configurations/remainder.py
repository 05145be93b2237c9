"""The patches that turn what a stack generates into what its nodes have."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

from talos_stack.cli.configurations.links import LINK_KINDS
from talos_stack.cli.stack_writing.patch import Patch
from talos_stack.common.documents import DELETE, Document, dig, leaves, means_the_same, nest
from talos_stack.render import merging
from talos_stack.render.merging import HEADER, FieldPath, Outline

_EMPTY: tuple[object, ...] = (None, [], {})
_INTERFACES = ("machine", "network", "interfaces")
_SELECTS_A_CARD = ("interface", "deviceSelector")
# In these fields, an empty value has a meaning.
_MEANT_EMPTY = ("domains", "searchDomains")
_ONLY_DELETES = "The original lacks what the stack would add here."


class Edit(NamedTuple):
    """One field's way from the stack's value to the node's. No two edits of a node overlap."""

    path: FieldPath
    value: Any
    """What is merged in, or None."""
    clears: bool = False
    """Whether the stack's value is deleted first."""

    @property
    def identity(self) -> str:
        # An unquoted 1 is not the text "1".
        return json.dumps(self, sort_keys=True) + str(
            [type(leaf) for _, leaf in leaves(self.value)]
        )

    @property
    def topic(self) -> str:
        kind = merging.kind_of(self.path[0])
        if kind in LINK_KINDS or self.path == _INTERFACES:
            return "links"
        name = kind.removesuffix("Config") if merging.is_title(kind) else self.path[:2][-1]
        words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", name)
        return "firewall" if words[:1] == ["Network"] else "-".join(words).lower()


def edits(theirs: Outline, ours: Outline, fixed: Collection[FieldPath]) -> Iterator[Edit]:
    """`fixed` are the fields that no patch may touch."""

    def below(path: FieldPath, wanted: Any, now: Any) -> Iterator[Edit]:
        is_meant = wanted == [] and path[-1] in _MEANT_EMPTY and now is None
        if path in fixed or (wanted in _EMPTY and now in _EMPTY and not is_meant):
            return
        holds_fixed = any(field[: len(path)] == path for field in fixed)
        is_whole = bool(path) and (
            path[-1] in merging.REPLACED
            or (merging.is_title(path[-1]) and len(path) == 1 and not now)
        )
        if isinstance(wanted, dict) and not is_whole and isinstance(now or {}, dict) and wanted:
            for key in (*wanted, *(key for key in now or () if key not in wanted)):
                yield from below((*path, key), wanted.get(key), dig(now, [key]))
        elif wanted in _EMPTY and holds_fixed and isinstance(now, dict):
            for key, inner in now.items():
                yield from below((*path, key), None, inner)
        elif wanted in _EMPTY and not is_meant:
            yield Edit(path, None, clears=True)
        elif path == _INTERFACES and now is None:
            yield from _interface_edits(wanted)
        elif now is None or not means_the_same(wanted, now):
            yield _replacement(path, wanted, now)

    return below((), theirs, ours)


def _interface_edits(interfaces: list[Document]) -> Iterator[Edit]:
    """Talos merges by the card, so nodes with one card can share all but their addresses."""
    card = {key: value for key, value in interfaces[0].items() if key in _SELECTS_A_CARD}
    if len(interfaces) > 1 or "interface" not in card or len(card) == len(interfaces[0]):
        yield Edit(_INTERFACES, interfaces)
        return
    for key in (key for key in interfaces[0] if key not in card):
        yield Edit(_INTERFACES, [card | {key: interfaces[0][key]}])


def _replacement(path: FieldPath, wanted: Any, now: Any) -> Edit:
    if not isinstance(now, list) or not now or path[-1] in merging.REPLACED:
        return Edit(path, wanted)
    if path[-1] == "admissionControl" and means_the_same(_names(wanted)[: len(now)], _names(now)):
        inner = [list(edits(plugin, ours or {}, ())) for plugin, ours in zip_longest(wanted, now)]
        if not any(edit.clears for changes in inner for edit in changes):
            plugins = zip(_names(wanted), inner, strict=True)
            return Edit(path, [{"name": name} | _merged(each) for name, each in plugins if each])
    # A patch may restate the stack's items, which are then not listed twice.
    return Edit(path, wanted, clears=not means_the_same(wanted[: len(now)], now))


def _names(plugins: list[Document]) -> list[object]:
    return [plugin.get("name") for plugin in plugins]


def _merged(changes: list[Edit]) -> Outline:
    outline: Outline = {}
    for edit in changes:
        outline = merging.merged(outline, nest(edit.path, edit.value))
    return outline


def patches(by_node: Mapping[str, list[Edit]]) -> dict[str, list[Patch]]:
    """Each node's patches. Nodes that share edits share a patch, and the widest come first."""
    holders: dict[str, list[str]] = defaultdict(list)
    known: dict[str, Edit] = {}
    for name, changes in by_node.items():
        for edit in changes:
            holders[identity := edit.identity].append(name)
            known[identity] = edit
    groups: dict[tuple[tuple[str, ...], str], list[Edit]] = defaultdict(list)
    for identity, names in holders.items():
        is_shared = len(names) > 1 or len(by_node) == 1
        groups[tuple(names), known[identity].topic if is_shared else ""].append(known[identity])
    result: dict[str, list[Patch]] = {name: [] for name in by_node}
    for (group, _), changes in sorted(groups.items(), key=lambda item: -len(item[0][0])):
        patch = _patch(changes)
        for name in group:
            result[name].append(patch)
    return result


def _patch(changes: list[Edit]) -> Patch:
    cleared = _merged([Edit(edit.path, DELETE) for edit in changes if edit.clears])
    given = _merged([edit for edit in changes if edit.value is not None])
    topics = list(dict.fromkeys(edit.topic for edit in changes))
    return Patch.of(
        topics[0] if len(topics) == 1 else "own",
        *_documents(cleared),
        *_documents(given),
        comment="" if given else _ONLY_DELETES,
    )


def _documents(outline: Outline) -> Iterator[Document]:
    if main := {key: section for key, section in outline.items() if not merging.is_title(key)}:
        yield main
    for title in filter(merging.is_title, outline):
        header = zip(HEADER, ("v1alpha1", *title.split("/", 1)), strict=False)
        yield dict(header) | outline[title]
