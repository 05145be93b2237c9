"""What all readers of the user's YAML share: origins, merge keys and error messages."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from talos_stack.common.yaml_parsing import TAG, OverLimit
from talos_stack.settings.problems import Invalid


class Typed:
    """Marks a patch or a path of the stack file with the YAML that it was read from."""

    node: yaml.Node
    file: Path


class TypedMapping(Typed, dict[str, Any]):
    pass


class TypedText(Typed, str):
    pass


def unreadable(error: Exception, first_line: int = 1) -> Invalid:
    """Explains why YAML could not be read. It never quotes the line, which may hold a secret."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        line, cause = first_line + error.problem_mark.line, " ".join(str(error.problem).split())
        fix = "use no tab or no-break space, and quote values that hold `: ` or start with * or @."
        return Invalid(f"is not valid YAML at line {line}: {cause}", fix)
    if isinstance(error, OverLimit):
        return Invalid(error.what, error.fix)
    if isinstance(error, OSError):
        return Invalid(f"cannot be read: {error.strerror}", "check its permissions.")
    return (
        error if isinstance(error, Invalid) else Invalid("is not UTF-8 text", "save it as UTF-8.")
    )


def pairs(node: yaml.MappingNode, first_line: int = 1) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """Yields each key with its value. Keys merged by `<<` come first, so that the others win."""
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
