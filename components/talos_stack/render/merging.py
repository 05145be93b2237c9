"""A model of how Talos merges patches, close enough to reason about them with no `talosctl`.

It also tells `templates` where each node's own values go.

An *outline* is a whole configuration as one tree. The main document's sections stand at its top,
and beside them each other document under its title: `ResolverConfig`, or `LinkConfig/eth0`.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from talos_stack.common.documents import DELETE, Document, dig, means_the_same, nest

Outline = dict[str, Any]
FieldPath = tuple[str, ...]

HEADER = ("apiVersion", "kind", "name")
# Talos appends to a list and merges a mapping, except in these fields.
REPLACED = ("auditPolicy", "podSubnets", "serviceSubnets", "ingress", "ports")
_ITEM_KEYS = {"admissionControl": "name", "interfaces": "interface", "configFiles": "mountPath"}


class Deletion(NamedTuple):
    path: FieldPath
    item: Document | None = None
    """For an item of the list at that path: the key and the value by which Talos finds it."""

    def finds_something_in(self, outline: Outline) -> bool:
        target = dig(outline, self.path)
        return any(map(self._matches, mappings_of(target))) if self.item else target is not None

    def applied_to(self, outline: Outline) -> Outline:
        key, *rest = self.path
        if rest:
            return outline | {key: self._replace(path=tuple(rest)).applied_to(outline[key])}
        if self.item:
            return outline | {key: [item for item in outline[key] if not self._matches(item)]}
        return {other: value for other, value in outline.items() if other != key}

    def as_patch(self, outline: Outline) -> Document:
        mark = [self.item | DELETE] if self.item else DELETE
        if not is_title(self.path[0]):
            return dict(nest(self.path, mark))
        document = outline[self.path[0]]
        header = {key: document[key] for key in HEADER if key in document}
        return {**header, **nest(self.path[1:], mark)}

    def _matches(self, candidate: Any) -> bool:
        return all(
            means_the_same(dig(candidate, [key]), value) for key, value in (self.item or {}).items()
        )


def is_title(key: str) -> bool:
    return key[:1].isupper()


def kind_of(title: str) -> str:
    return title.partition("/")[0]


def outline_of(document: Document) -> Outline:
    if "kind" not in document:
        return document
    return {"/".join(filter(None, (document["kind"], document.get("name")))): document}


def outline_of_all(documents: Iterable[Document]) -> Outline:
    return {key: value for document in documents for key, value in outline_of(document).items()}


def document_of(outline: Outline) -> Document:
    """The one document that the outline holds."""
    return dict(next((value for key, value in outline.items() if is_title(key)), outline))


def documents_of(outline: Outline, *kinds: str) -> dict[str, Document]:
    return {title: document for title, document in outline.items() if kind_of(title) in kinds}


def mappings_of(items: Any) -> list[Document]:
    """The mappings in what ought to be a list of them."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def deletions_in(tree: Any, path: FieldPath = ()) -> Iterator[Deletion]:
    if _is_deletion(tree):
        yield Deletion(path)
    elif isinstance(tree, dict):
        for key, value in tree.items():
            yield from deletions_in(value, (*path, key))
    for item in filter(_is_deletion, mappings_of(tree)):
        if named := [(key, value) for key, value in item.items() if key != "$patch"]:
            yield Deletion(path, dict(named[:1]))


def without_deletions(tree: Any) -> Any:
    """Returns None if nothing is left. Malformed deletions stay, so that Talos refuses them."""
    if _is_deletion(tree):
        return None
    if isinstance(tree, list) and tree:
        return [item for item in tree if not _is_deletion(item) or len(item) == 1] or None
    if not isinstance(tree, dict) or not tree:
        return tree
    kept = {
        key: rest
        for key, value in tree.items()
        if (rest := without_deletions(value)) is not None or value is None
    }
    is_bare_header = "kind" in kept and kept.keys() <= set(HEADER) and len(kept) < len(tree)
    return None if is_bare_header or not kept else kept


def _is_deletion(value: Any) -> bool:
    return isinstance(value, dict) and value.get("$patch") == "delete"


def merged(left: Any, right: Any, field: str = "") -> Any:
    if right is None or field in REPLACED:
        return left if right is None else right
    if isinstance(left, dict) and isinstance(right, dict):
        if field == "extraArgs":
            return left | right
        return left | {key: merged(left.get(key), value, key) for key, value in right.items()}
    if not (isinstance(left, list) and isinstance(right, list)):
        return right
    items = list(left)
    for item in right:
        if (index := position_of(item, items, field)) is None:
            items.append(item)
        else:
            items[index] = merged(items[index], item)
    return items


def position_of(item: Any, items: list[Any], field: str) -> int | None:
    """The index of the item that Talos would merge this one into, if it matches items by key."""
    key = [_ITEM_KEYS.get(field, "")]
    if (name := dig(item, key)) is None:
        return None
    return next((index for index, other in enumerate(items) if dig(other, key) == name), None)


def patched(outline: Outline, patches: Iterable[Document]) -> Outline:
    for tree in map(outline_of, patches):
        for deletion in deletions_in(tree):
            if deletion.finds_something_in(outline):
                outline = deletion.applied_to(outline)
        outline = merged(outline, without_deletions(tree))
    return outline
