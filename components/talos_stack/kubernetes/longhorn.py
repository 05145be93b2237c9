"""Where Longhorn keeps each volume's copies, and moving them off a node.

Every function may be called again after an interruption, and raises `NotYet` while unfinished.
"""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from talos_stack.documents import Document, dig
from talos_stack.kubernetes.api import KubernetesApi, NotFound, Refused
from talos_stack.kubernetes.manifests import Ref
from talos_stack.kubernetes.namespaces import LONGHORN_NAMESPACE
from talos_stack.kubernetes.nodes import Nodes, readiness
from talos_stack.waiting import NotYet

# On Longhorn's own Node. It marks the eviction as ours, and holds what is needed to take it back.
_MARK = "talos-stack/evicting"


@dataclass(frozen=True)
class Volume:
    name: str
    wanted_copies: int
    nodes: frozenset[str]
    """Every node with a replica, healthy or not."""
    healthy_on: frozenset[str]
    robustness: str
    """A detached volume is `unknown`, however few of its copies are left."""


def volumes(api: KubernetesApi) -> tuple[Volume, ...]:
    if not (found := api.every(_ref("Volume"))):
        return ()
    # A detached volume's replica still looks healthy after its node has died.
    nodes = Nodes(api).every()
    ready = {name for name, node in nodes.items() if readiness(node).get("status") == "True"}
    placed, healthy = defaultdict(set), defaultdict(set)
    for replica in api.every(_ref("Replica")):
        if node := dig(replica, "spec.nodeID"):
            placed[replica["spec"]["volumeName"]].add(node)
            if node in ready and _is_healthy(replica):
                healthy[replica["spec"]["volumeName"]].add(node)
    return tuple(
        Volume(
            name := _name(one),
            dig(one, "spec.numberOfReplicas", 1),
            frozenset(placed[name]),
            frozenset(healthy[name]),
            dig(one, "status.robustness") or "unknown",
        )
        for one in found
        if not _is_being_deleted(one)
    )


def evicting(api: KubernetesApi) -> frozenset[str]:
    """The nodes whose eviction we requested, and not someone in Longhorn's dashboard."""
    return frozenset(_name(one) for one in api.every(_ref("Node")) if _mark_of(one))


def evict(api: KubernetesApi, node: str, most_copies: int | None, is_alive: bool) -> None:
    """For a dead node, the caller has checked that each volume has a copy elsewhere."""
    if (holder := api.find(_ref("Node", node))) is None:
        return
    here = [one for one in volumes(api) if node in one.nodes]
    too_many = {
        one.name: one.wanted_copies
        for one in here
        if most_copies is not None and one.wanted_copies > most_copies
    }
    mark = _mark_of(holder) or {"allowScheduling": dig(holder, "spec.allowScheduling", False)}
    mark["copies"] = too_many | mark.get("copies", {})
    # The request comes first, so that the copy that a lower count gives up is this node's.
    if mark != _mark_of(holder) or not dig(holder, "spec.evictionRequested"):
        _change(api, node, mark, allowScheduling=False, evictionRequested=True)
    for name in too_many:
        _set_copies(api, name, most_copies)

    left = _on_node(api, "Replica", node)
    if not is_alive:
        # Longhorn evicts nothing from a node that is down.
        for replica in left:
            api.delete(Ref.of(replica))
    elif left:
        names = sorted({one["spec"]["volumeName"] for one in left})
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        raise NotYet(f"{node} still has a copy of the Longhorn volume {names[0]}{others}")


def cancel_eviction(api: KubernetesApi, node: str) -> None:
    if mark := _mark_of(api.find(_ref("Node", node))):
        for name, copies in mark["copies"].items():
            _set_copies(api, name, copies)
        _change(api, node, None, allowScheduling=mark["allowScheduling"], evictionRequested=False)


def forget(api: KubernetesApi, node: str) -> None:
    """Deletes Longhorn's record of a node, once Kubernetes's Node is gone."""
    if (holder := api.find(_ref("Node", node))) is None:
        return
    if _on_node(api, "Replica", node) or _on_node(api, "Engine", node):
        # Longhorn refuses to delete it. A later machine of this name must not be evicted.
        if mark := _mark_of(holder):
            scheduling = mark["allowScheduling"]
            _change(api, node, None, allowScheduling=scheduling, evictionRequested=False)
        return
    if dig(holder, "spec.allowScheduling"):
        _change(api, node, _mark_of(holder), allowScheduling=False)
    try:
        api.delete(Ref.of(holder))
    except Refused as refusal:
        raise NotYet(f"Longhorn has not yet seen {node} go ({refusal})") from None


def _change(api: KubernetesApi, node: str, mark: Document | None, **spec: bool) -> None:
    annotations = {_MARK: json.dumps(mark) if mark else None}
    try:
        api.patch(_ref("Node", node), {"metadata": {"annotations": annotations}, "spec": spec})
    except NotFound:
        return
    except Refused as refusal:
        # Longhorn's webhook says so while it looks at the node's disks.
        if "retry later" in str(refusal):
            raise NotYet(str(refusal)) from None
        raise


def _set_copies(api: KubernetesApi, volume: str, copies: int | None) -> None:
    with suppress(NotFound):
        api.patch(_ref("Volume", volume), {"spec": {"numberOfReplicas": copies}})


def _is_healthy(replica: Document) -> bool:
    spec = replica["spec"]
    is_whole = spec.get("healthyAt") and not spec.get("failedAt")
    return bool(is_whole and spec.get("active")) and not _is_being_deleted(replica)


def _is_being_deleted(thing: Document) -> bool:
    return "deletionTimestamp" in thing["metadata"]


def _mark_of(holder: Document | None) -> Document | None:
    mark: Document | None = json.loads(dig(holder, ("metadata", "annotations", _MARK), "null"))
    return mark


def _on_node(api: KubernetesApi, kind: str, node: str) -> list[Document]:
    here = (one for one in api.every(_ref(kind)) if dig(one, "spec.nodeID") == node)
    return [one for one in here if not _is_being_deleted(one)]


def _name(thing: Document) -> str:
    return Ref.of(thing).name


def _ref(kind: str, name: str = "") -> Ref:
    return Ref("longhorn.io/v1beta2", kind, name, LONGHORN_NAMESPACE)
