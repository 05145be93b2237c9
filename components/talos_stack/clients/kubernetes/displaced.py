"""The values that an amendment has overwritten in someone else's object, kept to be put back.

They are kept in a Secret, since the object may be a Secret, and a failed run saves no state.
"""

import json
from base64 import b64decode, b64encode

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.ownership import MANAGER
from talos_stack.common.documents import Document, dig, merge
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.namespaces import SYSTEM

# A field with no manager is overwritten with no conflict, and is removed with its last sibling.
_KEEPER = "talos-stack-kept"


def keep_secret_keys(api: KubernetesApi, live: Document) -> None:
    """Gives a manager to the keys that a Secret got through `stringData`, which have none."""
    entries = dig(live, "metadata.managedFields", ())
    managed = merge(*(entry["fieldsV1"] for entry in entries if entry["manager"] != _KEEPER))
    data = live.get("data", {}) if live["kind"] == "Secret" else {}
    if keys := {key: data[key] for key in data if f"f:{key}" not in managed.get("f:data", {})}:
        api.apply(manifest(Ref.of(live), data=keys), _KEEPER)


def save(api: KubernetesApi, live: Document, amendment: Document) -> None:
    """Saves the values that the amendment overwrites. A value that was saved earlier is kept."""
    _write(api, live, merge(_overwritten(live, amendment), _read(api, live)))


def restore(api: KubernetesApi, live: Document, still_set: Document | None = None) -> None:
    saved = _read(api, live)
    due, rest = _split(saved, still_set or {})
    if not due:
        return
    path, kind = api.path(Ref.of(live)), "application/merge-patch+json"
    api.request("PATCH", path, due, kind, {"fieldManager": _KEEPER})
    _write(api, live, rest)


def _ref(live: Document) -> Ref:
    return Ref("v1", "Secret", f"talos-stack-displaced-{live['metadata']['uid']}", SYSTEM)


def _read(api: KubernetesApi, live: Document) -> Document:
    encoded = dig(api.get(_ref(live)), "data.values")
    return dict(json.loads(b64decode(encoded))) if encoded else {}


def _write(api: KubernetesApi, live: Document, values: Document) -> None:
    if values:
        data = {"values": b64encode(json.dumps(values).encode()).decode()}
        api.apply(manifest(_ref(live), data=data), MANAGER)
    else:
        api.delete(_ref(live))


def _overwritten(live: Document, amendment: Document) -> Document:
    """The live values in the places where the amendment has others. A list is taken whole."""
    overwritten = {}
    for key in amendment.keys() & live.keys():
        if isinstance(live[key], dict) and isinstance(amendment[key], dict):
            if inner := _overwritten(live[key], amendment[key]):
                overwritten[key] = inner
        elif live[key] != amendment[key]:
            overwritten[key] = live[key]
    return overwritten


def _split(saved: Document, amendment: Document) -> tuple[Document, Document]:
    """The saved values that the amendment no longer overwrites, and those that it still does."""
    due: Document = {}
    rest: Document = {}
    for key, value in saved.items():
        if key not in amendment:
            due[key] = value
        elif isinstance(value, dict) and isinstance(amendment[key], dict):
            for side, inner in zip((due, rest), _split(value, amendment[key]), strict=True):
                side.update({key: inner} if inner else {})
        else:
            rest[key] = value
    return due, rest
