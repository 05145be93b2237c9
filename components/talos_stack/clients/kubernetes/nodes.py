"""Kubernetes's side of a node: whether it is ready, and moving its pods away."""

from collections.abc import Collection
from dataclasses import dataclass

from talos_stack.clients.kubernetes.api import KubernetesApi, NotFound
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, condition, manifest
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.settings.addresses import CONTROL_PLANE
from talos_stack.settings.pools import Taint

INSTALLER = "talos-stack/installer"
_CORDONED = "talos-stack/cordoned"


def readiness(document: Document | None) -> Document:
    return condition(document, "Ready")


@dataclass(frozen=True)
class Nodes:
    api: KubernetesApi

    def every(self) -> dict[str, Document]:
        return {node["metadata"]["name"]: node for node in self.api.list(Ref("v1", "Node"))}

    def get(self, name: str) -> Document | None:
        return self.api.get(Ref("v1", "Node", name))

    def delete(self, name: str) -> None:
        self.api.delete(Ref("v1", "Node", name))

    def unready(
        self, names: Collection[str], nodes: dict[str, Document] | None = None
    ) -> dict[str, str]:
        """Each node that is not ready, with the reason. `nodes` is a fresh result of `every`."""
        nodes, reasons = self.every() if nodes is None else nodes, {}
        conditions = {name: readiness(node) for name, node in nodes.items()}
        # No node can become ready before the pod network is installed.
        too_early = not any(ready.get("status") == "True" for ready in conditions.values())
        for name in names:
            message = dig(conditions, (name, "message"), "")
            if name not in nodes:
                reasons[name] = "has not registered"
            elif conditions[name].get("status") != "True" and not (
                too_early and "NetworkPluginNotReady" in message
            ):
                reasons[name] = f"is not ready ({message})"
        pods = {pod["metadata"]["name"]: pod for pod in self._system_pods("tier=control-plane")}
        for title, pod in pods.items():
            name = dig(pod, "spec.nodeName")
            if name in names and readiness(pod).get("status") != "True":
                reasons.setdefault(name, f"has the pod {title} not ready")
        # Talos starts these pods only once etcd is healthy, and by then the Node may be ready.
        for name in names:
            is_control_plane = CONTROL_PLANE in dig(nodes, (name, "metadata", "labels"), {})
            if is_control_plane and f"kube-apiserver-{name}" not in pods:
                reasons.setdefault(name, "has no API server yet")
        return reasons

    def api_server_versions(self) -> set[str]:
        pods = self._system_pods("k8s-app=kube-apiserver")
        return {pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods}

    def check_static_pod(self, name: str, versions: dict[str, str]) -> None:
        pod = self.api.get(Ref("v1", "Pod", name, "kube-system"))
        if not versions.items() <= dig(pod, "metadata.annotations", {}).items():
            raise NotYet(f"the pod {name} has not been replaced yet")
        if readiness(pod).get("status") != "True":
            raise NotYet(f"the new pod {name} is not ready")

    def note_installer(self, name: str, installer: str) -> None:
        """Talos itself keeps no record of the installer that it came from."""
        self.api.patch(
            Ref("v1", "Node", name), {"metadata": {"annotations": {INSTALLER: installer}}}
        )

    def heartbeat(self, name: str) -> str | None:
        lease = self.api.get(Ref("coordination.k8s.io/v1", "Lease", name, "kube-node-lease"))
        renewed: str | None = dig(lease, "spec.renewTime")
        return renewed

    def drain(self, name: str, seconds: float) -> None:
        if (node := self.get(name)) and not dig(node, "spec.unschedulable"):
            self._cordon(name, True)
        # Only the pods that are there now count, since one that tolerates the cordon may come back.
        present = {pod["metadata"]["uid"] for pod in self._pods_on(name) if _has_to_move(pod)}
        wait_for(f"{name} to be drained", lambda: self._evict(name, present), seconds)

    def uncordon(self, name: str) -> None:
        """Uncordons the node only if we cordoned it, in this run or in one that was stopped."""
        if is_ours_to_uncordon(self.get(name)):
            self._cordon(name, None)

    def retaint(self, name: str, before: Collection[str], after: Collection[str]) -> None:
        """Changes the Node's taints, since a kubelet sets them only as it first registers."""
        if not (node := self.get(name)):
            return
        ours = {(taint.key, taint.effect) for taint in map(Taint.parse, {*before, *after})}
        taints = [
            taint
            for taint in dig(node, "spec.taints", ())
            if (taint["key"], taint["effect"]) not in ours
        ]
        taints += [Taint.parse(text)._asdict() for text in after]
        self.api.patch(Ref.of(node), {"spec": {"taints": taints}})

    def _cordon(self, name: str, cordoned: bool | None) -> None:
        mark = {"annotations": {_CORDONED: "true" if cordoned else None}}
        self.api.patch(
            Ref("v1", "Node", name), {"metadata": mark, "spec": {"unschedulable": cordoned}}
        )

    def _system_pods(self, selector: str) -> list[Document]:
        return self.api.list(Ref("v1", "Pod", "", "kube-system"), labelSelector=selector)

    def _pods_on(self, name: str) -> list[Document]:
        return self.api.list(Ref("v1", "Pod"), fieldSelector=f"spec.nodeName={name}")

    def _evict(self, name: str, pods: Collection[str]) -> None:
        waiting = []
        for pod in (pod for pod in self._pods_on(name) if pod["metadata"]["uid"] in pods):
            ref = Ref.of(pod)
            eviction = manifest(ref._replace(api_version="policy/v1", kind="Eviction"))
            try:
                self.api.request("POST", f"{self.api.path(ref)}/eviction", eviction)
                waiting.append(f"{ref} is still running")
            except NotYet as refusal:
                waiting.insert(0, f"{ref}: {refusal}")
            except NotFound:
                continue
        if waiting:
            raise NotYet(waiting[0])


def is_ours_to_uncordon(node: Document | None) -> bool:
    return bool(dig(node, ("metadata", "annotations", _CORDONED)))


def _has_to_move(pod: Document) -> bool:
    owners = {owner["kind"] for owner in dig(pod, "metadata.ownerReferences", ())}
    has_ended = dig(pod, "status.phase") in ("Succeeded", "Failed")
    return not has_ended and owners.isdisjoint({"DaemonSet", "Node"})
