"""Reads Ceph's state from Rook, and takes OSDs out of Ceph.

Every function may be called again after an interruption, and raises `NotYet` while unfinished.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from talos_stack.clients.kubernetes import ceph_jobs, ceph_pools, ceph_scripts
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.common.namespaces import CEPH_NAMESPACE
from talos_stack.common.waiting import NotYet

# This annotation of the CephCluster holds an `Evacuation` for each node.
_MARK = "talos-stack/emptying"
_OSDS, _MONITORS = "app=rook-ceph-osd", "app=rook-ceph-mon,!mon_canary"
_HOSTNAME = "kubernetes.io/hostname"


@dataclass(frozen=True)
class Daemon:
    name: str
    node: str
    is_up: bool
    device: str = ""
    """What the kernel called an OSD's disk when the OSD was made."""

    @property
    def number(self) -> str:
        return self.name.partition(".")[2]


@dataclass(frozen=True)
class Evacuation:
    """What is needed to finish or undo an evacuation after the OSDs' Deployments are gone."""

    osds: list[str]
    crush_host: str
    entry: Document | None
    """The node's entry in `spec.storage.nodes`."""
    pools: dict[str, Document] = field(default_factory=dict)
    """The former specs of the pools whose number of copies was lowered."""
    is_empty: bool = False
    devices: list[str] = field(default_factory=list)
    """The disk of each OSD, if the node stays in Ceph with other disks."""
    identities: dict[str, str] = field(default_factory=dict)
    """The identity of each of those disks whose OSD was running, by its path."""


@dataclass(frozen=True)
class Ceph:
    health: str
    details: str
    last_checked: str
    osds: tuple[Daemon, ...]
    monitors: tuple[Daemon, ...]
    emptying: frozenset[str]
    """The nodes whose OSDs we have taken out."""
    entries: Mapping[str, Document] = field(default_factory=dict)
    """Each node's entry in `spec.storage.nodes`, as it was before any evacuation."""
    dropping: Mapping[str, Evacuation] = field(default_factory=dict)
    """The evacuations of the nodes that stay in Ceph with other disks."""


@dataclass(frozen=True)
class Chosen:
    """Some of a node's OSDs."""

    devices: Mapping[str, str]
    """The disk of each OSD, by the OSD's ID."""
    awaited: Sequence[str]
    """The disks that must have an OSD before these are emptied."""
    identities: Mapping[str, str]
    """The identity of each of the machine's disks, by its path."""
    wipe: Callable[[str, bool], None]
    """Takes a disk's path, and whether that is still known to be the old OSD's disk."""


def ask(api: KubernetesApi) -> Ceph | None:
    if (cluster := _cluster(api)) is None:
        return None
    status, evacuations = dig(cluster, "status.ceph", {}), _evacuations(cluster)
    former = {node: begun.entry for node, begun in evacuations.items() if begun.entry}
    return Ceph(
        health=status.get("health", "not up"),
        details="; ".join(check["message"] for check in dig(status, "details", {}).values()),
        last_checked=status.get("lastChecked", ""),
        osds=tuple(_daemon("osd", deployment) for deployment in _deployments(api, _OSDS)),
        monitors=tuple(_daemon("mon", deployment) for deployment in _deployments(api, _MONITORS)),
        emptying=frozenset(evacuations),
        entries={entry["name"]: entry for entry in _entries(cluster)} | former,
        dropping={node: begun for node, begun in evacuations.items() if begun.devices},
    )


def evacuate(
    api: KubernetesApi, node: str, holders: Sequence[Document], replicas: int, force: bool
) -> None:
    """`holders` is the wanted `spec.storage.nodes`, which Helm applies only after the roster."""
    if (cluster := _cluster(api)) is None:
        return
    osds = _deployments(api, _OSDS)
    own = [osd for osd in osds if _node_of(osd) == node]
    staying = next((holder for holder in holders if holder["name"] == node), None)
    evacuation = _evacuations(cluster).get(node)
    if evacuation is None and not own:
        _save(api, cluster, node, None, staying)
        return
    if evacuation is None or evacuation.devices:
        # An unfinished removal of some of its disks becomes part of this one.
        ids = sorted({*map(_id_of, own), *(evacuation.osds if evacuation else ())})
        host = evacuation.crush_host if evacuation else _crush_host(own[0])
        evacuation = Evacuation(
            ids, host, evacuation.entry if evacuation else _entry(cluster, node)
        )

    if not evacuation.is_empty:
        larger = ceph_pools.larger_than(api, replicas)
        evacuation = replace(evacuation, pools=larger | evacuation.pools)
        _save(api, cluster, node, evacuation, evacuation.entry)
        _add_holders(
            api, cluster, [holder for holder in holders if holder["name"] != node], osds, force
        )
        ceph_pools.lower(api, larger, replicas)
        script = [*ceph_pools.lowering(replicas), *ceph_scripts.emptying(evacuation.osds, force)]
        ceph_jobs.run(api, cluster, node, f"move its data off {node}", *script)
        evacuation = replace(evacuation, is_empty=True)

    _purge(api, cluster, node, evacuation, f"ceph osd crush rm {evacuation.crush_host}")
    ceph_jobs.clear(api, node)
    _save(api, cluster, node, None, staying)


def drop_osds(api: KubernetesApi, entry: Document, chosen: Chosen, force: bool) -> None:
    """`entry` is the node's wanted entry in `spec.storage.nodes`."""
    if (cluster := _cluster(api)) is None:
        return
    node = entry["name"]
    own = [osd for osd in _deployments(api, _OSDS) if _node_of(osd) == node]
    evacuation = _evacuations(cluster).get(node)
    if evacuation is None or not evacuation.is_empty:
        daemons = [_daemon("osd", osd) for osd in own]
        running = {
            daemon.number: daemon.device
            for daemon in daemons
            if daemon.is_up and daemon.number in chosen.devices
        }
        evacuation = Evacuation(
            list(chosen.devices),
            _crush_host(own[0]) if own else "",
            evacuation.entry if evacuation else _entry(cluster, node),
            devices=list(chosen.devices.values()),
            identities={
                device: chosen.identities[device]
                for device in running.values()
                if device in chosen.identities
            },
        )
        # Rook makes the new OSDs, and leaves those running whose disks the entry has lost.
        _save(api, cluster, node, evacuation, entry)
        made = {
            daemon.device
            for daemon in daemons
            if daemon.is_up and daemon.number not in chosen.devices
        }
        for path in (path for path in chosen.awaited if path not in made):
            raise NotYet(f"Rook has made no OSD on {path} of {node}. It takes only empty disks")
        script = [*ceph_scripts.checking(running), *ceph_scripts.emptying(evacuation.osds, force)]
        ceph_jobs.run(api, cluster, node, f"move its data off the old disks of {node}", *script)
        # From here on there is no way back, so this entry is the one that a later edit starts from.
        evacuation = replace(evacuation, is_empty=True, entry=entry)

    _purge(api, cluster, node, evacuation)
    for path in evacuation.devices:
        identity = evacuation.identities.get(path)
        chosen.wipe(path, identity is not None and identity == chosen.identities.get(path))
    _save(api, cluster, node, None, evacuation.entry)
    ceph_jobs.clear(api, node)


def delete_osds_of(api: KubernetesApi, nodes: Sequence[str]) -> None:
    """Deletes only the Deployments and the nodes' entries, since Ceph may have reused the IDs."""
    if cluster := _cluster(api):
        for node in nodes:
            _save(api, cluster, node, None, None)
    for osd in _deployments(api, _OSDS):
        if _node_of(osd) in nodes:
            api.delete(Ref.of(osd))


def set_entry(api: KubernetesApi, entry: Document) -> None:
    if cluster := _cluster(api):
        _save(api, cluster, entry["name"], None, entry)


def _purge(
    api: KubernetesApi, cluster: Document, node: str, evacuation: Evacuation, *more: str
) -> None:
    # While the node is in the spec, the operator would bring its OSDs back.
    _save(api, cluster, node, evacuation, None)
    for osd in _deployments(api, _OSDS):
        if _node_of(osd) == node and _id_of(osd) in evacuation.osds:
            api.delete(Ref.of(osd))
    script = [*ceph_scripts.purging(evacuation.osds), *more]
    ceph_jobs.run(api, cluster, node, f"forget the OSDs of {node}", *script)


def cancel_evacuation(api: KubernetesApi, node: str) -> None:
    cluster = _cluster(api)
    if cluster is None or (evacuation := _evacuations(cluster).get(node)) is None:
        return
    # Helm sends only what differs from its last release, so it would put none of this back.
    _save(api, cluster, node, replace(evacuation, is_empty=False), evacuation.entry)
    script = [*ceph_scripts.refilling(evacuation.osds), *ceph_pools.restore(api, evacuation.pools)]
    ceph_jobs.run(api, cluster, node, f"take the OSDs of {node} back in", *script)
    ceph_jobs.clear(api, node)
    _save(api, cluster, node, None, evacuation.entry)


def _add_holders(
    api: KubernetesApi,
    cluster: Document,
    holders: Sequence[Document],
    osds: Sequence[Document],
    force: bool,
) -> None:
    if new := [holder for holder in holders if _entry(cluster, holder["name"]) is None]:
        _patch(api, cluster, {"spec": {"storage": {"nodes": [*_entries(cluster), *new]}}})
    with_osd = {_node_of(osd) for osd in osds}
    for holder in () if force else holders:
        if holder["name"] not in with_osd:
            raise NotYet(
                f"Rook has made no OSD on {holder['name']}. It takes only disks that are empty"
            )


def _save(
    api: KubernetesApi,
    cluster: Document,
    node: str,
    evacuation: Evacuation | None,
    entry: Document | None,
) -> None:
    """Writes our record of a node and its entry in the spec at once, where either differs."""
    recorded = _evacuations(cluster)
    if (recorded.get(node), _entry(cluster, node)) == (evacuation, entry):
        return
    wanted = {
        name: asdict(begun) for name, begun in (recorded | {node: evacuation}).items() if begun
    }
    entries = {item["name"]: item for item in _entries(cluster)} | {node: entry}
    changes = {
        "metadata": {"annotations": {_MARK: json.dumps(wanted) if wanted else None}},
        "spec": {"storage": {"nodes": [item for item in entries.values() if item]}},
    }
    _patch(api, cluster, changes)


def _patch(api: KubernetesApi, cluster: Document, changes: Document) -> None:
    api.patch(Ref.of(cluster), changes)
    cluster |= api.get(Ref.of(cluster)) or {}


def _evacuations(cluster: Document) -> dict[str, Evacuation]:
    recorded = json.loads(dig(cluster, ("metadata", "annotations", _MARK), "{}"))
    return {node: Evacuation(**fields) for node, fields in recorded.items()}


def _entries(cluster: Document) -> list[Document]:
    return list(dig(cluster, "spec.storage.nodes", ()))


def _entry(cluster: Document, node: str) -> Document | None:
    return next((entry for entry in _entries(cluster) if entry["name"] == node), None)


def _cluster(api: KubernetesApi) -> Document | None:
    return next(iter(api.every(Ref("ceph.rook.io/v1", "CephCluster", "", CEPH_NAMESPACE))), None)


def _deployments(api: KubernetesApi, selector: str) -> list[Document]:
    return api.list(Ref("apps/v1", "Deployment", "", CEPH_NAMESPACE), labelSelector=selector)


def _daemon(kind: str, deployment: Document) -> Daemon:
    name = Ref.of(deployment).name.removeprefix(f"rook-ceph-{kind}-")
    is_up = dig(deployment, "status.readyReplicas", 0) > 0
    containers = dig(deployment, "spec.template.spec.containers", ())
    variables = (variable for container in containers for variable in container.get("env", ()))
    device = next(
        (
            variable.get("value", "")
            for variable in variables
            if variable["name"] == "ROOK_BLOCK_PATH"
        ),
        "",
    )
    return Daemon(f"{kind}.{name}", _node_of(deployment), is_up, device)


def _id_of(osd: Document) -> str:
    return str(osd["metadata"]["labels"]["ceph-osd-id"])


def _crush_host(osd: Document) -> str:
    return str(osd["metadata"]["labels"]["topology-location-host"])


def _node_of(deployment: Document) -> str:
    return str(dig(deployment, "spec.template.spec.nodeSelector", {}).get(_HOSTNAME, ""))
