"""What the kubelets would tell the API: their Nodes, their heartbeats, and that a pod is gone."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

from talos_stack.common.documents import Document, dig, without_empty
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane, timestamp
from talos_stack.rehearsal.kubernetes.mirror_pods import MirrorPods
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.rehearsal.talos.machine import Machine

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_OWN_TAINT = {"key": CONTROL_PLANE, "effect": "NoSchedule"}
_TICK = 0.4
# Heartbeats matter only after a change, and a hundred idle nodes would swamp the API.
_BEATS_FOR = 15
_NO_CNI = "container runtime network not ready: reason:NetworkPluginNotReady"


class Kubelets:
    def __init__(
        self, fleet: Fleet, control_plane: ControlPlane, has_cni: Callable[[], bool]
    ) -> None:
        self._fleet, self._control_plane, self._has_cni = fleet, control_plane, has_cni
        self._told: dict[str, Document] = {}
        self._made: dict[Machine, tuple[object, Document]] = {}
        self._registered: set[tuple[str, int]] = set()
        self._mirrors = MirrorPods(control_plane)
        self._lock = threading.Lock()
        self.chores: list[Callable[[], None]] = []
        """What else the cluster does by itself, at every tick."""
        threading.Thread(target=self._tick, daemon=True).start()

    def forget(self, nodes: Iterable[str] = ()) -> None:
        """Starts over on a new etcd with these Nodes. A Node with no kubelet becomes Unknown."""
        with self._lock:
            self._told = {name: {} for name in nodes}
            self._mirrors.forget()

    def start_afresh(self) -> None:
        """For a new cluster. The lab's old API may have let a kubelet register before it."""
        with self._lock:
            self._registered.clear()

    def report(self) -> None:
        with self._lock, suppress(StackError):
            if not self._control_plane.is_up:
                return
            working = {
                machine.name: machine for machine in list(self._fleet.machines) if machine.reports
            }
            for machine in working.values():
                self._tell(machine)
            for name in self._told.keys() - working.keys():
                del self._told[name]
                silent = _ready("Unknown", "Kubelet stopped posting node status.")
                silent["conditions"][0]["lastTransitionTime"] = timestamp()
                with suppress(StackError):
                    self._control_plane.set_status(Ref("v1", "Node", name), silent)
            self._mirrors.report(working.values())

    def _tell(self, machine: Machine) -> None:
        # Every node is looked at in each tick, and making its object anew would slow a large lab.
        causes = machine.network, machine.boot_id, machine.annotates_schematic, self._has_cni()
        if machine not in self._made or self._made[machine][0] != causes:
            self._made[machine] = causes, self._node(machine)
        api, node = self._control_plane.api, self._made[machine][1]
        if self._told.get(machine.name) == node and machine.kubelet_run in self._registered:
            return
        ref = Ref.of(node)
        if (existing := api.get(ref)) is None:
            # A kubelet registers, and sets its taints, only as it starts.
            if machine.kubelet_run in self._registered:
                return
            bare = manifest(ref, spec=at_registration(machine), status=node["status"])
            api.request("POST", api.path(Ref("v1", "Node")), bare)
        elif machine.is_control_plane:
            self._retaint(existing, node["spec"]["taints"])
        self._registered.add(machine.kubelet_run)
        api.apply(node | {"spec": {}, "status": {}}, "talos")
        since = {"lastTransitionTime": timestamp()}
        conditions = [condition | since for condition in node["status"]["conditions"]]
        self._control_plane.set_status(ref, node["status"] | {"conditions": conditions})
        self._told[machine.name] = node

    def _retaint(self, node: Document, own: list[Document]) -> None:
        """Talos itself adds or removes the control plane's taint, at any time."""
        taints = dig(node, "spec.taints", [])
        if (_OWN_TAINT in taints) != bool(own):
            changed = [taint for taint in taints if taint != _OWN_TAINT] + own
            unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
            patch = {"metadata": unchanged, "spec": {"taints": changed}}
            self._control_plane.api.patch(Ref.of(node), patch)

    def _node(self, machine: Machine) -> Document:
        config = machine.config
        labels = {"kubernetes.io/hostname": machine.name, **config.get("machine.nodeLabels", {})}
        if machine.is_control_plane:
            labels[CONTROL_PLANE] = ""
        schematic = machine.image.schematic if machine.annotates_schematic else None
        annotations = without_empty(**{"extensions.talos.dev/schematic": schematic})
        annotations |= config.get("machine.nodeAnnotations", {})
        status = {
            **(_ready("True", "") if self._has_cni() else _ready("False", _NO_CNI)),
            "addresses": [
                {"type": "InternalIP", "address": str(address)}
                for address in machine.node_addresses
            ],
            "nodeInfo": {
                "bootID": machine.boot_id,
                "kubeletVersion": config.kubernetes_version,
                "osImage": f"Talos ({machine.image.version})",
            },
        }
        ref = Ref("v1", "Node", machine.name)
        spec = {"taints": _own_taints(machine)}
        return manifest(ref, labels=labels, annotations=annotations, spec=spec, status=status)

    def _tick(self) -> None:
        steps = self._fleet.steps
        # The chores list every node, so a large lab ticks less often to avoid constant load.
        while not steps.closed.wait(_TICK * max(1, len(self._fleet.machines) / 50)):
            with suppress(StackError):
                if self._control_plane.is_up:
                    self.report()
                    self._beat(since=steps.now() - _BEATS_FOR)
                    self._end_pods()
                    for chore in self.chores:
                        chore()

    def _beat(self, since: float) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        for machine in list(self._fleet.machines):
            if machine.reports and machine.reconfigured_at > max(since, 0):
                ref = Ref("coordination.k8s.io/v1", "Lease", machine.name, "kube-node-lease")
                self._control_plane.api.apply(manifest(ref, spec={"renewTime": now}), "kubelet")

    def _end_pods(self) -> None:
        api = self._control_plane.api
        running = {machine.name for machine in list(self._fleet.machines) if machine.reports}
        for pod in api.list(Ref("v1", "Pod"), labelSelector="tier!=control-plane"):
            if "deletionTimestamp" in pod["metadata"] and pod["spec"].get("nodeName") in running:
                api.request("DELETE", api.path(Ref.of(pod)), params={"gracePeriodSeconds": 0})
                self._fleet.steps.record(
                    "evicted", pod["spec"]["nodeName"], pod["metadata"]["name"]
                )


def _ready(status: str, message: str) -> Document:
    return {"conditions": [{"type": "Ready", "status": status, "message": message}]}


def _own_taints(machine: Machine) -> list[Document]:
    runs_workloads = machine.config.get("cluster.allowSchedulingOnControlPlanes")
    return [_OWN_TAINT] if machine.is_control_plane and not runs_workloads else []


def at_registration(machine: Machine) -> Document:
    given = machine.config.get("machine.kubelet.extraConfig.registerWithTaints", ())
    return {"taints": [*given, *_own_taints(machine)]}
