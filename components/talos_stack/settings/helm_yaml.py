"""A values file as `helm -f` reads it: by Go's older YAML parser, and then through JSON."""

import base64
import ctypes
import math
import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from talos_stack.common.documents import Document
from talos_stack.common.yaml_parsing import TAG, compose_all
from talos_stack.settings.problems import Invalid

SWITCHES = {
    spelling: meaning
    for meaning, words in {True: ("y", "yes", "on"), False: ("n", "no", "off")}.items()
    for word in words
    for spelling in (word, word.title(), word.upper())
}
"""The words that Helm reads as booleans and Pulumi reads as text."""

_WORDS: dict[str, Any] = {
    **SWITCHES,
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{
        sign + word: float(f"{sign}inf")
        for sign in ("", "+", "-")
        for word in (".inf", ".Inf", ".INF")
    },
}
_WHOLE = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|0|[1-9][0-9]{0,19})")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TAGGED_TYPES = {
    f"{TAG}bool": (bool,),
    f"{TAG}int": (int,),
    f"{TAG}float": (int, float),
    f"{TAG}null": (type(None),),
}
_UNTAGGED = "?"


class _Resolver(yaml.resolver.BaseResolver):
    """Leaves each plain scalar untagged, so that it can be told from one with an explicit tag."""

    def resolve(self, kind: object, value: object, implicit: object) -> str:
        return _UNTAGGED


class ValuesFile(NamedTuple):
    values: Document
    has_more_documents: bool
    """Helm 3 reads only the first document."""


@lru_cache(maxsize=64)
def parse_values(text: bytes) -> ValuesFile:
    """Raises `Invalid` or a `YAMLError`. The result is shared, so callers must not change it."""
    roots = compose_all(text, _Resolver)
    first = next(roots, None)
    values = None if first is None else _value(first)
    if not isinstance(values, dict | None):
        raise Invalid("is not a mapping", "write each value as `key: value`.")
    try:
        has_more = any(root.value for root in roots)
    except yaml.YAMLError:
        has_more = True
    return ValuesFile(values or {}, has_more)


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return _mapping(node)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    value = _scalar(node)
    if type(value) not in (int, float):
        return value
    # Helm keeps every number as a 64-bit float, and writes a whole one without its fraction.
    number = float(value)
    if not math.isfinite(number):
        raise _refusal(node, f"the number {node.value}, which Helm cannot take,", "quote it.")
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def _mapping(node: yaml.MappingNode) -> Document:
    """The later of two equal keys wins, even where `<<` brings it in."""
    mapping: Document = {}
    for key, value in node.value:
        if key.value != "<<" or key.tag not in (_UNTAGGED, f"{TAG}merge"):
            mapping[_key(key)] = _value(value)
            continue
        for merged in value.value[::-1] if isinstance(value, yaml.SequenceNode) else [value]:
            if not isinstance(merged, yaml.MappingNode):
                raise _refusal(key, "a `<<` that merges no mapping", "give it a mapping's alias.")
            mapping |= _mapping(merged)
    return mapping


def _key(node: yaml.Node) -> str:
    key = _scalar(node) if isinstance(node, yaml.ScalarNode) else None
    if key is None or (isinstance(key, int) and key >= 2**63):
        fix = "put the key in quotes, or the whole value if it starts with `{`."
        raise _refusal(node, "a key that Helm cannot take", fix)
    if isinstance(key, float):
        return _float_key(key)
    return str(key).lower() if isinstance(key, bool) else str(key)


def _float_key(key: float) -> str:
    """The shortest text that Go reads as the same 32-bit float."""
    rounded = ctypes.c_float(key).value
    if not math.isfinite(rounded):
        return str(rounded).replace("inf", ".inf").replace("nan", ".nan")
    texts = (f"{rounded:.{digits}e}" for digits in range(9))
    text = next(text for text in texts if ctypes.c_float(float(text)).value == rounded)
    return f"{Decimal(text):f}" if -4 <= int(text.partition("e")[2]) < 6 else text


def _scalar(node: yaml.Node) -> Any:
    if node.tag == f"{TAG}binary":
        with suppress(ValueError):
            encoded = node.value.replace("\n", "")
            return base64.b64decode(encoded, validate=True).decode(errors="replace")
    elif node.tag == _UNTAGGED:
        return _plain_scalar(node.value)
    elif node.tag not in _TAGGED_TYPES:
        return node.value
    elif type(value := _plain_scalar(node.value)) in _TAGGED_TYPES[node.tag]:
        return value
    raise _refusal(node, "a value that does not fit its tag", "remove the tag.")


def _plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    # After a leading dot, Go allows an underscore only between digits.
    is_fraction = text[0] == "." and not re.search(r"(?<!\d)_|_(?!\d)", text)
    if text[0] not in "+-0123456789" and not is_fraction:
        return text
    digits = text.replace("_", "")
    if _WHOLE.fullmatch(digits):
        whole = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(2**63) <= whole < (2**63 if digits[0] == "+" else 2**64):
            return whole
    if _DECIMAL.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def _refusal(node: yaml.Node, what: str, fix: str) -> Invalid:
    return Invalid(f"has {what} at line {node.start_mark.line + 1}", fix)
