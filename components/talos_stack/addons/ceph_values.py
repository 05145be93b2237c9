"""What the stack reads from the values of Rook's three charts."""

from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_network
from typing import Any, NamedTuple

from talos_stack.addons.chart_values import ChartValues, Expected, Listener, entries_of, is_true
from talos_stack.addons.prometheus_crds import installs_unknown_things
from talos_stack.addons.routes import is_protected
from talos_stack.addons.storage import ceph_devices, holders, rival_default
from talos_stack.common.documents import Document, dig
from talos_stack.common.namespaces import CEPH_NAMESPACE
from talos_stack.settings.needs import Port
from talos_stack.settings.networks import IpNetwork
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import StackSettings

VOLUME_LISTS = {"cephBlockPools": "rbd", "cephFileSystems": "cephfs"}
"""The lists whose StorageClasses give volumes, each with its driver."""

_SPEC = "cephClusterSpec"
_MONITOR_PORTS, _MANAGER_METRICS_PORT, _NFS_PORT = (3300, 6789), 9283, 2049
# OSDs, managers and metadata servers each take the first free ports of this range.
_DAEMON_PORTS = "6800-7568"
_EXPORTER = Listener("monitoring.exporter.port", 9926)

_OTHER_DISKS = "has Ceph take disks that the stack file does not give it"
_NAME_DISKS = "remove it, and name each disk in `disks.ceph`."
_NO_DRIVER = "gives the StorageClasses a provisioner that no driver answers to"
_CLUSTER = (
    Expected(f"{_SPEC}.storage.useAllNodes", False, _OTHER_DISKS, _NAME_DISKS),
    Expected(f"{_SPEC}.storage.useAllDevices", False, _OTHER_DISKS, _NAME_DISKS),
    Expected("operatorNamespace", CEPH_NAMESPACE, "is not where the stack installs the operator"),
)
_OPERATOR = (
    Expected("crds.enabled", True, "removes Rook's CRDs, and with them the Ceph cluster"),
    Expected("csi.installCsiOperator", True, "leaves nothing that runs the volume drivers"),
)


class CephValues(NamedTuple):
    cluster: ChartValues
    operator: ChartValues
    drivers: ChartValues

    @property
    def is_on_host(self) -> bool:
        return (
            self.cluster.get(f"{_SPEC}.network.provider") == "host"
            or self.cluster.is_on(f"{_SPEC}.network.hostNetwork")
            or self.operator.is_on("enforceHostNetwork")
        )

    @property
    def has_dashboard(self) -> bool:
        return self.cluster.is_on(f"{_SPEC}.dashboard.enabled")

    @property
    def dashboard_port(self) -> int:
        return self.cluster.port(f"{_SPEC}.dashboard.port", self._usual_dashboard_port)

    @property
    def _usual_dashboard_port(self) -> int:
        return 8443 if self.cluster.is_on(f"{_SPEC}.dashboard.ssl") else 7000

    @property
    def mounts_by_nbd(self) -> bool:
        pools = self.cluster.entries("cephBlockPools")
        return any(dig(pool, "storageClass.parameters.mounter") == "rbd-nbd" for pool in pools)

    def ports(self) -> Iterator[Port]:
        cluster, is_on_host = self.cluster, self.is_on_host
        has_manager = cluster.is_on(f"{_SPEC}.mgr.hostNetwork", is_on_host)
        if is_on_host or has_manager:
            numbers = (*_MONITOR_PORTS, _DAEMON_PORTS) if is_on_host else (_DAEMON_PORTS,)
            yield Port("ceph", "tcp", numbers, networks=tuple(self._own_networks()))
        if has_manager:
            # Rook gives a port below 1025 to the Service only.
            is_low = self.dashboard_port <= 1024
            dashboard = self._usual_dashboard_port if is_low else self.dashboard_port
            served = (_MANAGER_METRICS_PORT, *[dashboard] * self.has_dashboard)
            yield Port("ceph-manager", "tcp", tuple(sorted(set(served))))
        if cluster.is_on("monitoring.exporter.hostNetwork", is_on_host):
            yield from cluster.rule("ceph-exporter", "tcp", [_EXPORTER])
        if is_on_host and self.drivers.is_on("drivers.nfs.enabled"):
            yield Port("ceph-nfs", "tcp", (_NFS_PORT,))
        if chosen := tuple(self._object_ports()):
            served = tuple(sorted({number for _, number in chosen}))
            yield Port("ceph-objects", "tcp", served, settings=chosen)

    def _object_ports(self) -> Iterator[tuple[str, int]]:
        for store in self.cluster.entries("cephObjectStores"):
            if is_true(dig(store, "spec.gateway.hostNetwork", self.is_on_host)):
                for field in ("spec.gateway.port", "spec.gateway.securePort"):
                    if number := ChartValues("", {}, store).port(field, 0):
                        yield self._key_in("cephObjectStores", store, field), number

    def _own_networks(self) -> Iterator[IpNetwork]:
        for use in ("public", "cluster"):
            listed = self.cluster.get(f"{_SPEC}.network.addressRanges.{use}")
            for text in listed if isinstance(listed, list) else ():
                with suppress(ValueError):  # Rook's CRD refuses it.
                    yield ip_network(str(text), strict=False)

    def _key_in(self, path: str, entry: Document, field: str) -> str:
        return f"{self.cluster.key}.{path}[{entry.get('name')}].{field}"

    def problems(self, stack: StackSettings, destroys_data: bool) -> Iterator[Problem]:
        cluster = self.cluster
        yield from cluster.departures(_CLUSTER)
        yield from self.operator.departures(_OPERATOR)
        yield from cluster.invalid_ports([_EXPORTER])
        for find in (
            self._dashboard_problems,
            self._disk_problems,
            self._class_problems,
            self._size_problems,
        ):
            yield from find(stack)
        if cluster.is_on(path := f"{_SPEC}.cleanupPolicy.confirmation") and not destroys_data:
            what = "stops Rook from running Ceph, and has it wipe the disks when Ceph is removed"
            yield cluster.problem(path, what, "remove it, or set addons.ceph.destroyData too.")
        if not str(cluster.get(path := f"{_SPEC}.dataDirHostPath", "/var/")).startswith("/var/"):
            yield cluster.problem(path, "is outside /var, where alone Talos keeps a pod's files")
        if cluster.get(path := "clusterName") not in (None, "", CEPH_NAMESPACE):
            what = "makes a second CephCluster in place of the one that a running stack has"
            yield cluster.problem(path, what, "remove it, unless the cluster has that name.", True)
        provider = cluster.get(path := f"{_SPEC}.network.provider")
        if provider == "multus" and "multus" not in stack.addons:
            fix = "add `multus: {}` to addons."
            yield cluster.problem(path, "needs Multus", fix, installs_unknown_things(stack))
        if provider and cluster.is_on(path := f"{_SPEC}.network.hostNetwork"):
            yield cluster.problem(path, "is refused by Rook beside a network provider")

    def _dashboard_problems(self, stack: StackSettings) -> Iterator[Problem]:
        if is_protected(stack, "ceph"):
            fix = "remove it, or take `ceph` out of addons.authentik.protect."
            gone, encrypted = "leaves nothing to serve", "is not the plain HTTP that is sent to it"
            yield from self.cluster.departures(
                [
                    Expected(f"{_SPEC}.dashboard.enabled", True, f"{gone} at `ceph.`", fix),
                    Expected(f"{_SPEC}.dashboard.ssl", False, encrypted, fix),
                ]
            )

    def _disk_problems(self, stack: StackSettings) -> Iterator[Problem]:
        for field in ("deviceFilter", "devicePathFilter", "devices"):
            if self.cluster.get(path := f"{_SPEC}.storage.{field}"):
                yield self.cluster.problem(path, _OTHER_DISKS, _NAME_DISKS, warning=True)
        ours = {node.name: ceph_devices(node) for node in holders(stack, "ceph")}
        for entry in self.cluster.entries(path := f"{_SPEC}.storage.nodes"):
            our_entry = ours.get(str(entry.get("name")))
            if our_entry is None:
                what = "is not a node with `disks.ceph`, so its removal would not wait for its data"
                key = self._key_in(path, entry, "name")
                yield Problem(key, entry.get("name"), what, _NAME_DISKS, warning=True)
                continue
            for field in ("useAllDevices", "devices", "deviceFilter", "devicePathFilter"):
                if is_true(entry.get(field)) and field not in our_entry:
                    what = "chooses the node's disks in another way than the stack does"
                    yield Problem(self._key_in(path, entry, field), entry[field], what, _NAME_DISKS)

    def _class_problems(self, stack: StackSettings) -> Iterator[Problem]:
        prefix = self.cluster.get("csiDriverNamePrefix") or CEPH_NAMESPACE
        names: list[str] = []
        for path, driver in VOLUME_LISTS.items():
            entries = [entry for entry in self.cluster.entries(path) if class_of(entry)]
            for entry in entries:
                key, name = self._key_in(path, entry, "storageClass.isDefault"), class_of(entry)
                is_default = is_true(dig(entry, "storageClass.isDefault"))
                yield from rival_default(stack, key, name, is_default)
                if name in names:
                    key = self._key_in(path, entry, "storageClass.name")
                    fix = (
                        "rename it, or put {$patch: replace} in the list to drop the stack's pool."
                    )
                    yield Problem(key, name, "is the StorageClass of another pool too", fix)
                names.append(name)
            if not entries:
                continue
            harm = f"leaves the StorageClass {class_of(entries[0])} with no driver"
            yield from self.drivers.departures([Expected(f"drivers.{driver}.enabled", True, harm)])
            name = f"drivers.{driver}.name"
            if self.drivers.get(name) != f"{prefix}.{driver}.csi.ceph.com":
                if self.drivers.is_given(name):
                    yield self.drivers.problem(name, _NO_DRIVER)
                else:
                    yield self.cluster.problem("csiDriverNamePrefix", _NO_DRIVER)

    def _size_problems(self, stack: StackSettings) -> Iterator[Problem]:
        nodes, monitors = len(stack.nodes), self.cluster.get(path := f"{_SPEC}.mon.count")
        may_share = self.cluster.is_on(f"{_SPEC}.mon.allowMultiplePerNode")
        if isinstance(monitors, int) and monitors > nodes and not may_share:
            yield self.cluster.problem(path, f"is more than the {nodes} nodes", "lower it.")
        hosts = len(holders(stack, "ceph"))
        for path in (*VOLUME_LISTS, "cephObjectStores"):
            names = [entry.get("name") for entry in entries_of(self.cluster.given.get(path))]
            for entry in self.cluster.entries(path):
                needed = max(map(_hosts_for, _pools_in(entry.get("spec"))), default=0)
                if entry.get("name") in names and 0 < hosts < needed:
                    what = f"spreads its data over {needed} nodes, and only {hosts} have a disk"
                    fix = "lower its size, or give more nodes a disk."
                    yield Problem(self._key_in(path, entry, "spec"), NO_VALUE, what, fix)


def class_of(entry: Document) -> str:
    """The name of the StorageClass that a pool's entry makes, or an empty string."""
    is_made = is_true(dig(entry, "storageClass.enabled"))
    return str(dig(entry, "storageClass.name", "")) if is_made else ""


def _pools_in(spec: Any) -> list[Document]:
    inner = [dig(spec, "metadataPool"), dig(spec, "dataPool"), *entries_of(dig(spec, "dataPools"))]
    return entries_of([spec, *inner])


def _hosts_for(pool: Document) -> int:
    if pool.get("failureDomain", "host") != "host" or dig(pool, "replicated.subFailureDomain"):
        return 0
    fields = ("replicated.size", "erasureCoded.dataChunks", "erasureCoded.codingChunks")
    return sum(size for field in fields if isinstance(size := dig(pool, field), int))
