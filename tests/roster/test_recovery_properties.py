"""Random losses, each restored by the real plan and runner, and interrupted at every step."""

from collections import Counter
from dataclasses import replace
from itertools import count
from random import Random

from support.loss_model import LossModel
from support.model import Killed
from support.random_clusters import Cluster, User, assert_converged, on_the_model, tally_of
from talos_stack.lifecycle import runner
from talos_stack.lifecycle.recovery.plan import Goal, Recovery
from talos_stack.lifecycle.recovery.restore import Restore
from talos_stack.lifecycle.state import Record

__all__ = ["on_the_model"]
DISASTERS = 50


def with_machines(state):
    nodes = (replace(node, machine=node.machine or node.name) for node in state.nodes)
    return replace(state, nodes=tuple(nodes))


def after_a_disaster(seed, done):
    """A cluster that has changed since its snapshot, and has then lost some or all machines."""
    random = Random(seed)
    user = User(random)
    user.store = user.store and "longhorn"
    state, data = user.first_cluster()
    state = replace(with_machines(state), resets_machines=random.random() < 0.5)
    cluster = Cluster(random, LossModel(state, data), Record(state), state, Counter())
    cluster.model.take_snapshot()
    for _ in range(random.randint(0, 2)):
        cluster.wanted = with_machines(user.edit(state))
        state = cluster.wanted = cluster.wanted if cluster.up() == "done" else state
        cluster.revive()

    some = random.sample(state.nodes, random.randint(0, len(state.nodes)))
    lost = random.choice([state.nodes, state.control_planes, some])
    for node in lost:
        cluster.model.lose(node)

    def remade(node):
        return replace(node, address=f"198.18.0.{next(user.numbers)}", machine=f"new-{node.name}")

    if not state.resets_machines:
        nodes = (remade(node) if node in lost else node for node in state.nodes)
        cluster.wanted = replace(state, nodes=tuple(nodes))
    done["total loss" if len(lost) == len(state.nodes) else "partial loss"] += 1
    cluster.done = done
    return cluster


def restore(cluster, attempt, steps=None):
    """What the command and then the roster do. Returns the restore as the state records it."""
    model = cluster.model
    is_restored = model.has_quorum and model.restored_by == attempt.id
    goal = Goal(attempt, model.snapshot, "", is_restored)
    recovery = Recovery(cluster.record, cluster.wanted, cluster.everything(), goal)
    planned = recovery.plan()
    assert planned.refusals == ()
    attempt = replace(attempt, rebuilt=tuple(node.name for node in recovery.rebuilt))
    model.steps_left = steps
    try:
        runner.run(replace(cluster, record=recovery.now.record), planned, to_the_end=True)
    except Killed:
        return attempt, False
    cluster.record = Record(recovery.reached)
    return attempt, True


def live_through_a_restore(seed, done):
    for steps in count():
        cluster = after_a_disaster(seed, done)
        model = cluster.model
        whole = {name: set(data.copies) for name, data in model.data.items()}
        attempt, has_ended = restore(cluster, Restore("id", "snapshot", ""), steps)
        if not has_ended:
            done["killed"] += 1
            if cluster.random.random() < 0.5:
                model.let_time_pass()
            assert restore(cluster, attempt)[1]
        model.let_time_pass()
        assert all(copies <= model.data[name].copies for name, copies in whole.items())
        assert model.named == {node.name: node.machine for node in cluster.wanted.nodes}
        assert cluster.up() == "done"
        assert_converged(cluster)
        if has_ended:
            return


def test_every_loss_is_restored_wherever_the_restore_is_interrupted():
    done = tally_of(live_through_a_restore, DISASTERS)
    reached = ("total loss", "partial loss", "killed", "ClearEtcd", "Install", "RestoreEtcd")
    reached += ("Forget", "Reconnect", "UpgradeKubernetes")
    assert [name for name in reached if done[name] < 10] == []
