"""Nodes with Longhorn's and Ceph's disks leaving. Each test finds and leaves three of them."""

from dataclasses import replace
from itertools import count

import pytest

from support.labs import DrivenLab
from support.stacks import GONE, UPSTREAM_IF_THERE, lean
from support.waits import until
from talos_stack.clients.kubernetes import ceph, longhorn
from talos_stack.clients.kubernetes.nodes import Nodes
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.steps import Fault
from talos_stack.rehearsal.talos.devices import Drive

NODES = "pools.workers.nodes"
STORES = "longhorn", "ceph"
NUMBERS = count(1)


def new_nodes(how_many):
    numbers = [next(NUMBERS) for _ in range(how_many)]
    return [{"name": f"w{number:02}", "address": f"192.0.2.{20 + number}"} for number in numbers]


def names(nodes):
    return [node["name"] for node in nodes]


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


def test_data_moves_off_a_node_before_it_is_reset(lab):
    leaving, *staying = lab.setting(NODES)
    name = leaving["name"]
    output = lab.up({NODES: [*staying, *new_nodes(1)]})
    for store in STORES:
        assert f"{name}: move its {store.title()} copies to the other nodes." in output
    order = lab.happened("replica-deleted", "osd-purged", "reset")
    assert sorted(order[:-1]) == [f"osd-purged {name}", f"replica-deleted {name}"]
    assert order[-1] == f"reset {name}"
    assert_keeps(lab, 3)


def plug(lab, name, *added, pulled=None):
    machine = lab.fleet.labelled(name)
    kept = (drive for drive in machine.hardware.drives if drive.path != pulled)
    machine.hardware = replace(machine.hardware, drives=(*kept, *added))
    return machine


@pytest.mark.long
def test_a_ceph_disk_is_emptied_before_it_is_wiped_and_the_swap_can_be_taken_back(lab):
    name, inside = names(lab.setting(NODES))[0], lab.cluster.storage.rook.ceph
    plug(lab, name, Drive("/dev/sdd", serial="NEW1"))

    def osds():
        return {osd.drive.path: osd for osd in inside.osds.values() if osd.host == name}

    weight = osds()["/dev/sdc"].weight
    lab.steps.fail(Fault("ceph", "osd out", after=True, message="the monitors went away"))
    lab.edit({f"{NODES}.0.disks": {"ceph": {"serial": "NEW1"}}})
    assert f"{name}: make an OSD on /dev/sdd, move its Ceph copies off /dev/sdc" in lab.fails("up")
    assert osds()["/dev/sdc"].weight == 0
    lab.steps.heal()

    lab.up({f"{NODES}.0.disks": GONE})
    assert lab.happened("osd-purged", "disk-wiped") == [f"osd-purged {name}", f"disk-wiped {name}"]
    assert {path: osd.weight for path, osd in osds().items()} == {"/dev/sdc": weight}
    assert_keeps(lab, 3)
    lab.assert_is_healthy()


@pytest.mark.long
def test_dead_disks_are_replaced_by_an_edit(lab):
    name = names(lab.setting(NODES))[1]
    plug(lab, name, Drive("/dev/sde"), Drive("/dev/sdf"))
    edit = {f"{NODES}.1.disks": {"longhorn": "/dev/sde", "ceph": "/dev/sdf"}}
    assert f"{name} keeps the data of disks.longhorn on /dev/sdb" in lab.refused(edit)

    plug(lab, name, pulled="/dev/sdb")
    machine = plug(lab, name, pulled="/dev/sdc")
    until(lambda: ceph.ask(lab.cluster.api).health != "HEALTH_OK")
    output = lab.up(edit)
    assert f"{name}: give up its Ceph copies on /dev/sdc" in output.replace(
        "make an OSD on /dev/sdf, ", ""
    )
    assert f"{name}: give up its Longhorn copies on its old disk" in output
    assert machine.volumes.partitions["u-longhorn"].drive.path == "/dev/sde"
    assert lab.happened("disk-wiped", "reset") == []
    assert_keeps(lab, 3)
    assert name in lab.cluster.storage.longhorn.copies()


@pytest.mark.long
def test_a_refresh_finds_a_disk_that_was_replaced_under_its_old_name(lab):
    name = names(lab.setting(NODES))[2]
    plug(lab, name, Drive("/dev/sdb", serial="NEW2"), pulled="/dev/sdb")
    until(lambda: name not in lab.cluster.storage.longhorn.copies())
    lab.cluster.storage.tick()
    assert f"{name}: have Longhorn use what disks.longhorn names." in lab.up(None, "--refresh")
    assert lab.happened("down") == [f"down {name}"]
    assert_keeps(lab, 3)


@pytest.mark.long
def test_an_upgrade_stops_at_the_first_node_whose_volume_does_not_attach(lab):
    api, first = lab.cluster.api, min(names(lab.setting(NODES)))
    used, idle = (
        Ref("longhorn.io/v1beta2", "Volume", name, "longhorn-system") for name in ("used", "idle")
    )
    second = sorted(names(lab.setting(NODES)))[1]
    api.apply(manifest(used, spec={"numberOfReplicas": 1, "nodeID": second}), "user")
    container = {"name": "app", "image": "app"}
    pod = Ref("v1", "Pod", "app", "default")
    api.apply(manifest(pod, spec={"nodeName": second, "containers": [container]}), "user")

    def move_it_with_the_drain():
        if dig(lab.node(second), "spec.unschedulable"):
            api.patch(used, {"spec": {"nodeID": first}})
            lab.cluster.storage.tick()
            api.patch(pod, {"metadata": {"finalizers": None}})
            lab.cluster.kubelets.chores.remove(move_it_with_the_drain)

    api.patch(pod, {"metadata": {"finalizers": ["example.com/moving"]}})
    lab.cluster.kubelets.chores.append(move_it_with_the_drain)
    api.apply(manifest(idle, spec={"numberOfReplicas": 3}), "user")
    before = lab.setting("cluster.talosVersion")
    series, _, patch = before.rpartition(".")
    unfit = f"{series}.{int(patch) + 1}"
    lab.cluster.storage.longhorn.unfit_versions.add(unfit)
    lab.edit({"cluster.talosVersion": unfit, "cluster.nodeTimeout": 25})
    assert f"the Longhorn volume used does not attach to {first}" in lab.fails("up")
    assert lab.happened("down") == ["down cp1", f"down {first}"]

    lab.up({"cluster.talosVersion": before, "cluster.nodeTimeout": lab.options.node_timeout})
    assert lab.happened("down") == [f"down {first}", "down cp1"]
    api.delete(used)
    api.delete(idle)


@pytest.mark.long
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
    assert [event for event in order if event.startswith(("reset", "failover"))][:5] == [
        f"{step} {name}" for name in old for step in ("reset", "failover")
    ][:5]
    assert lab.happened("pool-lowered") == []
    assert {volume.name: volume.wanted_copies for volume in longhorn.volumes(api)} == {
        "example": 3,
        "single": 1,
    }
    assert_keeps(lab, 3)
    api.delete(single)


@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.long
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
