"""Patches field by field, with their values, so that a preview shows what the edit was."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from talos_stack.common.documents import Document
from talos_stack.common.masking import may_hold_secret

_LONGEST_VALUE = 200


class Change(NamedTuple):
    field: str
    before: str | None
    after: str | None


def fields(patches: Iterable[Document]) -> dict[str, str]:
    """The values that the patches set, by dotted path, with secrets masked."""
    by_path: dict[str, list[str]] = {}
    for patch in patches:
        header = {key: patch[key] for key in ("kind", "name", "apiVersion") if key in patch}
        title = "/".join(str(header[key]) for key in ("kind", "name") if key in header)
        body = {key: value for key, value in patch.items() if key not in header}
        for path, value in _leaves(body or "present", title):
            # Talos appends to lists, and replaces other values.
            by_path[path] = [*by_path.get(path, ()), value] if "[]" in path else [value]
    return {path: _shown(path, ", ".join(values)) for path, values in by_path.items()}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping) and value:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _leaves(item, f"{path}[]")
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)


def _shown(path: str, text: str) -> str:
    if re.fullmatch(r"([\w-]+=)?\$\{\w+:[^}]+\}", text):
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:4]
    if may_hold_secret(path, text):
        return f"(secret {digest})"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}... ({digest})"


def changed_fields(
    old: Mapping[str, Iterable[Mapping[str, str]]], new: Mapping[str, Iterable[Mapping[str, str]]]
) -> dict[Change, list[str]]:
    """Each change with the nodes that it reaches. A node has its role's fields, then its own."""
    reached = defaultdict(list)
    for name in (name for name in new if name in old):
        before, after = _merged(old[name]), _merged(new[name])
        for path in sorted(before.keys() | after.keys()):
            if before.get(path) != after.get(path):
                reached[Change(path, before.get(path), after.get(path))].append(name)
    return dict(reached)


def _merged(layers: Iterable[Mapping[str, str]]) -> dict[str, str]:
    merged: dict[str, str] = {}
    for path, value in (entry for layer in layers for entry in layer.items()):
        merged[path] = f"{merged[path]}, {value}" if "[]" in path and path in merged else value
    return merged
