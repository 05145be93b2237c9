"""YAML as Pulumi's Go parser reads it, where `yes` and `12:30` are text and `010` is 8."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from talos_stack.common.documents import Step
from talos_stack.common.yaml_parsing import TAG
from talos_stack.settings.explain import dotted
from talos_stack.settings.helm_yaml import SWITCHES
from talos_stack.settings.problems import NO_VALUE, Invalid, Problem
from talos_stack.settings.stack import NAMESPACE
from talos_stack.settings.values_files import is_in_values
from talos_stack.settings.yaml_reading import Typed, TypedMapping, TypedText

_PATCH = re.compile(r"(cluster|pools\.[^.]+(\.nodes(\[\d+\])?)?)\.patches(\[\d+\])?")
_CHART = re.compile(r"releases\.[^.]+\.chart")
_MANIFEST = re.compile(r"manifests\.[^.]+(\.path)?(\[\d+\])?")
# Most values lie below none of these keys, and need no closer look.
_PARENT_KEYS = {"patches", "chart", "manifests", f"{NAMESPACE}:manifests"}
_PATCH_TAG, _PATCH_TAGS = f"{TAG}patch", (f"{TAG}map", f"{TAG}str")
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[0-9][0-9_]{0,400})",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?",
    "timestamp": r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt ][0-9:.]+(Z|[-+][0-9:]+)?)?",
    "merge": r"<<",
}
# The text that may follow each explicit tag.
_TAGGED_PATTERNS = {
    "bool": _PLAIN_SCALARS["bool"],
    **dict.fromkeys(("int", "float"), f"{_PLAIN_SCALARS['int']}|{_PLAIN_SCALARS['float']}"),
}


class PulumiResolver(yaml.resolver.BaseResolver):
    pass


for _kind, _pattern in _PLAIN_SCALARS.items():
    PulumiResolver.add_implicit_resolver(TAG + _kind, re.compile(f"(?:{_pattern})$"), None)


class PulumiConstructor(SafeConstructor):
    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file

    def construct_patch(self, node: yaml.Node) -> Typed:
        """The value as Pulumi reads it, plus its YAML node, for reading it as Talos does."""
        is_mapping = isinstance(node, yaml.MappingNode)
        # The node is copied, since constructing a mapping flattens its `<<`.
        plain = copy.copy(node)
        plain.tag, plain.value = TAG + ("map" if is_mapping else "str"), copy.copy(node.value)
        value = self.construct_object(plain, deep=True)
        typed: Typed = TypedMapping(value) if is_mapping else TypedText(value)
        typed.node, typed.file = node, vars(node).get("file", self.file)
        return typed

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {
            str(key).lower() if isinstance(key, bool) else str(key): value
            for key, value in super().construct_mapping(node, deep).items()
        }


def _number(text: str) -> int | float:
    digits = text.replace("_", "")
    if re.fullmatch(r"[-+]?0[0-7]+", digits):
        return int(digits, 8)
    if re.fullmatch(r"[-+]?(0[xXoObB]\w+|0|[1-9][0-9]*)", digits):
        return int(digits, 0)
    # The program gets its configuration as JSON, in which Go writes 1.0 as 1.
    number = float(digits)
    return int(number) if number.is_integer() else number


for _kind in ("int", "float"):
    PulumiConstructor.add_constructor(TAG + _kind, lambda _, node: _number(node.value))
PulumiConstructor.add_constructor(_PATCH_TAG, PulumiConstructor.construct_patch)  # type: ignore[type-var]
PulumiConstructor.add_constructor(TAG + "timestamp", lambda _, node: node.value)


def misreadings(root: yaml.Node) -> Iterator[Problem]:
    """Keys given twice, and values that Pulumi would silently change."""
    pending: list[tuple[tuple[Step, ...], yaml.Node]] = [((), root)]
    for path, node in pending:
        if isinstance(node, yaml.MappingNode):
            yield from _repeated_keys(path, node)
            pending += [((*path, str(key.value)), value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            pending += [((*path, index), item) for index, item in enumerate(node.value)]
        elif problem := _changed_scalar(_key(path), node):
            # Talos gets a patch as it was typed, until a command of Pulumi's rewrites the file.
            rewritten = f"{problem.what}, and `pulumi config set` may write that into the file"
            is_patch = _PATCH.match(problem.key)
            yield replace(problem, what=rewritten, warning=True) if is_patch else problem


def ambiguous_switches(root: yaml.Node) -> Iterator[Problem]:
    """A bare `no` in values would reach a chart as text, which its templates take for true."""
    for path, node in _texts_in_values(root):
        if node.value in SWITCHES and not getattr(node, "style", None):
            switch = str(SWITCHES[node.value]).lower()
            what = f"is text to Pulumi, but {switch} to Helm and Kubernetes"
            fix = f'write {switch} for the switch, or "{node.value}" in quotes for the text.'
            yield Problem(dotted(path), node.value, what, fix)


def mark_patches(root: yaml.Node) -> None:
    """Tags each patch and path, so that it is constructed together with its node and file."""
    for node in (*_nodes_with_key(root, _PATCH, _PATCH_TAGS), *local_paths(root)):
        node.tag = _PATCH_TAG


def mark_origin(root: yaml.Node, file: Path) -> None:
    """Has messages name another file than the stack's own for these nodes."""
    for _, node in _walk(root):
        vars(node)["file"] = file


def local_paths(root: yaml.Node) -> Iterator[yaml.Node]:
    yield from _nodes_with_key(root, _MANIFEST, [f"{TAG}str"])
    charts = _nodes_with_key(root, _CHART, [f"{TAG}str"])
    yield from (node for node in charts if re.match(r"\s*\.{0,2}[/\\]", node.value))
    for path, node in _texts_in_values(root):
        is_layer = len(path) == 3 or (len(path) == 4 and isinstance(path[3], int))
        if is_layer and node.value.strip().startswith("@"):
            yield node


def _texts_in_values(root: yaml.Node) -> Iterator[tuple[tuple[Step, ...], yaml.Node]]:
    """Yields each string in Helm values with its path, which starts with the section's name."""
    for path, node in _walk(root):
        if node.tag == f"{TAG}str" and len(path) > 3 and path[0] == "config":
            setting = (str(path[1]).removeprefix(f"{NAMESPACE}:"), *path[2:])
            if is_in_values(setting):
                yield setting, node


def _nodes_with_key(
    root: yaml.Node, key: re.Pattern[str], tags: Sequence[str]
) -> Iterator[yaml.Node]:
    for path, node in _walk(root):
        if not _PARENT_KEYS.isdisjoint(path) and key.fullmatch(_key(path)) and node.tag in tags:
            yield node


def _walk(root: yaml.Node) -> Iterator[tuple[tuple[Step, ...], yaml.Node]]:
    """Every node with its path. What `<<` merges in has the path that it ends up at."""
    pending: list[tuple[tuple[Step, ...], yaml.Node]] = [((), root)]
    for path, node in pending:
        yield path, node
        if isinstance(node, yaml.SequenceNode):
            pending += [((*path, index), item) for index, item in enumerate(node.value)]
        for name, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if name.tag != f"{TAG}merge":
                pending.append(((*path, str(name.value)), value))
            else:
                merged = value.value if isinstance(value, yaml.SequenceNode) else [value]
                pending += [(path, mapping) for mapping in merged]


def _key(path: tuple[Step, ...]) -> str:
    return dotted(path).removeprefix("config.").removeprefix(f"{NAMESPACE}:")


def _repeated_keys(path: tuple[Step, ...], node: yaml.MappingNode) -> Iterator[Problem]:
    lines: dict[str, int] = {}
    for key, _ in node.value:
        name, line = str(key.value), key.start_mark.line + 1
        if name in lines:
            what = f"is given twice, on lines {lines[name]} and {line}"
            yield Problem(_key((*path, name)), NO_VALUE, what, "keep one.")
        lines[name] = line


def _changed_scalar(key: str, node: yaml.Node) -> Problem | None:
    kind, text = node.tag.removeprefix(TAG), node.value
    if kind not in (*_PLAIN_SCALARS, "str"):
        raise Invalid(f"has the tag {node.tag} at {key}", "remove the tag, or quote the value.")
    if kind in _TAGGED_PATTERNS and not re.fullmatch(_TAGGED_PATTERNS[kind], text):
        raise Invalid(f"has a wrong tag at {key}", "remove the tag.")
    if kind == "timestamp":
        return Problem(key, text, "is a date to Pulumi, which rewrites it", "put it in quotes.")
    if kind == "int" and abs(_number(text)) >= 2**63:
        return Problem(key, text, "is too large a number for Pulumi", "put it in quotes.")
    leading_zero = re.fullmatch(r"[-+]?0[0-9]+", text)
    if (kind == "int" and leading_zero) or (kind == "float" and str(_number(text)) != text):
        what = f"is the number {_number(text)} to Pulumi"
        fix = f"write {_number(text)} if you mean that, or put it in quotes."
        return Problem(key, text, what, fix, warning=not leading_zero)
    return None
