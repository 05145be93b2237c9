"""A user who makes random edits, and a cluster on which the real plan and runner carry them out."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import count
from random import Random

import pytest

from support.model import Data, Killed, Model, configuration_of
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet
from talos_stack.lifecycle import runner
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.refusals import unchecked_changes
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import ClusterState, NodeState, Record, Store
from talos_stack.settings.values import Version

# One that applies live, one that needs a reboot, one that is tried, and one with no effect.
FIELDS = (
    "machine.sysctls.a",
    "machine.env.A",
    "machine.network.nameservers",
    "machine.install.wipe",
)


def installer(talos):
    return f"factory.example.com/installer/{'0' * 64}:{talos}"


@dataclass
class Cluster:
    """Stands where the runner has its clients and its observer."""

    random: Random
    model: Model
    record: Record
    wanted: ClusterState
    done: Counter
    mortality: float = 0

    @property
    def observer(self):
        return self

    def health(self):
        return self.model.health(self.record, self.wanted)

    def everything(self, also=()):
        return self.model.everything(self.record, self.wanted)

    def about(self, *_nodes):
        return self

    def wait(self, what, condition):
        for _ in range(3):
            try:
                return condition()
            except NotYet as reason:
                last = reason
                self.model.let_time_pass()
        raise StackError(f"timed out waiting for {what}: {last}")

    def carry_out(self, operation):
        self.done[type(operation).__name__] += 1
        self.model.carry_out(operation, self.wanted)
        if self.random.random() < self.mortality:
            self.kill_one()

    def kill_one(self):
        self.model.stop(self.random.choice(list(self.model.hosts.values())))

    def revive(self):
        for host in self.model.hosts.values():
            host.is_up = True
        self.model.let_time_pass()

    def wipe_as_told(self, notes):
        told = {note.split()[0] for note in notes if "wipe it before it starts again" in note}
        hosts = self.model.hosts.items()
        self.model.hosts = {at: host for at, host in hosts if host.is_up or host.name not in told}

    def up(self, steps=None):
        """What `pulumi up` does: the preflight, the intent, the provider, then the roster."""
        seen = self.everything()
        planned = plan(self.record, self.wanted, seen)
        assert not (planned.refusals and planned.operations)
        if refused := planned.refusals or [
            *unchecked_changes(Situation(self.record, self.wanted, seen))
        ]:
            assert all("Fix: " in refusal for refusal in refused)
            return f"refused: {refused[0]}"
        for node in self.wanted.nodes:
            if not self.record.node(node.name) and node not in self.record.attempted:
                self.model.install(node, self.wanted)
        self.model.steps_left = steps
        try:
            planned = runner.converge(self)
        except (Killed, StackError) as error:
            assert self.mortality or "ran but changed nothing" not in str(error)
            self.record = Record(
                self.record.state, (*self.record.attempted, *self.wanted.nodes), False
            )
            return "killed" if isinstance(error, Killed) else f"failed: {error}"
        self.wipe_as_told(planned.notes)
        behind = planned.behind
        nodes = (replace(n, digest="") if n.name in behind else n for n in self.wanted.nodes)
        self.record = Record(replace(self.wanted, nodes=tuple(nodes)))
        return "done"


class User:
    def __init__(self, random):
        self.random, self.numbers = random, count(1)
        self.store = random.choice([None, "longhorn", "longhorn", "ceph"])
        self.at_once = random.choice([1, 1, 2, 3])

    def node(self, role, like=None):
        number, stores = next(self.numbers), (self.store,) * (self.random.random() < 0.75)
        return NodeState(
            f"{role[0]}{number}",
            role,
            f"192.0.2.{number}",
            pool=role,
            max_unavailable=self.at_once,
            installer=like.installer if like else installer("v1.12.6"),
            digest=like.digest if like else " ".join(f"{field}=0" for field in FIELDS),
            runs_workloads=True,
            stores=stores if self.store else (),
        )

    def first_cluster(self):
        roles = ["controlplane"] * self.random.choice([1, 2, 3, 3, 3, 5])
        nodes = tuple(map(self.node, roles + ["worker"] * self.random.randint(0, 4)))
        state = ClusterState(
            "lab", Version(1, 12, 6), Version(1, 34, 3), nodes, resets_machines=True
        )
        holders = [node.name for node in state.holders(self.store)]
        if not holders:
            self.store = None
            return state, {}
        copies = min(3, len(holders))
        counts = {"ceph": copies}
        if self.store == "longhorn":
            counts = {"a": copies, "b": self.random.randint(1, copies)}
        data = {
            name: Data(self.store, wanted, set(self.random.sample(holders, wanted)))
            for name, wanted in counts.items()
        }
        return replace(state, stores={self.store: Store(copies)}), data

    def edit(self, state):
        edits = [self.add, self.remove, self.remove, self.swap, self.patch, self.talos]
        for edit in self.random.sample([*edits, self.kubernetes], self.random.choice([1, 1, 2, 3])):
            state = edit(state)
        if not self.store:
            return state
        room, store = len(state.holders(self.store)), state.stores[self.store]
        is_chosen = store.is_chosen or self.random.random() < 0.4
        return replace(state, stores={self.store: Store(min(3, room), is_chosen)})

    def add(self, state):
        role = self.random.choice(["controlplane", "worker"])
        return replace(state, nodes=(*state.nodes, self.node(role, state.nodes[0])))

    def remove(self, state):
        gone = self.random.choice(state.nodes)
        after = replace(state, nodes=tuple(node for node in state.nodes if node != gone))
        # The settings refuse a stack with no control plane, or with storage and no disk.
        is_valid = after.control_planes and (not self.store or after.holders(self.store))
        return after if is_valid else state

    def swap(self, state):
        role = self.random.choice(state.nodes).role
        nodes = (
            replace(self.node(role, node), stores=node.stores) if node.role == role else node
            for node in state.nodes
        )
        return replace(state, nodes=tuple(nodes))

    def patch(self, state):
        change = {self.random.choice(FIELDS): str(next(self.numbers))}
        role = self.random.choice(["controlplane", "worker", None])

        def patched(node):
            fields = configuration_of(node) | (change if node.role != role else {})
            return replace(node, digest=" ".join(map("=".join, fields.items())))

        return replace(state, nodes=tuple(map(patched, state.nodes)))

    def talos(self, state):
        talos = Version(1, self.random.choice([12, 13, 13, 14]), next(self.numbers))
        nodes = tuple(replace(node, installer=installer(talos)) for node in state.nodes)
        return replace(state, talos=talos, nodes=nodes)

    def kubernetes(self, state):
        return replace(
            state, kubernetes=Version(1, self.random.choice([34, 35]), next(self.numbers))
        )


def assert_converged(cluster):
    model, wanted = cluster.model, cluster.wanted
    assert plan(cluster.record, wanted, cluster.everything()).lines() == []
    assert model.members == {node.name for node in wanted.control_planes}
    assert (model.registered, model.cordoned) == (set(wanted.by_name), set())
    for node in wanted.nodes:
        host = model.hosts[node.address]
        assert (host.talos, host.kubernetes) == (wanted.talos, wanted.kubernetes)
        assert host.configuration == configuration_of(node)
    for data in model.data.values():
        assert model.readable(data)


@pytest.fixture(autouse=True)
def on_the_model(monkeypatch):
    monkeypatch.setattr(runner, "_carry_out", Cluster.carry_out)
    monkeypatch.setattr(runner, "await_new_machines", lambda _: None)
    monkeypatch.setattr(runner, "progress", lambda _: None)


def tally_of(sequence, seeds):
    done = Counter()
    for seed in range(seeds):
        try:
            sequence(seed, done)
        except AssertionError as error:
            error.add_note(f"The seed is {seed}.")
            raise
    return done
