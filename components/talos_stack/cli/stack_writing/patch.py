"""An imported Talos patch, and whether two patches can be applied in either order."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from talos_stack.cli.stack_writing.layout import yaml_text
from talos_stack.common.documents import Document, dig

# Lists that mean the same in any order.
_UNORDERED = {"certSANs", "extraHostEntries", "extraMounts", "files", "modules"}


@dataclass(frozen=True)
class Patch:
    text: str
    name: str = field(compare=False)
    """The name of the patch's file, if it needs one."""
    documents: Sequence[Document] = field(compare=False)
    file: Path | None = field(default=None, compare=False)
    """The user's file that the patch came from."""

    @classmethod
    def of(cls, name: str, *documents: Document, comment: str = "") -> Self:
        return cls((f"# {comment}\n" if comment else "") + yaml_text(*documents), name, documents)

    def get(self, path: str | Sequence[str], kind: str | None = None) -> Any:
        values = (
            dig(document, path) for document in self.documents if document.get("kind") == kind
        )
        return next((value for value in values if value is not None), None)

    def without(self, path: Sequence[str], kind: str | None = None) -> Self:
        if self.get(path, kind) is None:
            return self
        documents = copy.deepcopy(self.documents)
        for document in documents:
            if document.get("kind") == kind and dig(document, path) is not None:
                _remove(document, path)
        kept = [document for document in documents if document.keys() - {"apiVersion", "kind"}]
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


def _commute(left: Any, right: Any, key: str) -> bool:
    if isinstance(left, dict) and isinstance(right, dict):
        if "$patch" in left or "$patch" in right or key == "auditPolicy":
            return left == right
        return all(_commute(left[name], right[name], name) for name in left.keys() & right.keys())
    if isinstance(left, list) and isinstance(right, list) and key in _UNORDERED:
        return not _paths(left) & _paths(right)
    return bool(left == right)


def _paths(items: list[Any]) -> set[str]:
    return {str(path) for item in items if (path := dig(item, "path") or dig(item, "destination"))}
