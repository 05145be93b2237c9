"""The part of Go's templates that talhelper projects commonly use: fields, pipes and `if`."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

_ACTION = re.compile(r"(?:\s*\{\{-\s|\{\{)((?:\"[^\"]*\"|`[^`]*`|[^\"`])*?)(?:\s-\}\}\s*|\}\})")
_WORD = re.compile(r'"(?:\\.|[^"\\])*"|`[^`]*`|\||[^\s|]+')
# As in Go, the value from a pipe is the last argument.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "contains": lambda part, text: part in text,
    "default": lambda default, value: value or default,
    "eq": lambda left, right: left == right,
    "first": lambda items: items[0],
    "hasPrefix": lambda prefix, text: text.startswith(prefix),
    "hasSuffix": lambda suffix, text: text.endswith(suffix),
    "index": lambda items, position: items[position],
    "join": lambda separator, items: separator.join(items),
    "last": lambda items: items[-1],
    "lower": str.lower,
    "ne": lambda left, right: left != right,
    "not": lambda value: not value,
    "quote": lambda value: json.dumps(_text(value), ensure_ascii=False),
    "replace": lambda old, new, text: text.replace(old, new),
    "splitList": lambda separator, text: text.split(separator),
    "trim": str.strip,
    "trimPrefix": lambda prefix, text: text.removeprefix(prefix),
    "trimSuffix": lambda suffix, text: text.removesuffix(suffix),
    "trunc": lambda length, text: text[:length] if length >= 0 else text[length:],
    "upper": str.upper,
}


class Unsupported(Exception):
    """Holds the action that cannot be evaluated."""


def render(template: str, fields: Mapping[str, Any]) -> str:
    written, conditions = [], list[bool]()
    for position, part in enumerate(_ACTION.split(template)):
        action = part.strip()
        if position % 2 == 0:
            written += [part] if all(conditions) else []
        elif action.startswith("if "):
            conditions.append(bool(_evaluate(action.removeprefix("if "), fields)))
        elif action == "else" and conditions:
            conditions[-1] = not conditions[-1]
        elif action == "end" and conditions:
            conditions.pop()
        elif not action.startswith("/*"):
            value = _text(_evaluate(action, fields))
            written += [value] if all(conditions) else []
    return "".join(written)


def _evaluate(pipeline: str, fields: Mapping[str, Any]) -> Any:
    command: list[str] = []
    piped: list[Any] = []
    try:
        for word in [*_WORD.findall(pipeline), "|"]:
            if word != "|":
                command.append(word)
                continue
            if function := _FUNCTIONS.get(command[0]):
                piped = [
                    function(*(_operand(argument, fields) for argument in command[1:]), *piped)
                ]
            else:
                (only,) = command
                piped = [_operand(only, fields)]
            command = []
    except (LookupError, ValueError, TypeError, AttributeError):
        raise Unsupported(f"{{{{ {pipeline} }}}}") from None
    return piped[0]


def _operand(word: str, fields: Mapping[str, Any]) -> Any:
    if word.startswith("."):
        return fields[word]
    return word.strip("`") if word.startswith("`") else json.loads(word)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{' '.join(map(_text, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
