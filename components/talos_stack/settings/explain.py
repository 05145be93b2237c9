"""Pydantic's errors, put into the words of a stack file."""

from collections.abc import Iterator, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from talos_stack.settings.base import Settings
from talos_stack.settings.problems import NO_VALUE, Invalid, Problem, nearest, suggest

Location = Sequence[int | str]

_MAPPING = ("must be a mapping", "write its keys indented below it, as `key: value`.")
_WHOLE_NUMBER = ("must be a whole number", "write digits only.")
_SWITCH = ("must be true or false", "write `true` or `false`.")
_WORDING = {
    "bool_parsing": _SWITCH,
    "bool_type": _SWITCH,
    "dict_type": _MAPPING,
    "greater_than_equal": ("is too small", "use {ge} or more."),
    "int_from_float": _WHOLE_NUMBER,
    "int_parsing": _WHOLE_NUMBER,
    "int_type": _WHOLE_NUMBER,
    "less_than_equal": ("is too large", "use {le} or less."),
    "model_type": _MAPPING,
    "too_short": ("is empty", "list at least one."),
}


# Users may expect these keys, since other tools have them.
_EXPECTED = {
    "enabled": "remove it. Naming an add-on turns it on, and `NAME: false` turns it off.",
    "proxied": "remove it. Only the records of addons.cloudflareTunnel are proxied.",
}


def explain(model: type[Settings], failure: ValidationError) -> Iterator[Problem]:
    errors = failure.errors(include_url=False)
    misspelt = {
        (*error["loc"][:-1], nearest(str(error["loc"][-1]), _keys_beside(model, error["loc"])))
        for error in errors
        if error["type"] == "extra_forbidden"
    }
    for error in errors:
        if error["type"] == "missing" and error["loc"] in misspelt:
            continue
        # A list is also "empty" when its only item was invalid.
        if error["type"] != "too_short" or not error["input"]:
            yield _problem(model, error)


def _problem(model: type[Settings], error: ErrorDetails) -> Problem:
    location, value, context = error["loc"], error["input"], error.get("ctx", {})
    key = dotted(location)
    if isinstance(invalid := context.get("error"), Invalid):
        return Problem(key, value, invalid.what, invalid.fix)
    if error["type"] == "extra_forbidden":
        name = str(location[-1])
        fix = _EXPECTED.get(name) or suggest(name, _keys_beside(model, location))
        return Problem(key, value, "is not a setting", fix)
    if error["type"] == "missing":
        return Problem(key, NO_VALUE, "is missing", _how_to_add(model, location))
    if error["type"] == "literal_error":
        fix = suggest(str(value), map(str, get_args(_type_at(model, location))))
        return Problem(key, value, "is not one of the choices", fix)
    what, fix = _WORDING.get(error["type"], ("is invalid", error["msg"] + "."))
    return Problem(key, value, what, fix.format(**context))


def dotted(location: Location) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return "".join(parts).removeprefix(".").removesuffix(".[key]")


def _how_to_add(model: type[Settings], location: Location) -> str:
    owner = _type_at(model, location[:-1])
    name = owner.fields_by_key()[location[-1]]
    field, meaning = owner.model_fields[name], owner.meanings().get(name, "")
    examples = field.examples or (
        get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    )
    if examples:
        return f"add it, as in `{location[-1]}: {examples[0]}`. {meaning}".strip()
    return f"add it. {meaning}".strip()


def _keys_beside(model: type[Settings], location: Location) -> list[str]:
    return list(_type_at(model, location[:-1]).fields_by_key())


def _type_at(model: type[Settings], location: Location) -> Any:
    if location and location[-1] == "[key]":
        return bare(get_args(_type_at(model, location[:-2]))[0])
    current: Any = model
    for part in location:
        if get_origin(current) is dict:
            current = get_args(current)[1]
        elif get_origin(current) is tuple:
            current = get_args(current)[0]
        else:
            current = current.model_fields[current.fields_by_key().get(part, part)].annotation
        current = bare(current)
    return current


def bare(annotation: Any) -> Any:
    """The type inside `Annotated` and `| None`."""
    while get_origin(annotation) in (Annotated, Union, UnionType):
        annotation = next(member for member in get_args(annotation) if member is not NoneType)
    return annotation
