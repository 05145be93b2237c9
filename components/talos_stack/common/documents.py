"""YAML documents as plain data: Talos patches, Helm values and Kubernetes manifests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from talos_stack.common.yaml_parsing import TAG, compose_all

Document = dict[str, Any]
Step = str | int

DELETE = {"$patch": "delete"}


@dataclass(frozen=True)
class Tagged:
    """Text or a list with a YAML tag of an application's own."""

    tag: str
    value: Any


class Plain(str):
    """A scalar typed with no quotes. It is written unquoted, so its reader decides its type."""


class Block(str):
    """Text of several lines, which is written as a block."""


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        # Go reads `1e3` and `0o7` as numbers where PyYAML sees text and would not quote them.
        quoted = text[:1] in set("0123456789+-.") or text in {"y", "Y", "n", "N"}
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if quoted else None)

    def represent_plain(self, text: Plain) -> yaml.Node:
        # With the tag that a reader would infer, it is written with neither quotes nor a tag.
        tag = self.resolve(yaml.ScalarNode, str(text), (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, str(text))

    def represent_tagged(self, tagged: Tagged) -> yaml.Node:
        if isinstance(tagged.value, str):
            return self.represent_scalar(tagged.tag, tagged.value)
        return self.represent_sequence(tagged.tag, tagged.value)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Plain, _Dumper.represent_plain)
_Dumper.add_representer(
    Block, lambda dumper, text: dumper.represent_scalar(f"{TAG}str", str(text), style="|")
)
_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_text(str(text)))
_Dumper.add_multi_representer(dict, _Dumper.represent_dict)
_Dumper.add_representer(Tagged, _Dumper.represent_tagged)


class _Constructor(SafeConstructor):
    """Leaves dates and a lone `=` as text, as Talos and Kubernetes do."""


for _kind in ("timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def dump(*documents: Mapping[str, Any]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)


def load_all(text: str) -> list[Document]:
    documents = map(_Constructor().construct_document, compose_all(text))
    return [document for document in documents if document]


def load_as_typed(text: str) -> list[Document]:
    """Like `load_all`, but each scalar stays text, so that `dump` writes it as it was typed."""

    def value(node: yaml.Node) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [value(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return {key.value: value(inner) for key, inner in node.value}
        if getattr(node, "style", None):
            return Block(node.value) if "\n" in node.value else node.value
        return None if node.tag == f"{TAG}null" else Plain(node.value)

    return [document for root in compose_all(text) if (document := value(root))]


def merge(*layers: Mapping[str, Any]) -> Document:
    """Merge as Helm does: later layers win, mappings are merged and lists are replaced."""
    merged: Document = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                below = merged.get(key)
                merged[key] = merge(below if isinstance(below, Mapping) else {}, value)
            else:
                merged[key] = value
    return merged


def overlay(base: Any, patch: Any) -> Any:
    """Merge as Kubernetes does: mappings by key, and lists by name if their items have names."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: overlay(base.get(key), value) for key, value in patch.items()}
    if _are_named(base) and _are_named(patch):
        by_name = overlay(*({item["name"]: item for item in side} for side in (base, patch)))
        return list(by_name.values())
    return patch


def _are_named(items: Any) -> bool:
    is_list = isinstance(items, list) and bool(items)
    return is_list and all(isinstance(item, dict) and "name" in item for item in items)


def nest(path: Iterable[str], value: Any) -> Any:
    """The smallest document that has `value` at `path`."""
    for key in reversed(list(path)):
        value = {key: value}
    return value


def dig(document: Any, path: str | Iterable[str], default: Any = None) -> Any:
    """The value at a dotted path, or `default` where the path ends early."""
    for key in path.split(".") if isinstance(path, str) else path:
        if not isinstance(document, Mapping) or document.get(key) is None:
            return default
        document = document[key]
    return document


def take(document: Document, path: str | Sequence[str]) -> Any:
    """Removes and returns the value at a dotted path. A mapping that this empties goes too."""
    first, *rest = path.split(".") if isinstance(path, str) else path
    if not rest:
        return document.pop(first, None)
    if not isinstance(inner := document.get(first), dict):
        return None
    value = take(inner, rest)
    if not inner:
        del document[first]
    return value


def is_on(value: Any) -> bool:
    """Whether Talos would read the value as true in a field that is a switch."""
    return str(value).lower() in ("true", "yes", "y", "on")


def means_the_same(left: Any, right: Any) -> bool:
    """Whether Talos would read two values alike, however each was typed."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            means_the_same(left[key], right[key]) for key in left
        )
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(means_the_same, left, right))
    if isinstance(left, bool) or isinstance(right, bool):
        return is_on(left) == is_on(right)
    return str(left).replace(" ", "") == str(right).replace(" ", "")


def without_empty(**fields: Any) -> Document:
    """The fields that have a value."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def talos_document(kind: str, **fields: Any) -> Document:
    return {"apiVersion": "v1alpha1", "kind": kind, **without_empty(**fields)}


def leaves(value: Any, path: tuple[Step, ...] = ()) -> Iterator[tuple[tuple[Step, ...], Any]]:
    """Every value that is neither a mapping nor a list, with the path that leads to it."""
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, step))
    else:
        yield path, value


def texts_in(value: Any) -> Iterator[str]:
    """Every leaf that is text."""
    return (leaf for _, leaf in leaves(value) if isinstance(leaf, str))


def mappings_in(value: Any) -> Iterator[Document]:
    """Every mapping inside a value, itself included."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from mappings_in(inner)
