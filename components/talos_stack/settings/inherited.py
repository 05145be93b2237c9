"""What a stack takes from its project's `Pulumi.yaml` and from ESC, as if its own file held it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from talos_stack.common.documents import dump
from talos_stack.common.yaml_parsing import TAG, compose_all
from talos_stack.settings.pulumi_yaml import PulumiConstructor, PulumiResolver, mark_origin
from talos_stack.settings.stack import NAMESPACE, full_key

Entry = tuple[yaml.Node, yaml.Node]


def value_at(mapping: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = mapping.value if isinstance(mapping, yaml.MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def project_entries(project: yaml.Node, file: Path) -> Iterator[Entry]:
    """The entries of the project's `config` that give a value, and do not only declare a key."""
    config, name = value_at(project, "config"), value_at(project, "name")
    for key, entry in config.value if isinstance(config, yaml.MappingNode) else ():
        is_declaration = isinstance(entry, yaml.MappingNode)
        value = (
            (value_at(entry, "value") or value_at(entry, "default")) if is_declaration else entry
        )
        namespace = name.value if name else NAMESPACE
        if value is not None:
            mark_origin(value, file)
            yield _key(key.value if ":" in key.value else f"{namespace}:{key.value}", key), value


def inherit(root: yaml.Node, shared: list[Entry], merged: Mapping[str, Any], file: Path) -> None:
    """Adds to the stack file's nodes. A stack's section replaces the project's as a whole.

    `merged` is Pulumi's own merge with the stack's environments. Where it agrees with a file, the
    file's nodes stay, since only they show what was typed.
    """
    config = value_at(root, "config")
    if isinstance(root, yaml.MappingNode) and (config is None or config.tag == f"{TAG}null"):
        if not (shared or value_at(root, "environment")):
            return
        root.value = [pair for pair in root.value if pair[0].value != "config"]
        config = yaml.MappingNode(f"{TAG}map", [], root.start_mark, root.end_mark)
        root.value.append((_key("config", root), config))
    if not isinstance(config, yaml.MappingNode):
        return
    own = {full_key(str(key.value)) for key, _ in config.value}
    config.value += [(key, value) for key, value in shared if key.value not in own]
    for name, value in merged.items():
        typed = [pair for pair in config.value if full_key(str(pair[0].value)) == name]
        if not (typed and (value_at(typed[0][1], "secure") or _plain(typed[0][1], file) == value)):
            entries = next(compose_all(dump({name: value}), PulumiResolver)).value
            config.value = [*(pair for pair in config.value if pair not in typed), *entries]


def _plain(node: yaml.Node, file: Path) -> Any:
    return PulumiConstructor(file).construct_document(node)


def _key(text: str, place: yaml.Node) -> yaml.Node:
    return yaml.ScalarNode(f"{TAG}str", text, place.start_mark, place.end_mark)
