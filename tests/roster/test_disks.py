"""What the plan does when a node that stays is given other data disks."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.plans import healthy, state_of
from support.stacks import GONE, edited, homelab
from talos_stack import lifecycle
from talos_stack.clients.kubernetes.ceph import Ceph, Daemon
from talos_stack.clients.kubernetes.longhorn import Volume
from talos_stack.clients.talos.inventory import Disk, Inventory
from talos_stack.clients.talos.volumes import Layout, Partition, label_of
from talos_stack.lifecycle.hardware import mismatches
from talos_stack.lifecycle.observation import Machine, Reach
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import Record
from talos_stack.lifecycle.storage import ceph_losses
from talos_stack.lifecycle.storage.base import Loss
from talos_stack.lifecycle.storage.ceph import CephStorage, entry_of
from talos_stack.lifecycle.storage.local_path import LocalPathStorage
from talos_stack.lifecycle.storage.longhorn import LonghornStorage
from talos_stack.render.differences import Difference

GIB = 2**30
POOL, W1 = "pools.workers.disks", "pools.workers.nodes.0.disks"
CEPH = homelab({"addons.ceph": {}, POOL: {"install": "/dev/sda", "ceph": ["/dev/sdb", "/dev/sdc"]}})
BOTH = frozenset({"w1", "w2"})


def disks(letters):
    """Each has its letter, in capitals, as its serial number."""
    return tuple(
        Disk(f"/dev/sd{x}", 500 * GIB, "", x.upper(), "", "ssd", "", "sata", symlinks=(link(x),))
        for x in letters
    )


def link(letter):
    return f"/dev/disk/by-id/ata-DISK_{letter.upper()}"


def planned(before, after, storage=None, **machine):
    """`machine` is what w1 says."""
    state, wanted = state_of(before), state_of(after)
    seen, address = healthy(state, wanted), wanted.by_name["w1"].address
    first = replace(seen.machines[address], **{"disks": disks("abcd"), **machine})
    seen = replace(seen, machines={**seen.machines, address: first})
    return plan(Record(state), wanted, replace(seen, storage=(storage,) if storage else ()))


def ceph(sections=CEPH, devices=("/dev/sdb", "/dev/sdc"), down=()):
    osds = tuple(Daemon(f"osd.{n}", "w1", n not in down, path) for n, path in enumerate(devices))
    entries = {node.name: entry_of(node) for node in state_of(sections).holders("ceph")}
    health = "HEALTH_WARN" if down else "HEALTH_OK"
    return CephStorage(Ceph(health, "", "", osds, (), frozenset(), entries))


def with_ceph(*names, sections=CEPH):
    return edited(sections, {f"{W1}.ceph": list(names)})


def test_the_planner_names_no_storage_add_on():
    names = "plan refusals gates situation observation observer runner membership operations"
    for name in names.split():
        source = (Path(lifecycle.__file__).parent / f"{name}.py").read_text()
        assert re.findall(r"(?i)ceph|rook|longhorn|local.?path", source) == [], name


def test_a_disk_that_is_dropped_from_ceph_is_emptied():
    assert planned(CEPH, with_ceph("/dev/sdb"), ceph()).lines() == [
        "w1: move its Ceph copies off /dev/sdc, and then wipe what is left there."
    ]


def test_a_swapped_ceph_disk_is_emptied_once_the_new_one_has_an_osd():
    (step,) = planned(CEPH, with_ceph({"serial": "B"}, {"serial": "D"}), ceph()).operations
    assert (step.osds, step.disks, step.awaited) == (("1",), ("/dev/sdc",), ("/dev/sdd",))


@pytest.mark.parametrize(
    "names",
    [
        (link("c"), link("b")),
        ({"serial": "B"}, "/dev/sdc"),
        ("/dev/sdb", "/dev/sdc", "/dev/sdd"),
    ],
)
def test_ceph_disks_that_are_respelt_or_added_move_nothing(names):
    result = planned(CEPH, with_ceph(*names), ceph())
    assert (result.refusals, result.lines()) == ((), [])


def test_a_disk_that_was_dropped_with_no_effect_still_shows():
    dropped = with_ceph("/dev/sdb")
    (line,) = planned(dropped, dropped, ceph(dropped)).lines()
    assert line.startswith("w1: move its Ceph copies off /dev/sdc")


def test_an_osd_whose_disk_was_only_renamed_or_is_named_in_values_stays():
    by_serial = with_ceph({"serial": "B"}, {"serial": "D"})
    assert planned(by_serial, by_serial, ceph(by_serial)).lines() == []
    nodes = [{"name": "w1", "devices": [{"name": "/dev/sdd"}]}]
    more = edited(CEPH, {"addons.ceph.values.cephClusterSpec.storage.nodes": nodes})
    assert planned(more, more, ceph(more, ("/dev/sdb", "/dev/sdc", "/dev/sdd"))).lines() == []


def test_a_ceph_disk_is_not_dropped_on_a_guess_or_for_one_that_is_not_there():
    volumes = ceph(devices=("/dev/ceph-1/osd-block-1", "/dev/ceph-2/osd-block-2"))
    (refusal,) = planned(CEPH, with_ceph("/dev/sdb"), volumes).refusals
    assert "Rook does not say which disk holds osd.0 (/dev/ceph-1/osd-block-1)" in refusal
    (refusal,) = planned(CEPH, with_ceph("/dev/sdb", "/dev/sdx"), ceph()).refusals
    assert refusal.startswith("w1 has no disk /dev/sdx for disks.ceph. It has: /dev/sda, ")


def test_disks_do_not_change_on_a_node_that_cannot_be_asked():
    silent = vars(Machine(Reach.SILENT))
    (refusal,) = planned(CEPH, with_ceph("/dev/sdb"), ceph(), **silent).refusals
    assert refusal.startswith("disks.ceph of w1 cannot change while w1 does not answer")


def test_a_dead_ceph_disk_is_replaced_unless_it_had_the_only_copy():
    def replaced(sections):
        after = with_ceph("/dev/sdb", "/dev/sdd", sections=sections)
        return planned(sections, after, ceph(down=[1]), disks=disks("abd"))

    assert replaced(CEPH).lines() == [
        "w1: make an OSD on /dev/sdd, give up its Ceph copies on /dev/sdc, and have Ceph make "
        "others."
    ]
    single = edited(CEPH, {"addons.ceph.replicas": 1})
    assert replaced(single).refusals == (
        "Ceph has data with no copy but on the OSDs of w1, which are down. Fix: bring them back, "
        "or set addons.ceph.destroyData.",
    )
    assert replaced(edited(single, {"addons.ceph.destroyData": True})).refusals == ()


def test_a_dead_osd_goes_once_a_new_disk_has_taken_its_name():
    devices = ("/dev/sdb", "/dev/sdc", "/dev/sdc")
    (step,) = planned(CEPH, CEPH, ceph(devices=devices, down=[1])).operations
    assert (step.osds, step.is_alive) == (("1",), False)
    assert planned(CEPH, CEPH, ceph(down=[1])).operations == ()


def test_dead_osds_on_several_nodes_stay_until_ceph_has_rebuilt_their_data():
    cluster = ceph(devices=("/dev/sdb", "/dev/sdc", "/dev/sdc"), down=[1]).cluster
    more = Daemon("osd.8", "w2", False, "/dev/sdb"), Daemon("osd.9", "w2", True, "/dev/sdb")
    both = replace(cluster, osds=(*cluster.osds, *more))
    assert planned(CEPH, CEPH, CephStorage(both)).lines() == [
        "The dead OSDs of w1, w2 stay until Ceph is healthy. Then run `pulumi up --refresh`. If "
        "their data had no other copy, set addons.ceph.destroyData first."
    ]
    rebuilt = CephStorage(replace(both, health="HEALTH_OK"))
    step, *_ = planned(CEPH, CEPH, rebuilt).operations
    state = state_of(CEPH)
    now = Situation(Record(state), state, healthy(state, state))
    assert (step.osds, list(rebuilt.obstacles(step, now))) == (("1",), [])


def test_a_restore_says_what_ceph_needs_where_monitors_were_lost_or_nodes_came_and_went():
    hosts = {"mon-a": "w1", "mon-b": "old", "mon-c": "cp1", "osd-0": "w1", "osd-1": "old"}
    snapshot = SimpleNamespace(
        nodes=list(hosts.values()),
        custom_objects=lambda _: [],
        texts=lambda *_: {f"rook-ceph/rook-ceph-{name}": (host,) for name, host in hosts.items()},
    )
    loss = Loss(snapshot, replace(state_of(CEPH), resets_machines=False), frozenset({"w1"}))
    assert list(ceph_losses.losses(loss)) == [
        "Ceph rebuilds the copies that were on w1.",
        "2 of Ceph's 3 monitors were on old, w1. Unless Rook had moved them, no Ceph volume works "
        'until you follow "Restoring Mon Quorum" in Rook\'s Disaster Recovery guide.',
        "old had OSDs in the snapshot, and left the stack. If Ceph still lists them, purge them "
        "with `ceph osd purge`.",
        "w2 came after the snapshot. Rook finds the OSDs on their disks again.",
    ]


def mounting(use, disk="/dev/sdb"):
    pool = {"install": "/dev/sda", "ephemeralSize": "100GiB", use: "/dev/sdb"}
    return homelab({f"addons.{use}": {}, POOL: pool, f"{W1}.{use}": disk})


def layout(use=None, **more):
    system = Partition("/dev/sda4", "/dev/sda", "EPHEMERAL", GIB, 100 * GIB)
    volume = [Partition("/dev/sdb1", "/dev/sdb", label_of(use), 0, 500 * GIB)] if use else []
    return Layout("/dev/sda", 500 * GIB, (system, *volume), **more)


@pytest.mark.parametrize("use", ["longhorn", "localPath"])
def test_a_volume_is_not_pointed_at_another_disk(use):
    before, after = mounting(use), mounting(use, "/dev/sdc")
    (refusal,) = planned(before, after, layout=layout(use)).refusals
    assert refusal.startswith(f"w1 keeps the data of disks.{use} on /dev/sdb, which is not the")
    assert "`talosctl wipe disk sdb1 --drop-partition -n 192.0.2.21`" in refusal
    # With no edit, it is shown and holds nothing up.
    assert planned(after, after, layout=layout(use)).lines() == [refusal]
    (refusal,) = planned(before, mounting(use, {"partition": "50GiB"}), layout=layout(use)).refusals
    assert f"has the 500GiB of /dev/sdb1 for {use}, and disks.{use} is a partition" in refusal


@pytest.mark.parametrize("use", ["longhorn", "localPath"])
@pytest.mark.parametrize("disk", [link("b"), {"serial": "B"}, {"size": ">= 100GB"}])
def test_a_volumes_disk_may_be_named_in_another_way(use, disk):
    result = planned(mounting(use), mounting(use, disk), layout=layout(use))
    assert (result.refusals, result.lines()) == ((), [])


def test_a_blank_machine_must_not_have_the_volume_on_another_disk():
    machine = Inventory("v1.13.9", None, (), disks("abc"), (), None, False)
    machine = replace(machine, partitions=layout("longhorn").partitions[1:])
    state = state_of(mounting("longhorn", "/dev/sdc"))
    (problem,) = mismatches(replace(state.by_name["w1"], cards=()), machine, state)
    assert "has a volume for disks.longhorn on /dev/sdb, which Talos would use in place" in problem


def dead_disk_replaced(use, storage, disk="/dev/sdc", more=None):
    return planned(
        mounting(use),
        edited(mounting(use, disk), more or {}),
        storage,
        disks=disks("acd"),
        layout=layout(vanished=frozenset({use})),
        differences=(Difference(f"UserVolumeConfig/{use}.provisioning.diskSelector.match"),),
    )


def test_a_dead_longhorn_disk_is_replaced_unless_it_had_the_only_copy():
    volume = Volume("pvc-1", 2, BOTH, frozenset({"w2"}), "degraded")
    storage = LonghornStorage((volume,))
    steps = dead_disk_replaced("longhorn", storage).operations
    kinds = ["Evacuate", "Validate", "Configure", "Reboot", "AwaitVolumes", "UseDisks", "Verify"]
    assert [type(step).__name__ for step in steps] == kinds

    only = LonghornStorage((replace(volume, healthy_on=frozenset()),))
    (refusal,) = dead_disk_replaced("longhorn", only).refusals
    assert refusal.startswith("The Longhorn volume pvc-1 has no healthy copy but on the disk that")
    (refusal,) = dead_disk_replaced("longhorn", storage, "/dev/sdx").refusals
    assert refusal.startswith("w1 has no disk with the path /dev/sdx for disks.longhorn")
    newer = {"cluster.kubernetesVersion": "v1.36.0"}
    (refusal,) = dead_disk_replaced("longhorn", storage, more=newer).refusals
    assert "changes while w1 gets a new disk. Fix: replace the disk" in refusal


def test_longhorn_is_told_of_a_new_disk_on_a_node_that_gave_up_its_old_one():
    after = mounting("longhorn", "/dev/sdc")
    own = {f"{POOL}.longhorn": GONE, "pools.workers.nodes.1.disks.longhorn": "/dev/sdb"}
    before = edited(after, own | {f"{W1}.longhorn": GONE})
    storage = LonghornStorage(without_disk=frozenset({"w1"}))
    assert planned(before, after, storage, layout=layout()).lines() == [
        "w1: wait until Talos has made disks.longhorn ready.",
        "w1: have Longhorn use what disks.longhorn names.",
    ]


def test_a_dead_local_disk_is_replaced_only_once_its_claims_are_given_up():
    held = LocalPathStorage({"w1": ("media/photos",)})
    (refusal,) = dead_disk_replaced("localPath", held).refusals
    assert refusal.startswith("w1 has the only copy of the local-path volumes media/photos")
    given_up = dead_disk_replaced("localPath", held, more={"addons.localPath.destroyData": True})
    assert given_up.lines()[-1] == "w1: wait until Talos has made disks.localPath ready."


def test_a_disk_is_not_taken_away_while_kubernetes_cannot_say_what_is_on_it():
    before = mounting("localPath")
    after = edited(before, {f"{POOL}.localPath": GONE})
    state, wanted = state_of(before), state_of(after)
    (refusal,) = plan(
        Record(state), wanted, replace(healthy(state, wanted), kubelets=None)
    ).refusals
    assert refusal.startswith("disks.localPath of w2 cannot change while the Kubernetes API does")
