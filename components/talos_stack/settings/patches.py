"""Talos configuration patches as users give them: mappings, text and files.

Talos reads a plain scalar by the type of its field, so that `off` is text in a label and a switch
elsewhere. A patch therefore keeps each scalar as it was typed, and Talos decides.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, PlainValidator

from talos_stack.common.documents import Document, Plain, Step, dump
from talos_stack.common.yaml_parsing import TAG, compose_all
from talos_stack.references import Pending
from talos_stack.settings.forms.older import in_older_form
from talos_stack.settings.forms.twins import path_in_document
from talos_stack.settings.named_secrets import with_secrets
from talos_stack.settings.problems import Invalid, nearest, suggest
from talos_stack.settings.values import Many
from talos_stack.settings.yaml_reading import Typed, TypedMapping, TypedText, pairs, unreadable

LARGEST_FILE = 1_000_000
_MOST_DOCUMENTS = 500
_SECTIONS = ("machine", "cluster", "debug", "persist", "version")


@dataclass(frozen=True)
class Patch:
    """One YAML document of a patch, and where it was written."""

    document: Document
    node: yaml.Node
    file: str | None = None
    first_line: int = 1
    """The line of the file on which the node's text starts."""
    key: str = ""
    """The setting that holds the patch."""
    kind: str = ""
    """The kind that the user wrote, where `document` is the older form of that."""

    def where(self, path: Sequence[Step] = ()) -> str:
        """The setting, file and line of the field at this path, or of its nearest parent."""
        if self.file is None:
            return self.key
        node, mark = self.node, self.node.start_mark
        for step in self._as_written(path):
            if isinstance(node, yaml.MappingNode):
                matches = [pair for pair in pairs(node) if pair[0].value == step]
            else:
                items = node.value if isinstance(node, yaml.SequenceNode) else ()
                matches = [(item, item) for index, item in enumerate(items) if index == step]
            if not matches:
                break
            mark, node = matches[-1][0].start_mark, matches[-1][1]
        return f"{self.key} ({self.file}, line {self.first_line + mark.line})"

    def field(self, path: Sequence[Step]) -> str:
        """The path as messages write it, after the document's kind and name."""
        title = "/".join(self.document[key] for key in ("kind", "name") if key in self.document)
        steps = (step for step in self._as_written(path) if isinstance(step, str))
        return ".".join(filter(None, (title or self.kind, *steps)))

    def _as_written(self, path: Sequence[Step]) -> Sequence[Step]:
        return path_in_document(self.kind, tuple(path)) if self.kind else path

    def __repr__(self) -> str:
        return repr(self.document)


def _read(given: Any) -> list[Patch]:
    if isinstance(given, Patch):
        return [given]
    file = given.file if isinstance(given, Typed) else None
    if isinstance(given, str) and given.strip().startswith("@"):
        name = given.strip()[1:].strip()
        return _parse(_text_of((file.parent if file else Path()) / name), name, 1)
    if isinstance(given, TypedMapping):
        return _patches(given.node, given.file.name, 1)
    if isinstance(given, TypedText):
        # The text of a block starts on the line after its `|`.
        is_block = getattr(given.node, "style", None) in ("|", ">")
        return _parse(str(given), given.file.name, given.node.start_mark.line + 1 + is_block)
    if isinstance(given, dict | str):
        return _parse(dump(given) if isinstance(given, dict) else given, None, 1)
    raise _not_strategic()


def _text_of(path: Path) -> bytes:
    if not path.is_file():
        meant = nearest(path.name, (sibling.name for sibling in path.parent.glob("*.y*ml")))
        fix = f"did you mean `{meant}`?" if meant else "give its path from the stack file's folder."
        raise Invalid("names a file that does not exist", fix)
    if path.stat().st_size > LARGEST_FILE:
        raise Invalid("names a file of more than 1 MB", "split it, or move manifests to a release.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise Invalid(f"cannot be read: {error.strerror}", "check its permissions.") from None


@lru_cache(maxsize=256)
def _parse(text: str | bytes, file: str | None, first_line: int) -> list[Patch]:
    try:
        nodes = list(compose_all(text))
    except (yaml.YAMLError, UnicodeError) as error:
        raise unreadable(error, first_line) from None
    documents = (node for node in nodes if node.tag != f"{TAG}null")
    return [patch for node in documents for patch in _patches(node, file, first_line)]


def _patches(node: yaml.Node, file: str | None, first_line: int) -> list[Patch]:
    document = _value(node, "", first_line)
    if isinstance(document, str) and re.fullmatch(r"\S+\.(ya?ml|json)", document):
        raise Invalid("is a file's name with no `@`", f'write "@{document}".')
    if not isinstance(document, dict) or "op" in document:
        raise _not_strategic()
    _check_header(document, f"at line {first_line + node.start_mark.line}" if file else "here")
    return [
        Patch(part, node, file, first_line, kind="" if "kind" in part else document.get("kind", ""))
        for part in in_older_form(document)
    ]


def _not_strategic() -> Invalid:
    return Invalid(
        "is not a strategic merge patch, the only kind that Talos takes here",
        "write the part of the configuration to merge, as in `machine: {sysctls: ...}`.",
    )


def _check_header(document: Document, place: str) -> None:
    if "sops" in document:
        fix = "decrypt it, and write ${secret:NAME} for each of its secrets."
        raise Invalid("is encrypted by SOPS", fix)
    if "kind" in document and "apiVersion" not in document:
        raise Invalid(f"has a kind but no apiVersion {place}", "add `apiVersion: v1alpha1`.")
    for key, value in document.items():
        if "kind" not in document and key not in _SECTIONS:
            fix = "add its `kind`." if key == "apiVersion" else suggest(key, _SECTIONS)
            raise Invalid(f"has the unknown section `{key}` {place}", fix)
        if key in ("kind", "name") and (not isinstance(value, str) or isinstance(value, Pending)):
            raise Invalid(f"has a `{key}` {place} that is not plain text", "write it out.")
        if "kind" not in document and key in _SECTIONS[:2] and not isinstance(value, dict | None):
            fix = "write its keys indented below it, as `key: value`."
            raise Invalid(f"has a `{key}` {place} that is not a mapping", fix)


def _value(node: yaml.Node, field: str, first_line: int) -> Any:
    line = first_line + node.start_mark.line
    if not node.tag.startswith(TAG):
        raise Invalid(f"has the tag {node.tag} at line {line}", "remove it, or quote the value.")
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, field, first_line) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        entries = list(pairs(node, first_line))
        for key in (key for key, _ in entries if "${secret:" in key.value):
            what = f"has a secret in a key at line {first_line + key.start_mark.line}"
            raise Invalid(what, "use secrets only in values.")
        return {key.value: _value(inner, key.value, first_line) for key, inner in entries}
    if node.tag == f"{TAG}null":
        return None
    text = with_secrets(node.value, field)
    is_quoted = bool(getattr(node, "style", None))
    return text if is_quoted or text is not node.value else Plain(text)


def _flattened(entries: Any) -> tuple[Patch, ...]:
    if sum(map(len, entries)) > _MOST_DOCUMENTS:
        raise Invalid(f"has more than {_MOST_DOCUMENTS} documents", "merge some of them.")
    return tuple(
        replace(patch, key=f"patches[{index}]")
        for index, entry in enumerate(entries)
        for patch in entry
    )


Patches = Annotated[
    Many[Annotated[Patch, PlainValidator(_read, json_schema_input_type=Document | str)]],
    AfterValidator(_flattened),
]
