"""The one place where YAML text is parsed, so that every reader has the same limits.

PyYAML's own composer has no limits, and refuses an anchor's name that is used again. YAML allows
that, and so do Pulumi, Helm, Talos and Kubernetes. So this builds the nodes itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import ComposerError
from yaml.resolver import BaseResolver, Resolver

from talos_stack.common.errors import StackError

TAG = "tag:yaml.org,2002:"
LARGEST_TEXT = 32_000_000
MOST_VALUES = 1_000_000
MOST_REPEATED = 2_000_000
"""How many characters a text's aliases may add to it."""
DEEPEST = 60
# This is added to each value's size, so that empty values count too.
_OVERHEAD = 8
_TOO_DEEP = "is nested too deeply", "flatten it."
_TOO_LARGE = f"is larger than {LARGEST_TEXT // 1_000_000} MB", "split it."


class OverLimit(yaml.YAMLError, StackError):
    """YAML that would exhaust the memory, the stack or the user's patience."""

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(what, fix)
        self.what, self.fix = what, fix

    def __str__(self) -> str:
        return f"The YAML {self.what}. Fix: {self.fix}"


def read_bytes(file: Path) -> bytes:
    """Refuses a file that is too large before it is in memory."""
    if file.stat().st_size > LARGEST_TEXT:
        raise OverLimit(*_TOO_LARGE)
    return file.read_bytes()


def compose_all(text: str | bytes, resolver: type[BaseResolver] = Resolver) -> Iterator[yaml.Node]:
    """Yields the root of each document. `resolver` tags the scalars that have no quotes."""
    if len(text) > LARGEST_TEXT:
        raise OverLimit(*_TOO_LARGE)
    try:
        yield from _Composer(text, resolver()).documents()
    except yaml.MarkedYAMLError as error:
        # The scanner reads ahead, and has a limit of its own.
        raise OverLimit(*_TOO_DEEP) if "nesting depth" in str(error.problem) else error from None


def scalar_tokens(text: str) -> Iterator[yaml.ScalarToken]:
    """Yields each key and value where it is typed. Aliases are not followed."""
    if len(text) > LARGEST_TEXT:
        raise OverLimit(*_TOO_LARGE)
    tokens = yaml.scan(text, yaml.CSafeLoader)
    return (token for token in tokens if isinstance(token, yaml.ScalarToken))


@dataclass
class _Anchor:
    node: yaml.Node | None = None
    """None until the anchor's value has ended."""
    size: int = 0
    height: int = 0


class _Composer:
    def __init__(self, text: str | bytes, resolver: Any) -> None:
        self._next_event: Any = yaml.CSafeLoader(text).get_event
        self._tag_of = cache(lambda plain: resolver.resolve(yaml.ScalarNode, plain, (True, False)))
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._size = self._repeated = 0

    def documents(self) -> Iterator[yaml.Node]:
        while event := self._next_event():
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._node(self._next_event(), 0)[0]

    def _node(self, event: Any, depth: int) -> tuple[yaml.Node, int]:
        """The node that starts with this event, and how many levels of nesting it holds."""
        self._values += 1
        if self._values > MOST_VALUES:
            raise OverLimit(f"has more than {MOST_VALUES:,} keys and values", "split it.")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        size_before = self._size
        if event.anchor:
            anchor = self._anchors[event.anchor] = _Anchor()
        self._size += _OVERHEAD
        if isinstance(event, yaml.ScalarEvent):
            node, height = self._scalar(event), 0
        else:
            node, height = self._collection(event, depth + 1)
        if event.anchor:
            anchor.node, anchor.size, anchor.height = node, self._size - size_before, height
        return node, height

    def _scalar(self, event: Any) -> yaml.Node:
        self._size += len(event.value)
        tag, style = event.tag, event.style
        if tag in (None, "!"):
            tag = self._tag_of(event.value) if event.implicit[0] else f"{TAG}str"
        elif tag == f"{TAG}str":
            # `!!str 1.10` means "1.10". This way, readers need to look only for quotes.
            style = style or '"'
        return yaml.ScalarNode(tag, event.value, event.start_mark, event.end_mark, style)

    def _collection(self, start: Any, depth: int) -> tuple[yaml.Node, int]:
        if depth > DEEPEST:
            raise OverLimit(*_TOO_DEEP)
        items, height = [], 0
        while not isinstance(event := self._next_event(), yaml.CollectionEndEvent):
            item, item_height = self._node(event, depth)
            items.append(item)
            height = max(height, item_height)
        tag = None if start.tag == "!" else start.tag
        layout: Any = start.start_mark, event.end_mark, start.flow_style
        if isinstance(start, yaml.SequenceStartEvent):
            return yaml.SequenceNode(tag or f"{TAG}seq", items, *layout), height + 1
        pairs = list(zip(items[::2], items[1::2], strict=True))
        return yaml.MappingNode(tag or f"{TAG}map", pairs, *layout), height + 1

    def _alias(self, event: Any, depth: int) -> tuple[yaml.Node, int]:
        if not (anchor := self._anchors.get(event.anchor)):
            # The name is left out, since it may be a password that starts with `*`.
            raise ComposerError(None, None, "found undefined alias", event.start_mark)
        if anchor.node is None:
            what = f"has the alias *{event.anchor} inside its own anchor"
            raise OverLimit(what, "remove the alias.")
        if depth + anchor.height > DEEPEST:
            raise OverLimit(*_TOO_DEEP)
        self._size += anchor.size
        self._repeated += anchor.size
        if self._repeated > MOST_REPEATED:
            raise OverLimit("expands to too many values", "use fewer aliases and less nesting.")
        return anchor.node, anchor.height
