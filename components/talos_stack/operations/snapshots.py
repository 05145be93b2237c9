"""Taking a snapshot of etcd, and starting etcd again from one."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pyrage

from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.errors import StackError
from talos_stack.kubernetes.snapshot import Snapshot
from talos_stack.lifecycle.observer import ask_etcd
from talos_stack.operations.bucket import Bucket
from talos_stack.operations.live import LiveStack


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
