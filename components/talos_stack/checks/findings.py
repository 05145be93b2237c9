"""A node's configuration as the checks on patches look at it."""

from collections.abc import Iterator
from typing import Any

from talos_stack.common.documents import dig
from talos_stack.render.merging import FieldPath
from talos_stack.render.nodes import NodeRendering
from talos_stack.settings.problems import Problem


def value(rendered: NodeRendering, field: str | FieldPath, default: Any = None) -> Any:
    """A field once every patch has been applied."""
    return dig(rendered.fitting.outline, field, default)


def mapping(rendered: NodeRendering, field: str | FieldPath) -> dict[str, Any]:
    found = value(rendered, field)
    return found if isinstance(found, dict) else {}


def blame(
    rendered: NodeRendering, field: str | FieldPath, what: str, fix: str, warning: bool = False
) -> Iterator[Problem]:
    """The problem, if a patch of the user's has a hand in this field."""
    if where := rendered.fitting.origin(field):
        name = field if isinstance(field, str) else ".".join(field)
        yield Problem(where, name, what, fix, warning)
