"""What the pods in `machine.pods` would do to etcd's folder. The lab runs none of them."""

import shlex
from collections.abc import Iterator

from talos_stack.common.documents import Document, dig
from talos_stack.rehearsal.talos.configuration import Configuration

ETCD_FOLDER = "/var/lib/etcd"


def empties_etcd(configuration: Configuration) -> bool:
    """Whether a pod empties etcd's folder and locks it. Otherwise etcd would fill it again."""
    for pod in configuration.get("machine.pods", ()):
        # With no API, a pod network gives no pod an address.
        for folder, commands in _scripts_at_etcd(pod) if dig(pod, "spec.hostNetwork") else ():
            if ["chmod", "0", folder] in commands and ["rm", "-rf", f"{folder}/*"] in commands:
                return True
    return False


def _scripts_at_etcd(pod: Document) -> Iterator[tuple[str, list[list[str]]]]:
    """For each container that runs a shell, the mount path of etcd's folder and the commands."""
    volumes = dig(pod, "spec.volumes", ())
    # Talos's kubelet cannot see the folder, so a pod whose hostPath has a `type` never starts.
    names = {
        volume["name"] for volume in volumes if volume.get("hostPath") == {"path": ETCD_FOLDER}
    }
    for container in dig(pod, "spec.containers", ()):
        match container.get("command"):
            case ["sh", "-c", script]:
                for mount in container.get("volumeMounts", ()):
                    if mount["name"] in names and not mount.get("readOnly"):
                        yield mount["mountPath"], list(map(shlex.split, script.split("&&")))
