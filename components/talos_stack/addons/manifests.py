"""`talos-stack:manifests`: files of the user's own Kubernetes objects."""

import os
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from talos_stack.addons.base import Addon
from talos_stack.addons.entries import installed_before, unknown_names
from talos_stack.addons.install import Install, Manifests
from talos_stack.addons.manifest_files import ManifestPath
from talos_stack.common.documents import Document, leaves
from talos_stack.common.manifests import Ref
from talos_stack.references import references_in
from talos_stack.settings.named_secrets import secrets_in
from talos_stack.settings.needs import Needs
from talos_stack.settings.problems import NO_VALUE, Problem, join_names
from talos_stack.settings.stack import Entry, StackSettings
from talos_stack.settings.values import Many, Name, Whole, Word

PREFIX = "manifests."


class ManifestsEntry(Entry):
    """A path alone, or a mapping. An object that it made and that leaves its files is deleted,
    unless it is a CRD, a namespace or a volume."""

    path: Many[ManifestPath] = Field(min_length=1, examples=["manifests/"])
    """Files, and folders of YAML and JSON files."""
    namespace: Name = "default"
    """The namespace for objects that name none."""
    depends_on: Many[Word] = ()
    """Releases, manifests and add-ons to install first, beside the network, Gateway and storage."""
    foundation: bool = False
    """Applies it right after the pod network, before the other add-ons, which may need it."""
    timeout: Whole = Field(default=120, ge=1)
    """Seconds to wait for the API to know each object's kind and to take it."""
    destroy_data: bool = False
    """Lets an edit delete its [data](your-own.md#no-edit-loses-data)."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str | list) else data

    def as_addon(self, name: str) -> "NamedManifests":
        return NamedManifests.model_construct(name=name, entry=self)


class NamedManifests(Addon):
    """An entry with its name, in the shape of an add-on."""

    name: str
    entry: ManifestsEntry

    @property
    def objects(self) -> list[Document]:
        return [
            document
            for path in self.entry.path
            for documents in path.objects.values()
            for document in documents
        ]

    @property
    def gives_up_data(self) -> bool:
        return self.entry.destroy_data

    def needs(self, stack: StackSettings) -> Needs:
        key = PREFIX + self.name
        return Needs(
            after=installed_before(stack, key, self.entry.depends_on, self.entry.foundation),
            foundation=self.entry.foundation,
            secrets=tuple(secrets_in(self.objects, key)),
        )

    def install(self, stack: StackSettings) -> Install:
        entry = self.entry
        files = [os.path.relpath(file) for path in entry.path for file in path.objects]
        return Install(Manifests(self.name, self.objects, files, entry.namespace, entry.timeout))

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        key = PREFIX + self.name
        yield from unknown_names(stack, f"{key}.dependsOn", self.entry.depends_on)
        for path in self.entry.path:
            if not any(path.objects.values()):
                fix = "add a YAML file to it, or remove it."
                yield Problem(f"{key}.path", str(path), "holds no object", fix, warning=True)
        if clear := [
            str(Ref.of(document)) for document in self.objects if _is_clear_text(document)
        ]:
            fix = (
                "write ${secret:NAME} in `stringData`, and replace the secret if it was committed."
            )
            what = f"holds {join_names(clear)} in clear text"
            yield Problem(key, NO_VALUE, what, fix, warning=True)
        yield from self._repeated(stack)

    def _repeated(self, stack: StackSettings) -> Iterator[Problem]:
        owners: dict[str, str] = {}
        every = {
            key: addon for key, addon in stack.platform.items() if isinstance(addon, NamedManifests)
        }
        for key, addon in every.items():
            for document in addon.objects:
                ref = Ref.of(document)
                placed = ref._replace(namespace=ref.namespace or addon.entry.namespace)
                identity = f"{ref.group} {placed}"
                if addon is self and identity in owners:
                    what = "twice" if owners[identity] == key else f"as {owners[identity]} does"
                    yield Problem(key, NO_VALUE, f"holds {ref} {what}", "keep one of the two.")
                owners.setdefault(identity, key)


def _is_clear_text(document: Document) -> bool:
    contents = [document.get("data") or {}, document.get("stringData") or {}]
    return (
        document["kind"] == "Secret" and any(leaves(contents)) and not any(references_in(contents))
    )
