"""Uses one node's configuration, as `talosctl` wrote it, as the template for similar nodes.

Nodes are alike if their patches differ only in plain values such as a host name or an address. Our
own merge predicts where each of those values ends up, and is trusted only where `talosctl` agrees.
All other text stays as `talosctl` wrote it. A property test compares the result with `talosctl`'s.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_interface
from typing import Any, NamedTuple

import yaml

from talos_stack.common.documents import Document, Step, leaves, load_all
from talos_stack.common.yaml_parsing import TAG, compose_all
from talos_stack.render import merging

# The fields that may differ. Talos keeps them as text, and never matches list items by them.
_TEXT_FIELDS = re.compile(
    r"HostnameConfig\.hostname|LinkAliasConfig\.selector\.match"
    r"|UserVolumeConfig\.provisioning\.diskSelector\.match"
    r"|machine\.(certSANs|node(Labels|Annotations)\..+|kubelet\.extraConfig\.providerID)"
    r"|machine\.install\.(disk|diskSelector\.(serial|wwid|uuid|model|busPath))"
    r"|machine\.network\.(hostname|interfaces\.(addresses|routes\.(network|gateway)))"
)
# Talos parses these, and writes them in its own spelling.
_ADDRESS_FIELDS = re.compile(r"(Link|Bond|Bridge|VLAN)Config\.(addresses\.address|routes\.gateway)")
_YAML_WORDS = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")


class _Value(str):
    """A value that may differ between similar nodes. It keeps its identity through our merge."""


class Parsed(NamedTuple):
    """One patch."""

    documents: list[Document]
    shape: tuple[Hashable, ...]
    """All of the patch but its `values`."""
    values: list[str]


def parse(patch: str) -> Parsed:
    shape: list[Hashable] = []
    values: list[str] = []

    def read(node: yaml.Node, field: str) -> Any:
        if isinstance(node, yaml.MappingNode):
            shape.append(tuple(key.value for key, _ in node.value))
            return {key.value: read(inner, f"{field}.{key.value}") for key, inner in node.value}
        if isinstance(node, yaml.SequenceNode):
            shape.append(len(node.value))
            return [read(item, field) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        if _may_differ(field.removeprefix("."), node):
            shape.append(None)
            values.append(_Value(node.value))
            return values[-1]
        shape.append((node.value, node.tag, bool(node.style)))
        return None if node.tag == f"{TAG}null" else node.value

    documents = [read(root, _header(root).get("kind", "")) for root in compose_all(patch)]
    return Parsed([tree for tree in documents if isinstance(tree, dict)], tuple(shape), values)


@dataclass(frozen=True)
class Template:
    text: str
    values: Sequence[str]
    places: dict[int, slice]
    """Each value's position in the text, by the value's number, in the order of the text."""

    @classmethod
    def of(cls, base: str, patches: Sequence[str], text: str) -> "Template":
        """`text` is what `talosctl` has made of the base and the patches."""
        parsed = [parse(patch) for patch in patches]
        values = [value for patch in parsed for value in patch.values]
        documents = [document for patch in parsed for document in patch.documents]
        # Which item such a deletion finds depends on the values.
        if any(deletion.item for tree in documents for deletion in merging.deletions_in(tree)):
            return cls(text, values, {})
        numbers = {id(value): number for number, value in enumerate(values)}
        ours = merging.patched({}, [*load_all(base), *documents])
        agreed = sorted(_agreed_places(ours, text), key=lambda pair: pair[1].start)
        return cls(text, values, {numbers[id(value)]: place for value, place in agreed})

    def misfits(self, values: Sequence[str]) -> dict[int, str]:
        """A similar node's values that differ from the template's and have no place in its text."""
        return {
            number: value
            for number, value in enumerate(values)
            if number not in self.places and value != self.values[number]
        }

    def filled(self, values: Sequence[str]) -> str:
        pieces, end = [], 0
        for number, place in self.places.items():
            pieces += [self.text[end : place.start], _spelled(values[number])]
            end = place.stop
        return "".join([*pieces, self.text[end:]])


def _agreed_places(ours: merging.Outline, text: str) -> Iterator[tuple[_Value, slice]]:
    """Yields each value that `talosctl`'s text has exactly where our merge has put it."""
    theirs: dict[str, yaml.Node] = {}
    for root in compose_all(text):
        header = _header(root)
        theirs |= dict.fromkeys(merging.outline_of(header), root) if header else _entries(root)
    for (top, *path), value in leaves(ours):
        if isinstance(value, _Value) and (
            node := _node_at(theirs.get(str(top)), ours[str(top)], path)
        ):
            place = slice(node.start_mark.index, node.end_mark.index)
            if text[place] == _spelled(value):
                yield value, place


def _node_at(node: yaml.Node | None, ours: Any, path: Sequence[Step]) -> yaml.Node | None:
    for step in path:
        if isinstance(step, str):
            node = _entries(node).get(step)
        elif isinstance(node, yaml.SequenceNode) and len(node.value) == len(ours):
            node = node.value[step]
        else:
            # Talos has merged items that we have not, so the same index may be another item.
            return None
        ours = ours[step]
    return node


def _entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value: inner for key, inner in pairs}


def _header(root: yaml.Node) -> dict[str, str]:
    entries = _entries(root)
    return {key: str(entries[key].value) for key in ("kind", "name") if key in entries}


def _may_differ(field: str, node: yaml.ScalarNode) -> bool:
    if _ADDRESS_FIELDS.fullmatch(field):
        if not _is_canonical(node.value, has_prefix=field.endswith("address")):
            return False
    elif not _TEXT_FIELDS.fullmatch(field):
        return False
    spelled = _spelled(node.value)
    # With no quotes, a scalar that needs some might mean a number.
    return node.tag == f"{TAG}str" and bool(spelled and (node.style or spelled == node.value))


def _is_canonical(address: str, has_prefix: bool) -> bool:
    try:
        parsed = ip_interface(address) if has_prefix else ip_address(address)
    except ValueError:
        return False
    return str(parsed) == address and "%" not in address


def _spelled(text: str) -> str:
    """The text as Talos writes it in YAML, or an empty string if we cannot be sure of that."""
    if re.fullmatch(r"[0-9]{1,15}", text):
        return f'"{text}"'
    is_plain = re.fullmatch(r"[A-Za-z0-9/(][ -~]*", text) and not re.search(r": | #|[: ]$", text)
    # No number or date holds a slash, three dots, two colons in a row or one of these letters.
    may_be_number = text[:1].isdigit() and not re.search(r"(?i)/|(\..*){3}|::|[g-np-su-wy]", text)
    return text if is_plain and not may_be_number and text.lower() not in _YAML_WORDS else ""
