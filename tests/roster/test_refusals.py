"""What the plan refuses and foretells for an edit of a healthy cluster's stack file."""

from dataclasses import replace

import pytest

from support.graph import Graph
from support.plans import healthy, planned, state_of
from support.stacks import GONE, OTHER_NETWORK, edited, equinix, homelab, single_node
from talos_stack.clients.kubernetes.longhorn import Volume
from talos_stack.lifecycle.observation import Kubelet, Machine, Observation, Reach
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.state import Record
from talos_stack.lifecycle.storage.longhorn import LonghornStorage
from talos_stack.render.differences import Difference
from talos_stack.settings.values import Version

W3 = {"name": "w3", "address": "192.0.2.23"}
LONGHORN = {
    "addons.longhorn": {},
    "pools.workers.nodes.2": W3,
    "pools.workers.disks.longhorn": "/dev/sdb",
}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"cluster.name": "other"}, "cluster.name = other: cannot change while the cluster runs"),
        ({"cluster.serviceCidr": "10.112.0.0/16"}, "Fix: set it back to 10.96.0.0/12, or build"),
        (OTHER_NETWORK, "cluster.cni = flannel: cannot change"),
        ({"site.apiAddress": "192.0.2.9"}, "site.apiAddress = 192.0.2.9: cannot change"),
        (
            {"pools.workers.role": "controlplane"},
            "role = controlplane: cannot change while w1 runs",
        ),
        ({"pools.workers.nodes.1.name": "w9"}, "w9 takes the address 192.0.2.22 of w2"),
        ({"cluster.talosVersion": "v1.12.6"}, "Fix: stay on it, or set cluster.allowDowngrade."),
        ({"cluster.kubernetesVersion": "v1.34.3"}, "not supported. Fix: stay on 1.35."),
        (
            {"cluster.kubernetesVersion": "v1.36.0", "pools.workers.nodes.2": W3},
            "changes while nodes are added (w3)",
        ),
        (
            {"cluster.extensions": "zfs", "pools.control.nodes.2": GONE},
            "Talos cannot be upgraded with two control planes",
        ),
    ],
)
def test_a_forbidden_change_is_refused_with_the_way_out(edit, message):
    refused = planned(homelab(), homelab(edit))
    assert message in refused.refusals[0]
    assert refused.operations == ()


def test_a_node_gets_a_new_address_only_with_a_blank_machine_there():
    moved = homelab({"pools.workers.nodes.1.address": "192.0.2.29"})
    assert planned(homelab(), moved).lines()[:2] == [
        "w2: remove it: drain, reset it.",
        "w2: install Talos on the blank machine at 192.0.2.29.",
    ]
    (message,) = planned(homelab(), moved, machines={"192.0.2.29": Machine(Reach.SILENT)}).refusals
    assert "Fix: set it back to 192.0.2.22, or delete the line of w2" in message


def test_the_only_control_plane_is_not_replaced_under_its_own_name():
    moved = single_node({"pools.control.nodes.0.address": "192.0.2.19"})
    (message,) = planned(single_node(), moved).refusals
    assert message.startswith("Cannot remove cp1: etcd would be left with no member. Fix: add")


def test_a_removed_machine_that_never_joined_and_does_not_answer_is_to_be_wiped():
    state, tried = state_of(homelab()), state_of(homelab({"pools.workers.nodes.2": W3}))
    seen = healthy(state, state)
    seen = replace(seen, machines={**seen.machines, W3["address"]: Machine(Reach.SILENT)})
    assert plan(Record(state, tried.nodes, is_settled=False), state, seen).lines() == [
        "w3 is gone. Unless it has been reset, wipe it before it starts again."
    ]


def test_a_contract_only_goes_up():
    raised = homelab({"cluster.talosContract": "v1.13"})
    assert planned(homelab(), raised).refusals == ()
    assert planned(raised, homelab()).refusals == (
        "cluster.talosContract = v1.12: cannot be lowered. Fix: keep v1.13.",
    )


def test_an_older_talosctl_cannot_upgrade_kubernetes():
    newer = homelab({"cluster.kubernetesVersion": "v1.36.0"})
    assert planned(homelab(), newer, client=Version(1, 13, 0)).refusals == ()
    (message,) = planned(homelab(), newer, client=Version(1, 12, 6)).refusals
    assert message.startswith("talosctl v1.12.6 is older than the nodes' Talos v1.13.9")


def test_a_downgrade_that_is_allowed_is_called_one():
    older = homelab({"cluster.talosVersion": "v1.12.6", "cluster.allowDowngrade": True})
    assert planned(homelab(), older).lines()[1] == (
        "cp1: downgrade Talos from v1.13.9 to v1.12.6, with a drain and a reboot."
    )


def test_the_plan_goes_node_by_node():
    edit = {"cluster.talosVersion": "v1.13.10", "pools.workers.nodes.1": W3}
    upgrade = "upgrade Talos from v1.13.9 to v1.13.10, with a drain and a reboot."
    assert planned(homelab(), homelab(edit)).lines() == [
        "w3: install Talos on the blank machine at 192.0.2.23.",
        "w3: join the cluster.",
        "cp1, cp2, cp3, w1: pull the new installer, all at once.",
        "w2: remove it: drain, reset it.",
        *(f"{name}: {upgrade}" for name in ("cp1", "cp2", "cp3", "w1")),
    ]


def test_a_cluster_that_is_down_still_has_a_plan():
    state = state_of(homelab())
    seen = Observation({node.address: Machine(Reach.SILENT) for node in state.nodes})
    assert plan(Record(state), state, seen).lines() == [
        "No control plane answers, so the nodes, etcd and the storage could not be asked. "
        "Most likely this machine has no route to their network, and needs a VPN."
    ]


def test_copies_never_become_fewer_unasked():
    two = LONGHORN | {"pools.workers.nodes": homelab()["pools"]["workers"]["nodes"]}
    where = frozenset({"w1", "w2", "w3"})
    volumes = (Volume("pvc-1", 3, where, where, "healthy"),)
    (message,) = planned(
        homelab(LONGHORN), homelab(two), storage=(LonghornStorage(volumes),)
    ).refusals
    assert message.startswith(
        "addons.longhorn keeps 3 copies of its data, and would be left with 2"
    )
    lowered = homelab(two | {"addons.longhorn": {"replicas": 2}})
    assert planned(homelab(LONGHORN), lowered, storage=(LonghornStorage(volumes),)).lines() == [
        "w3: move its Longhorn copies to the other nodes, keeping at most 2 of each.",
        "w3: remove it: drain, reset it.",
    ]


def test_a_dead_node_with_the_only_copy_of_a_volume_is_not_removed():
    one_copy = LONGHORN | {"addons.longhorn": {"replicas": 1}}
    before = state_of(homelab(one_copy))
    after = state_of(edited(homelab(one_copy), {"pools.workers.nodes.2": GONE}))
    seen, there = healthy(before, after), frozenset({"w3"})
    seen = replace(
        seen,
        machines={**seen.machines, W3["address"]: Machine(Reach.SILENT)},
        storage=(LonghornStorage((Volume("pvc-1", 1, there, there, "faulted"),)),),
    )
    assert plan(Record(before), after, seen).refusals == (
        "The Longhorn volume pvc-1 has no copy but on w3, which does not answer. "
        "Fix: bring it back, delete the volume, or set addons.longhorn.destroyData.",
    )


def test_a_batch_leaves_each_volume_a_copy():
    before = LONGHORN | {"pools.workers.maxUnavailable": 3}
    upgrade = planned(homelab(before), homelab(before | {"cluster.talosVersion": "v1.13.10"}))
    assert [line.partition(":")[0] for line in upgrade.lines()[-2:]] == ["w1, w2", "w3"]


@pytest.mark.parametrize("is_settled", [True, False])
def test_a_change_that_broke_one_worker_waits_for_it(is_settled):
    before, after = state_of(homelab()), state_of(homelab({"pools.workers.labels": {"a": "b"}}))
    seen, (w1, w2) = healthy(before, after), (after.by_name[name] for name in ("w1", "w2"))
    behind = replace(seen.machine(w2), differences=(Difference("machine.nodeLabels.a"),))
    seen = replace(
        seen,
        machines={**seen.machines, w2.address: behind},
        kubelets={**seen.kubelets, w1.name: Kubelet("is not ready")},
    )
    # After a run that succeeded, the fault cannot come from a change that is new.
    excused = plan(Record(before, is_settled=is_settled), after, seen).excused
    assert excused == ({"w1"} if is_settled else set())


def test_the_fields_that_a_preview_shows_hold_no_token():
    roster = Graph(equinix())["Roster roster"]
    assert "nodeFields" not in roster.secret_inputs
    (token,) = roster.inputs["secrets"].values()
    assert token in str(roster.inputs["patches"])
    shown = str(roster.inputs["nodeFields"])
    assert "${secret:equinix-metal:authToken}" in shown
    assert token not in shown
