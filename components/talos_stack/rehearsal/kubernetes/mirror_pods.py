"""Mirror pods: the copies of static pods that the kubelets keep in the API."""

from collections.abc import Iterable

from talos_stack.clients.kubernetes.api import NotFound
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.rehearsal.talos.static_pods import StaticPod


class MirrorPods:
    def __init__(self, control_plane: ControlPlane) -> None:
        self._control_plane = control_plane
        self._told: dict[tuple[str, str], tuple[StaticPod, bool]] = {}
        """Each reported pod and whether it is ready, by node and pod name."""

    def forget(self) -> None:
        self._told.clear()

    def report(self, machines: Iterable[Machine]) -> None:
        """Reports these machines' pods. Other pods become unready, and go with their Node."""
        running = {
            (machine.name, name): (pod, name not in machine.crashes)
            for machine in machines
            for name, pod in machine.running_pods.items()
        }
        for key, (pod, was_ready) in list(self._told.items()):
            if key in running:
                continue
            if self._control_plane.api.get(Ref("v1", "Node", key[0])) is None:
                self._control_plane.api.delete(_ref(key[0], pod), gracePeriodSeconds=0)
                del self._told[key]
            elif was_ready:
                self._set_ready(key[0], pod, False)
        for (node, name), (pod, is_ready) in running.items():
            told = self._told.get((node, name))
            is_new = told is None or told[0] != pod
            if (is_new and self._replace(node, pod)) or (not is_new and told != (pod, is_ready)):
                self._set_ready(node, pod, is_ready)

    def _replace(self, node: str, pod: StaticPod) -> bool:
        api, ref, mirror = self._control_plane.api, _ref(node, pod), pod.manifest
        if (owner := api.get(Ref("v1", "Node", node))) is None:
            return False
        reference = {"apiVersion": "v1", "kind": "Node", "name": node, "controller": True}
        mirror["metadata"] |= {
            "name": ref.name,
            "ownerReferences": [reference | {"uid": owner["metadata"]["uid"]}],
        }
        mirror["metadata"]["annotations"]["kubernetes.io/config.mirror"] = "lab"
        mirror["spec"]["nodeName"] = node
        api.delete(ref, gracePeriodSeconds=0)
        api.request("POST", api.path(ref._replace(name="")), mirror)
        return True

    def _set_ready(self, node: str, pod: StaticPod, is_ready: bool) -> None:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(is_ready)}]}
        try:
            self._control_plane.set_status(_ref(node, pod), status)
        except NotFound:
            self._told.pop((node, pod.name), None)
        else:
            self._told[node, pod.name] = pod, is_ready


def _ref(node: str, pod: StaticPod) -> Ref:
    return Ref("v1", "Pod", f"{pod.name}-{node}", "kube-system")
