"""The files on a machine's user volumes. They go with the partition that holds them."""

from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.machine import Machine

MOUNTS = "/var/mnt/"


def read(machine: Machine, path: str) -> bytes:
    if (content := _files(machine).get(path)) is None:
        raise Refusal(f"stat {path}: no such file or directory")
    return content


def names_in(machine: Machine, folder: str) -> list[str]:
    """Talos lists the folder itself first."""
    prefix = f"{folder.rstrip('/')}/"
    below = [path.removeprefix(prefix) for path in _files(machine) if path.startswith(prefix)]
    if not below:
        raise Refusal(f"lstat {folder}: no such file or directory")
    return [".", *sorted({path.partition("/")[0] for path in below})]


def _files(machine: Machine) -> dict[str, bytes]:
    volumes = machine.provision()
    return {
        f"{MOUNTS}{label.removeprefix('u-')}/{path}": content
        for label, partition in list(volumes.partitions.items())
        if label.startswith("u-") and volumes.is_ready(label)
        for path, content in list(partition.files.items())
    }
