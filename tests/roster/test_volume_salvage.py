"""What a restore decides for each Longhorn volume, and that a kill at any write loses nothing."""

import random
from contextlib import suppress
from itertools import count

import pytest

from support.longhorn_model import AFTER, BEFORE, NOW, PATH, Killed, World, claim_ref, own
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref
from talos_stack.lifecycle.state import Store
from talos_stack.lifecycle.storage import longhorn_steps as steps
from talos_stack.lifecycle.storage.longhorn_losses import losses

ALL = "w1", "w2", "w3"


@pytest.fixture
def world():
    world = World()
    world.claim("db", ["w1", "w2"], accessMode="rwx", size="200")
    world.back_up("db", AFTER)
    return world


def test_a_whole_cluster_needs_no_step_and_no_bucket(world):
    world.is_reachable = False
    salvage = world.plan()
    assert (salvage.operations, salvage.waits) == ((), ())
    assert salvage.notes == (
        "Longhorn cannot read s3://volumes@here/ (access denied), so no claim that is newer than "
        "the snapshot was restored.",
    )


def test_a_lost_volume_comes_back_as_it_was_behind_the_same_claim(world):
    persistent = Ref("v1", "PersistentVolume", "pvc-db")
    before = world.get(claim_ref("db")), world.get(persistent)["spec"]
    world.wipe(*ALL)
    assert world.restore() == ("The claim app/db is back from its backup of 2026-03-03 03:00 UTC.",)
    assert (world.get(claim_ref("db")), world.get(persistent)["spec"]) == before
    volume = world.get(own("Volume", "pvc-db"))
    assert volume["metadata"]["labels"] == {"recurring-job-group.longhorn.io/nightly": "enabled"}
    assert volume["spec"] == {
        "accessMode": "rwx",
        "fromBackup": "s3://volumes@here/?volume=pvc-db",
        "numberOfReplicas": 2,
        "size": "200",
    }
    assert world.list(Ref("storage.k8s.io/v1", "VolumeAttachment")) == []


@pytest.mark.parametrize("failed_at", [None, NOW])
def test_one_whole_copy_is_never_replaced(world, failed_at):
    (kept,) = world.replicas(nodeID="w2")
    world.patch(Ref.of(kept), {"spec": {"failedAt": failed_at}})
    world.wipe("w1")
    assert [type(step) for step in world.plan().operations] == [steps.DropCopies, steps.TakeNewDisk]
    assert world.restore() == ()
    assert list(map(Ref.of, world.replicas())) == [Ref.of(kept)]


def test_a_copy_that_had_failed_before_the_snapshot_is_neither_trusted_nor_deleted(world):
    (stale,) = world.replicas(nodeID="w2")
    world.patch(Ref.of(stale), {"spec": {"failedAt": BEFORE}})
    world.wipe("w1")
    (note,) = world.restore()
    assert note.startswith("The claim app/db was left as it is. It has no copy that is known to be")
    assert list(world.disks["w2"][1].values()) == ["live db"]


def test_a_silent_machine_is_waited_for(world):
    world.wipe("w1")
    world.silent.add("w2")
    assert world.plan().waits == (
        "the claim app/db may have its only copy on w2, which does not answer (no route to host). "
        "Fix: bring that back, or take w2 from the stack file, and run the restore again",
    )


def test_data_that_moved_after_the_snapshot_is_named_and_kept(world):
    world.wipe("w1", "w2")
    world.disks["w3"][1]["pvc-db-0a1b2c3d"] = "moved"
    (note,) = world.restore()
    assert f"w3:{PATH}/replicas/pvc-db-0a1b2c3d may hold newer data than any backup" in note
    assert world.disks["w3"][1] == {"pvc-db-0a1b2c3d": "moved"}
    assert len(world.replicas(volumeName="pvc-db")) == 1


def test_a_bucket_that_does_not_answer_is_not_taken_for_an_empty_one(world):
    world.wipe(*ALL)
    world.is_reachable = False
    (reason,) = world.plan().waits
    assert reason.startswith(
        "the claim app/db has lost its data, and Longhorn cannot read s3://volumes@here/ (access "
        "denied). Fix: mend the bucket or its keys."
    )


def test_only_a_claim_that_is_newer_than_the_snapshot_gets_a_reserved_volume(world):
    world.back_up("deleted", BEFORE)
    world.back_up("new", AFTER)
    world.back_up("secret", AFTER, **{"volume-encrypted": "enabled"})
    world.back_up("db", NOW, volume="pvc-other")
    assert [note.partition(" from 2026")[0].partition(". ")[0] for note in world.restore()] == [
        "The claim app/new is newer than the snapshot",
        "The backup of app/secret",
        "The backup of app/db",
    ]
    reserved = world.get(Ref("v1", "PersistentVolume", "pvc-new"))["spec"]
    assert reserved["claimRef"] == {"namespace": "app", "name": "new"}
    assert reserved["csi"]["fsType"] == "xfs"
    assert world.offered == {"db": {"live db"}, "new": {f"new at {AFTER}"}}


def test_a_claim_that_was_made_anew_gets_its_newest_backup(world):
    world.back_up("db", NOW, volume="pvc-other")
    world.wipe(*ALL)
    notes = world.restore()
    assert world.content("pvc-db") == f"db at {NOW}"
    assert world.restore() == notes


def test_a_node_that_left_is_forgotten_and_a_chosen_count_falls():
    world = World(store=Store(2, is_chosen=True))
    world.claim("db", ALL)
    world.remove("w3")
    world.restore()
    assert world.get(own("Node", "w3")) is None
    assert world.get(own("Volume", "pvc-db"))["spec"]["numberOfReplicas"] == 2


def test_a_disk_that_comes_back_before_the_second_run_keeps_its_volume(world):
    disks = dict(world.disks)
    world.wipe(*ALL)
    operations, world.writes_left = world.plan().operations, 2
    with pytest.raises(Killed):
        world.carry_out(operations)
    assert world.get(Ref("v1", "PersistentVolume", "pvc-db")) is None
    world.disks = disks
    assert world.restore() == ()
    assert world.get(Ref("v1", "PersistentVolume", "pvc-db"))
    assert world.content("pvc-db") == "live db"


def test_a_restore_that_longhorn_gives_up_names_the_way_on(world):
    world.wipe(*ALL)
    *first, last = world.plan().operations
    world.carry_out(first)
    failed = {"robustness": "faulted", "conditions": [{"message": "a block is missing"}]}
    world.objects[own("Volume", "pvc-db")]["status"] |= failed | {"restoreRequired": True}
    with pytest.raises(StackError, match=r"restore the claim app/db \(a block is missing\). Fix"):
        last.carry_out(world)
    world.delete(own("Volume", "pvc-db"))
    world.restore()
    assert world.offered["db"] >= {f"db at {AFTER}"}


def test_the_plan_names_each_claim_that_has_no_copy_left(world):
    world.claim("cache", ["w1"])
    world.claim("safe", ["w1", "w3"])
    world.patch(own("Volume", "pvc-db"), {"status": {"lastBackupAt": BEFORE}})
    world.wipe("w1", "w2")
    assert list(losses(world.loss, has_bucket=True)) == [
        "The claim app/cache had all its copies on w1. It had no backup. Unless one was made "
        "since, it comes back empty.",
        "The claim app/db had all its copies on w1, w2. It comes back from its newest backup, of "
        "2026-03-01 03:00 UTC or later.",
        "A Longhorn claim that is newer than the snapshot comes back only from a backup.",
    ]


def after_a_disaster(seed):
    """With what each claim must hold in the end."""
    dice, names = random.Random(seed), ["w1", "w2", "w3", "w4"]
    world, expected = World(names), {}
    wiped, left = dice.sample(names, dice.randint(0, 4)), dice.sample(names, dice.randint(0, 1))
    for claim in "abc":
        nodes, at = dice.sample(names, dice.randint(1, 3)), dice.choice([None, BEFORE, AFTER])
        world.claim(claim, nodes)
        if at:
            world.back_up(claim, at)
        is_whole = set(nodes).difference(wiped, left)
        expected[claim] = f"live {claim}" if is_whole else f"{claim} at {at}" if at else ""
    world.back_up("deleted", BEFORE)
    if dice.random() < 0.5:
        world.back_up("new", AFTER)
        expected["new"] = f"new at {AFTER}"
    world.wipe(*wiped)
    for name in left:
        world.remove(name)
    world.offered.clear()
    return world, expected


@pytest.mark.parametrize("seed", range(12))
def test_a_kill_after_any_write_ends_as_a_whole_run_does(seed):
    notes = after_a_disaster(seed)[0].restore()
    for writes in count():
        world, expected = after_a_disaster(seed)
        claims, world.writes_left = world.list(claim_ref("")), writes
        with suppress(Killed):
            world.restore()
        was_killed, world.writes_left = world.writes_left is None, None
        if writes % 2:
            world.settle()
        assert world.restore() == notes
        assert world.list(claim_ref("")) == claims
        offered = {claim: contents - {None} for claim, contents in world.offered.items()}
        assert offered == {claim: {content} for claim, content in expected.items()}
        assert world.usable() == world.names
        assert world.plan().operations == ()
        assert sum("had no backup" in note for note in notes) == list(expected.values()).count("")
        if not was_killed:
            break
