"""Rook Ceph on exactly the disks that the stack names: operator, drivers, then the cluster."""

from talos_stack import pins
from talos_stack.addons.platform import Installation
from talos_stack.addons.workloads import spread, tolerations
from talos_stack.documents import Document
from talos_stack.settings.addons.base import ChartAddon
from talos_stack.settings.addons.storage import CEPH_NAMESPACE, Ceph, ceph_devices, holders
from talos_stack.settings.stack import StackSettings


def driver_values(stack: StackSettings) -> Document:
    def driver(name: str, enabled: bool) -> Document:
        return {
            "enabled": enabled,
            "name": f"{CEPH_NAMESPACE}.{name}.csi.ceph.com",
            "nodePlugin": {"tolerations": tolerations(stack)},
        }

    defaults = {
        "imageSet": {"name": "rook-csi-operator-image-set-configmap"},
        "nodePlugin": {"priorityClassName": "system-node-critical"},
        "controllerPlugin": {"priorityClassName": "system-cluster-critical"},
    }
    wanted = {"rbd": True, "cephfs": True, "nfs": False, "nvmeof": False}
    return {
        "operatorConfig": {"namespace": CEPH_NAMESPACE, "driverSpecDefaults": defaults},
        "drivers": {name: driver(name, enabled) for name, enabled in wanted.items()},
    }


def _storage_class(stack: StackSettings, name: str, driver: str, **parameters: str) -> Document:
    users = dict.fromkeys(("provisioner", "controller-expand", "controller-publish"), "provisioner")
    for use, user in (users | {"node-stage": "node"}).items():
        parameters[f"csi.storage.k8s.io/{use}-secret-name"] = f"rook-csi-{driver}-{user}"
        parameters[f"csi.storage.k8s.io/{use}-secret-namespace"] = CEPH_NAMESPACE
    return {
        "enabled": True,
        "name": name,
        "isDefault": stack.default_storage_class == name,
        "reclaimPolicy": "Delete",
        "allowVolumeExpansion": True,
        "parameters": parameters | {"csi.storage.k8s.io/fstype": "ext4"},
    }


def cluster_spec(settings: Ceph, stack: StackSettings) -> Document:
    nodes = holders(stack, "ceph")
    return {
        "mon": {"count": 3 if spread(stack, most=3) == 3 else 1},
        "mgr": {"count": spread(stack)},
        # The Gateway ends TLS.
        "dashboard": {"enabled": True, "ssl": False},
        "placement": {"all": {"tolerations": tolerations(stack, nodes)}},
        "storage": {
            "useAllNodes": False,
            "useAllDevices": False,
            "nodes": [ceph_devices(node) for node in nodes],
        },
        # Ceph's own pool takes this size, and fewer copies than nodes is no cause for alarm.
        "cephConfig": {
            "global": {
                "osd_pool_default_size": str(settings.copies(stack)),
                "mon_warn_on_pool_no_redundancy": "false",
            }
        },
        # With no `confirmation`, which would stop Rook from running Ceph. The disks stay unwiped.
        "cleanupPolicy": {"allowUninstallWithVolumes": settings.destroy_data},
    }


def cluster_values(settings: Ceph, stack: StackSettings) -> Document:
    """Helm replaces lists, so each pool is given whole."""
    size = settings.copies(stack)
    pool = {
        "failureDomain": "host",
        "replicated": {"size": size, "requireSafeReplicaSize": size > 1},
    }
    server = {
        "priorityClassName": "system-cluster-critical",
        "placement": {"tolerations": tolerations(stack, holders(stack, "ceph"))},
        "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"memory": "4Gi"}},
    }
    block = _storage_class(stack, "ceph-block", "rbd", imageFormat="2", imageFeatures="layering")
    files = {
        "metadataPool": pool,
        "dataPools": [{"name": "data0", **pool}],
        "metadataServer": {"activeCount": 1, "activeStandby": spread(stack) > 1, **server},
    }
    objects = {
        "metadataPool": pool,
        "dataPool": pool,
        "preservePoolsOnDelete": True,
        "gateway": {"port": 80, "instances": spread(stack), **server},
    }
    shared = _storage_class(stack, "ceph-filesystem", "cephfs") | {"pool": "data0"}
    buckets = {
        "enabled": True,
        "name": "ceph-bucket",
        "reclaimPolicy": "Delete",
        "parameters": {"region": "us-east-1"},
    }
    return {
        "cephClusterSpec": cluster_spec(settings, stack),
        "cephBlockPools": [{"name": "ceph-blockpool", "spec": pool, "storageClass": block}],
        "cephFileSystems": [{"name": "ceph-filesystem", "spec": files, "storageClass": shared}],
        "cephObjectStores": [
            {"name": "ceph-objectstore", "spec": objects, "storageClass": buckets}
        ],
    }


def install(settings: Ceph, addon: Installation) -> None:
    stack, namespace = addon.stack, CEPH_NAMESPACE
    for_operator = ChartAddon(version=settings.version, values=settings.operator_values)
    for_drivers = ChartAddon(values=settings.driver_values)
    operator = addon.release(pins.CEPH_OPERATOR, namespace, {}, for_operator)
    drivers = addon.release(
        pins.CEPH_DRIVERS, namespace, driver_values(stack), for_drivers, operator
    )
    addon.release(pins.CEPH_CLUSTER, namespace, cluster_values(settings, stack), settings, drivers)
