"""Longhorn's volume controller, with its default settings.

A volume's `spec.nodeID` names the node to attach it to. The stand-in creates a volume, `example`,
which any node may attach, and also serves the volumes that others create.
"""

from dataclasses import dataclass
from uuid import uuid4

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane, timestamp
from talos_stack.rehearsal.kubernetes.releases import Release
from talos_stack.rehearsal.kubernetes.storage import longhorn_claims, longhorn_webhooks
from talos_stack.rehearsal.kubernetes.storage.disks import Disks
from talos_stack.rehearsal.kubernetes.storage.longhorn_backups import Backups
from talos_stack.rehearsal.kubernetes.storage.longhorn_nodes import PATH, Node, Nodes, file_system
from talos_stack.rehearsal.talos.machine import Machine

_FINALIZERS = {"metadata": {"finalizers": ["longhorn.io"]}}


@dataclass(eq=False)
class _Replica:
    name: str
    volume: str
    node: str
    machine: Machine | None
    """None if a snapshot names a node that has no machine."""
    boot_id: str
    disk: str
    """The ID of the file system that holds the replica."""
    folder: str
    has_data: bool
    has_failed: bool = False
    shown: Document | None = None

    @property
    def file(self) -> str:
        return f"replicas/{self.folder}/volume-head-000.img"

    @property
    def is_healthy(self) -> bool:
        return self.has_data and not self.has_failed


class Longhorn:
    def __init__(self, control_plane: ControlPlane, disks: Disks) -> None:
        self._control_plane, self.disks = control_plane, disks
        self._namespace = ""
        self._replicas: list[_Replica] = []
        self._written: set[str] = set()
        """The volumes that have had data."""
        self._nodes = Nodes(control_plane, disks, self._recorded_on)
        self._api: KubernetesApi | None = None
        self.backups = Backups(control_plane)
        self.offered: list[tuple[str, bytes]] = []
        """Each claim with the data that a pod would have read, recorded at every change."""
        self.unfit_versions = {"v1.13.8"}
        """The versions of Talos under which iSCSI fails, so that no volume attaches."""

    @property
    def holders(self) -> set[str]:
        return {replica.node for replica in self._replicas}

    def copies(self, volume: str = "example") -> list[str]:
        """The nodes that really hold the volume's data."""
        own = (
            replica for replica in self._replicas if replica.volume == volume and replica.is_healthy
        )
        return sorted(replica.node for replica in own if self._serves(replica))

    def content(self, volume: str) -> bytes | None:
        """What a pod would read. None where no copy can be read."""
        working = (
            replica
            for replica in self._replicas_of(volume)
            if replica.is_healthy and self._serves(replica)
        )
        return next((self._files(replica).get(replica.file, b"") for replica in working), None)

    def write(self, volume: str, content: bytes) -> None:
        for replica in self._replicas_of(volume):
            if replica.is_healthy and self._serves(replica):
                self._files(replica)[replica.file] = content

    def back_up(self, volume: str) -> None:
        document, content = (
            self._control_plane.api.get(self._ref("Volume", volume)),
            self.content(volume),
        )
        assert document and content is not None, f"the volume {volume} cannot be read"
        self.backups.add(document, content)

    def _files(self, replica: _Replica) -> dict[str, bytes]:
        machine = replica.machine
        return self._nodes.files(machine) if machine and self._exists(replica) else {}

    def _recorded_on(self, node: str, disk: str) -> list[str]:
        return [
            replica.name
            for replica in self._replicas
            if (replica.node, replica.disk) == (node, disk)
        ]

    def _has_a_machine(self, replica: _Replica) -> bool:
        return replica.machine is not None and self.disks.exists(replica.machine)

    def _exists(self, replica: _Replica) -> bool:
        machine = replica.machine
        return bool(machine and self.disks.exists(machine) and replica.disk == file_system(machine))

    def _serves(self, replica: _Replica) -> bool:
        return bool(
            replica.machine and self._exists(replica) and self.disks.serves(replica.machine)
        )

    def reconcile(self, release: Release | None) -> None:
        if (api := self._control_plane.api) is not self._api:
            self._reload_from_etcd(release)
            self._api = api
        if release is None:
            self._uninstall()
            return
        if not self._namespace:
            self._install(release)
        nodes = self._nodes.reconcile(self._namespace)
        listed = {Ref.of(document).name: document for document in self._every("Replica")}
        for replica in list(self._replicas):
            if replica.shown and replica.name not in listed:
                self._forget(replica)
            elif dig(listed.get(replica.name), "spec.failedAt"):
                replica.has_failed |= not dig(replica.shown, "spec.failedAt")
        volumes, persistent = self._every("Volume"), longhorn_claims.persistent_volumes(api)
        for volume in volumes:
            name = Ref.of(volume).name
            if "deletionTimestamp" in volume["metadata"]:
                self._finalize(volume)
                continue
            if not volume["metadata"].get("finalizers"):
                api.patch(Ref.of(volume), _FINALIZERS)
            elif name in persistent:
                longhorn_claims.note_users(self._control_plane, volume, persistent[name])
            if self._is_restored(volume, nodes):
                self._reconcile_volume(volume, nodes)
                self._offer(name, persistent.get(name))
        names = {Ref.of(volume).name for volume in volumes}
        for orphan in [replica for replica in self._replicas if replica.volume not in names]:
            self._delete(orphan)
        self.backups.reconcile(release)

    def _reload_from_etcd(self, release: Release | None) -> None:
        """Reloads the replicas from a new etcd. The disks keep all their data."""
        is_installed = self._control_plane.api.get(Ref.of(next(longhorn_webhooks.policies())))
        self._namespace = release.namespace if release and is_installed else ""
        boots, machines = (
            {replica.name: replica.boot_id for replica in self._replicas},
            self.disks.machines(),
        )
        self._replicas = []
        for document in self._every("Replica") if self._namespace else ():
            name, spec = Ref.of(document).name, document["spec"]
            where = machines.get(spec["nodeID"]), boots.get(name, ""), spec["diskID"]
            state = spec["dataDirectoryName"], bool(spec["healthyAt"]), bool(spec["failedAt"])
            replica = _Replica(name, spec["volumeName"], spec["nodeID"], *where, *state, document)
            self._replicas.append(replica)
        self._written = {replica.volume for replica in self._replicas if replica.has_data}

    def _finalize(self, volume: Document) -> None:
        api, ref = self._control_plane.api, Ref.of(volume)
        for replica in self._replicas_of(ref.name):
            self._delete(replica)
        longhorn_claims.delete_users(api, volume)
        self._written.discard(ref.name)
        api.patch(ref, {"metadata": {"finalizers": None}})

    def _is_restored(self, volume: Document, nodes: dict[str, Node]) -> bool:
        """Advances a restore from a backup by one step. True if nothing is left to restore."""
        ref, spec, status = Ref.of(volume), volume["spec"], volume.get("status", {})
        is_done = status.get("restoreInitiated") and not status.get("restoreRequired")
        if not spec.get("fromBackup") or is_done:
            return True
        if (backup := self.backups.find(spec["fromBackup"])) is None:
            fault = {"type": "Restore", "status": "False", "message": "the backup cannot be read"}
            self._control_plane.set_status(ref, {"robustness": "faulted", "conditions": [fault]})
        elif not status.get("restoreInitiated"):
            self._control_plane.api.patch(ref, {"spec": {"size": backup.size}})
            self._control_plane.set_status(ref, {"restoreInitiated": True, "restoreRequired": True})
        else:
            self._replenish(ref.name, spec["numberOfReplicas"], nodes, [], is_filled=False)
            for replica in self._replicas_of(ref.name):
                self._show(replica, is_last=False)
            if self._replicas_of(ref.name) and self.disks.has_copied(
                volume["metadata"]["uid"], ref.name
            ):
                for replica in self._replicas_of(ref.name):
                    self._fill(replica, backup.content)
                    self._show(replica, is_last=False)
                self.disks.steps.record("volume-restored", ref.name, backup.name)
                self._control_plane.set_status(ref, {"restoreRequired": False})
        return False

    def _offer(self, volume: str, persistent: Document | None) -> None:
        claim, content = dig(persistent, "spec.claimRef"), self.content(volume)
        if claim and content is not None:
            offer = f"{claim['namespace']}/{claim['name']}", content
            if offer != next((old for old in self.offered[::-1] if old[0] == offer[0]), None):
                self.offered.append(offer)

    def _install(self, release: Release) -> None:
        api = self._control_plane.api
        for policy in longhorn_webhooks.policies():
            api.apply(policy, "longhorn")
        copies = int(dig(release.values, "persistence.defaultClassReplicaCount", 3))
        ref = self._ref("Volume", "example")._replace(namespace=release.namespace)
        api.apply(manifest(ref, spec={"numberOfReplicas": copies, "nodeID": "any"}), "longhorn")
        self._namespace = release.namespace

    def _uninstall(self) -> None:
        if not self._namespace:
            return
        for policy in longhorn_webhooks.policies():
            self._control_plane.api.delete(Ref.of(policy))
        for kind in ("Volume", "Replica", "Node"):
            for document in self._control_plane.api.every(self._ref(kind)):
                self._control_plane.api.patch(Ref.of(document), {"metadata": {"finalizers": None}})
                self._control_plane.api.delete(Ref.of(document))
        for replica in list(self._replicas):
            self._forget(replica)
        self._namespace, self._replicas, self._written = "", [], set()

    def _attaches(self, node: str) -> bool:
        machines = self.disks.machines()
        asked = [machines[node]] if node in machines else machines.values()
        return any(
            machine.works and machine.image.version not in self.unfit_versions for machine in asked
        )

    def _reconcile_volume(self, volume: Document, nodes: dict[str, Node]) -> None:
        name, wanted = Ref.of(volume).name, volume["spec"]["numberOfReplicas"]
        evicting = {node for node, state in nodes.items() if state.is_evicting}
        evicted = [replica for replica in self._replicas_of(name) if replica.node in evicting]
        # A detached volume is attached for as long as an eviction needs it.
        target = volume["spec"].get("nodeID")
        is_attached = bool(evicted or (target and self._attaches(target)))
        if is_attached:
            self._notice_failures(name)
        if is_attached or name not in self._written:
            self._replenish(name, wanted, nodes, evicted)
        healthy = [replica for replica in self._replicas_of(name) if replica.is_healthy]
        if len(healthy) >= wanted:
            spent = [replica for replica in self._replicas_of(name) if replica.has_failed]
            for replica in (
                *spent,
                *[replica for replica in evicted if replica in healthy][: len(healthy) - wanted],
            ):
                self._delete(replica)

        replicas = self._replicas_of(name)
        healthy = [replica for replica in replicas if replica.is_healthy]
        kept = (replica.has_data and self._exists(replica) for replica in replicas)
        if name in self._written and not any(kept):
            self.disks.lose(f"Longhorn volume {name}", "its last replica is gone")
        for replica in replicas:
            self._show(
                replica, [replica for replica in healthy if replica not in evicted] == [replica]
            )
        robustness = "healthy" if len(healthy) >= wanted else "degraded"
        robustness = "faulted" if not healthy else robustness if is_attached else "unknown"
        state = "attached" if is_attached else "attaching" if target else "detached"
        status = {"robustness": robustness, "state": state}
        if name in self._written and not status.items() <= volume.get("status", {}).items():
            self._control_plane.set_status(Ref.of(volume), status)

    def _notice_failures(self, volume: str) -> None:
        for replica in self._replicas_of(volume):
            if not self._serves(replica) or (
                replica.machine and replica.machine.boot_id != replica.boot_id
            ):
                replica.has_failed = True

    def _replenish(
        self,
        volume: str,
        wanted: int,
        nodes: dict[str, Node],
        evicted: list[_Replica],
        is_filled: bool = True,
    ) -> None:
        replicas, is_new = self._replicas_of(volume), volume not in self._written
        has_source = any(replica.is_healthy for replica in replicas)
        for replica in replicas:
            # With no source, a failed replica that has come back is salvaged.
            is_usable = self._serves(replica) and (has_source or replica.has_data)
            if (
                not replica.is_healthy
                and is_usable
                and self.disks.has_copied(replica, replica.node)
            ):
                source = (
                    self.content(volume) if has_source else self._files(replica).get(replica.file)
                )
                self._fill(replica, source or b"")
        # A failed replica holds its place while its node may return. Longhorn waits 10 minutes.
        counted = [
            replica
            for replica in replicas
            if replica not in evicted and self._has_a_machine(replica)
        ]
        taken = {replica.node for replica in replicas if self._has_a_machine(replica)}
        free = sorted(
            name for name, state in nodes.items() if state.takes_replicas and name not in taken
        )
        for node in free[: max(0, wanted - len(counted))] if has_source or is_new else ():
            if machine := self.disks.machines().get(node):
                name, folder = f"{volume}-r-{uuid4().hex[:8]}", f"{volume}-{uuid4().hex[:8]}"
                where = machine, machine.boot_id, nodes[node].disk, folder
                self._replicas.append(replica := _Replica(name, volume, node, *where, False))
                if is_new and is_filled:
                    self._fill(replica, b"")

    def _fill(self, replica: _Replica, content: bytes) -> None:
        self._files(replica)[replica.file] = content
        replica.has_data, replica.has_failed = True, False
        replica.boot_id = replica.machine.boot_id if replica.machine else ""
        self._written.add(replica.volume)

    def _show(self, replica: _Replica, is_last: bool) -> None:
        labels = {"longhornvolume": replica.volume, "longhornnode": replica.node}
        labels[longhorn_webhooks.LAST_COPY] = str(is_last).lower()
        before = dig(replica.shown, "spec", {})
        spec = {
            "volumeName": replica.volume,
            "nodeID": replica.node,
            "diskID": replica.disk,
            "diskPath": PATH,
            "dataDirectoryName": replica.folder,
            "active": True,
            "healthyAt": (before.get("healthyAt") or timestamp()) if replica.has_data else "",
            "failedAt": (before.get("failedAt") or timestamp()) if replica.has_failed else "",
        }
        wanted = manifest(self._ref("Replica", replica.name), labels=labels, spec=spec)
        if replica.shown is None:
            self._control_plane.api.apply(wanted, "longhorn")
        elif wanted != replica.shown:
            # A patch, so that a replica that was just deleted is not made again.
            self._control_plane.api.patch(Ref.of(wanted), wanted)
        replica.shown = wanted

    def _delete(self, replica: _Replica) -> None:
        self._show(replica, is_last=False)
        self._control_plane.api.delete(self._ref("Replica", replica.name))
        self._forget(replica)
        self.disks.steps.record("replica-deleted", replica.node, replica.volume)

    def _forget(self, replica: _Replica) -> None:
        self._files(replica).pop(replica.file, None)
        self._replicas.remove(replica)

    def _replicas_of(self, volume: str) -> list[_Replica]:
        return [replica for replica in self._replicas if replica.volume == volume]

    def _every(self, kind: str) -> list[Document]:
        return self._control_plane.api.list(self._ref(kind))

    def _ref(self, kind: str, name: str = "") -> Ref:
        return Ref("longhorn.io/v1beta2", kind, name, self._namespace)
