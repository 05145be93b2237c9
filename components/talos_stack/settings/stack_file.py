"""Reading `Pulumi.STACK.yaml` as Pulumi does, with no backend and no passphrase."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from talos_stack.common.documents import mappings_in
from talos_stack.common.yaml_parsing import TAG, compose_all
from talos_stack.settings.inherited import inherit, project_entries, value_at
from talos_stack.settings.problems import NO_VALUE, Invalid, Problem, SettingsError, suggest
from talos_stack.settings.pulumi_yaml import (
    PulumiConstructor,
    PulumiResolver,
    ambiguous_switches,
    mark_patches,
    misreadings,
)
from talos_stack.settings.reading import Reading, StackConfig, read
from talos_stack.settings.stack import full_key
from talos_stack.settings.yaml_reading import unreadable

LARGEST_FILE = 1_000_000
# Pulumi hands the configuration over in one environment variable, and Linux limits its size.
LARGEST_CONFIG = 128 * 1024
_FILE_KEYS = ("config", "secretsprovider", "encryptedkey", "encryptionsalt", "environment")

Merged = Callable[[Path], Mapping[str, Any]]
"""Asks Pulumi for the configuration of a stack that names ESC environments."""


def path_of(stack: str, folder: Path) -> Path:
    return folder / f"Pulumi.{stack.rpartition('/')[2]}.yaml"


def stacks_in(folder: Path) -> list[str]:
    return sorted(_stack_name(path) for path in folder.glob("Pulumi.*.yaml"))


def read_file(path: Path, merged: Merged | None = None) -> Reading:
    config, problems = parse(path, merged)
    reading = read(config)
    reading.problems[:0] = problems
    return reading


def parse(path: Path, merged: Merged | None = None) -> tuple[StackConfig, list[Problem]]:
    """The file's configuration, and the problems that only its text shows."""
    root = with_inherited(path, merged)
    try:
        problems = [*misreadings(root), *ambiguous_switches(root)]
        mark_patches(root)
        document = PulumiConstructor(path).construct_document(root)
    except (yaml.YAMLError, Invalid) as error:
        raise _unreadable(path, error) from None
    if not isinstance(document, dict) or not isinstance(document.get("config"), dict):
        fix = "start the file with `config:` and indent the settings below it."
        raise _refusal(path, "has no `config` mapping", fix)

    for key in document.keys() - set(_FILE_KEYS):
        fix = "indent it below `config:`." if ":" in key else suggest(key, _FILE_KEYS)
        problems.append(Problem(key, NO_VALUE, "is not a key of a stack file", fix))
    entries = {full_key(key): value for key, value in document["config"].items()}
    secret_keys = frozenset(key for key, entry in entries.items() if _holds_secret(entry))
    values = {key: value for key, value in entries.items() if key not in secret_keys}
    problems += _too_large_to_pass(entries)
    return StackConfig(_stack_name(path), values, secret_keys), problems


def with_inherited(path: Path, merged: Merged | None = None) -> yaml.Node:
    """The file's nodes, with the project's `config` and, given `merged`, the environments'."""
    project = path.with_name("Pulumi.yaml")
    shared = list(project_entries(compose(project), project)) if project.is_file() else []
    root = compose(path, may_be_empty=bool(shared))
    try:
        inherit(
            root, shared, merged(path) if merged and value_at(root, "environment") else {}, path
        )
    except (yaml.YAMLError, Invalid) as error:
        raise _unreadable(path, error) from None
    return root


def compose(path: Path, may_be_empty: bool = False) -> yaml.Node:
    if not path.is_file():
        stacks = stacks_in(path.parent)
        fix = suggest(_stack_name(path), stacks) if stacks else "run this in the project's folder."
        raise _refusal(path, "does not exist", fix)
    if (size := path.stat().st_size) > LARGEST_FILE:
        what = f"has {size:,} bytes, and the limit is 1 MB"
        raise _refusal(path, what, 'move large Helm values into a file: "@values.yaml".')
    try:
        roots = list(compose_all(path.read_bytes(), PulumiResolver))
    except (yaml.YAMLError, OSError) as error:
        raise _unreadable(path, error) from None
    if not roots and may_be_empty:
        return yaml.MappingNode(f"{TAG}map", [])
    if not roots:
        raise _refusal(path, "is empty", "start from one of the example stack files.")
    if len(roots) > 1:
        raise _refusal(path, "has more than one YAML document", "remove the `---` between them.")
    return roots[0]


def _stack_name(path: Path) -> str:
    return path.stem.removeprefix("Pulumi.")


def _holds_secret(value: Any) -> bool:
    return any(
        len(mapping) == 1 and isinstance(mapping.get("secure"), str)
        for mapping in mappings_in(value)
    )


def _too_large_to_pass(entries: dict[str, Any]) -> Iterator[Problem]:
    encoded = {key: json.dumps(value, separators=(",", ":")) for key, value in entries.items()}
    if (size := len(json.dumps(encoded))) > LARGEST_CONFIG:
        what = f"takes {size // 1024} kB, and on Linux Pulumi can pass a program only 128 kB"
        fix = 'move what nodes share onto their pool, or large values into a file: "@values.yaml".'
        yield Problem("config", NO_VALUE, what, fix)


def _unreadable(path: Path, error: Exception) -> SettingsError:
    invalid = unreadable(error)
    return _refusal(path, invalid.what, invalid.fix)


def _refusal(path: Path, what: str, fix: str) -> SettingsError:
    return SettingsError(path.name, [Problem(path.name, NO_VALUE, what, fix)])
