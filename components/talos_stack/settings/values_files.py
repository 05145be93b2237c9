"""The forms of `values`: a mapping, "@FILE", or a list of both that merges as `helm -f` does."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from talos_stack.common.documents import Document, Step, dig, merge
from talos_stack.common.masking import masked
from talos_stack.settings.helm_yaml import ValuesFile, parse_values
from talos_stack.settings.local_paths import existing_path
from talos_stack.settings.problems import Invalid, Problem
from talos_stack.settings.yaml_reading import unreadable

LARGEST_FILE = 1_000_000
_MOST_LAYERS = 20
_SECTIONS = ("addons", "releases", "site")
_KEY = re.compile(r"values|(?!secretValues)\w+Values")


def is_in_values(path: Sequence[Step]) -> bool:
    """Whether the path leads to a setting such as `addons.ceph.driverValues`, or below one."""
    return len(path) >= 3 and path[0] in _SECTIONS and bool(_KEY.fullmatch(str(path[2])))


def merged_layers(given: Any) -> Document:
    layers = _layers(given)
    if len(layers) > _MOST_LAYERS:
        raise Invalid(f"lists more than {_MOST_LAYERS} files and mappings", "merge some of them.")
    return merge(*map(_layer, layers))


def unread_documents(sections: Mapping[str, Any]) -> Iterator[Problem]:
    """Warns of the YAML documents that Helm 3 silently ignores."""
    what = "has several YAML documents, of which Helm 3 reads only the first"
    fix = "remove the `---` between them, or list each as a file of its own."
    for key, given in _settings_with_values(sections):
        for layer in filter(_names_file, _layers(given)[:_MOST_LAYERS]):
            # A file that cannot be read is reported by its setting.
            with suppress(Invalid):
                if _file(layer).has_more_documents:
                    yield Problem(key, str(layer), what, fix, warning=True)


def _settings_with_values(sections: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for section in _SECTIONS:
        for name, entry in _items(sections.get(section)):
            for key, given in _items(entry):
                if is_in_values((section, name, key)):
                    yield f"{section}.{name}.{key}", given


def _items(given: Any) -> list[tuple[str, Any]]:
    return list(given.items()) if isinstance(given, Mapping) else []


def _layers(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _names_file(layer: Any) -> bool:
    return isinstance(layer, Path) or (isinstance(layer, str) and layer.strip().startswith("@"))


def _layer(layer: Any) -> Mapping[str, Any]:
    if isinstance(layer, Mapping):
        return layer
    if _names_file(layer):
        return _file(layer).values
    if isinstance(layer, str) and re.fullmatch(r"\S+\.(ya?ml|json)", layer.strip()):
        raise Invalid("has a file's name with no `@`", f'write "@{layer.strip()}".')
    raise Invalid(
        "must be a mapping, a file or a list of these",
        'write its keys indented below it, as `key: value`, or name a file: "@values.yaml".',
    )


def _file(given: str | Path) -> ValuesFile:
    try:
        path = existing_path(given)
        if not path.is_file():
            raise Invalid("is not a file", "name each values file by itself, not its folder.")
        if (size := path.stat().st_size) > LARGEST_FILE:
            fix = "keep only the values that differ from the chart's own."
            raise Invalid(f"has {size:,} bytes, where the limit is 1 MB", fix)
        file = parse_values(path.read_bytes())
        if dig(file.values, "sops.mac"):
            fix = "decrypt it, and write ${secret:NAME} for each of its secrets."
            raise Invalid("is encrypted by SOPS", fix)
    except (yaml.YAMLError, OSError, Invalid) as error:
        invalid = unreadable(error)
        name = masked(str(given).strip().removeprefix("@"))
        raise Invalid(f"names {name[:80]!r}, which {invalid.what}", invalid.fix) from None
    return file
