"""Reading a project's release manifest, for the projects that publish no chart."""

from collections.abc import Sequence
from pathlib import Path

import httpx2
import yaml

from talos_stack.common.documents import Document, load_all, overlay
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref


def load(source: str) -> list[Document]:
    """The objects at a URL or in a file."""
    try:
        if source.startswith(("https://", "http://")):
            text = httpx2.get(source, follow_redirects=True, timeout=60).raise_for_status().text
        else:
            text = Path(source).read_text(encoding="utf-8-sig")
        objects = load_all(text)
    except (httpx2.HTTPError, OSError, UnicodeError, yaml.YAMLError) as error:
        raise StackError(f"Cannot read {source}: {str(error).splitlines()[0]}") from None
    if not objects or not all(
        isinstance(document, dict) and "metadata" in document for document in objects
    ):
        raise StackError(f"{source} is not a list of Kubernetes objects.")
    return objects


def patched(objects: Sequence[Document], patches: Sequence[Document]) -> list[Document]:
    """The objects with their patches applied, and without Namespaces, which the stack owns."""
    by_ref = {Ref.of(document): document for document in objects if document["kind"] != "Namespace"}
    for patch in patches:
        if (ref := Ref.of(patch)) not in by_ref:
            raise StackError(f"The release manifest has no {ref}, which the stack must adjust.")
        by_ref[ref] = overlay(by_ref[ref], patch)
    return list(by_ref.values())
