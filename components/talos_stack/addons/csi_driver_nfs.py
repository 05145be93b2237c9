"""Volumes on an NFS server."""

from collections.abc import Iterator
from typing import Annotated

from talos_stack.addons.base import ChartAddon
from talos_stack.addons.chart_values import Expected, is_true
from talos_stack.addons.install import Install
from talos_stack.addons.storage import rival_default
from talos_stack.common.documents import Document, dig
from talos_stack.common.namespaces import SYSTEM
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Chart
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Host, Many, Word, matching

_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_KUBELET = Expected(
    "kubeletDir", "/var/lib/kubelet", "is not where Talos's kubelet keeps its files"
)


class CsiDriverNfs(ChartAddon):
    """Volumes on an NFS server. With `server` and `share`, it makes the StorageClass `nfs`."""

    chart = Chart(
        "csi-driver-nfs",
        "4.13.4",
        "https://raw.githubusercontent.com/kubernetes-csi/csi-driver-nfs/master/charts",
    )
    provides = ("storage",)

    server: Host | None = None
    """The NFS server."""
    share: Annotated[str, matching(r"/[!-~]*", "is not a path", "start it with /.")] | None = None
    """The exported folder, in which each volume gets a folder of its own."""
    mount_options: Many[Word] = ("nfsvers=4.1",)
    """Talos runs no `rpc.statd`, so NFSv3 needs `nolock`."""

    @property
    def storage_classes(self) -> tuple[str, ...]:
        given = self.chart_values("addons.csiDriverNfs")
        is_made = self.server and given.is_on("storageClass.create", True)
        return (str(given.get("storageClass.name", "nfs")),) if is_made else ()

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(namespaces={SYSTEM: "privileged"})

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        if bool(self.server) != bool(self.share):
            key = f"addons.csiDriverNfs.{'share' if self.server else 'server'}"
            yield Problem(key, NO_VALUE, "is missing", "give both server and share, or neither.")
        final = self.chart_values("addons.csiDriverNfs", values(self, stack))
        yield from final.departures([_KUBELET])
        if final.is_on("storageClass.create"):
            key, name = f"{final.key}.storageClass.annotations", final.get("storageClass.name")
            is_default = is_true(dig(final.get("storageClass.annotations"), [_IS_DEFAULT]))
            yield from rival_default(stack, key, str(name), is_default)
        options = str(final.get(path := "storageClass.mountOptions"))
        if final.is_given(path) and "vers=3" in options and "nolock" not in options:
            yield final.problem(
                path, "needs `rpc.statd`, which Talos does not run", "add nolock.", True
            )

    def install(self, stack: StackSettings) -> Install:
        return Install(self.release(SYSTEM, values(self, stack)))


def values(settings: CsiDriverNfs, stack: StackSettings) -> Document:
    if not settings.server:
        return {}
    is_default = str(stack.default_storage_class in settings.storage_classes).lower()
    storage_class = {
        "create": True,
        "name": "nfs",
        "annotations": {_IS_DEFAULT: is_default},
        "parameters": {"server": settings.server, "share": settings.share},
        "reclaimPolicy": "Delete",
        "volumeBindingMode": "Immediate",
        "mountOptions": list(settings.mount_options),
    }
    return {"storageClass": storage_class}
