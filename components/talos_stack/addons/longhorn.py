"""Longhorn, on the volume that Talos makes of each `disks.longhorn`."""

from talos_stack import pins
from talos_stack.addons.platform import Installation
from talos_stack.addons.workloads import in_namespace, network_policy, spread, tolerations
from talos_stack.documents import Document, present
from talos_stack.settings.addons import authentik
from talos_stack.settings.addons.storage import (
    LONGHORN_NAMESPACE,
    LONGHORN_PATH,
    Longhorn,
    holders,
)
from talos_stack.settings.stack import StackSettings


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
            defaultDataPath=LONGHORN_PATH,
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
    rules = [{"from": [in_namespace(authentik.NAMESPACE)]}]
    return network_policy("dashboard", LONGHORN_NAMESPACE, {"app": "longhorn-ui"}, ingress=rules)


def iscsi() -> Document:
    """Cilium may take a node's own iSCSI for the outside's, which the chart's policy would drop.

    To Cilium, a block of addresses never means pods.
    """
    rules = [{"from": [{"ipBlock": {"cidr": "0.0.0.0/0"}}], "ports": [{"port": 3260}]}]
    engines = {"longhorn.io/component": "instance-manager"}
    return network_policy("iscsi", LONGHORN_NAMESPACE, engines, ingress=rules)


def install(settings: Longhorn, addon: Installation) -> None:
    stack = addon.stack
    release = addon.release(
        pins.LONGHORN, LONGHORN_NAMESPACE, values(settings, stack), settings, addon.apply(fence())
    )
    if stack.cni == "cilium":
        addon.apply(iscsi(), release)
