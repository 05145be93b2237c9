"""A machine with one disk, which Talos, Longhorn and `localPath` share."""

import pytest

from support.labs import DrivenLab
from support.stacks import UPSTREAM_IF_THERE, lean
from talos_stack.clients.kubernetes import local_path
from talos_stack.common.manifests import Ref, manifest

pytestmark = pytest.mark.long

DISKS = "pools.control.disks"
GIB = 2**30


def test_partitions_are_made_and_added_and_never_wiped(tmp_path):
    changes = {
        f"{DISKS}.ephemeralSize": "100GiB",
        f"{DISKS}.longhorn.partition": "200GiB",
        "addons.longhorn.backup.bucket": "volumes",
    }
    with DrivenLab(tmp_path, lean(changes, 1, 0), upstream=UPSTREAM_IF_THERE) as lab:
        lab.up()
        api, volumes = lab.cluster.api, lab.fleet.labelled("cp1").volumes
        job = Ref("longhorn.io/v1beta2", "RecurringJob", "longhorn-backup", "longhorn-system")
        assert api.get(job)["spec"]["retain"] == 14

        output = lab.stopped({"addons.localPath": {}, f"{DISKS}.localPath": "/dev/sdx"})
        assert "volumes of cp1: disks.localPath: no disks matched selector for volume" in output
        assert lab.happened("release") == []

        lab.up({f"{DISKS}.localPath": {"partition": "50GiB"}})
        assert lab.happened("down", "reset", "release") == ["release local-path-provisioner"]
        sizes = [
            volumes.partitions[label].size for label in ("EPHEMERAL", "u-longhorn", "u-local-path")
        ]
        assert sizes == [100 * GIB, 200 * GIB, 50 * GIB]
        assert lab.cluster.storage.longhorn.copies() == ["cp1"]
        lab.assert_is_healthy()

        output = lab.refused({f"{DISKS}.ephemeralSize": "50GiB"})
        assert "cp1: has 100GiB for EPHEMERAL, and disks.ephemeralSize is 50GiB." in output
        assert "back up, run `pulumi destroy`, and build the cluster again" in output

        term = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["cp1"]}
        for name, folder in (("ours", "/var/mnt/local-path"), ("other", "/var/mnt/local-path2")):
            spec = {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "1Gi"},
                "claimRef": {"namespace": "media", "name": name},
                "hostPath": {"path": f"{folder}/{name}"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}},
            }
            api.apply(manifest(Ref("v1", "PersistentVolume", name), spec=spec), "provisioner")
        assert local_path.claims(api, "/var/mnt/local-path") == {"cp1": ("media/ours",)}
