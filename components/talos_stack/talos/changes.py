"""Machine configuration field by field, so that a preview shows what changes and what follows."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from talos_stack.documents import Document
from talos_stack.settings.problems import some as some
from talos_stack.talos.listing import Listing

# What Talos changes under `machine` with no reboot, beside `cluster` and every other document.
LIVE_FIELDS = (
    *("ca", "acceptedCAs", "time", "certSANs", "install", "network", "sysfs", "sysctls"),
    *("logging", "controlPlane", "kubelet", "kernel", "registries", "pods", "seccompProfiles"),
    *("nodeAnnotations", "nodeLabels", "nodeTaints"),
)
LIVE_FEATURES = (
    *("kubernetesTalosAPIAccess", "kubePrism", "hostDNS", "imageCache"),
    "nodeAddressSortAlgorithm",
)
_SECRET = re.compile(r"(?i)(?<!Taints\[\]\.)key$|token|secret|passw|passphrase|auth|content|env")
_LONGEST_VALUE = 200


class Change(NamedTuple):
    field: str
    before: str | None
    after: str | None

    @property
    def needs_reboot(self) -> bool:
        section, name, feature, *_ = [*re.split(r"[.\[]", self.field), "", ""]
        is_live = feature in LIVE_FEATURES if name == "features" else name in LIVE_FIELDS
        return section == "machine" and not is_live


def fields(patches: Iterable[Document]) -> dict[str, str]:
    """What the patches set, by dotted path, fit to be shown to anyone."""
    found: dict[str, list[str]] = {}
    for patch in patches:
        header = {key: patch[key] for key in ("kind", "name", "apiVersion") if key in patch}
        title = "/".join(str(header[key]) for key in ("kind", "name") if key in header)
        body = {key: value for key, value in patch.items() if key not in header}
        for path, value in _leaves(body or "present", title):
            # Talos appends to lists, and replaces other values.
            found[path] = [*found.get(path, ()), value] if "[]" in path else [value]
    return {path: _shown(path, ", ".join(values)) for path, values in found.items()}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping) and value:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _leaves(item, f"{path}[]")
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)


def _shown(path: str, text: str) -> str:
    if re.fullmatch(r"([\w-]+=)?\$\{\w+:[^}]+\}", text):
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:4]
    if _SECRET.search(path) or re.search(r"://[^/\s]*@", text):
        return f"(secret {digest})"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}... ({digest})"


def _fields_of(listing: Listing, name: str) -> dict[str, str]:
    shared, own = listing.props["roleFields"][listing.nodes[name].role], listing.props["nodeFields"]
    # A preview does not know what a site will add to a machine that it has yet to make.
    layers = [layer for layer in (shared, own.get(name)) if isinstance(layer, dict)]
    merged: dict[str, str] = {}
    for path, value in (entry for layer in layers for entry in layer.items()):
        merged[path] = f"{merged[path]}, {value}" if "[]" in path and path in merged else value
    return merged


def changed_fields(old: Listing, new: Listing) -> dict[Change, list[str]]:
    """Each change with the nodes that it reaches."""
    reached = defaultdict(list)
    for name in (name for name in new.nodes if name in old.nodes):
        before, after = _fields_of(old, name), _fields_of(new, name)
        for path in sorted(before.keys() | after.keys()):
            if before.get(path) != after.get(path) and path != "machine.install.image":
                reached[Change(path, before.get(path), after.get(path))].append(name)
    return dict(reached)


def consequences(old: Listing, new: Listing) -> Iterator[str]:
    """In the order in which they happen."""
    staying = [name for name in new.nodes if name in old.nodes]
    for node in (new.nodes[name] for name in old.props["rebuilt"] if name in new.nodes):
        yield f"The blank machine at {node.boot_address} is installed as {node.name}."
    if added := [name for name in new.nodes if name not in old.nodes]:
        yield f"Joining: {some(added)}."
    if removed := [name for name in old.nodes if name not in new.nodes]:
        fate = "reset" if new.props["resetMachines"] else "released with their disks"
        yield f"Drained, removed and {fate}, one at a time: {some(removed)}."
    if upgraded := new.upgraded_since(old):
        what = f"from {old.talos} to {new.talos}" if old.talos != new.talos else "to a new image"
        yield f"Talos is upgraded {what}. These reboot in turn: {some(upgraded)}."
    if old.kubernetes != new.kubernetes:
        yield f"Kubernetes is upgraded from {old.kubernetes} to {new.kubernetes}."
    changes = changed_fields(old, new)
    touched = {name for names in changes.values() for name in names}
    rebooting = {name for one, names in changes.items() if one.needs_reboot for name in names}
    for names, how in ((rebooting, "and reboot in turn"), (touched - rebooting, "with no reboot")):
        if names:
            listed = some([name for name in staying if name in names])
            yield f"These take a new configuration {how}: {listed}."
