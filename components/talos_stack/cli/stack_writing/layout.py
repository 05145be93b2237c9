"""Writing YAML as a person would: short collections on one line, and long text as a block."""

import json
import re
from collections.abc import Iterator
from typing import Any

from talos_stack.common.documents import Plain

_WIDTH = 100
_NEEDS_NO_QUOTES = re.compile(
    r"-?[A-Za-z/$][\w./+=$-]*(:[\w./+=-]+)*|\d+(\.\d+){3}(/\d+)?", re.ASCII
)
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
# Keys whose values are easier to read and to extend with an item on each line.
_SPREAD = {"config", "machine", "cluster", "nodes", "patches"}


def yaml_text(*documents: dict[str, Any]) -> str:
    return "---\n".join(
        "".join(f"{line}\n" for line in _lines(document, 0)) for document in documents
    )


def _lines(collection: dict[str, Any] | list[Any], indent: int) -> Iterator[str]:
    margin = " " * indent
    if isinstance(collection, dict):
        for key, value in collection.items():
            spread = key in _SPREAD or key.startswith("talos-stack:")
            yield from _entry(f"{margin}{_scalar(key)}:", value, indent, spread)
        return
    for item in collection:
        first, *rest = _entry(f"{margin}-", item, indent, spread=False)
        if first == f"{margin}-":
            first = f"{first} {rest.pop(0).lstrip()}"
        yield from (first, *rest)


def _entry(head: str, value: Any, indent: int, spread: bool) -> Iterator[str]:
    if _suits_a_block(value):
        yield f"{head} |" + ("" if value.endswith("\n") else "-")
        for line in value.removesuffix("\n").split("\n"):
            yield " " * (indent + 2) + line if line else ""
    elif not value or not isinstance(value, dict | list):
        yield f"{head} {_flow(value)}"
    elif not spread and _depth(value) <= 2 and len(line := f"{head} {_flow(value)}") <= _WIDTH:
        yield line
    else:
        yield head
        yield from _lines(value, indent + 2)


def _suits_a_block(value: Any) -> bool:
    if not isinstance(value, str) or "\n" not in value or value.endswith("\n\n"):
        return False
    return not value[0].isspace() and not re.search("[\0-\b\v-\x1f\x7f-\x9f\u2028\u2029]", value)


def _depth(value: Any) -> int:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return 1 + max(map(_depth, inner), default=0)
    return 2 if _suits_a_block(value) else 0


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{_scalar(key)}: {_flow(inner)}" for key, inner in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return _scalar(value)


def _scalar(value: Any) -> str:
    if isinstance(value, Plain) and re.fullmatch(r"[\w.+-]*\w", value):
        return value
    is_text = isinstance(value, str) and value.lower() not in _KEYWORDS
    if is_text and _NEEDS_NO_QUOTES.fullmatch(value):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
