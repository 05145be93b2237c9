"""Reading YAML so that each value can be written again exactly as it was typed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from talos_stack.documents import Plain
from talos_stack.settings.problems import NO_VALUE, Problem, SettingsError
from talos_stack.settings.yaml_limits import Refused, check_limits

_LARGEST_FILE = 5_000_000
_LARGEST_EXPANDED = 6_000_000


def refusal(key: str, value: object, what: str, fix: str) -> SettingsError:
    return SettingsError("The talhelper project", [Problem(key, value, what, fix)])


def read_text(path: Path, key: str) -> str:
    if not path.is_file():
        raise refusal(key, str(path), "is not a file", "correct the path.")
    if path.stat().st_size > _LARGEST_FILE:
        raise refusal(key, str(path), "is larger than 5 MB", "name a smaller file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise refusal(key, str(path), "is not UTF-8 text", "save it as UTF-8.") from None


def documents_in(text: str, key: str) -> list[Any]:
    """Mappings, lists and text, with aliases and merge keys expanded."""
    try:
        check_limits(text, _LARGEST_EXPANDED)
        documents = [_value(root) for root in yaml.compose_all(text, yaml.CSafeLoader)]
    except yaml.YAMLError as error:
        raise _not_yaml(key, error) from None
    except Refused as error:
        raise refusal(key, NO_VALUE, error.what, error.fix) from None
    return [document for document in documents if document]


def scalars_in(text: str, key: str) -> Iterator[tuple[int, int, bool]]:
    """Where each key and value starts and ends, and whether it is without quotes."""
    try:
        for token in yaml.scan(text, yaml.CSafeLoader):
            if isinstance(token, yaml.ScalarToken):
                yield token.start_mark.index, token.end_mark.index, token.plain
    except yaml.YAMLError as error:
        raise _not_yaml(key, error) from None


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "y")


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _mapping(node)
    if node.tag.endswith(":null"):
        return None
    return node.value if getattr(node, "style", None) else Plain(node.value)


def _mapping(node: yaml.MappingNode) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, inner in node.value:
        value, line = _value(inner), key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            fix = "put a value that starts with `{{` in quotes."
            raise Refused(f"has a key that is not text at line {line}", fix)
        if key.value in own:
            raise Refused(f"gives `{key.value}` a second time at line {line}", "keep one.")
        if not key.tag.endswith(":merge"):
            own[key.value] = value
            continue
        for source in value if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise Refused(f"merges no mapping at line {line}", "give `<<` a mapping.")
            merged = source | merged
    return merged | own


def _not_yaml(key: str, error: yaml.YAMLError) -> SettingsError:
    # The error's own text quotes the line, which may hold a secret.
    what = "is not valid YAML"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        what += f" at line {error.problem_mark.line + 1}: {error.problem}"
    return refusal(key, NO_VALUE, what, "indent with spaces, and quote values that hold `: `.")
