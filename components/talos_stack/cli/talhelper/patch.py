"""One Talos patch on its way into the stack, and whether two patches may change places."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from talos_stack.cli.talhelper.layout import yaml_text
from talos_stack.common.documents import Document, dig

# Lists that mean the same in any order.
_UNORDERED = {"certSANs", "extraHostEntries", "extraMounts", "files", "modules"}


@dataclass(frozen=True)
class Patch:
    text: str
    name: str = field(compare=False)
    """What its file is called, should it need one."""
    documents: Sequence[Document] = field(compare=False)
    file: Path | None = field(default=None, compare=False)
    """The user's file that it came from."""

    @classmethod
    def of(cls, name: str, *documents: Document, comment: str = "") -> Self:
        return cls((f"# {comment}\n" if comment else "") + yaml_text(*documents), name, documents)

    def get(self, path: str | Sequence[str], kind: str | None = None) -> Any:
        values = (dig(one, path) for one in self.documents if one.get("kind") == kind)
        return next((value for value in values if value is not None), None)

    def without(self, path: Sequence[str], kind: str | None = None) -> Self:
        if self.get(path, kind) is None:
            return self
        documents = copy.deepcopy(self.documents)
        for document in documents:
            if document.get("kind") == kind and dig(document, path) is not None:
                _remove(document, path)
        kept = [one for one in documents if one.keys() - {"apiVersion", "kind"}]
        return replace(self, text=yaml_text(*kept), documents=kept)

    def commutes_with(self, other: "Patch") -> bool:
        return all(
            _commute(ours, theirs, "")
            for ours in self.documents
            for theirs in other.documents
            if all(ours.get(key) == theirs.get(key) for key in ("kind", "name"))
        )


def _remove(mapping: Document, path: Sequence[str]) -> None:
    first, *rest = path
    if rest:
        _remove(mapping[first], rest)
    if not rest or not mapping[first]:
        del mapping[first]


def _commute(one: Any, other: Any, key: str) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        if "$patch" in one or "$patch" in other or key == "auditPolicy":
            return one == other
        return all(_commute(one[name], other[name], name) for name in one.keys() & other.keys())
    if isinstance(one, list) and isinstance(other, list) and key in _UNORDERED:
        return not _paths(one) & _paths(other)
    return bool(one == other)


def _paths(items: list[Any]) -> set[str]:
    return {str(path) for item in items if (path := dig(item, "path") or dig(item, "destination"))}
