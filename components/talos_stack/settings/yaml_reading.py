"""What all readers of the user's YAML share: size limits, merge keys and error messages."""

from collections.abc import Iterator

import yaml

from talos_stack.settings.problems import Invalid

TAG = "tag:yaml.org,2002:"
_DEEPEST = 60
_TOO_DEEP = "is nested too deeply", "flatten it."


def unreadable(error: Exception, first_line: int = 1) -> Invalid:
    """Explains why YAML could not be read. It never quotes the line, which may hold a secret."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        line, cause = first_line + error.problem_mark.line, " ".join(str(error.problem).split())
        fix = "use no tab or no-break space, and quote values that hold `: ` or start with * or @."
        return Invalid(f"is not valid YAML at line {line}: {cause}", fix)
    if isinstance(error, OSError):
        return Invalid(f"cannot be read: {error.strerror}", "check its permissions.")
    return (
        error if isinstance(error, Invalid) else Invalid("is not UTF-8 text", "save it as UTF-8.")
    )


def pairs(node: yaml.MappingNode, first_line: int = 1) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """Yields each key with its value. Those that `<<` merges in come first, so that others win."""
    seen = set()
    for key, value in sorted(node.value, key=lambda pair: pair[0].tag != f"{TAG}merge"):
        line = first_line + key.start_mark.line
        if not isinstance(key, yaml.ScalarNode):
            fix = "put values that start with `{` or `[` in quotes."
            raise Invalid(f"has a key at line {line} that is not text", fix)
        if key.value in seen:
            raise Invalid(f"gives `{key.value}` a second time at line {line}", "keep one.")
        seen.add(key.value)
        if key.tag != f"{TAG}merge":
            yield key, value
            continue
        for merged in value.value[::-1] if isinstance(value, yaml.SequenceNode) else [value]:
            if not isinstance(merged, yaml.MappingNode):
                raise Invalid(f"merges no mapping at line {line}", "give `<<` a mapping's alias.")
            yield from pairs(merged, first_line)


def check_limits(text: str | bytes, most: int) -> None:
    """Refuses YAML that would exhaust the memory or the stack, before anything is built from it.

    `most` is the size in characters that the text may have once its aliases are expanded.
    """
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
                raise Invalid(f"has the alias *{anchor} inside its own anchor", "remove the alias.")
            added, depth = sizes.get(anchor or "", (0, 0))
            anchor, size = None, size + added
        if anchor:
            sizes[anchor] = size - start, depth
        if unfinished:
            unfinished[-1][2][0] = max(unfinished[-1][2][0], depth)
        if len(unfinished) + depth > _DEEPEST:
            raise Invalid(*_TOO_DEEP)
        if size > most:
            raise Invalid("expands to too many values", "use fewer aliases and less nesting.")


def _events(text: str | bytes) -> Iterator[yaml.Event]:
    try:
        yield from yaml.parse(text, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        # The scanner reads ahead, and has a limit of its own.
        raise Invalid(*_TOO_DEEP) if "nesting depth" in str(error.problem) else error from None
