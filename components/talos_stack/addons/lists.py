"""Joins the user's lists with the stack's. Helm alone would keep only the user's."""

from collections.abc import Mapping
from typing import Any

from talos_stack.common.documents import Document, merge

REPLACE = {"$patch": "replace"}
"""A list that holds this item replaces the stack's list instead of joining it."""

# These lists are replaced whole, since their items mean nothing on their own.
_WHOLE_LISTS = ("command", "accessModes")
# An item may have only one key of each pair, so the user's key takes the place of the other.
_RIVAL_KEYS = {"erasureCoded": "replicated", "valueFrom": "value", "value": "valueFrom"}


def with_our_lists(ours: Any, given: Mapping[str, Any]) -> Document:
    """The user's values, where each list also has the items of the stack's list at that path."""
    joined: Document = {}
    for key, value in given.items():
        our_value = ours.get(key) if isinstance(ours, Mapping) else None
        if isinstance(value, Mapping):
            joined[key] = with_our_lists(our_value, value)
        elif not isinstance(value, list):
            joined[key] = value
        elif REPLACE in value or key in _WHOLE_LISTS or not isinstance(our_value, list):
            joined[key] = _without_marks(value)
        else:
            joined[key] = _join(our_value, value)
    return joined


def joined(ours: Mapping[str, Any], given: Mapping[str, Any]) -> Document:
    """The user's values over the stack's, with their lists joined."""
    return merge(ours, with_our_lists(ours, given))


def _join(ours: list[Any], given: list[Any]) -> list[Any]:
    if not given or all(item in given for item in ours) or _is_command_line(ours, given):
        return _without_marks(given)
    items: list[Any] = []
    for our_item in ours:
        matches = [item for item in given if _identity(item) == _identity(our_item)]
        items += [_join_item(our_item, item) for item in matches] or [our_item]
    our_identities = [_identity(item) for item in ours]
    return items + _without_marks([item for item in given if _identity(item) not in our_identities])


def _without_marks(items: list[Any]) -> list[Any]:
    kept = (item for item in items if item != REPLACE)
    return [with_our_lists(None, item) if isinstance(item, Mapping) else item for item in kept]


def _is_command_line(ours: list[Any], given: list[Any]) -> bool:
    """Whether both start with the same subcommand, after which the order of the words matters."""
    is_option = [isinstance(item, str) and item.startswith("-") for item in ours]
    return any(is_option) and not is_option[0] and given[0] == ours[0]


def _identity(item: Any) -> Any:
    if isinstance(item, Mapping):
        return next(((key, item[key]) for key in ("name", "node") if key in item), item)
    # `--port=1` and `--port=2` are the same option.
    return item.partition("=")[0] if isinstance(item, str) else item


def _join_item(ours: Any, given: Any) -> Any:
    if not (isinstance(ours, Mapping) and isinstance(given, Mapping)):
        return given
    return joined(_without_rivals(ours, given), given)


def _without_rivals(ours: Any, given: Any) -> Any:
    if not (isinstance(ours, Mapping) and isinstance(given, Mapping)):
        return ours
    rivals = [_RIVAL_KEYS[key] for key in given if key in _RIVAL_KEYS]
    kept = (key for key in ours if key not in rivals)
    return {key: _without_rivals(ours[key], given.get(key)) for key in kept}
