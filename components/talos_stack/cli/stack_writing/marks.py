"""Marks that stand for secrets in a text, until it is written with `${secret:NAME}` for each."""

import json
import re
from collections.abc import Iterator
from itertools import count

from talos_stack.cli.stack_writing.reading import scalars_in
from talos_stack.settings.named_secrets import SECRET_NAME

# Marks use Unicode's private-use characters, which YAML allows anywhere and no real file holds.
MARK = re.compile("\ue000([\\w-]+)\ue001")


def mark(name: str) -> str:
    return f"\ue000{name}\ue001"


def names_like(wanted: str, prefix: str) -> Iterator[str]:
    """Valid names for a secret, the best first. `prefix` mends one that starts badly."""
    stem = re.sub(r"[^\w-]+", "-", wanted, flags=re.ASCII)[-56:]
    stem = stem if re.fullmatch(SECRET_NAME, stem) else prefix + stem
    yield stem
    yield from (f"{stem}{number}" for number in count(2))


def is_secret(value: object) -> bool:
    return isinstance(value, str) and bool(MARK.search(value))


def names_in(text: str) -> list[str]:
    return MARK.findall(text)


def with_references(patch: str) -> str:
    """A patch's text with `${secret:NAME}` for each mark."""
    patch = patch.replace("${secret:", "$${secret:")
    for start, end, is_plain in reversed(list(scalars_in(patch, "a patch"))):
        # The braces of a reference would end a value inside `[...]` or `{...}`.
        if is_plain and is_secret(value := patch[start:end]):
            quoted = json.dumps(" ".join(value.split()), ensure_ascii=False)
            patch = patch[:start] + quoted + patch[end:]
    return MARK.sub(r"${secret:\1}", patch)
