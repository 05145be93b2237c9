"""Rook Ceph on exactly the disks that the stack names: operator, drivers, then the cluster."""

from collections.abc import Iterator

from pydantic import Field

from talos_stack.addons.ceph_values import VOLUME_LISTS, CephValues, class_of
from talos_stack.addons.chart_values import ChartValues, entries_of, is_true
from talos_stack.addons.install import Install, Release
from talos_stack.addons.lists import joined, with_our_lists
from talos_stack.addons.storage import ReplicatedStorage, ceph_devices, holders
from talos_stack.addons.workloads import spread, tolerations
from talos_stack.common.documents import Document, dig
from talos_stack.common.namespaces import CEPH_NAMESPACE
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.named_secrets import Values
from talos_stack.settings.needs import Endpoint, Needs
from talos_stack.settings.pins import Chart, UpgradeRule
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.versions import KUBERNETES, WorksWith

OPERATOR = Chart("rook-ceph", "v1.20.6", "https://charts.rook.io/release")
DRIVERS = Chart("ceph-csi-drivers", "1.0.4", "https://ceph.github.io/ceph-csi-operator")
# Ceph warns of every key of the older type, and Talos's kernel can mount volumes with no other.
_OLD_KEY_WARNINGS = (
    "AUTH_INSECURE_CLIENT_KEY_TYPE",
    "AUTH_INSECURE_KEYS_ALLOWED",
    "AUTH_INSECURE_KEYS_CREATABLE",
    "AUTH_INSECURE_ROTATING_SERVICE_KEY_TYPE",
)
_VOLUME_CLASSES = {
    "cephBlockPools": ("ceph-blockpool", "ceph-block"),
    "cephFileSystems": ("ceph-filesystem", "ceph-filesystem"),
}
_PROVISIONER_SECRET = "csi.storage.k8s.io/provisioner-secret-name"


class Ceph(ReplicatedStorage):
    """Rook Ceph on each node's `disks.ceph`: `ceph-block`, `ceph-filesystem` and `ceph-bucket`.

    `values` are those of the chart `rook-ceph-cluster`.
    """

    chart = Chart("rook-ceph-cluster", "v1.20.6", "https://charts.rook.io/release")
    upgrade_rule = UpgradeRule("Rook", goes_back="patch")
    works_with = (
        WorksWith(
            KUBERNETES,
            "Rook supports no other",
            oldest="1.31",
            newest="1.36",
            since="1.20",
            until="1.20",
            warning=True,
        ),
    )
    data = "every Ceph volume and bucket"
    use = "ceph"

    operator_values: Values = Field(default_factory=dict)
    """Values of the chart `rook-ceph`."""
    driver_values: Values = Field(default_factory=dict)
    """Values of the chart `ceph-csi-drivers`."""

    @property
    def storage_classes(self) -> tuple[str, ...]:
        ours = {
            path: [{"name": pool, "storageClass": {"enabled": True, "name": name}}]
            for path, (pool, name) in _VOLUME_CLASSES.items()
        }
        final = joined(ours, self.values)
        entries = [entry for path in VOLUME_LISTS for entry in entries_of(final[path])]
        # The first class is the stack's default, so the one that the user marked goes first.
        entries.sort(key=lambda entry: not is_true(dig(entry, "storageClass.isDefault")))
        return tuple(filter(None, map(class_of, entries)))

    def _final_values(self, stack: StackSettings) -> CephValues:
        return CephValues(
            self.chart_values("addons.ceph", cluster_values(self, stack)),
            ChartValues("addons.ceph.operatorValues", {}, self.operator_values),
            ChartValues("addons.ceph.driverValues", driver_values(stack), self.driver_values),
        )

    def node_entries(self, stack: StackSettings) -> dict[str, Document]:
        """Each node's entry in the CephCluster, with what the user's values add to it."""
        final = self._final_values(stack).cluster.entries("cephClusterSpec.storage.nodes")
        by_name = {entry.get("name"): entry for entry in final}
        nodes = holders(stack, self.use)
        return {node.name: by_name.get(node.name) or ceph_devices(node) for node in nodes}

    def needs(self, stack: StackSettings) -> Needs:
        final, service = self._final_values(stack), "rook-ceph-mgr-dashboard"
        # The dashboard controls every disk, so its own password is not enough protection.
        dashboard = Endpoint(
            "ceph", "ceph", ServiceRef(CEPH_NAMESPACE, service), final.dashboard_port, login="none"
        )
        nbd = {"machine": {"kernel": {"modules": [{"name": "nbd"}]}}}
        return Needs(
            namespaces={CEPH_NAMESPACE: "privileged"},
            endpoints=(dashboard,) if final.has_dashboard else (),
            ports=tuple(final.ports()),
            talos_patches=(nbd,) if final.mounts_by_nbd else (),
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        yield from super().problems(stack)
        for node in stack.nodes:
            for disk in node.disks.ceph:
                if not disk.path and not disk.link_pattern:
                    what = "could match several disks, and Ceph would take them all"
                    fix = "give its path, best under /dev/disk/by-id, or its whole serial or wwid."
                    yield Problem(node.disk_key("ceph"), disk, what, fix)
        yield from self._final_values(stack).problems(stack, self.destroy_data)

    def install(self, stack: StackSettings) -> Install:
        operator = Release(OPERATOR.at(self.version), CEPH_NAMESPACE, {}, self.operator_values)
        ours = driver_values(stack)
        overrides = with_our_lists(ours, self.driver_values)
        drivers = Release(DRIVERS, CEPH_NAMESPACE, ours, overrides, after=[operator])
        return Install(self.release(CEPH_NAMESPACE, cluster_values(self, stack), after=[drivers]))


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


def _muted_warnings(settings: Ceph) -> Document:
    """Without muting, Ceph is never HEALTH_OK, so no node with its data could be rebooted."""
    version = settings.chart.at(settings.version).numbers
    # The CRD of other releases has no such field.
    if not (version >= (1, 20, 2) or (1, 19, 10) <= version < (1, 20)):
        return {}
    muted = {name: {"policy": "mute"} for name in _OLD_KEY_WARNINGS}
    return {"healthCheck": {"muteHealthWarning": muted}}


def cluster_spec(settings: Ceph, stack: StackSettings) -> Document:
    nodes = holders(stack, "ceph")
    return {
        **_muted_warnings(settings),
        "mon": {"count": 3 if spread(stack, most=3) == 3 else 1},
        "mgr": {"count": spread(stack)},
        # The Gateway terminates TLS.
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
        # `confirmation` is left out, since it stops Rook from running Ceph. No disk is wiped.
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
    values: Document = {
        "cephClusterSpec": cluster_spec(settings, stack),
        "cephBlockPools": [{"name": "ceph-blockpool", "spec": pool, "storageClass": block}],
        "cephFileSystems": [{"name": "ceph-filesystem", "spec": files, "storageClass": shared}],
        "cephObjectStores": [
            {"name": "ceph-objectstore", "spec": objects, "storageClass": buckets}
        ],
    }
    for path in VOLUME_LISTS:
        values[path] = _pool_entries(stack, entries_of(values[path])[0], settings.values.get(path))
    return values


def _pool_entries(stack: StackSettings, ours: Document, given: object) -> list[Document]:
    """Our entry of a list of pools, ready to be joined with the user's entries."""
    entries, storage_class = [ours], ours["storageClass"]
    for entry in entries_of(given):
        if entry.get("name") == ours["name"]:
            name = dig(entry, "storageClass.name", storage_class["name"])
            storage_class["isDefault"] = stack.default_storage_class == name
            # A class's parameters can never change, so ours are not added to a complete set.
            if dig(entry, ("storageClass", "parameters", _PROVISIONER_SECRET)):
                storage_class.pop("parameters", None)
        elif class_of(entry) == stack.default_storage_class:
            entries.append({"name": entry.get("name"), "storageClass": {"isDefault": True}})
    return entries
