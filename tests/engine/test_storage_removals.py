"""Nodes with Longhorn's and Ceph's disks leaving. Each test finds and leaves three of them."""

from itertools import count

import pytest

from support.labs import DrivenLab
from support.stacks import GONE, UPSTREAM_IF_THERE, lean
from support.waits import until
from talos_stack.kubernetes import ceph, longhorn
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.kubernetes.nodes import Nodes
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long

NODES = "pools.workers.nodes"
STORES = "longhorn", "ceph"
NUMBERS = count(1)


def new_nodes(how_many):
    numbers = [next(NUMBERS) for _ in range(how_many)]
    return [{"name": f"w{one:02}", "address": f"192.0.2.{20 + one}"} for one in numbers]


def names(nodes):
    return [one["name"] for one in nodes]


def for_both(key, value):
    return {f"addons.{store}.{key}": value for store in STORES}


def three_holders():
    changes = {
        "addons": {store: {} for store in STORES},
        "cluster.defaultStorageClass": "longhorn",
        NODES: new_nodes(3),
        "pools.workers.disks": {"install": "/dev/sda", "longhorn": "/dev/sdb", "ceph": "/dev/sdc"},
    }
    return lean(changes, control_planes=1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storage")
    with DrivenLab(folder, three_holders(), upstream=UPSTREAM_IF_THERE) as lab:
        lab.up(None, "--skip-preview")
        yield lab


@pytest.fixture
def lab(cluster):
    assert_keeps(cluster, 3)
    return cluster


def assert_keeps(lab, copies):
    """Nothing was lost, and the stack's nodes have that many copies of everything."""
    storage, holders = lab.cluster.storage, set(names(lab.setting(NODES)))
    until(lambda: ceph.ask(lab.cluster.api).health == "HEALTH_OK")
    until(lambda: len(storage.longhorn.copies()) == copies)
    assert storage.longhorn.holders <= holders
    assert storage.rook.ceph.hosts == holders
    assert set(storage.rook.ceph.pools.values()) == {copies}
    assert lab.steps.events("data-lost") == []


def test_all_nodes_with_disks_are_replaced_and_the_data_moves_first(lab):
    api, old = lab.cluster.api, names(lab.setting(NODES))
    # Its one copy is first moved to a node that leaves too, and has none as the run begins.
    single = Ref("longhorn.io/v1beta2", "Volume", "single", "longhorn-system")
    api.apply(manifest(single, spec={"numberOfReplicas": 1}), "user")
    until(lambda: lab.cluster.storage.longhorn.copies("single"))
    lab.steps.slow("failover", 3)
    output = lab.up({NODES: new_nodes(3)})
    lab.steps.slow("failover", 0)

    for store in STORES:
        assert f"{old[0]}: move its {store.title()} copies to the other nodes." in output
    order = lab.happened("replica-deleted", "osd-purged", "failover", "reset")
    for name in old:
        before = order[: order.index(f"reset {name}")]
        assert {f"replica-deleted {name}", f"osd-purged {name}"} <= set(before)
    assert [one for one in order if one.startswith(("reset", "failover"))][:5] == [
        f"{step} {name}" for name in old for step in ("reset", "failover")
    ][:5]
    assert lab.happened("pool-lowered") == []
    assert {one.name: one.wanted_copies for one in longhorn.volumes(api)} == {
        "example": 3,
        "single": 1,
    }
    assert_keeps(lab, 3)
    api.delete(single)


def test_copies_fall_only_when_asked_and_an_unfinished_removal_can_be_taken_back(lab):
    api, nodes = lab.cluster.api, lab.setting(NODES)
    *staying, leaving = nodes
    refusal = lab.refused({NODES: staying}, "up")
    for store in STORES:
        assert (
            f"addons.{store} keeps 3 copies of its data, and would be left with 2. Fix: give "
            f"disks to more nodes, or lower addons.{store}.replicas, or set its `destroyData`."
        ) in refusal
    assert lab.touched() == []
    refusal = lab.refused({NODES: nodes[:1]} | for_both("replicas", 1))
    assert "monitors would lose their quorum. Fix: keep 2 nodes that run workloads" in refusal

    lab.steps.fail(Fault("ceph", "osd out", after=True, message="the monitors went away"))
    lab.edit({NODES: staying} | for_both("replicas", 2))
    output = lab.fails("up")
    assert f"could not move its data off {leaving['name']}: ceph osd out: the monitors" in output
    assert lab.happened("reset") == []
    lab.steps.heal()
    output = lab.up({NODES: nodes} | for_both("replicas", GONE))
    assert f"{leaving['name']}: stop moving Ceph's copies away, since it stays." in output
    assert (longhorn.evicting(api), ceph.ask(api).emptying) == (set(), set())
    assert_keeps(lab, 3)


def test_a_removal_waits_for_the_copies_of_others_and_not_for_its_own(lab):
    dead, drained, staying = names(nodes := lab.setting(NODES))
    lab.fleet.switch_off(lab.fleet.labelled(dead))
    Nodes(lab.cluster.api).drain(drained, 60)
    lab.cluster.storage.set_healthy(False, staying)
    output = lab.stopped({NODES: [nodes[2], *new_nodes(2)]})
    assert f"for a healthy cluster before {dead}" in output
    assert f"degraded on {staying}" in output or f"daemons down on {staying}" in output
    assert lab.happened("reset", "replica-deleted", "osd-out") == []

    lab.cluster.storage.set_healthy(True)
    lab.up()
    assert lab.happened("reset") == [f"reset {drained}"]
    assert_keeps(lab, 3)


def test_nodes_go_once_the_copies_are_lowered_or_the_data_is_given_up(tmp_path):
    with DrivenLab(tmp_path, three_holders()) as lab:
        nodes = lab.setting(NODES)
        lab.up(None, "--skip-preview")
        assert_keeps(lab, 3)
        output = lab.up({NODES: nodes[:2]} | for_both("replicas", 2))
        assert "move its Ceph copies to the other nodes, keeping at most 2 of each" in output
        assert_keeps(lab, 2)

        gone = {"pools.workers": GONE} | for_both("replicas", GONE)
        assert "has no disk on any node" in lab.refused(gone, "up")
        lab.up(gone | for_both("destroyData", True))
        assert lab.happened("reset") == [f"reset {name}" for name in names(nodes[:2])]
        assert {"data-lost Ceph", "data-lost Longhorn volume example"} <= {
            *lab.happened("data-lost")
        }
