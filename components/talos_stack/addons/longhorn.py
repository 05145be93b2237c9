"""Longhorn, on the volume that Talos makes of each `disks.longhorn`."""

from collections.abc import Iterator
from functools import partial

from talos_stack.addons.install import Install, Object
from talos_stack.addons.routes import SSO
from talos_stack.addons.storage import ReplicatedStorage, holders
from talos_stack.addons.workloads import in_namespace, network_policy, spread, tolerations
from talos_stack.documents import Document, present, talos_document
from talos_stack.kubernetes.namespaces import LONGHORN_NAMESPACE
from talos_stack.pins import Chart
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.needs import Endpoint, Needs
from talos_stack.settings.pools import Node
from talos_stack.settings.stack import StackSettings

_PATH = "/var/mnt/longhorn"
_EXTENSIONS = ("iscsi-tools", "util-linux-tools")


class Longhorn(ReplicatedStorage):
    """Replicated volumes on each node's `disks.longhorn`, as the StorageClass `longhorn`."""

    chart = Chart("longhorn", "1.12.1", "https://charts.longhorn.io")
    data = "every Longhorn volume"
    use = "longhorn"

    @classmethod
    def lasting_extensions(cls, stack: StackSettings) -> tuple[str, ...]:
        # Longhorn is uninstalled after the nodes are changed, and needs them until then.
        return _EXTENSIONS if holders(stack, cls.use) else ()

    @property
    def storage_classes(self) -> tuple[str, ...]:
        return ("longhorn",)

    def needs(self, stack: StackSettings) -> Needs:
        dashboard = ServiceRef(LONGHORN_NAMESPACE, "longhorn-frontend")
        return Needs(
            namespaces={LONGHORN_NAMESPACE: "privileged"},
            extensions=_EXTENSIONS,
            endpoints=(Endpoint("longhorn", "longhorn", dashboard, 80, login="none"),),
            node_patches=partial(_longhorn_volume, stack),
        )

    def install(self, stack: StackSettings) -> Install:
        release = self.release(LONGHORN_NAMESPACE, values(self, stack), after=[Object(fence())])
        return Install(Object(iscsi(), after=[release]) if stack.cni == "cilium" else release)


def _longhorn_volume(stack: StackSettings, node: Node) -> Iterator[Document]:
    if not (disk := node.disks.longhorn):
        return
    match = " && ".join(["!system_disk", *disk.conditions])
    provisioning = {"diskSelector": {"match": match}, "minSize": "1GiB", "grow": True}
    yield talos_document(
        "UserVolumeConfig",
        name="longhorn",
        provisioning=provisioning,
        encryption=stack.cluster.encryption,
    )
    mount = {"source": _PATH, "destination": _PATH, "type": "bind"}
    kubelet = {"extraMounts": [mount | {"options": ["bind", "rshared", "rw"]}]}
    labels = {"node.longhorn.io/create-default-disk": "true"}
    yield {"machine": {"kubelet": kubelet, "nodeLabels": labels}}


def values(settings: Longhorn, stack: StackSettings) -> Document:
    replicas, tolerated = settings.copies(stack), tolerations(stack, holders(stack, "longhorn"))
    sidecars = ("attacher", "provisioner", "resizer", "snapshotter")
    return {
        "global": {"tolerations": tolerated},
        "persistence": {
            "defaultClass": stack.default_storage_class == "longhorn",
            "defaultClassReplicaCount": replicas,
        },
        "defaultSettings": present(
            defaultDataPath=_PATH,
            # Else a node with no disk for it would keep volumes on its system disk.
            createDefaultDiskLabeledNodes=True,
            storageReservedPercentageForDefaultDisk=5,
            defaultReplicaCount=replicas,
            taintToleration=";".join(f"{one['key']}:{one['effect']}" for one in tolerated) or None,
            # The default never lets a node with a volume's only copy be drained.
            nodeDrainPolicy="allow-if-replica-is-stopped" if replicas == 1 else None,
            deletingConfirmationFlag=settings.destroy_data,
        ),
        "csi": {f"{name}ReplicaCount": spread(stack, most=3) for name in sidecars},
        "longhornUI": {"replicas": 1},
    }


def fence() -> Document:
    """The dashboard has no login, so no pod but Authentik's may reach it."""
    rules = [{"from": [in_namespace(SSO.service.namespace)]}]
    return network_policy("dashboard", LONGHORN_NAMESPACE, {"app": "longhorn-ui"}, ingress=rules)


def iscsi() -> Document:
    """Cilium may take a node's own iSCSI for the outside's, which the chart's policy would drop.

    To Cilium, a block of addresses never means pods.
    """
    rules = [{"from": [{"ipBlock": {"cidr": "0.0.0.0/0"}}], "ports": [{"port": 3260}]}]
    engines = {"longhorn.io/component": "instance-manager"}
    return network_policy("iscsi", LONGHORN_NAMESPACE, engines, ingress=rules)
