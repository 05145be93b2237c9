"""Refuses YAML that would exhaust the memory or the stack, before anything is built from it."""

from collections.abc import Iterator

import yaml

from talos_stack.settings.problems import Invalid

_DEEPEST = 60


class Refused(Invalid):
    """The text is YAML, but it cannot be read safely."""


def check_limits(text: str | bytes, most: int) -> None:
    """`most` is the size in characters that the text may have once its aliases are expanded."""
    sizes: dict[str, tuple[int, int]] = {}
    """Each finished anchor, with the size and the depth of its value."""
    size = 0
    # Each collection that has begun: its anchor, the size before it, and the depth inside it.
    unfinished: list[tuple[str | None, int, list[int]]] = []
    for event in _events(text):
        anchor, start, depth = getattr(event, "anchor", None), size, 0
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((anchor, size, [0]))
            sizes.pop(anchor or "", None)
            anchor, size = None, size + 8
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, inner = unfinished.pop()
            depth = inner[0] + 1
        elif isinstance(event, yaml.ScalarEvent):
            size += len(event.value) + 8
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == other for other, *_ in unfinished):
                raise Refused(f"has the alias *{anchor} inside its own anchor", "remove the alias.")
            added, depth = sizes.get(anchor or "", (0, 0))
            anchor, size = None, size + added
        if anchor:
            sizes[anchor] = size - start, depth
        if unfinished:
            unfinished[-1][2][0] = max(unfinished[-1][2][0], depth)
        if len(unfinished) + depth > _DEEPEST:
            raise _too_deep()
        if size > most:
            raise Refused("expands to too many values", "use fewer aliases and less nesting.")


def _events(text: str | bytes) -> Iterator[yaml.Event]:
    try:
        yield from yaml.parse(text, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        # The scanner reads ahead, and has a limit of its own.
        raise _too_deep() if "nesting depth" in str(error.problem) else error from None


def _too_deep() -> Refused:
    return Refused("is nested too deeply", "flatten it.")
