"""A node's configuration as the checks on patches look at it."""

from collections.abc import Iterator
from typing import Any

from talos_stack.common.documents import dig
from talos_stack.render.merging import FieldPath
from talos_stack.render.nodes import NodeRendering
from talos_stack.settings.problems import Problem


def value(rendered: NodeRendering, field: str | FieldPath, default: Any = None) -> Any:
    """A field's value after every patch has been applied."""
    return dig(rendered.fitting.outline, field, default)


def mapping(rendered: NodeRendering, field: str | FieldPath) -> dict[str, Any]:
    field_value = value(rendered, field)
    return field_value if isinstance(field_value, dict) else {}


def blame(
    rendered: NodeRendering, field: str | FieldPath, what: str, fix: str, warning: bool = False
) -> Iterator[Problem]:
    """Yields the problem if one of the user's patches sets or deletes this field."""
    if where := rendered.fitting.origin(field):
        name = field if isinstance(field, str) else ".".join(field)
        yield Problem(where, name, what, fix, warning)
