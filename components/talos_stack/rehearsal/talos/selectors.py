"""Talos's ways to pick a device: patterns, sizes, and the CEL of a link alias or a volume."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from talos_stack.rehearsal.steps import Refusal

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda item, items: item in items,
}
_SIGNS = dict(
    zip((ast.GtE, ast.LtE, ast.Gt, ast.Lt, ast.Eq, ast.NotEq, ast.In), COMPARISONS, strict=True)
)
_SIZE = re.compile(r"(>=|<=|>|<|==)?\s*([\d.,]+)\s*(?:([kmgtpe])(i?))?b?", re.IGNORECASE)
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|&&|\|\||!=?|\w+|\s+""")
# Python's `~` binds as tightly as CEL's `!`, which its `not` does not.
_IN_PYTHON = {"&&": " and ", "||": " or ", "!": "~", "true": "True", "false": "False"}
_AS_PATTERN = {"startsWith": "{}*", "endsWith": "*{}", "contains": "*{}*"}


def glob(pattern: str, text: str) -> bool:
    """Only `*` is special."""
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.DOTALL))


def size_condition(text: object) -> tuple[str, int]:
    """The comparison and the bytes of `<= 1,024 GiB`, as Go's humanize reads it."""
    if not (match := _SIZE.fullmatch(str(text).strip())):
        raise Refusal(f"failed to parse disk size {text}", "INVALID_ARGUMENT")
    power = "kmgtpe".index(match[3].lower()) + 1 if match[3] else 0
    unit = (1024 if match[4] else 1000) ** power
    return match[1] or "==", int(float(match[2].replace(",", "")) * unit)


class LinkSelector:
    """A CEL expression over `link`. It is parsed as Python, and walked but never executed."""

    def __init__(self, text: object) -> None:
        self._text = str(text)
        try:
            self._tree = ast.parse(_TOKEN.sub(_translate, self._text).strip(), mode="eval").body
        except SyntaxError:
            raise self._unsupported() from None

    def matches(self, link: Mapping[str, Any]) -> bool:
        return bool(self._value(self._tree, link))

    def wishes(self) -> dict[str, Any]:
        """The field values that the selector requires of a link. Text may hold `*`."""
        return _wishes(self._tree)

    def _value(self, node: ast.expr, link: Mapping[str, Any]) -> Any:
        if field := _field(node):
            return link.get(field, "")
        match node:
            case ast.Constant(value):
                return value
            case ast.List(items):
                return [self._value(item, link) for item in items]
            case ast.UnaryOp(ast.Invert(), inner):
                return not self._value(inner, link)
            case ast.BoolOp(joint, terms):
                combine = all if isinstance(joint, ast.And) else any
                return combine(self._value(term, link) for term in terms)
            case ast.Compare(left, [sign], [right]) if type(sign) in _SIGNS:
                sides = self._value(left, link), self._value(right, link)
                if isinstance(sides[1], int):
                    sides = sides[0] or 0, sides[1]
                return COMPARISONS[_SIGNS[type(sign)]](*sides)
            case ast.Call(ast.Name("glob"), [pattern, text]):
                return glob(self._value(pattern, link), self._value(text, link))
            case ast.Call(ast.Attribute(text, "matches"), [ast.Constant(str(pattern))]):
                return bool(re.search(pattern, self._value(text, link)))
            case ast.Call(ast.Attribute(text, name), [ast.Constant(part)]) if name in _AS_PATTERN:
                return glob(_AS_PATTERN[name].format(part), self._value(text, link))
        raise self._unsupported()

    def _unsupported(self) -> Refusal:
        return Refusal(f"the lab cannot evaluate the link selector `{self._text}`", "UNIMPLEMENTED")


class DiskSelector(LinkSelector):
    """A CEL expression over `disk` and `system_disk`."""

    def _value(self, node: ast.expr, link: Mapping[str, Any]) -> Any:
        match node:
            case ast.Attribute(ast.Name("disk"), name) | ast.Name("system_disk" as name):
                return link.get(name, "")
        return super()._value(node, link)


def _translate(token: re.Match[str]) -> str:
    if token[0].isspace():
        return " "
    return _IN_PYTHON.get(token[0]) or re.sub(r"^(\d+)u$", r"\1", token[0])


def _field(node: ast.expr) -> str | None:
    match node:
        case ast.Call(ast.Name("mac"), [inner]):
            return _field(inner)
        case ast.Attribute(ast.Name("link"), name):
            return name
    return None


def _wishes(node: ast.expr) -> dict[str, Any]:
    wished: Any
    match node:
        case ast.BoolOp(ast.And(), terms):
            return {key: value for term in terms for key, value in _wishes(term).items()}
        case ast.BoolOp(ast.Or(), [first, *_]):
            return _wishes(first)
        case ast.Compare(subject, [ast.Gt()], [ast.Constant(int(number))]):
            wished = number + 1
        case (
            ast.Compare(subject, [ast.Eq() | ast.GtE()], [ast.Constant(wished)])
            | ast.Compare(ast.Constant(wished), [ast.Eq()], [subject])
            | ast.Compare(subject, [ast.In()], [ast.List([ast.Constant(wished), *_])])
            | ast.Call(ast.Name("glob"), [ast.Constant(wished), subject])
        ):
            pass
        case ast.Call(ast.Attribute(subject, "matches"), [ast.Constant(str(pattern))]):
            wished = re.sub(r"\.[*+]", "*", f"{pattern}.*").strip("^").replace("$*", "")
        case ast.Call(ast.Attribute(subject, name), [ast.Constant(part)]) if name in _AS_PATTERN:
            wished = _AS_PATTERN[name].format(part)
        case _:
            return {}
    return {field: wished} if (field := _field(subject)) else {}
