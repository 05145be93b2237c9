"""Applying the user's own objects in an order that works, and pruning those that have gone."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

from talos_stack.documents import Document, dig, merge
from talos_stack.errors import StackError
from talos_stack.kubernetes.api import KubernetesApi, NotFound, Refused, UnknownKind
from talos_stack.kubernetes.bundles import CRD
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.waiting import NotYet, wait_for

_MANAGER = "talos-stack-manifests"
_OWNER = "talos-stack/manifests"
_FIRST = (CRD, "Namespace")
# With each of these would go data, or objects that are not in the files.
_NEVER_PRUNED = (*_FIRST, "PersistentVolume", "PersistentVolumeClaim")


def apply(
    api: KubernetesApi, owner: str, objects: Sequence[Document], namespace: str, seconds: float
) -> dict[str, Ref]:
    """Returns each object as the API names it, by its UID."""
    applied = {}
    for given in sorted(objects, key=lambda one: (*_FIRST, one["kind"]).index(one["kind"])):
        ref = Ref.of(given)
        # The API drops the namespace of a kind that has none.
        metadata = {"namespace": ref.namespace or namespace, "annotations": {_OWNER: owner}}
        attempt = partial(_apply, api, merge(given, {"metadata": metadata}))
        try:
            live = wait_for(f"the API to take {ref}", attempt, seconds)
        except Refused as refusal:
            raise StackError(f"manifests.{owner}: Kubernetes refuses {ref}: {refusal}") from None
        applied[live["metadata"]["uid"]] = Ref.of(live)
    return applied


def _apply(api: KubernetesApi, document: Document) -> Document:
    try:
        return api.apply(document, _MANAGER)
    except NotFound:
        api.apply(manifest(Ref("v1", "Namespace", Ref.of(document).namespace)), "talos-stack")
        return api.apply(document, _MANAGER)


def prune(
    api: KubernetesApi, owner: str, earlier: Iterable[Ref], kept: Collection[str], seconds: float
) -> None:
    """`kept` holds UIDs, since an object stays the same under another apiVersion."""
    for ref in reversed([one for one in earlier if one.kind not in _NEVER_PRUNED]):
        wait_for(f"{ref} to be deleted", partial(_delete, api, owner, ref, kept), seconds)


def _delete(api: KubernetesApi, owner: str, ref: Ref, kept: Collection[str]) -> None:
    with suppress(NotFound, UnknownKind):
        live = dig(api.get(ref), "metadata")
        if dig(live, ("annotations", _OWNER)) != owner or live["uid"] in kept:
            return
        # It may be moving to another entry's files in this very run.
        unchanged = {"resourceVersion": live["resourceVersion"]}
        options = {"preconditions": unchanged, "propagationPolicy": "Background"}
        try:
            api.request("DELETE", api.path(ref), options)
        except Refused as refusal:
            if "precondition" not in str(refusal).lower():
                raise
            raise NotYet(str(refusal)) from None
