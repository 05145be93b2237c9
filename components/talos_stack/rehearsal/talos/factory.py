"""The Image Factory, as far as schematics go."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import yaml

from talos_stack.common.documents import Document, dig, load_all
from talos_stack.rehearsal.network.web import Answer, Request
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.settings.stack import StackSettings

URL = "https://factory.talos.dev"

# The factory's fields, in its order. An empty field is omitted unless it is marked `!`.
_SCHEMATIC = {
    "overlay": {"image!": str, "name!": str, "options": dict},
    "customization!": {
        "embeddedMachineConfiguration": str,
        "extraKernelArgs": [str],
        "meta": [{"key!": int, "value!": str}],
        "systemExtensions": {"officialExtensions": [str]},
        "bootloader": str,
        "secureboot": {"enrollKeys": str, "includeWellKnownCertificates": bool},
        "diskImage": {"sectorSize": int},
    },
}
# Go puts double quotes around text that it would read back as something else.
_NOT_TEXT = re.compile(
    r"|~|null|Null|NULL|true|True|TRUE|false|False|FALSE|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
    r"|[-+]?0([xX][\da-fA-F_]+|[oO][0-7_]+|[bB][01_]+)"
    r"|[-+]?(\.\d+|\d[\d_]*(\.[\d_]*)?)([eE][-+]?\d+)?"
    r"|\d{4}-\d\d?-\d\d?([Tt ]\d\d?:\d\d?:\d\d?.*)?"
)
# Go puts single quotes around text that only YAML 1.1 would misread, or that looks like syntax.
_ONCE_NOT_TEXT = re.compile(
    r"[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|<<|[-+]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?"
)
_NOT_PLAIN = re.compile(r"""^([#,\[\]{}&*!|>'"%@` ]|[-?:]( |$)|---|\.\.\.)|:( |$)| #| $""")


def schematic_id(schematic: Document) -> str:
    """The SHA-256 of the schematic as Go's YAML encoder writes it."""
    lines = _lines(_decoded(schematic, _SCHEMATIC), 0)
    return hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()


def register(fleet: Fleet, text: str) -> str:
    schematic = _decoded(next(iter(load_all(text)), {}), _SCHEMATIC)
    identity = schematic_id(schematic)
    with fleet.steps.run("schematic", identity[:12]):
        fleet.schematics[identity] = schematic
    return identity


def named_in(stack: StackSettings) -> Iterator[str]:
    """The schematic IDs that the user gives, which the factory must therefore know already."""
    for node in stack.nodes_and_pools:
        installers = (dig(patch, "machine.install.image") for patch in stack.patches_of(node))
        for given in (node.image.schematic, node.image.installer, *installers):
            yield from re.findall(r"[0-9a-f]{64}", given) if isinstance(given, str) else ()


def answer(fleet: Fleet, request: Request) -> Answer:
    if (request.method, request.path) != ("POST", "/schematics"):
        return 404, "Not Found"
    return 201, {"id": register(fleet, request.body.decode()), "schematic": request.body.decode()}


def _decoded(value: Any, shape: Any) -> Any:
    if isinstance(shape, list):
        return [_decoded(item, shape[0]) for item in value or ()]
    if not isinstance(shape, dict):
        return shape() if value is None else _sorted(shape(value))
    given = value or {}
    for unknown in given.keys() - {key.rstrip("!") for key in shape}:
        raise Refusal(f"field {unknown} not found in the schematic", "INVALID_ARGUMENT")
    fields = {key: _decoded(given.get(key.rstrip("!")), inner) for key, inner in shape.items()}
    if shape is not _SCHEMATIC and not any(fields.values()) and "key!" not in shape:
        return {}
    return {
        key.rstrip("!"): content for key, content in fields.items() if content or key.endswith("!")
    }


def _sorted(value: Any) -> Any:
    """Go writes a map in the order of its keys, with numbers in them compared by value."""
    if not isinstance(value, dict):
        return [_sorted(item) for item in value] if isinstance(value, list) else value
    keys = sorted(
        value, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(key))
    )
    return {key: _sorted(value[key]) for key in keys}


def _lines(block: Document | list[Any], column: int) -> Iterator[str]:
    margin, deeper = " " * column, column // 4 * 4 + 4
    is_list = isinstance(block, list)
    for key, value in enumerate(block) if isinstance(block, list) else block.items():
        head = f"{margin}-" if is_list else f"{margin}{_scalar(key)}:"
        if isinstance(value, dict | list) and value and is_list:
            first, *rest = _lines(value, column + 2)
            yield from (f"{head} {first.lstrip()}", *rest)
        elif isinstance(value, dict | list) and value:
            yield from (head, *_lines(value, deeper))
        elif isinstance(value, str) and "\n" in value and not re.search(r" (\n|$)", value):
            ending = "+" if value.endswith("\n\n") else "" if value.endswith("\n") else "-"
            yield f"{head} |{'4' * (value[0] in ' ')}{ending}"
            indent = " " * (column + 2 if is_list else deeper)
            yield from (line and indent + line for line in value.removesuffix("\n").split("\n"))
        else:
            yield f"{head} {_scalar(value)}"


def _scalar(value: Any) -> str:
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _NOT_TEXT.fullmatch(value) or not value.isprintable():
        return yaml.safe_dump(value, default_style='"', width=1 << 30, allow_unicode=True).strip()
    is_quoted = _ONCE_NOT_TEXT.fullmatch(value) or _NOT_PLAIN.search(value)
    return "'{}'".format(value.replace("'", "''")) if is_quoted else value
