"""What `talos-stack restore` does with volumes. Kubernetes's own controller binds the claims."""

import time

import pytest

from support.disasters import assert_is_back, back_up, kill_restore_at, lose, restore
from support.labs import DrivenLab
from support.stacks import UPSTREAM_IF_THERE, equinix, hetzner, lean
from support.waits import until
from talos_stack.clients.kubernetes import ceph, longhorn
from talos_stack.clients.kubernetes.longhorn import longhorn_ref
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref, manifest

pytestmark = pytest.mark.long

BUCKET = {"bucket": "volumes", "endpoint": "https://s3.example.com"}
GIB = 2**30


def run_the_binder(lab):
    """Starts it anew for each API server, as a restore brings another."""
    control_plane, running = lab.cluster.control_plane, {}

    def keep_running():
        if control_plane.api not in running:
            while running:
                lab.workspace.stop(running.popitem()[1])
            running[control_plane.api] = lab.workspace.serve(
                "kube-controller-manager",
                f"--kubeconfig={control_plane.kubeconfig_file}",
                *("--controllers=persistentvolume-binder", "--pvclaimbinder-sync-period=1s"),
                *("--leader-elect=false", "--secure-port=0"),
            )

    lab.cluster.kubelets.chores.append(keep_running)


def claim_ref(name):
    return Ref("v1", "PersistentVolumeClaim", name, "default")


def volume_of(lab, claim):
    found = lab.cluster.api.get(claim_ref(claim))
    return dig(found, "status.phase") == "Bound" and found["spec"]["volumeName"]


def ask_for(lab, claim, storage_class="longhorn"):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec["storageClassName"] = storage_class
    lab.cluster.api.apply(manifest(claim_ref(claim), spec=spec), "user")
    return until(lambda: volume_of(lab, claim))


def provision(lab, claim, storage_class, **source):
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, **source}
    spec |= {"claimRef": {"namespace": "default", "name": claim}, "storageClassName": storage_class}
    persistent = manifest(Ref("v1", "PersistentVolume", f"pvc-{claim}"), spec=spec)
    lab.cluster.api.apply(persistent, "provisioner")
    ask_for(lab, claim, storage_class)


def fill(lab, claim, content, copies=2):
    api, store, name = lab.cluster.api, lab.cluster.storage.longhorn, f"pvc-{claim}"
    ref, spec = longhorn_ref("Volume", name), {"numberOfReplicas": copies, "size": str(GIB)}
    api.apply(manifest(ref, spec=spec | {"nodeID": "any"}), "provisioner")
    provision(lab, claim, "longhorn", csi={"driver": "driver.longhorn.io", "volumeHandle": name})
    until(lambda: len(store.copies(name)) == copies)
    until(lambda: dig(api.get(ref), "status.kubernetesStatus.pvcName"))
    store.write(name, content)


def content_of(lab, claim):
    return lab.cluster.storage.longhorn.content(until(lambda: volume_of(lab, claim)))


def wait_for_the_copies(lab):
    until(lambda: all(v.robustness != "degraded" for v in longhorn.volumes(lab.cluster.api)))


def test_every_machine_is_lost_and_each_claim_comes_back_from_its_newest_backup(tmp_path):
    disks = {"install": "/dev/sda", "longhorn": "/dev/sdb", "localPath": "/dev/sdc"}
    changes = {
        "addons": {"longhorn": {"backup": BUCKET}, "localPath": {}},
        "cluster.defaultStorageClass": "longhorn",
        "pools.workers.disks": disks,
    }
    with DrivenLab(tmp_path, lean(changes, control_planes=1), upstream=UPSTREAM_IF_THERE) as lab:
        lab.up(None, "--skip-preview")
        run_the_binder(lab)
        store, worker = lab.cluster.storage.longhorn, lab.setting("pools.workers.nodes")[0]["name"]
        for claim in ("db", "cache", "deleted"):
            fill(lab, claim, b"old")
        term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [worker]}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}}
        folder = {"path": "/var/mnt/local-path/scratch"}
        provision(lab, "scratch", "local-path", hostPath=folder, nodeAffinity=affinity)
        store.back_up("pvc-db")
        store.back_up("pvc-deleted")
        lab.cluster.api.delete(longhorn_ref("Volume", "pvc-deleted"))
        until(lambda: lab.cluster.api.get(claim_ref("deleted")) is None)
        uid = lab.cluster.api.get(claim_ref("db"))["metadata"]["uid"]
        # The snapshot's time is that of a lease, which is renewed every ten seconds.
        time.sleep(12)
        back_up(lab)
        store.write("pvc-db", b"newest")
        store.back_up("pvc-db")
        fill(lab, "later", b"made after the snapshot")
        store.back_up("pvc-later")

        lose(lab)
        store.offered.clear()
        kill_restore_at(lab, "volume-restored")
        plan, _, outcome = restore(lab).partition("The volumes: - ")
        assert "The claim default/cache had all its copies on" in plan
        assert "It had no backup. Unless one was made since, it comes back empty." in plan
        assert f"The claim default/scratch had its only copy on {worker}, and starts empty" in plan
        assert "The claim default/db is back from its backup of" in outcome
        assert "The claim default/cache had no backup. Its data is lost" in outcome
        assert "default/deleted" not in plan + outcome

        ask_for(lab, "later")
        wanted = {"db": b"newest", "cache": b"", "later": b"made after the snapshot"}
        assert {claim: content_of(lab, claim) for claim in wanted} == wanted
        assert lab.cluster.api.get(claim_ref("db"))["metadata"]["uid"] == uid
        until(lambda: len(store.offered) >= len(wanted))
        assert sorted(store.offered) == sorted((f"default/{c}", d) for c, d in wanted.items())
        assert_is_back(lab)


def test_hosted_servers_are_lost_and_the_snapshot_is_older_than_the_bucket(tmp_path):
    disks = {"ephemeralSize": "20GiB", "longhorn": {"partition": "10GiB"}}
    changes = {"pools.workers.count": 2, "pools.workers.disks": disks, "addons": {"longhorn": {}}}
    with DrivenLab(tmp_path, hetzner(changes)) as lab:
        lab.up(None, "--skip-preview")
        run_the_binder(lab)
        fill(lab, "db", b"kept")
        back_up(lab)
        lab.edit({"addons.longhorn.backup": BUCKET})
        for secret in ("backupAccessKeyId", "backupSecretAccessKey"):
            lab.pulumi("config", "set", "--secret", f"talos-stack:{secret}", f"made-up-{secret}")
        lab.up(None, "--skip-preview")
        target = longhorn_ref("BackupTarget", "default")
        until(lambda: dig(lab.cluster.api.get(target), "status.available"))
        lab.cluster.storage.longhorn.back_up("pvc-db")
        lose(lab)
        assert "The claim default/db is back from its backup of" in restore(lab)
        assert content_of(lab, "db") == b"kept"
        assert_is_back(lab)


@pytest.fixture(scope="module")
def sharing_io(tmp_path_factory):
    sections = equinix({"addons.longhorn": {}, "addons.ceph": {}})
    with DrivenLab(tmp_path_factory.mktemp("lab"), sections) as lab:
        lab.up(None, "--skip-preview")
        run_the_binder(lab)
        fill(lab, "db", b"old", copies=3)
        until(lambda: ceph.ask(lab.cluster.api).health == "HEALTH_OK")
        yield lab


def test_a_lost_quorum_costs_no_volume_that_is_whole(sharing_io):
    lab, storage = sharing_io, sharing_io.cluster.storage
    back_up(lab)
    storage.longhorn.write("pvc-db", b"written after the snapshot")
    osds = dict(storage.rook.ceph.osds)
    with lab.fleet.changing():
        for machine in [found for found in lab.fleet.machines if found.is_control_plane][:2]:
            machine.etcd_id, machine.may_join_etcd = None, False
    assert "has NO quorum" in lab.told("status")[1]
    assert "The claim" not in restore(lab)
    wait_for_the_copies(lab)
    assert content_of(lab, "db") == b"written after the snapshot"
    assert storage.rook.ceph.osds == osds
    assert lab.steps.events("data-lost", "volume-restored", "osd-purged") == []
    assert_is_back(lab)


def test_one_machine_is_lost_with_its_disks_and_the_others_rebuild_its_copies(sharing_io):
    lab, storage = sharing_io, sharing_io.cluster.storage
    storage.longhorn.write("pvc-db", b"whole")
    back_up(lab)
    lost = min(storage.rook.ceph.hosts)
    lose(lab, lost)
    assert f"Ceph rebuilds the copies that were on {lost}." in restore(lab)
    until(lambda: len(storage.longhorn.copies("pvc-db")) == 3)
    assert content_of(lab, "db") == b"whole"
    assert lab.steps.events("data-lost", "volume-restored") == []
    assert_is_back(lab)


def test_a_ceph_that_is_lost_is_named_and_does_not_hold_up_the_rest(sharing_io):
    back_up(sharing_io)
    lose(sharing_io)
    said = restore(sharing_io)
    assert said.count("All of Ceph's data had no copy but on") == 2
    assert said.count("All of Ceph's monitors were on") == 2
    assert "The claim default/db had no backup. Its data is lost" in said
    assert "Ceph is HEALTH_ERR" in sharing_io.told("status")[1]
