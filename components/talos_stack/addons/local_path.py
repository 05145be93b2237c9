"""Rancher's local-path-provisioner, on the volume that Talos makes of each `disks.localPath`."""

from collections.abc import Iterator
from functools import partial

from talos_stack.addons.base import DataAddon
from talos_stack.addons.install import Install
from talos_stack.addons.storage import holders, mount_path, on_autoscaled_pools, user_volume
from talos_stack.common.documents import Document
from talos_stack.settings.capabilities import Capabilities
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Chart, Image
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import StackSettings

NAMESPACE = "local-path-storage"
# The chart's default tag for this image is `latest`.
HELPER = Image("docker.io/library/busybox", "1.37.0")
_USE = "localPath"
_CLASS = "local-path"
_LABEL = "talos-stack/local-path"
# The helper pod's mount table shows where its folder lies within the file system that holds it.
# That is `/` on the volume, and `/mnt/...` on the system disk, which is mounted at /var.
_SETUP = f"""\
#!/bin/sh
set -eu
if grep -q ' {mount_path(_USE).removeprefix("/var")}' /proc/self/mountinfo; then
  echo "Talos has not mounted disks.localPath on this node. Run talos-stack status." >&2
  exit 1
fi
mkdir -p -m 0777 "$VOL_DIR"
"""


class LocalPath(DataAddon):
    """Folders on each node's `disks.localPath`, as the StorageClass `local-path`.

    A volume has one copy, and ties its pod to that node. Its size is not enforced.
    """

    chart = Chart(
        "oci://ghcr.io/rancher/local-path-provisioner/charts/local-path-provisioner", "0.0.37"
    )
    data = "every local-path volume"
    provides = ("storage",)

    @property
    def storage_classes(self) -> tuple[str, ...]:
        return (_CLASS,)

    @property
    def keeps_single_copies(self) -> bool:
        return not self.destroy_data

    def needs(self, stack: StackSettings) -> Needs:
        # The provisioner's helper pods mount a folder of the node.
        return Needs(namespaces={NAMESPACE: "privileged"}, node_patches=partial(_volume, stack))

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        yield from on_autoscaled_pools(stack, _USE)
        if not holders(stack, _USE):
            fix = (
                "give a pool `disks: {ephemeralSize: 100GiB, localPath: {partition: 100GiB}}`, "
                "or a whole disk."
            )
            what = "has no disk on any node"
            yield Problem(f"addons.{_USE}", NO_VALUE, what, fix, warning=self.destroy_data)

    def install(self, stack: StackSettings) -> Install:
        return Install(self.release(NAMESPACE, values(stack)))


def _volume(stack: StackSettings, node: Node) -> Iterator[Document]:
    if node.disks.local_path:
        # Pods run programs from their volumes, as with a build cache or a database's plugins.
        is_noexec = Capabilities(stack.talos_of(node).series).mounts_user_volumes_noexec
        yield user_volume(stack, node, _USE) | ({"mount": {"secure": False}} if is_noexec else {})
        yield {"machine": {"nodeLabels": {_LABEL: "true"}}}


def values(stack: StackSettings) -> Document:
    return {
        "storageClass": {
            "name": _CLASS,
            "defaultClass": stack.default_storage_class == _CLASS,
            # The scheduler then picks only among the nodes that have the disk.
            "allowedTopologies": [{"matchLabelExpressions": [{"key": _LABEL, "values": ["true"]}]}],
        },
        "nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [mount_path(_USE)]}],
        "helperImage": {"repository": HELPER.name, "tag": HELPER.version},
        "configmap": {"setup": _SETUP},
    }
