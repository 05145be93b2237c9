"""The Image Factory's schematics, and their IDs, computed with no network."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml

from talos_stack.common.documents import Document, without_empty
from talos_stack.settings.problems import Invalid, suggest

# Every field of a schematic, in the order in which the factory writes them.
_FIELDS: dict[str, Any] = {
    "owner": str,
    "overlay": {"image": str, "name": str, "options": dict},
    "customization": {
        "embeddedMachineConfiguration": str,
        "extraKernelArgs": [str],
        "meta": [{"key": int, "value": str}],
        "systemExtensions": {"officialExtensions": [str]},
        "bootloader": str,
        "secureboot": {"enrollKeys": str, "includeWellKnownCertificates": bool},
        "diskImage": {"sectorSize": int},
    },
}
_ALWAYS_WRITTEN = ("customization", "key", "value")
_KINDS = {str: "text", int: "a whole number", bool: "true or false", dict: "a mapping"}
# Text that Go's encoder quotes, since it would read it back as something else.
_NOT_TEXT = re.compile(
    r"(?i)|~|null|true|false|[-+]?\.(inf|nan)|\d{4}-\d\d?-\d\d?([t ].*)?"
    r"|[-+]?(0[xob][\da-f_]+|(\d[\d_]*(\.\d*)?|\.\d+)(e[-+]?\d+)?)"
)


def schematic(
    extensions: Iterable[str], kernel_args: Iterable[str], overlay: Document | None = None
) -> Document:
    # The schematic's ID depends on the extensions' order, and a new ID means an upgrade.
    official = [f"siderolabs/{name}" for name in sorted(set(extensions))]
    customization = without_empty(
        extraKernelArgs=list(kernel_args),
        systemExtensions=without_empty(officialExtensions=official),
    )
    return without_empty(overlay=overlay) | {"customization": customization}


def normalised(given: Any, shape: Any = _FIELDS, path: str = "") -> Any:
    """The schematic as the factory stores it: in the factory's order, with no empty fields."""
    kind = type(shape) if isinstance(shape, dict | list) else shape
    if not isinstance(given, kind):
        fix = "put it in quotes." if kind is str else "see the Image Factory's documentation."
        raise Invalid(f"has `{path[1:]}`, which must be {_KINDS.get(kind, 'a list')}", fix)
    if isinstance(shape, list):
        return [normalised(item, shape[0], path) for item in given]
    if not isinstance(shape, dict):
        return given
    for key in dict(given).keys() - shape.keys():
        raise Invalid(f"has the unknown field `{f'{path}.{key}'[1:]}`", suggest(key, shape))
    given = dict(given)
    fields: Document = {"customization": {}} if shape is _FIELDS else {}
    fields |= {key: value for key, value in given.items() if value is not None}
    ordered = {
        key: normalised(fields[key], shape[key], f"{path}.{key}") for key in shape if key in fields
    }
    return {key: value for key, value in ordered.items() if value or key in _ALWAYS_WRITTEN}


def schematic_id(given: Mapping[str, Any]) -> str:
    """The SHA-256 of the schematic as Go's YAML encoder writes it."""
    lines = _lines(normalised(dict(given)), 0, is_sorted=False)
    return hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()


def _lines(block: Document | list[Any], indent: int, is_sorted: bool) -> Iterator[str]:
    if isinstance(block, list):
        entries = [("-", item) for item in block]
    else:
        keys = sorted(block) if is_sorted else block
        entries = [(f"{_scalar(key)}:", block[key]) for key in keys]
    margin, deeper = " " * indent, indent // 4 * 4 + 4
    for label, value in entries:
        if isinstance(value, dict | list) and value and label == "-":
            first, *rest = _lines(value, indent + 2, is_sorted)
            yield from (f"{margin}- {first.lstrip()}", *rest)
        elif isinstance(value, dict | list) and value:
            yield margin + label
            yield from _lines(value, deeper, is_sorted or label == "options:")
        elif isinstance(value, str) and "\n" in value and " \n" not in f"{value}\n":
            ending = "+" if value.endswith("\n\n") else "" if value.endswith("\n") else "-"
            yield f"{margin}{label} |{'4' if value[0].isspace() else ''}{ending}"
            inner = " " * (indent + 2 if label == "-" else deeper)
            yield from (line and inner + line for line in value.removesuffix("\n").split("\n"))
        else:
            yield f"{margin}{label} {_scalar(value)}"


def _scalar(value: Any) -> str:
    is_quoted = isinstance(value, str) and ("\n" in value or _NOT_TEXT.fullmatch(value))
    # Go and PyYAML both single-quote text that only YAML 1.1 misreads, but PyYAML misses these.
    style = '"' if is_quoted else "'" if value in ("y", "Y", "n", "N") else None
    text = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=1 << 30)
    return text.removesuffix("...\n").removesuffix("\n")
