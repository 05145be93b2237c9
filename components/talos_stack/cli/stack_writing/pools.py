"""Groups similar nodes into pools, and states their shared settings once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from talos_stack.cli.stack_writing.patch import Patch
from talos_stack.common.documents import Document, without_empty

# For each setting, the number of levels at which a node's value merges with its pool's.
_LEVELS = {"image": 1, "interface": 1, "extraInterfaces": 2, "disks": 1, "labels": 1}


@dataclass
class ImportedNode:
    role: str
    taints: list[str]
    subnets: list[str]
    gateways: list[str]
    settings: Document
    patches: list[Patch]
    talos: str | None = None
    """Its Talos version, where that is not the cluster's."""


def one_or_many(values: list[str]) -> Any:
    return values[0] if len(values) == 1 else values


def shared_patches(nodes: Sequence[ImportedNode]) -> list[Patch]:
    """Removes and returns the patches that all nodes have and that can safely be applied first.

    A stack applies the cluster's patches first, where other tools apply theirs last.
    """
    shared = []
    for patch in list(nodes[0].patches):
        if all(_may_go_first(patch, node.patches) for node in nodes):
            shared.append(patch)
            for node in nodes:
                node.patches.remove(patch)
    return shared


def shared_network(nodes: Sequence[ImportedNode]) -> Document:
    """The site's subnet and gateway, if every node has the same ones."""
    network = _network(nodes[0])
    if any(_network(node) != network for node in nodes):
        return {}
    for node in nodes:
        node.subnets, node.gateways = [], []
    return network


def shared_image(nodes: Sequence[ImportedNode]) -> Document:
    """Removes and returns the extensions and kernel arguments, if all nodes have the same."""
    images = [node.settings.get("image", {}) for node in nodes]
    shared = _lift(images, "extensions", 0) | _lift(images, "kernelArgs", 0)
    for node in nodes:
        node.settings = without_empty(**node.settings)
    return shared


def pools(nodes: Sequence[ImportedNode]) -> Document:
    images = Counter(str(node.settings.get("image")) for node in nodes if node.role == "worker")
    by_image = max(images.values(), default=0) > 1
    groups: dict[str, list[ImportedNode]] = {}
    for node in sorted(nodes, key=lambda node: node.role):
        image = node.settings.get("image") if by_image and node.role == "worker" else None
        groups.setdefault(
            str((node.role, node.taints, node.talos, _network(node), image)), []
        ).append(node)
    result, taken = {}, Counter[str]()
    for group in groups.values():
        stem = "workers" if group[0].role == "worker" else "control"
        taken[stem] += 1
        result[stem if taken[stem] == 1 else f"{stem}-{taken[stem]}"] = _pool(group)
    return result


def _pool(nodes: Sequence[ImportedNode]) -> Document:
    pool: Document = without_empty(role=nodes[0].role, talosVersion=nodes[0].talos)
    pool |= _network(nodes[0])
    for key, levels in _LEVELS.items():
        pool |= _lift([node.settings for node in nodes], key, levels)
    pool |= without_empty(taints=nodes[0].taints, patches=shared_patches(nodes))
    return pool | {"nodes": [node.settings | without_empty(patches=node.patches) for node in nodes]}


def _lift(holders: list[Document], key: str, levels: int) -> Document:
    """Moves out of the holders as much of `key` as is the same in all of them."""
    values: list[Any] = [holder.get(key) for holder in holders]
    if None in values or key in ("mac", "address"):
        return {}
    if levels and all(isinstance(value, dict) for value in values):
        lifted: Document = {}
        for inner in list(values[0]):
            lifted |= _lift(values, inner, levels - 1)
        for holder in holders:
            if not holder[key]:
                del holder[key]
        return {key: lifted} if lifted else {}
    if any(value != values[0] for value in values):
        return {}
    for holder in holders:
        del holder[key]
    return {key: values[0]}


def _may_go_first(patch: Patch, patches: list[Patch]) -> bool:
    return patch in patches and all(map(patch.commutes_with, patches[: patches.index(patch)]))


def _network(node: ImportedNode) -> Document:
    return without_empty(subnet=one_or_many(node.subnets), gateway=one_or_many(node.gateways))
