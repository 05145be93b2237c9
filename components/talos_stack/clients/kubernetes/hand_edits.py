"""Objects that a person has changed or deleted behind the back of Helm or Pulumi."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.helm_records import deployed, revisions
from talos_stack.common.documents import Document, dig, merge
from talos_stack.common.manifests import Ref
from talos_stack.common.waiting import in_parallel

# The field managers of people's tools. A controller that rewrites a chart's field, as an
# autoscaler does, would only rewrite it again.
_BY_HAND = ("kubectl", "k9s", "headlamp", "dashboard", "node-fetch", "Mozilla")
_SHORT_LIVED = ("Job", "Pod")


@dataclass(frozen=True)
class HandEdit:
    ref: Ref
    release: str
    """The Helm release, as `namespace/name`."""
    wanted: Document = field(repr=False)
    """The fields to put back, or the whole object where that is gone."""
    is_deleted: bool

    def __str__(self) -> str:
        return f"{self.ref} was {'deleted' if self.is_deleted else 'changed by hand'}"


def hand_edits(api: KubernetesApi, releases: Collection[str]) -> list[HandEdit]:
    def in_release(release: str) -> list[HandEdit]:
        namespace, running = release.partition("/")[0], deployed(revisions(api, release))
        edits = []
        for wanted in running.objects if running else ():
            if (ref := Ref.of(wanted).within(namespace)).kind in _SHORT_LIVED:
                continue
            if (live := api.find(ref)) is None:
                edits.append(HandEdit(ref, release, wanted, is_deleted=True))
            elif changed := edited_fields(wanted, live):
                edits.append(HandEdit(Ref.of(live), release, changed, is_deleted=False))
        return edits

    return [edit for edits in in_parallel(in_release, releases).values() for edit in edits]


def undo(api: KubernetesApi, edit: HandEdit) -> None:
    if not edit.is_deleted:
        api.patch(edit.ref, edit.wanted)
        return
    namespace, name = edit.release.split("/")
    as_helms = {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {
            "meta.helm.sh/release-name": name,
            "meta.helm.sh/release-namespace": namespace,
        },
    }
    whole = merge(edit.wanted, {"metadata": as_helms})
    api.request("POST", api.path(edit.ref._replace(name="")), whole)


def edited_fields(wanted: Document, live: Document) -> Document:
    """The wanted values of the fields that a person has set to something else."""
    entries = dig(live, "metadata.managedFields", ())
    set_by_hand = merge(
        *(entry["fieldsV1"] for entry in entries if entry["manager"].startswith(_BY_HAND))
    )
    return _differing(wanted, live, set_by_hand)


def _differing(wanted: Document, live: Document, owned: Document) -> Document:
    differing: Document = {}
    for key, value in wanted.items():
        if (below := owned.get(f"f:{key}")) is None:
            continue
        if below and isinstance(value, dict) and isinstance(live.get(key), dict):
            differing |= {key: inner} if (inner := _differing(value, live[key], below)) else {}
        elif not _holds(live.get(key), value):
            differing[key] = value
    return differing


def _holds(live: Any, wanted: Any) -> bool:
    """Compares loosely: the API adds defaults, drops empty values and gives quantities as text."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_holds(live.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(_holds, live, wanted))
    return wanted is None or live == wanted or str(live) == str(wanted) or not (live or wanted)
