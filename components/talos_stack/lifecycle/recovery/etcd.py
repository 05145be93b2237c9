"""Carries out the operations that empty etcd and restart it. Each checks whether it is done."""

from functools import partial

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.ownership import MANAGER
from talos_stack.clients.talos import offline
from talos_stack.clients.talos.talosctl import ETCD_FOLDER, ETCD_PARTITION
from talos_stack.common.documents import Document, dig, dump, load_all
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.waiting import NotYet, in_parallel
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.clients import Clients
from talos_stack.lifecycle.state import NodeState

_MARK = Ref("v1", "ConfigMap", "talos-stack-restore", "kube-system")
_POD = "clear-etcd"
_ROUNDS = 3


def restored_by(api: KubernetesApi) -> str | None:
    """The ID of the restore that has started this etcd."""
    restore_id: str | None = dig(api.get(_MARK), "data.id")
    return restore_id


def clear(clients: Clients, operation: op.ClearEtcd) -> None:
    # A node that is back before the others are down joins the old etcd, and needs another round.
    for _ in range(_ROUNDS):
        waiting = in_parallel(partial(_waits_for_a_cluster, clients), operation.nodes)
        if not (left := [node for node, is_waiting in waiting.items() if not is_waiting]):
            return
        has_partition = in_parallel(partial(_has_partition, clients), left)
        in_parallel(
            partial(_empty_folder, clients), [node for node in left if not has_partition[node]]
        )
        in_parallel(partial(_restart, clients, has_partition), left)
    raise StackError(
        f"etcd on {left[0].name} gets data again each time that it is emptied. Fix: switch off the "
        "control planes that this stack does not list, and run `talos-stack restore` again."
    )


def restore(clients: Clients, operation: op.RestoreEtcd) -> None:
    (node,), talosctl = operation.nodes, clients.talosctl
    is_sent = False

    def send() -> None:
        nonlocal is_sent
        if talosctl.holds_etcd_data(node.address):
            # Only the answer to an earlier try was lost.
            if is_sent:
                return
            raise StackError(
                f"{node.name} has joined an etcd that still runs elsewhere. Fix: switch off the "
                "control planes that do not answer, and run `talos-stack restore` again."
            )
        is_sent = True
        talosctl.recover(node.address, operation.content)

    def mark() -> None:
        data = {"id": operation.restore, "snapshot": operation.snapshot}
        clients.observer.api.apply(manifest(_MARK, data=data), MANAGER)

    clients.about(node).wait(f"{node.name} to take the snapshot", send)
    clients.observer.disconnect()
    clients.wait("the Kubernetes API", mark)


def clearing_pod(image: str) -> Document:
    """A pod that empties etcd's folder.

    Talos has no call for that alone, but a kubelet runs a static pod without the API.
    """
    # An etcd that restarts must not write new data. Talos sets the mode back as it boots.
    script = "chmod 0 /etcd && rm -rf /etcd/*"
    container = {
        "name": _POD,
        "image": image,
        "command": ["sh", "-c", script],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "etcd", "mountPath": "/etcd"}],
    }
    spec = {
        "containers": [container],
        "hostNetwork": True,
        "priorityClassName": "system-node-critical",
        "restartPolicy": "OnFailure",
        # With a type, the kubelet would look for the folder among its own mounts, which lack it.
        "volumes": [{"name": "etcd", "hostPath": {"path": ETCD_FOLDER}}],
    }
    return manifest(Ref("v1", "Pod", _POD, "kube-system"), spec=spec)


def _waits_for_a_cluster(clients: Clients, node: NodeState) -> bool:
    def ask() -> bool:
        is_preparing = clients.talosctl.etcd_state(node.address) == "Preparing"
        return is_preparing and not clients.talosctl.holds_etcd_data(node.address)

    return clients.about(node).wait(f"{node.name} to answer", ask)


def _has_partition(clients: Clients, node: NodeState) -> bool:
    partitions = partial(clients.talosctl.system_partitions, node.address)
    return ETCD_PARTITION in clients.about(node).wait(f"{node.name} to answer", partitions)


def _empty_folder(clients: Clients, node: NodeState) -> None:
    talosctl = clients.talosctl

    def start_pod() -> None:
        live = talosctl.configuration(node.address).active
        machine = next(document["machine"] for document in load_all(live) if "machine" in document)
        if all(dig(pod, "metadata.name") != _POD for pod in machine.get("pods", ())):
            # The kubelet's own image has a shell, and comes from a registry that the node reaches.
            pod = clearing_pod(machine["kubelet"]["image"])
            live = offline.assemble(live, [dump({"machine": {"pods": [pod]}})])
        # A trial is never saved, so the pod cannot run again after the reboot.
        talosctl.configure(node.address, live, "try", f"--timeout={clients.wanted.timeout}s")

    def is_empty() -> None:
        if talosctl.holds_etcd_data(node.address):
            raise NotYet(f"the pod {_POD} has not emptied {ETCD_FOLDER}")

    clients.about(node).wait(f"{node.name} to take the pod {_POD}", start_pod)
    try:
        clients.about(node).wait(f"etcd on {node.name} to lose its data", is_empty)
    except StackError as error:
        raise StackError(
            f"{error}. Fix: mend its kubelet. Or give up all that it has under /var, by `talosctl "
            f"reset -n {node.address} -e {node.address} --graceful=false --reboot "
            "--system-labels-to-wipe=EPHEMERAL`. Then run `talos-stack restore` again."
        ) from None


def _restart(clients: Clients, has_partition: dict[NodeState, bool], node: NodeState) -> None:
    talosctl = clients.talosctl

    def is_back() -> None:
        if talosctl.boot_id(node.address) == before:
            raise NotYet("it has not rebooted yet")
        if (state := talosctl.etcd_state(node.address)) not in ("Preparing", "Running"):
            raise NotYet(f"its etcd service is {state.lower()}")

    before = talosctl.boot_id(node.address)
    if has_partition[node]:
        talosctl.wipe(node.address, [ETCD_PARTITION])
    else:
        talosctl.reboot(node.address)
    clients.about(node).wait(f"{node.name} to come back", is_back)
