"""Reading YAML so that each value can be written again exactly as it was typed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from talos_stack.common.documents import Plain
from talos_stack.common.yaml_parsing import compose_all, scalar_tokens
from talos_stack.settings.problems import NO_VALUE, Invalid, Problem, SettingsError
from talos_stack.settings.yaml_reading import pairs, unreadable

_LARGEST_FILE = 5_000_000


def refusal(key: str, value: object, what: str, fix: str) -> SettingsError:
    return SettingsError("What is to be imported", [Problem(key, value, what, fix)])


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
    with _plain_errors(key):
        return [document for root in compose_all(text) if (document := _value(root))]


def scalars_in(text: str, key: str) -> Iterator[tuple[int, int, bool]]:
    """Where each key and value starts and ends, and whether it is without quotes."""
    with _plain_errors(key):
        for token in scalar_tokens(text):
            yield token.start_mark.index, token.end_mark.index, token.plain


@contextmanager
def _plain_errors(key: str) -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, Invalid) as error:
        invalid = unreadable(error)
        raise refusal(key, NO_VALUE, invalid.what, invalid.fix) from None


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {key.value: _value(inner) for key, inner in pairs(node)}
    if node.tag.endswith(":null"):
        return None
    return node.value if getattr(node, "style", None) else Plain(node.value)
