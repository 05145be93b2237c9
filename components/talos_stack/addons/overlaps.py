"""Objects that a user's manifests name, and that the stack makes too."""

from collections.abc import Iterator, Mapping
from typing import Any

from talos_stack.common.documents import Document, merge
from talos_stack.common.manifests import Ref
from talos_stack.references import resolve
from talos_stack.settings.problems import NO_VALUE, Problem, join_names


def overlap(entry: str, amendment: Document, ours: Document, maker: str) -> Iterator[Problem]:
    """`maker` is the setting that makes our object."""
    ref, key = Ref.of(ours), f"manifests.{entry}"
    mine, theirs = (_comparable(document) for document in (ours, amendment))
    if clashes := list(_clashes(mine, theirs, "")):
        what = f"sets {join_names(clashes)} of the {ref}, which {maker} sets to something else"
        fix = "remove that from the file, and change the stack's setting for it instead."
        yield Problem(key, NO_VALUE, what, fix)
    elif ref.kind != "Namespace":
        what = (
            f"amends the {ref}, which {maker} makes. Only the entry's own fields go with the entry"
        )
        fix = "rename the object if it is meant as another. Else name that add-on in `dependsOn`."
        yield Problem(key, NO_VALUE, what, fix, warning=True)


def _comparable(document: Document) -> Document:
    plain = resolve(document, {}) | {"apiVersion": ""}
    if document["kind"] != "Secret":
        return dict(plain)
    # A key means the same in `data` and in `stringData`.
    return merge(plain, {"data": plain.pop("stringData", None) or {}})


def _clashes(ours: Any, theirs: Any, path: str) -> Iterator[str]:
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        for key in ours.keys() & theirs.keys():
            yield from _clashes(ours[key], theirs[key], f"{path}.{key}")
    elif ours != theirs:
        yield path.lstrip(".")
