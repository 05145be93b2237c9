"""The arguments of `build_stack` as plain data, from which the same settings can be read again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from talos_stack.common.documents import dump
from talos_stack.settings.base import Settings
from talos_stack.settings.patches import Patch
from talos_stack.settings.pools import Taint
from talos_stack.settings.values import Server, Version


def as_written(value: Any, key: str = "") -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case Settings():
            provider = {"provider": vars(value)["provider"]} if "provider" in vars(value) else {}
            keys = {name: key for key, name in value.fields_by_key().items()}
            given = provider | value.as_given()
            return as_written({keys.get(name, name): inner for name, inner in given.items()})
        case Mapping():
            return {name: as_written(inner, str(name)) for name, inner in value.items()}
        case Patch():
            return dump(value.document)
        case Taint():
            return f"{value.key}={value.value}:{value.effect}"
        case Path() if key.lower().endswith("values"):
            return f"@{value}"
        case list() | tuple() if not isinstance(value, Version | Server):
            return [as_written(item, key) for item in value]
    return str(value)
