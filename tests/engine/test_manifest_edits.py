"""Edits of a user's manifests: only what an entry made goes with it, and never data."""

from base64 import b64decode
from itertools import product

import pytest

from support.labs import DrivenLab
from support.own_things import VOLUME, bare, chart, claim, config_map, definition, exists, write
from support.stacks import GONE, UPSTREAM_IF_THERE, single_node
from talos_stack.common.documents import dig, dump, merge
from talos_stack.common.manifests import Ref, manifest

pytestmark = pytest.mark.long

DATABASE = Ref("postgresql.cnpg.io/v1", "Cluster", "orders", "shop")
QUEUE = Ref("example.com/v1", "Queue", "jobs", "shop")
SETTINGS, EXTRA, BAD = (config_map(name, "shop") for name in ("settings", "extra", "zz"))
THEIRS, LOGIN = config_map("theirs", "default"), Ref("v1", "Secret", "login", "default")
PEERS = Ref("cilium.io/v2", "CiliumBGPPeerConfig", "routers")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    files = {
        "crds.yaml": dump(definition(DATABASE), definition(QUEUE)),
        "db.yaml": bare(DATABASE, spec={"instances": 1}),
        "queue.yaml": bare(QUEUE),
        "shop/settings.yaml": bare(SETTINGS, data={"mode": "good"}),
    }
    write(folder, files)
    entries = {
        name: {"path": path, "namespace": "shop", "dependsOn": "crds"}
        for name, path in {"db": "db.yaml", "queue": "queue.yaml", "shop": "shop"}.items()
    }
    changes = {"addons": {"certManager": {}}, "manifests": {"crds": "crds.yaml", **entries}}
    with DrivenLab(folder, single_node(changes), upstream=UPSTREAM_IF_THERE) as lab:
        lab.up()
        yield lab


def data_of(lab, ref):
    return dig(lab.cluster.api.get(ref), "data")


@pytest.mark.parametrize("edit", [{"manifests.db.namespace": "other"}, {"manifests.db": GONE}])
def test_a_database_is_not_pruned(lab, edit):
    said = lab.refused(edit, "up", "--skip-preview")
    assert "manifests.db: the run would delete Cluster shop/orders, and so destroy" in said
    assert exists(lab, DATABASE)


def test_an_object_of_any_kind_is_kept_while_it_owns_a_claim(lab):
    api, owned = lab.cluster.api, claim("jobs-0", "shop")
    owner = {"apiVersion": QUEUE.api_version, "kind": "Queue", "name": "jobs"}
    owner["uid"] = api.get(QUEUE)["metadata"]["uid"]
    marks = {"metadata": {"ownerReferences": [owner]}}
    api.apply(merge(manifest(owned, spec=VOLUME), marks), "operator")
    said = lab.refused({"manifests.queue": GONE})
    assert "delete Queue shop/jobs, and so destroy PersistentVolumeClaim shop/jobs-0." in said

    lab.up({"manifests.queue.destroyData": True}, "--skip-preview")
    said = lab.up({"manifests.queue": GONE})
    assert "delete Queue shop/jobs. This DESTROYS PersistentVolumeClaim shop/jobs-0." in said
    assert not exists(lab, QUEUE)


def test_an_entry_is_not_removed_in_a_run_that_voids_its_kubeconfig(lab):
    said = lab.refused({"manifests.shop": GONE, "cluster.caGeneration": 2})
    assert "manifests.shop cannot be removed in a run that rotates the certificate" in said


def test_a_renamed_entry_keeps_its_objects(lab):
    made, entry = lab.cluster.api.get(DATABASE)["metadata"]["uid"], lab.setting("manifests.db")
    lab.up({"manifests.db": GONE, "manifests.database": entry})
    assert lab.cluster.api.get(DATABASE)["metadata"]["uid"] == made


def test_a_database_moves_to_an_entry_that_is_applied_later(lab):
    made = lab.cluster.api.get(DATABASE)["metadata"]["uid"]
    files = {"later.yaml": bare(DATABASE, spec={"instances": 1}), "db.yaml": bare(config_map("db"))}
    write(lab.project.folder, files)
    lab.up(
        {"manifests.later": {"path": "later.yaml", "namespace": "shop", "dependsOn": "database"}}
    )
    assert lab.cluster.api.get(DATABASE)["metadata"]["uid"] == made


def test_a_stateful_set_that_deletes_claims_is_not_scaled_down(lab):
    def declare(replicas):
        labels, container = {"app": "cache"}, {"name": "cache", "image": "cache"}
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": VOLUME}],
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
        }
        text = bare(Ref("apps/v1", "StatefulSet", "cache"), spec=spec)
        write(lab.project.folder, {"set.yaml": text, **chart("cache", text)})

    declare(2)
    entry = {"path": "set.yaml", "namespace": "shop"}
    lab.up({"manifests.set": entry, "releases.cache.chart": "./cache"}, "--skip-preview")
    for namespace, number in product(("shop", "cache"), range(2)):
        lab.cluster.api.apply(
            manifest(claim(f"data-cache-{number}", namespace), spec=VOLUME), "k8s"
        )
    declare(1)
    said = lab.fails("preview")
    declare(2)
    assert (
        "StatefulSet shop/cache to 1, and so destroy PersistentVolumeClaim shop/data-cache-1."
        in said
    )
    assert "fewer replicas, which would destroy PersistentVolumeClaim cache/data-cache-1." in said


def test_only_an_entrys_own_fields_go_with_it(lab):
    api = lab.cluster.api
    api.apply(manifest(THEIRS, data={"level": "old"}), "someone")
    (key,) = (ref for ref in lab.cluster.objects if ref[1::2] == ("Secret", "cert-manager"))
    api.apply(manifest(LOGIN, stringData={"user": "ada", "password": "old"}), "someone")
    before = {ref: api.get(ref) for ref in (PEERS, key, THEIRS, LOGIN)}
    amendments = [
        manifest(PEERS, spec={"ebgpMultihop": 4}),
        manifest(key, stringData={"note": "mine"}),
        manifest(LOGIN, stringData={"password": "new"}),
        manifest(THEIRS, data={"level": "new", "added": "1"}),
    ]
    write(lab.project.folder, {"mine.yaml": dump(*amendments)})
    lab.edit({"manifests.mine": "mine.yaml"})
    assert "amends the CiliumBGPPeerConfig routers, which addons.cilium" in lab.told("check")[1]
    lab.up()
    assert (api.get(PEERS)["spec"]["ebgpMultihop"], b64decode(data_of(lab, key)["note"])) == (
        4,
        b"mine",
    )
    assert data_of(lab, THEIRS) == {"level": "new", "added": "1"}

    assert "manifests.mine: leave " in lab.up({"manifests.mine": GONE})
    for ref, old in before.items():
        for field in ("metadata.uid", "metadata.annotations", "spec", "data"):
            assert dig(api.get(ref), field) == dig(old, field)
    lab.succeeds("up", "--refresh", "--expect-no-changes")


def test_a_half_applied_edit_that_is_taken_back_converges(lab):
    folder, good = lab.project.folder, bare(SETTINGS, data={"mode": "good"})
    edit = {
        "shop/extra.yaml": bare(EXTRA),
        "shop/settings.yaml": bare(SETTINGS, data={"mode": "bad"}),
        "shop/zz.yaml": bare(BAD, date={}),
    }
    write(folder, edit)
    assert "manifests.shop: Kubernetes refuses ConfigMap zz" in lab.fails("up")
    assert (data_of(lab, SETTINGS), exists(lab, EXTRA)) == ({"mode": "bad"}, True)
    for name in edit:
        (folder / name).unlink()
    write(folder, {"shop/settings.yaml": good})
    lab.up()
    assert (data_of(lab, SETTINGS), exists(lab, EXTRA)) == ({"mode": "good"}, False)
    lab.succeeds("preview", "--expect-no-changes")


def test_a_new_entry_that_failed_and_is_taken_back_leaves_nothing(lab):
    write(lab.project.folder, {"new.yaml": dump(manifest(EXTRA), manifest(BAD, date={}))})
    lab.edit({"manifests.new": "new.yaml"})
    lab.fails("up", "--skip-preview")
    assert exists(lab, EXTRA)
    assert "manifests.new: delete ConfigMap shop/extra." in lab.up({"manifests.new": GONE})
    assert not exists(lab, EXTRA)
    lab.succeeds("preview", "--expect-no-changes")


def test_hand_edits_fail_the_drift_check_and_a_refresh_puts_them_back(lab):
    api = lab.cluster.api
    assert lab.told("summary", "--drift")[0] == 0
    families = api.get(PEERS)["spec"]["families"]
    api.apply(manifest(SETTINGS, data={"mode": "by hand"}), "kubectl-edit")
    api.apply(manifest(PEERS, spec={"families": [{"afi": "ipv6", "safi": "unicast"}]}), "kubectl")
    code, said = lab.told("status")
    assert code == 1
    assert "manifests.shop: ConfigMap shop/settings was changed or deleted." in said
    assert "addons.cilium: CiliumBGPPeerConfig routers was changed by hand." in said
    assert lab.told("summary", "--drift")[0] == 1

    lab.up(None, "--refresh")
    assert (data_of(lab, SETTINGS), api.get(PEERS)["spec"]["families"]) == (
        {"mode": "good"},
        families,
    )
    assert (lab.told("summary", "--drift")[0], "was changed" in lab.told("status")[1]) == (0, False)
