"""What holds an operation back at the moment that its turn comes."""

from dataclasses import replace

import pytest

from support.plans import healthy, planned, state_of
from support.stacks import homelab
from talos_stack.clients.kubernetes.longhorn import Volume
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.gates import obstacle, storage_faults
from talos_stack.lifecycle.observation import Kubelet
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import Record
from talos_stack.lifecycle.storage.longhorn import LonghornStorage

LONGHORN = {"addons.longhorn": {}, "pools.workers.disks.longhorn": "/dev/sdb"}
UPGRADE = LONGHORN | {"cluster.talosVersion": "v1.13.10"}
WORKERS = frozenset({"w1", "w2"})
UNUSED = Volume("pvc-1", 2, WORKERS, WORKERS, "unknown")
STUCK = replace(UNUSED, attaching_to=frozenset({"w2"}))
PENDING = replace(UNUSED, awaits_its_pod=True)


def situation(sick=(), volume=UNUSED):
    state = state_of(homelab(LONGHORN))
    seen = healthy(state, state)
    well = {name: node for name, node in seen.etcd.healthy.items() if name not in sick}
    etcd = replace(seen.etcd, healthy=well, faults=dict.fromkeys(sick, "down"))
    seen = replace(seen, etcd=etcd, storage=(LonghornStorage((volume,)),))
    return Situation(Record(state), state, seen)


def reboot(now, name, **options):
    return op.Reboot((now.wanted.by_name[name],), **options)


def test_a_repair_does_not_reboot_a_member_that_the_quorum_needs():
    now = situation(sick=["cp3"])
    held = obstacle(reboot(now, "cp1", is_repair=True), now, ())
    assert held == "etcd would lose its quorum (not healthy: cp3)"
    assert obstacle(reboot(now, "cp3", is_repair=True), now, ()) is None


def test_not_even_a_worker_changes_while_etcd_has_no_quorum():
    now = situation(sick=["cp2", "cp3"])
    worker = now.wanted.by_name["w1"]
    for operation in (op.Reboot((worker,)), op.Remove((worker,))):
        assert obstacle(operation, now, ()) == "etcd has no quorum (not healthy: cp2, cp3)"
    assert obstacle(op.Reboot((worker,)), situation(sick=["cp3"]), ()) is None


@pytest.mark.parametrize("name", ["w1", "cp1"])
def test_no_other_node_reboots_while_a_volume_does_not_attach(name):
    now, reason = situation(volume=STUCK), "the Longhorn volume pvc-1 does not attach to w2"
    assert obstacle(reboot(now, name), now, ()) == reason
    assert obstacle(op.Verify((now.wanted.by_name["w2"],), storage=True), now, ()) == reason
    assert list(storage_faults(now.seen)) == [reason]


def test_a_volume_that_is_unused_or_wanted_by_a_dead_node_stops_nothing():
    now = situation()
    assert obstacle(reboot(now, "w1"), now, ()) is None
    now = situation(volume=STUCK)
    kubelets = {**now.seen.kubelets, "w2": Kubelet("is not ready")}
    now = replace(now, seen=replace(now.seen, kubelets=kubelets))
    assert obstacle(reboot(now, "cp1"), now, {"w2"}) is None


def test_the_node_whose_volume_does_not_attach_is_changed_first():
    now = situation(volume=STUCK)
    steps = planned(homelab(LONGHORN), homelab(UPGRADE), storage=now.seen.storage).operations
    first = next(step for step in steps if isinstance(step, op.Upgrade))
    assert first.names == "w2"
    assert obstacle(first, now, ()) is None


def test_a_pod_that_has_yet_to_get_its_volume_back_is_awaited_unless_it_never_ran():
    now = situation(volume=PENDING)
    assert obstacle(reboot(now, "w2"), now, ()) == "the Longhorn volume pvc-1 is not in use again"
    before = planned(homelab(LONGHORN), homelab(UPGRADE), storage=now.seen.storage)
    assert obstacle(reboot(now, "w2"), now, (), before.waiting) is None
