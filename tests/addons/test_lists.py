"""A user's list is joined with the stack's."""

import pytest

from support.chart_values import CEPH, CILIUM, LONGHORN, METALLB, PROMETHEUS, SPEC, rendered, stack
from support.configurations import findings
from support.stacks import (
    edited,
    problems,
    settings,
)
from talos_stack.render.platform import PlatformRendering

CEPH_FILE = "releases/rook-ceph/rook-ceph-cluster.yaml"
FAST = {
    "name": "fast",
    "spec": {"replicated": {"size": 2}},
    "storageClass": {"enabled": True, "name": "ceph-fast"},
}


def pools(changes):
    entries = rendered(stack(changes), CEPH_FILE)["cephBlockPools"]
    return {entry["name"]: bool(entry["storageClass"].get("isDefault")) for entry in entries}


def test_one_more_pool_keeps_the_default_pool():
    given = {f"{CEPH}.cephBlockPools": [FAST]}
    assert pools(given) == {"ceph-blockpool": True, "fast": False}
    chosen = given | {"cluster.defaultStorageClass": "ceph-fast"}
    assert (pools(chosen), problems(stack(chosen))) == ({"ceph-blockpool": False, "fast": True}, [])
    marked = edited(FAST, {"storageClass.isDefault": True})
    assert pools({f"{CEPH}.cephBlockPools": [marked]}) == {"ceph-blockpool": False, "fast": True}
    assert pools({f"{CEPH}.cephBlockPools": [{"$patch": "replace"}, marked]}) == {"fast": True}


def test_a_pool_of_the_same_name_is_merged_and_keeps_complete_parameters():
    parameters = {"csi.storage.k8s.io/provisioner-secret-name": "own"}
    entry = {"name": "ceph-blockpool", "storageClass": {"name": "disks", "parameters": parameters}}
    coded = {"erasureCoded": {"dataChunks": 2, "codingChunks": 1}}
    store = {"name": "ceph-objectstore", "spec": {"dataPool": coded}}
    sections = stack({CEPH: {"cephBlockPools": [entry], "cephObjectStores": [store]}})
    values = rendered(sections, CEPH_FILE)
    (pool,) = values["cephBlockPools"]
    assert settings(sections).default_storage_class == "disks"
    assert pool["spec"]["replicated"]["size"] == 3
    assert (pool["storageClass"]["isDefault"], pool["storageClass"]["parameters"]) == (
        True,
        parameters,
    )
    assert values["cephObjectStores"][0]["spec"]["dataPool"] == {"failureDomain": "host", **coded}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (edited(FAST, {"spec.replicated.size": 4}), "[fast].spec: spreads its data over 4 nodes"),
        (edited(FAST, {"storageClass.name": "ceph-block"}), "StorageClass of another pool too"),
    ],
)
def test_a_pool_that_cannot_work_is_refused(entry, words):
    (found,) = problems(stack({f"{CEPH}.cephBlockPools": [entry]}))
    assert found.startswith("error: ") and words in found


def test_options_nodes_and_tolerations_are_joined():
    gpu = {"key": "gpu", "operator": "Exists"}
    sections = stack(
        {
            "pools.control.taints": ["disks=yes:NoSchedule"],
            "addons.metricsServer.values.args": ["--v=2"],
            "addons.csiDriverNfs": {
                "server": "nas.example.net",
                "share": "/volumes",
                "values": {"storageClass": {"mountOptions": ["nfsvers=4.2", "hard"]}},
            },
            f"{SPEC}.storage.nodes": [{"name": "cp2", "config": {"deviceClass": "ssd"}}],
            LONGHORN: {
                "longhornManager": {"tolerations": [gpu]},
                "defaultSettings": {"taintToleration": "gpu:NoSchedule"},
            },
        }
    )
    arguments = rendered(sections, "releases/kube-system/metrics-server.yaml")["args"]
    assert arguments == ["--kubelet-insecure-tls", "--v=2"]
    nfs = rendered(sections, "releases/kube-system/csi-driver-nfs.yaml")
    assert nfs["storageClass"]["mountOptions"] == ["nfsvers=4.2", "hard"]
    nodes = rendered(sections, CEPH_FILE)["cephClusterSpec"]["storage"]["nodes"]
    assert [sorted(node) for node in nodes] == [
        ["devices", "name"],
        ["config", "devices", "name"],
        ["devices", "name"],
    ]
    longhorn = rendered(sections, "releases/longhorn-system/longhorn.yaml")
    assert [entry["key"] for entry in longhorn["longhornManager"]["tolerations"]] == [
        "disks",
        "gpu",
    ]
    assert longhorn["defaultSettings"]["taintToleration"] == "disks:NoSchedule;gpu:NoSchedule"


def test_an_empty_list_drops_ours_with_a_warning():
    sections = stack({f"{CEPH}.cephObjectStores": []})
    (found,) = findings(sections)
    assert found.startswith(f"warning: {CEPH}.cephObjectStores = []: drops all that the stack")
    meant = stack({f"{CEPH}.cephObjectStores": [{"$patch": "replace"}]})
    assert (findings(meant), rendered(meant, CEPH_FILE)["cephObjectStores"]) == ([], [])


@pytest.mark.parametrize("junk", ["text", 7, ["item"], [{"name": ["odd"]}], None])
@pytest.mark.parametrize(
    "path",
    [
        *(f"{CILIUM}.{key}" for key in ("encryption", "gatewayAPI", "ipam", "hubble.metrics")),
        *(f"{CEPH}.{key}" for key in ("cephBlockPools", "cephObjectStores", "cephClusterSpec")),
        *(f"{LONGHORN}.defaultSettings", f"{METALLB}.speaker", f"{PROMETHEUS}.grafana"),
    ],
)
def test_values_of_any_shape_end_in_a_message_or_a_release(path, junk):
    sections = stack({path: junk})
    errors = [text for text in problems(sections) if text.startswith("error")]
    if errors:
        assert all(path.partition(".values")[0] in text for text in errors)
    else:
        assert "releases/kube-system/cilium.yaml" in PlatformRendering(settings(sections)).files({})
