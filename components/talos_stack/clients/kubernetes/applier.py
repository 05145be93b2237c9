"""The one applier of manifests. It deletes only what it made, and leaves the rest as it was."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from talos_stack.clients.kubernetes import displaced
from talos_stack.clients.kubernetes.api import (
    Conflict,
    KubernetesApi,
    NotFound,
    Refused,
    UnknownKind,
)
from talos_stack.clients.kubernetes.ownership import (
    AMENDED_BY,
    CREATED,
    MADE_BY,
    MANAGER,
    Standing,
    standing,
)
from talos_stack.common.documents import Document, dig, merge
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import CRD, NEVER_PRUNED, Ref, manifest, served_kinds
from talos_stack.common.waiting import NotYet, wait_for

_FIRST = (CRD, "Namespace")


@dataclass(frozen=True)
class Applier:
    api: KubernetesApi
    owner: str
    """The value of the annotation that marks this applier's objects."""
    manager: str
    """The field manager under which Kubernetes tracks this applier's fields."""
    seconds: float

    def apply(
        self, objects: Sequence[Document], namespace: str = "", earlier: Collection[Ref] = ()
    ) -> list[Document]:
        """Applies CRDs first and then namespaces. Returns each object as the API has it."""
        applied_before, applied = {ref.identity for ref in earlier}, []
        for given in sorted(
            objects, key=lambda document: (*_FIRST, document["kind"]).index(document["kind"])
        ):
            ref = Ref.of(given)
            # The API drops the namespace of a kind that has none.
            placed = merge(given, {"metadata": {"namespace": ref.namespace or namespace}})
            attempt = partial(self._apply, _with_secret_data(placed), applied_before)
            try:
                applied.append(wait_for(f"the API to take {ref}", attempt, self.seconds))
            except Refused as refusal:
                raise StackError(f"Kubernetes refuses {ref}: {refusal}") from None
        kinds = [kind for given in objects if given["kind"] == CRD for kind in served_kinds(given)]
        wait_for("the new kinds to be served", partial(self.api.check_serves, kinds), self.seconds)
        return applied

    def prune(self, earlier: Iterable[Ref], kept: Iterable[Document] = ()) -> None:
        # An object stays the same under another apiVersion, and under another group's name too.
        uids = {live["metadata"]["uid"] for live in kept}
        for ref in reversed([ref for ref in earlier if ref.kind != CRD]):
            wait_for(f"{ref} to be deleted", partial(self._release, ref, uids), self.seconds)

    def _apply(self, document: Document, applied_before: Collection[object]) -> Document:
        live = self.api.get(Ref.of(document))
        was_applied = live is not None and Ref.of(live).identity in applied_before
        if live and standing(live, self.manager, was_applied) is not Standing.MADE:
            return self._amend(merge(document, _marked(AMENDED_BY, self.owner)), live)
        document = merge(document, _marked(MADE_BY, self.owner), _marked(CREATED, "true"))
        try:
            return self.api.apply(document, self.manager)
        except NotFound:
            self.api.apply(manifest(Ref("v1", "Namespace", Ref.of(document).namespace)), MANAGER)
            return self.api.apply(document, self.manager)

    def _amend(self, document: Document, live: Document) -> Document:
        if document["kind"] != CRD:
            displaced.keep_secret_keys(self.api, live)
            displaced.restore(self.api, live, still_set=document)
            with suppress(Conflict):
                return self.api.apply(document, self.manager, force=False)
            displaced.save(self.api, live, document)
        return self.api.apply(document, self.manager)

    def _release(self, ref: Ref, kept: Collection[str]) -> None:
        with suppress(NotFound, UnknownKind):
            live = self.api.get(ref)
            if not live or live["metadata"]["uid"] in kept:
                return
            marks = dig(live, "metadata.annotations", {})
            if marks.get(AMENDED_BY, marks.get(MADE_BY, self.owner)) != self.owner:
                return
            match standing(live, self.manager, was_applied=True):
                case Standing.MADE if ref.kind not in NEVER_PRUNED:
                    self._delete(live)
                case Standing.AMENDED:
                    displaced.restore(self.api, live)
                    self.api.apply(manifest(Ref.of(live)), self.manager)

    def _delete(self, live: Document) -> None:
        # The object may be moving to another entry's files in this same run.
        unchanged = {"resourceVersion": live["metadata"]["resourceVersion"]}
        options = {"preconditions": unchanged, "propagationPolicy": "Background"}
        try:
            self.api.request("DELETE", self.api.path(Ref.of(live)), options)
        except Conflict as conflict:
            raise NotYet(str(conflict)) from None


def fingerprint(live: Document, manager: str) -> str:
    """A digest of the manager's fields. It loses a field when anyone else changes or removes it."""
    entries = dig(live, "metadata.managedFields", ())
    fields = [entry.get("fieldsV1") for entry in entries if entry["manager"] == manager]
    # Kubernetes itself fills in the rules of such a role.
    fields = [] if "aggregationRule" in live else fields
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:8]


def _marked(mark: str, owner: str) -> Document:
    return {"metadata": {"annotations": {mark: owner}}}


def _with_secret_data(document: Document) -> Document:
    """Moves `stringData` to `data`, since Kubernetes tracks and prunes only the keys of `data`."""
    texts = document.get("stringData") if document["kind"] == "Secret" else None
    if not isinstance(texts, dict) or not all(isinstance(text, str) for text in texts.values()):
        return document
    data = {key: b64encode(text.encode()).decode() for key, text in texts.items()}
    rest = {key: value for key, value in document.items() if key != "stringData"}
    return merge(rest, {"data": data})
