"""Taking a snapshot of etcd, and fetching one."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyrage

from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.cli.operations.bucket import Bucket
from talos_stack.cli.operations.live import LiveStack
from talos_stack.clients.kubernetes.snapshot import Snapshot
from talos_stack.common.errors import StackError
from talos_stack.lifecycle.observer import ask_etcd

_ZSTD = bytes.fromhex("28b52ffd")


def _key(live: LiveStack) -> pyrage.x25519.Identity:
    """Reads the backup key from the state.

    The output `credentials` is not used, since a restore's targeted run may leave it unknown.
    """
    recorded = live.history.dynamic("BackupKey", "backup-key")
    assert recorded, "it is made before the nodes"
    return pyrage.x25519.Identity.from_str(recorded["identity"])


def new_name(live: LiveStack) -> str:
    return f"{live.settings.name}-{datetime.now(UTC):%Y-%m-%dT%H%M%SZ}.snap.age"


def take(live: LiveStack) -> bytes:
    """Takes a snapshot of etcd, and returns it encrypted."""
    etcd = ask_etcd(live.talosctl, live.control_planes)
    if not etcd.healthy:
        faults = "; ".join(f"{name}: {fault}" for name, fault in etcd.faults.items())
        raise StackError(f"No control plane has a healthy etcd to take a snapshot of ({faults}).")
    address = next(iter(etcd.healthy.values())).address
    content = download(partial(live.talosctl.snapshot, address))
    return bytes(
        pyrage.encrypt(Snapshot("The new snapshot", content).content, [_key(live).to_public()])
    )


def download(save: Callable[[Path], None]) -> bytes:
    """Returns the snapshot that `talosctl etcd snapshot` saves.

    On Linux it stays in memory, so a killed run leaves no copy on disk.
    """
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        file = Path(folder, "snapshot")
        if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
            cleanup.callback(os.close, memory := os.memfd_create("snapshot"))
            # talosctl writes to this name and then renames it, which moves only the link.
            file.with_suffix(".part").symlink_to(Path("/proc/self/fd").resolve() / str(memory))
        save(file)
        return file.read_bytes()


def unseal(live: LiveStack, name: str, content: bytes) -> Snapshot:
    """Decrypts the snapshot and checks its integrity, before anything is wiped to restore it."""
    if content.startswith(b"age-encryption.org/"):
        try:
            content = pyrage.decrypt(content, [_key(live)])
        except (pyrage.DecryptError, OSError) as error:
            raise StackError(f"{name} is damaged, or not of this stack ({error}).") from None
    if content.startswith(_ZSTD):
        raise StackError(
            f"{name} is compressed. Decrypt it with `age -d` and the `backupKey` of the output "
            "`credentials`, unpack it with `zstd -d`, and name that file."
        )
    return Snapshot(name, content)


def fetch(live: LiveStack, name: str | None) -> Snapshot:
    """Reads a snapshot from a file or from the bucket. The default is the bucket's newest."""
    if name and Path(name).is_file():
        return unseal(live, name, Path(name).read_bytes())
    if not (settings := live.settings.addon(EtcdBackup)):
        raise StackError("Name a snapshot file that exists: addons.etcdBackup sets no bucket.")
    if (
        name
        and "/" in name
        and not name.startswith(("s3://", f"{settings.folder(live.settings)}/"))
    ):
        raise StackError(f"There is no file {name}. For a snapshot in the bucket, give its name.")
    bucket = Bucket(settings, live)
    name = name or bucket.newest()
    return unseal(live, name, bucket.get(name))
