"""What Rook says of Ceph, and taking a node's OSDs out of it.

Every function may be called again after an interruption, and raises `NotYet` while unfinished.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace

from talos_stack.documents import Document, dig
from talos_stack.kubernetes import ceph_jobs, ceph_pools
from talos_stack.kubernetes.api import KubernetesApi
from talos_stack.kubernetes.manifests import Ref
from talos_stack.kubernetes.namespaces import CEPH_NAMESPACE
from talos_stack.waiting import NotYet

# On the CephCluster, with an `_Evacuation` for each node.
_MARK = "talos-stack/emptying"
_OSDS, _MONITORS = "app=rook-ceph-osd", "app=rook-ceph-mon,!mon_canary"
_HOSTNAME = "kubernetes.io/hostname"


@dataclass(frozen=True)
class Daemon:
    name: str
    node: str
    is_up: bool


@dataclass(frozen=True)
class Ceph:
    health: str
    details: str
    last_checked: str
    osds: tuple[Daemon, ...]
    monitors: tuple[Daemon, ...]
    emptying: frozenset[str]
    """The nodes whose OSDs we have taken out."""


@dataclass(frozen=True)
class _Evacuation:
    """What is needed to finish it or to take it back, once the Deployments are gone."""

    osds: list[str]
    crush_host: str
    entry: Document | None
    """The node's own in `spec.storage.nodes`."""
    pools: dict[str, Document] = field(default_factory=dict)
    """The pools that were lowered, as they were."""
    is_empty: bool = False


def ask(api: KubernetesApi) -> Ceph | None:
    if (cluster := _cluster(api)) is None:
        return None
    status = dig(cluster, "status.ceph", {})
    return Ceph(
        health=status.get("health", "not up"),
        details="; ".join(one["message"] for one in dig(status, "details", {}).values()),
        last_checked=status.get("lastChecked", ""),
        osds=tuple(_daemon("osd", one) for one in _deployments(api, _OSDS)),
        monitors=tuple(_daemon("mon", one) for one in _deployments(api, _MONITORS)),
        emptying=frozenset(_evacuations(cluster)),
    )


def evacuate(
    api: KubernetesApi, node: str, holders: Sequence[Document], replicas: int, force: bool
) -> None:
    """`holders` is the wanted `spec.storage.nodes`, which Helm brings only after the roster."""
    if (cluster := _cluster(api)) is None:
        return
    osds = _deployments(api, _OSDS)
    own = [one for one in osds if _node_of(one) == node]
    staying = next((one for one in holders if one["name"] == node), None)
    if (evacuation := _evacuations(cluster).get(node)) is None:
        if not own:
            _save(api, cluster, node, None, staying)
            return
        labels = [one["metadata"]["labels"] for one in own]
        ids = sorted(one["ceph-osd-id"] for one in labels)
        evacuation = _Evacuation(ids, labels[0]["topology-location-host"], _entry(cluster, node))

    if not evacuation.is_empty:
        larger = ceph_pools.larger_than(api, replicas)
        evacuation = replace(evacuation, pools=larger | evacuation.pools)
        _save(api, cluster, node, evacuation, evacuation.entry)
        _add_holders(api, cluster, [one for one in holders if one["name"] != node], osds, force)
        ceph_pools.lower(api, larger, replicas)
        script = _emptying(evacuation, replicas, force)
        ceph_jobs.run(api, cluster, node, f"move its data off {node}", *script)
        evacuation = replace(evacuation, is_empty=True)

    # While the node is in the spec, the operator would bring its OSDs back.
    _save(api, cluster, node, evacuation, None)
    for deployment in own:
        api.delete(Ref.of(deployment))
    ceph_jobs.run(api, cluster, node, f"forget the OSDs of {node}", *_purging(evacuation))
    ceph_jobs.clear(api, node)
    _save(api, cluster, node, None, staying)


def cancel_evacuation(api: KubernetesApi, node: str) -> None:
    cluster = _cluster(api)
    if cluster is None or (evacuation := _evacuations(cluster).get(node)) is None:
        return
    # Helm sends only what differs from its last release, so it would put none of this back.
    _save(api, cluster, node, replace(evacuation, is_empty=False), evacuation.entry)
    script = [f"ceph osd in {' '.join(evacuation.osds)}"]
    script += ceph_pools.restore(api, evacuation.pools)
    ceph_jobs.run(api, cluster, node, f"take the OSDs of {node} back in", *script)
    ceph_jobs.clear(api, node)
    _save(api, cluster, node, None, evacuation.entry)


def _emptying(evacuation: _Evacuation, replicas: int, force: bool) -> Iterator[str]:
    ids = " ".join(evacuation.osds)
    yield from ceph_pools.lowering(replicas)
    yield f"ceph osd out {ids}"
    if not force:
        yield f"until ceph osd safe-to-destroy {ids}; do sleep 10; done"


def _purging(evacuation: _Evacuation) -> Iterator[str]:
    for one in evacuation.osds:
        # Ceph refuses for as long as the OSD's pod is still stopping.
        purge = f"ceph osd down {one} && ceph osd purge {one} --yes-i-really-mean-it"
        yield f"until {purge}; do sleep 5; done"
    yield f"ceph osd crush rm {evacuation.crush_host}"


def _add_holders(
    api: KubernetesApi,
    cluster: Document,
    holders: Sequence[Document],
    osds: Sequence[Document],
    force: bool,
) -> None:
    if new := [one for one in holders if _entry(cluster, one["name"]) is None]:
        _patch(api, cluster, {"spec": {"storage": {"nodes": [*_entries(cluster), *new]}}})
    with_osd = {_node_of(one) for one in osds}
    for holder in () if force else holders:
        if holder["name"] not in with_osd:
            raise NotYet(
                f"Rook has made no OSD on {holder['name']}. It takes only disks that are empty"
            )


def _save(
    api: KubernetesApi,
    cluster: Document,
    node: str,
    evacuation: _Evacuation | None,
    entry: Document | None,
) -> None:
    """Writes our record of a node and its entry in the spec at once, where either differs."""
    recorded = _evacuations(cluster)
    if (recorded.get(node), _entry(cluster, node)) == (evacuation, entry):
        return
    wanted = {name: asdict(one) for name, one in (recorded | {node: evacuation}).items() if one}
    entries = {one["name"]: one for one in _entries(cluster)} | {node: entry}
    changes = {
        "metadata": {"annotations": {_MARK: json.dumps(wanted) if wanted else None}},
        "spec": {"storage": {"nodes": [one for one in entries.values() if one]}},
    }
    _patch(api, cluster, changes)


def _patch(api: KubernetesApi, cluster: Document, changes: Document) -> None:
    api.patch(Ref.of(cluster), changes)
    cluster |= api.get(Ref.of(cluster)) or {}


def _evacuations(cluster: Document) -> dict[str, _Evacuation]:
    recorded = json.loads(dig(cluster, ("metadata", "annotations", _MARK), "{}"))
    return {node: _Evacuation(**fields) for node, fields in recorded.items()}


def _entries(cluster: Document) -> list[Document]:
    return list(dig(cluster, "spec.storage.nodes", ()))


def _entry(cluster: Document, node: str) -> Document | None:
    return next((one for one in _entries(cluster) if one["name"] == node), None)


def _cluster(api: KubernetesApi) -> Document | None:
    return next(iter(api.every(Ref("ceph.rook.io/v1", "CephCluster", "", CEPH_NAMESPACE))), None)


def _deployments(api: KubernetesApi, selector: str) -> list[Document]:
    return api.list(Ref("apps/v1", "Deployment", "", CEPH_NAMESPACE), labelSelector=selector)


def _daemon(kind: str, deployment: Document) -> Daemon:
    name = Ref.of(deployment).name.removeprefix(f"rook-ceph-{kind}-")
    is_up = dig(deployment, "status.readyReplicas", 0) > 0
    return Daemon(f"{kind}.{name}", _node_of(deployment), is_up)


def _node_of(deployment: Document) -> str:
    return str(dig(deployment, "spec.template.spec.nodeSelector", {}).get(_HOSTNAME, ""))
