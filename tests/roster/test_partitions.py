"""What the plan does about partitions: it uses free space, and never wipes a node for them."""

from dataclasses import replace

import pytest

from support.plans import healthy, state_of
from support.stacks import GONE, edited, homelab
from talos_stack.clients.talos.inventory import Disk, Inventory
from talos_stack.clients.talos.volumes import Layout, Partition
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.hardware import mismatches
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.state import Record
from talos_stack.lifecycle.storage.local_path import LocalPathStorage
from talos_stack.render.differences import Difference

GIB, MIB = 2**30, 2**20
DISKS = "pools.workers.disks"
WHOLE = homelab({DISKS: {"install": "/dev/sda"}})
LIMITED = edited(WHOLE, {f"{DISKS}.ephemeralSize": "100GiB"})
SHARED = edited(LIMITED, {"addons.localPath": {}, f"{DISKS}.localPath.partition": "200GiB"})
ADDED = (Difference("UserVolumeConfig/local-path", "added"),)


def layout(*sizes, faults=None, wiped=()):
    """A disk of 500GiB, with the GiB of EPHEMERAL and then of localPath."""
    parts = {"EFI": 2101 * MIB, "META": MIB, "STATE": 100 * MIB}
    parts |= {
        label: int(n * GIB) for label, n in zip(("EPHEMERAL", "u-local-path"), sizes, strict=False)
    }
    found, offset = [], MIB
    for number, (label, size) in enumerate(parts.items(), 1):
        found.append(Partition(f"/dev/sda{number}", "/dev/sda", label, offset, size))
        offset += size
    kept = tuple(partition for partition in found if partition.label not in wiped)
    return Layout("/dev/sda", 500 * GIB, kept, faults or {})


def planned(before, after, disk=None, differences=(), **more):
    state, wanted = state_of(before), state_of(after)
    seen = healthy(state, wanted)
    machines = dict(seen.machines)
    for node in (candidate for candidate in wanted.nodes if not candidate.is_control_plane):
        machines[node.address] = replace(
            machines[node.address], layout=disk, differences=differences
        )
    return plan(Record(state), wanted, replace(seen, machines=machines, **more))


def test_a_node_whose_disk_is_full_is_told_what_it_takes():
    refused = planned(WHOLE, SHARED, layout(497.8), ADDED)
    assert refused.operations == ()
    assert refused.refusals == (
        "w1, w2: has 497.7GiB for EPHEMERAL, and disks.ephemeralSize is 100GiB. Talos cannot "
        "change that on an installed node without wiping data. Fix: change the setting to fit; or "
        "set the pool back and, one node at a time, delete its line, run `pulumi up`, which wipes "
        "its EPHEMERAL, and add it again with the new `disks` on its own line.",
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({f"{DISKS}.ephemeralSize": "150GiB"}, "has 100GiB for EPHEMERAL, and disks.ephemeralSize"),
        ({f"{DISKS}.localPath.partition": "300GiB"}, "has the 200GiB of /dev/sda5 for localPath"),
        ({f"{DISKS}.localPath": "/dev/sdb"}, "`talosctl wipe disk sda5 --drop-partition -n 192.0"),
        (
            {"addons.longhorn": {}, f"{DISKS}.longhorn.partition": "200GiB"},
            "has 197.8GiB free on /dev/sda, which is too little for disks.longhorn (200GiB)",
        ),
    ],
)
def test_a_partition_is_neither_resized_nor_moved(edit, message):
    (refusal,) = planned(SHARED, edited(SHARED, edit), layout(100, 200)).refusals
    assert message in refusal


def test_free_space_is_taken_with_no_reboot_and_the_volume_is_awaited():
    operations = planned(LIMITED, SHARED, layout(100), ADDED).operations
    kinds = [op.Validate, op.Configure, op.Configure, op.AwaitVolumes, op.Verify]
    assert list(map(type, operations)) == kinds
    assert not operations[1].reboots


def test_only_a_new_volume_that_failed_holds_up_the_run():
    failed = layout(100, faults={"localPath": "no disks matched"})
    waits = planned(LIMITED, SHARED, failed).lines()
    assert waits == ["w1, w2: wait until Talos has made disks.localPath ready."]
    later = planned(SHARED, SHARED, failed)
    assert later.operations == ()
    assert later.notes[0] == "w1: Talos cannot mount disks.localPath (no disks matched)."


def blank(sections, partitions=None):
    state = state_of(sections)
    disk = Disk("/dev/sda", 500 * GIB, "", "", "", "ssd", "", "sata")
    system = "/dev/sda" if partitions else None
    machine = Inventory("v1.13.9", None, (), (disk,), (), system, False, partitions or ())
    return list(mismatches(replace(state.by_name["w1"], cards=()), machine, state))


def test_a_blank_machine_must_have_room():
    assert blank(edited(SHARED, {f"{DISKS}.localPath.partition": "397GiB"})) == []
    assert blank(edited(SHARED, {f"{DISKS}.localPath.partition": "400GiB"})) == [
        "w1 at 192.0.2.121 has 497.9GiB free on /dev/sda, which is too little for "
        "disks.ephemeralSize (100GiB) and disks.localPath (400GiB). Fix: change the sizes to fit."
    ]


def test_a_partition_that_a_reset_left_is_used_again_or_named():
    left = layout(100, 350, wiped=("STATE", "EPHEMERAL")).partitions
    same = edited(SHARED, {f"{DISKS}.localPath.partition": "350GiB"})
    assert blank(same, left) == []
    command = "`talosctl wipe disk sda5 --drop-partition --insecure -n 192.0.2.121`"
    (resized,) = blank(SHARED, left)
    assert f"or delete u-local-path with its data by {command}." in resized
    (unused,) = blank(edited(LIMITED, {f"{DISKS}.ephemeralSize": "200GiB"}), left)
    assert "has 100GiB and 47.8GiB free" in unused
    assert command in unused


@pytest.mark.parametrize(
    "edit",
    [
        {"pools.workers.nodes.1": GONE},
        {f"{DISKS}.localPath": GONE, "pools.workers.nodes.0.disks.localPath.partition": "200GiB"},
    ],
)
def test_a_node_with_local_volumes_keeps_them_unless_they_are_given_up(edit):
    held, after = (LocalPathStorage({"w2": ("media/photos",)}),), edited(SHARED, edit)
    (refusal,) = planned(SHARED, after, storage=held).refusals
    assert refusal.startswith("w2 has the only copy of the local-path volumes media/photos")
    assert planned(SHARED, after).refusals == ()
    given_up = edited(after, {"addons.localPath.destroyData": True})
    assert planned(SHARED, given_up, storage=held).refusals == ()
