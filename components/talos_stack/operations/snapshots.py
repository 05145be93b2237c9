"""Taking a snapshot of etcd, and starting etcd again from one."""

import tempfile
from base64 import b64decode
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyrage

from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.errors import StackError
from talos_stack.kubernetes.api import KubernetesApi
from talos_stack.kubernetes.restarts import restart_api_clients
from talos_stack.kubernetes.snapshot import Snapshot
from talos_stack.lifecycle.observer import ask_etcd
from talos_stack.lifecycle.state import Node
from talos_stack.operations.bucket import Bucket
from talos_stack.operations.live import LiveStack
from talos_stack.talos.diagnosis import explained
from talos_stack.waiting import NotYet, in_parallel, progress, wait_for


def _key(live: LiveStack) -> pyrage.x25519.Identity:
    return pyrage.x25519.Identity.from_str(live.outputs["credentials"]["backupKey"])


def new_name(live: LiveStack) -> str:
    return f"{live.settings.name}-{datetime.now(UTC):%Y-%m-%dT%H%M%SZ}.snap.age"


def take(live: LiveStack) -> bytes:
    """An encrypted snapshot."""
    etcd = ask_etcd(live.talosctl, live.control_planes)
    if not etcd.healthy:
        faults = "; ".join(f"{name}: {fault}" for name, fault in etcd.faults.items())
        raise StackError(f"No control plane has a healthy etcd to take a snapshot of ({faults}).")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "snapshot")
        live.talosctl.snapshot(next(iter(etcd.healthy.values())).address, file)
        return bytes(pyrage.encrypt(file.read_bytes(), [_key(live).to_public()]))


def unseal(live: LiveStack, name: str, content: bytes) -> Snapshot:
    """The snapshot itself, known to be whole before anything is wiped for it."""
    if content.startswith(b"age-encryption.org/"):
        try:
            content = pyrage.decrypt(content, [_key(live)])
        except (pyrage.DecryptError, OSError) as error:
            raise StackError(f"{name} is damaged, or not of this stack ({error}).") from None
    return Snapshot(name, content)


def fetch(live: LiveStack, name: str | None) -> Snapshot:
    """A file, or a snapshot in the bucket. With no name, it is the bucket's newest."""
    if name and Path(name).is_file():
        return unseal(live, name, Path(name).read_bytes())
    if not (settings := live.settings.addon(EtcdBackup)):
        raise StackError("Name a snapshot file that exists: addons.etcdBackup sets no bucket.")
    bucket = Bucket(settings, live)
    name = name or bucket.newest()
    return unseal(live, name, bucket.get(name))


def restore(live: LiveStack, nodes: Sequence[Node], snapshot: bytes) -> None:
    talosctl, seconds = live.talosctl, live.settings.cluster.node_timeout
    addresses = {node.name: node.address for node in nodes}
    secrets = live.history.roster.get("secrets", {}).values()
    explain = partial(explained, talosctl=talosctl, addresses=addresses, secrets=secrets)
    wait = partial(wait_for, seconds=seconds, explain=explain)

    def wipe(node: Node) -> None:
        def is_back() -> None:
            if talosctl.boot_id(node.address) == before:
                raise NotYet("it has not rebooted yet")

        before = talosctl.boot_id(node.address)
        progress(f"Wiping etcd on {node.name}")
        talosctl.reset(node.address, "EPHEMERAL")
        wait(f"{node.name} to come back", is_back)

    def all_healthy() -> None:
        etcd = ask_etcd(talosctl, nodes)
        if etcd.faults or etcd.fault:
            raise NotYet(etcd.fault or etcd.sick)

    def has_data(node: Node) -> bool:
        def state() -> str:
            if (found := talosctl.etcd_state(node.address)) not in ("Preparing", "Running"):
                raise NotYet(f"its service is {found.lower()}")
            return found

        return wait(f"etcd on {node.name} to start", state) == "Running"

    in_parallel(wipe, nodes)
    # One that was back before the others went down has joined the old cluster again.
    in_parallel(wipe, [node for node, found in in_parallel(has_data, nodes).items() if found])
    progress(f"Starting etcd from the snapshot on {nodes[0].name}")
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(snapshot)
        recover = partial(talosctl.recover, nodes[0].address, Path(file.name))
        wait(f"{nodes[0].name} to take the snapshot", recover)
    wait("etcd's members", all_healthy)
    with KubernetesApi(talosctl.kubeconfig(nodes[0].address)) as api:
        wait("the Kubernetes API", api.check_ready)
        if authority := _newer_authority(live, snapshot):
            progress("The snapshot is older than the Kubernetes CA, so workloads are restarted")
            restart_api_clients(api, authority, seconds)


def _newer_authority(live: LiveStack, snapshot: bytes) -> str | None:
    """Pods may start with the CA that the snapshot holds for them, before Kubernetes renews it."""
    generations = live.history.generations
    # The `up` that finishes a rotation sees to the pods.
    if generations.unfinished or not generations.rotated_to:
        return None
    authority = b64decode(generations.rotated_to["certs"]["k8s"]["cert"])
    return None if authority.strip() in snapshot else authority.decode()
