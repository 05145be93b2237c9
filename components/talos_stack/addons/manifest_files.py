"""Reading files of Kubernetes objects as `kubectl` reads them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import PlainValidator

from talos_stack.common.documents import Document, dig, is_on
from talos_stack.common.yaml_parsing import TAG, compose_all, read_bytes
from talos_stack.references import references_in
from talos_stack.settings.local_paths import existing_path, files_in
from talos_stack.settings.named_secrets import with_secrets_in
from talos_stack.settings.problems import Invalid
from talos_stack.settings.pulumi_yaml import PulumiConstructor, PulumiResolver
from talos_stack.settings.yaml_reading import unreadable

_SUFFIXES = (".yaml", ".yml", ".json")
_SWITCH = re.compile(r"(?:[yY]|[yY]es|YES|[nN]|[nN]o|NO|[oO]n|ON|[oO]ff|OFF)$")
_FOR_OTHER_TOOLS = {
    "kustomization": "save what `kubectl kustomize` prints, or leave the folder to Flux.",
    "Chart": "name the folder as the `chart` of a release.",
}


class _Resolver(PulumiResolver):
    """Kubernetes has an older Go parser than Pulumi, in which `yes` and `off` are booleans."""


class _Constructor(PulumiConstructor):
    pass


_Resolver.add_implicit_resolver(f"{TAG}bool", _SWITCH, None)
_Constructor.add_constructor(f"{TAG}bool", lambda _, node: is_on(node.value))


@dataclass(frozen=True)
class ManifestFiles:
    path: Path
    objects: dict[Path, list[Document]]
    """The objects of each file."""

    def __str__(self) -> str:
        return str(self.path)


def objects_in(file: Path) -> list[Document]:
    try:
        roots = compose_all(read_bytes(file), _Resolver)
        documents = map(_Constructor(file).construct_document, roots)
        return [_checked(item) for document in documents for item in _unpacked(document)]
    except (yaml.YAMLError, OSError, Invalid) as error:
        invalid = unreadable(error)
        raise Invalid(f"holds {file.name}, which {invalid.what}", invalid.fix) from None


def _unpacked(document: Any) -> Iterator[Any]:
    if str(dig(document, "kind")).endswith("List") and isinstance(document.get("items"), list):
        yield from document["items"]
    elif document is not None:
        yield document


def _checked(given: Any) -> Document:
    if dig(given, "sops"):
        fix = "decrypt it, and write ${secret:NAME} for each of its secrets."
        raise Invalid("is encrypted by SOPS", fix)
    document: Document = with_secrets_in(given)
    for path in ("apiVersion", "kind", "metadata.name", "metadata.namespace"):
        value = dig(document, path, "default" if path == "metadata.namespace" else None)
        form = r"[\w.-]+(/\w+)?" if path == "apiVersion" else r"\w[\w.:@-]*"
        if type(value) is not str or not re.fullmatch(form, value):
            fix = "give each object its apiVersion, kind and metadata.name as plain text."
            raise Invalid(f"has an object with no valid `{path}`", fix)
    if document["kind"] == "Secret" and any(references_in(document.get("data"))):
        raise Invalid("has a secret in `data`, which takes Base64", "move it to `stringData`.")
    return document


def _read(given: object) -> ManifestFiles:
    path = existing_path(given)
    files = [file for file in files_in(path) if file == path or file.suffix.lower() in _SUFFIXES]
    for file in files:
        if fix := _FOR_OTHER_TOOLS.get(file.stem):
            raise Invalid(f"holds {file.name}, which is for another tool", fix)
    return ManifestFiles(path, {file: objects_in(file) for file in files})


ManifestPath = Annotated[ManifestFiles, PlainValidator(_read, json_schema_input_type=str)]
