"""Rook's operator: the Deployments of OSDs and monitors, the pools, the health, and Jobs."""

import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane, timestamp
from talos_stack.rehearsal.kubernetes.releases import Release
from talos_stack.rehearsal.kubernetes.storage.ceph import Ceph, Daemon, Osd
from talos_stack.rehearsal.kubernetes.storage.disks import Disks
from talos_stack.rehearsal.kubernetes.storage.jobs import Jobs
from talos_stack.rehearsal.talos.devices import Drive
from talos_stack.rehearsal.talos.machine import Machine


class Rook:
    def __init__(self, control_plane: ControlPlane, disks: Disks) -> None:
        self._control_plane, self.disks = control_plane, disks
        self.ceph = Ceph(disks)
        self._namespace = ""
        self._revived: dict[int, Osd] = {}
        """Purged OSDs that Rook has found on their disks again. They never start."""
        self._letters = (chr(ord("a") + index % 26) * (1 + index // 26) for index in count())
        self._lock = threading.Lock()
        self._jobs = Jobs(control_plane, disks.steps, self._command)

    def reconcile(self, release: Release | None) -> None:
        if release is None:
            self._uninstall()
            return
        self._namespace = release.namespace
        for cluster in self._every("CephCluster"):
            nodes = {
                Ref.of(node).name: node for node in self._control_plane.api.list(Ref("v1", "Node"))
            }
            deployments = self._deployments()
            with self._lock:
                self._place_monitors(cluster["spec"], nodes)
                if self.ceph.has_quorum:
                    self._make_osds(cluster["spec"], nodes, deployments)
                    self._size_pools(cluster["spec"])
                self.ceph.recover()
                self._deploy(deployments)
                self._report(cluster, release)
            self._jobs.reconcile(self._namespace)

    def _command(self, words: list[str]) -> str:
        with self._lock:
            return self.ceph.command(words)

    def _uninstall(self) -> None:
        if self._namespace:
            for deployment in self._deployments().values():
                self._control_plane.api.delete(Ref.of(deployment))
            self.ceph, self._namespace = Ceph(self.disks), ""

    def _place_monitors(self, spec: Document, nodes: dict[str, Document]) -> None:
        monitors, wanted = self.ceph.monitors, dig(spec, "mon.count", 3)
        if monitors and not self.ceph.has_quorum:
            return
        # A node's replacement machine has neither the monitor's store nor its address.
        machines = self.disks.machines()
        replaced = {
            name
            for name, monitor in monitors.items()
            if not self.disks.exists(monitor.machine)
            and monitor.host in machines
            and machines[monitor.host].works
        }
        taken = {monitor.host for name, monitor in monitors.items() if name not in replaced}
        free = [machine for name, machine in self._schedulable(spec, nodes) if name not in taken]
        down = [name for name, monitor in monitors.items() if not self.ceph.is_up(monitor)]
        # A monitor fails over at once if its Node is gone. Otherwise Rook waits 10 minutes. The lab
        # lets that time pass only for a monitor that can never come back.
        for name in [name for name in down if monitors[name].host not in nodes or name in replaced][
            :1
        ]:
            host = monitors[name].host
            if (len(monitors) > wanted or free) and self.disks.has_copied(name, host, "failover"):
                del monitors[name]
        # Rook cannot go from two monitors to one.
        if not down and len(monitors) > max(wanted, 2):
            del monitors[max(monitors)]
        for machine in free[: max(0, wanted - len(monitors))]:
            monitors[next(self._letters)] = Daemon(machine.name, machine)

    def _schedulable(
        self, spec: Document, nodes: dict[str, Document]
    ) -> Iterator[tuple[str, Machine]]:
        tolerated = {
            toleration.get("key") for toleration in dig(spec, "placement.all.tolerations", ())
        }
        machines = self.disks.machines()
        for name, node in nodes.items():
            taints = {taint["key"] for taint in dig(node, "spec.taints", ())}
            is_open = taints <= tolerated and not dig(node, "spec.unschedulable")
            if is_open and (machine := machines.get(name)) and machine.works:
                yield name, machine

    def _make_osds(
        self, spec: Document, nodes: dict[str, Document], deployments: dict[str, Document]
    ) -> None:
        """An OSD whose node has left the spec keeps running, but is not redeployed."""
        entries = {entry["name"]: entry for entry in dig(spec, "storage.nodes", ())}
        osds = self.ceph.osds
        for number, osd in osds.items():
            osd.is_deployed = f"rook-ceph-osd-{number}" in deployments or osd.host in entries
        self._revived = {}
        for name, machine in self._schedulable(spec, nodes):
            volumes = machine.volumes
            partitioned = {partition.drive for partition in volumes.partitions.values()}
            for drive in machine.hardware.drives if name in entries else ():
                osd = Osd(name, machine, drive, round(drive.size / 2**40, 5))
                if signature := volumes.signatures.get(drive):
                    # Rook lists every disk of the node, and not only those that the entry names.
                    if signature[0] is self.ceph and signature[1] not in osds:
                        self._revived[signature[1]] = replace(osd, is_deployed=False)
                elif drive not in partitioned and _is_named(drive, entries[name]):
                    number = next(number for number in count() if number not in osds)
                    osds[number], volumes.signatures[drive] = osd, (self.ceph, number)
                    self.disks.steps.record("osd-made", name, drive.path)

    def _size_pools(self, spec: Document) -> None:
        # Ceph makes its own pool once, and no resource describes it.
        default = int(dig(spec, "cephConfig.global.osd_pool_default_size", 3))
        self.ceph.pools.setdefault(".mgr", default)
        for kind in ("CephBlockPool", "CephFilesystem", "CephObjectStore"):
            for resource in self._every(kind):
                for pool, replicated in _pools_of(resource):
                    if replicated["size"] > 1 or not replicated.get("requireSafeReplicaSize"):
                        self.ceph.resize(pool, replicated["size"])

    def _deploy(self, deployments: dict[str, Document]) -> None:
        wanted: dict[str, Daemon] = {
            **{f"mon-{name}": monitor for name, monitor in self.ceph.monitors.items()},
            **{f"osd-{key}": osd for key, osd in self._revived.items()},
            **{f"osd-{key}": osd for key, osd in self.ceph.osds.items() if osd.is_deployed},
        }
        api = self._control_plane.api
        for name, daemon in wanted.items():
            made = _deployment(name, daemon, self._namespace)
            deployment = deployments.pop(Ref.of(made).name, None) or api.apply(made, "rook")
            ready = int(self.ceph.is_up(daemon))
            if dig(deployment, "status.readyReplicas", 0) != ready:
                status = {"replicas": 1, "readyReplicas": ready, "availableReplicas": ready}
                self._control_plane.set_status(Ref.of(made), status)
        for name in (name for name in deployments if name.startswith("rook-ceph-mon-")):
            api.delete(Ref.of(deployments[name]))

    def _report(self, cluster: Document, release: Release) -> None:
        checks = dict(self.ceph.checks()) | _key_warnings(release)
        for name, setting in dig(cluster, "spec.healthCheck.muteHealthWarning", {}).items():
            if setting["policy"] == "mute":
                checks.pop(name, None)
        health = "HEALTH_WARN" if checks else "HEALTH_OK"
        if not self.ceph.has_quorum:
            health, checks = "HEALTH_ERR", {"error": "failed to get status: timed out"}
        shown = dig(cluster, "status.ceph", {})
        details = {key: {"message": text, "severity": health} for key, text in checks.items()}
        status = {"health": health, "lastChecked": timestamp()}
        if details != shown.get("details", {}) or not status.items() <= shown.items():
            changes = {"details": dict.fromkeys(shown.get("details", ())) | details}
            self._control_plane.set_status(Ref.of(cluster), {"ceph": status | changes})

    def _deployments(self) -> dict[str, Document]:
        ref = Ref("apps/v1", "Deployment", "", self._namespace)
        deployments = self._control_plane.api.list(
            ref, labelSelector="app in (rook-ceph-mon,rook-ceph-osd)"
        )
        return {Ref.of(deployment).name: deployment for deployment in deployments}

    def _every(self, kind: str) -> list[Document]:
        return self._control_plane.api.list(Ref("ceph.rook.io/v1", kind, "", self._namespace))


def _is_named(drive: Drive, entry: Document) -> bool:
    names = (drive.path, *drive.symlinks)
    if devices := entry.get("devices"):
        return any(
            device["name"] in (*names, drive.path.removeprefix("/dev/")) for device in devices
        )
    pattern = entry.get("devicePathFilter")
    return bool(pattern) and any(re.search(str(pattern), name) for name in names)


def _pools_of(resource: Document) -> Iterator[tuple[str, Document]]:
    name, spec = Ref.of(resource).name, resource["spec"]
    match resource["kind"]:
        case "CephBlockPool":
            pools = {name: spec}
        case "CephFilesystem":
            pools = {f"{name}-{pool['name']}": pool for pool in spec["dataPools"]}
            pools[f"{name}-metadata"] = spec["metadataPool"]
        case _:
            pools = {
                ".rgw.root": spec["metadataPool"],
                f"{name}.rgw.buckets.data": spec["dataPool"],
            }
    return (
        (pool, settings["replicated"])
        for pool, settings in pools.items()
        if dig(settings, "replicated.size")
    )


def _deployment(name: str, daemon: Daemon, namespace: str) -> Document:
    kind, _, identity = name.partition("-")
    labels = {"app": f"rook-ceph-{kind}", "ceph_daemon_id": identity, kind: identity}
    if kind == "osd":
        # In the CRUSH map, a host's name has no dots.
        crush = daemon.host.replace(".", "-")
        labels |= {"ceph-osd-id": identity, "failure-domain": daemon.host}
        labels |= {"topology-location-host": crush}
    container: Document = {"name": kind, "image": "stand-in"}
    if isinstance(daemon, Osd):
        container["env"] = [{"name": "ROOK_BLOCK_PATH", "value": daemon.drive.path}]
    pod = {
        "nodeSelector": {"kubernetes.io/hostname": daemon.host},
        "containers": [container],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    ref = Ref("apps/v1", "Deployment", f"rook-ceph-{name}", namespace)
    return manifest(ref, labels=labels, spec=spec)


def _key_warnings(release: Release) -> dict[str, str]:
    """From v1.20.5, the chart runs a Ceph that warns of the keys which it gives the CSI drivers."""
    version = tuple(map(int, release.version.lstrip("v").partition("-")[0].split(".")))
    kinds = ("CLIENT_KEY_TYPE", "KEYS_ALLOWED", "KEYS_CREATABLE", "ROTATING_SERVICE_KEY_TYPE")
    warnings = {f"AUTH_INSECURE_{kind}": "insecure key types are in use" for kind in kinds}
    return warnings if version >= (1, 20, 5) else {}
