"""Random clusters, edits, deaths and interruptions, against the real plan, gates and runner."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import count
from random import Random

import pytest

from support.disk_model import PATHS, SELECTOR, DiskModel, link_of, path_of, paths_in
from support.model import Data, Killed, Model, configuration_of
from talos_stack.errors import StackError
from talos_stack.lifecycle import runner
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.refusals import blind_changes
from talos_stack.lifecycle.situation import Situation
from talos_stack.lifecycle.state import ClusterState, Node, Record, Store
from talos_stack.settings.values import Version
from talos_stack.waiting import NotYet

SEQUENCES = 5000
DISK_SEQUENCES = 900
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
        self.model.hosts = {at: one for at, one in hosts if one.is_up or one.name not in told}

    def up(self, steps=None):
        """What `pulumi up` does: the preflight, the intent, the provider, then the roster."""
        seen = self.everything()
        planned = plan(self.record, self.wanted, seen)
        assert not (planned.refusals and planned.operations)
        if refused := planned.refusals or [
            *blind_changes(Situation(self.record, self.wanted, seen))
        ]:
            assert all("Fix: " in one for one in refused)
            return f"refused: {refused[0]}"
        for node in self.wanted.nodes:
            if not self.record.node(node.name) and node not in self.record.attempted:
                self.model.install(node, self.wanted)
        self.model.steps_left = steps
        try:
            planned = runner.converge(self)
        except (Killed, StackError) as error:
            assert self.mortality or "is still to do" not in str(error)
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
        return Node(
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


def live_through(seed, done):
    random = Random(seed)
    user = User(random)
    state, data = user.first_cluster()
    cluster = Cluster(random, Model(state, data), Record(state), state, done)
    for _ in range(random.randint(1, 3)):
        is_taken_back = not cluster.record.is_settled and random.random() < 0.5
        before = cluster.wanted
        cluster.wanted = state if is_taken_back else user.edit(before)
        is_unlucky = random.random() < 0.4
        cluster.mortality = 0.05 * is_unlucky
        for _ in range(random.randint(0, 2) * is_unlucky):
            cluster.kill_one()
        was_well = len(cluster.model.up) == len(cluster.model.hosts) and cluster.record.is_settled
        could_be_judged = cluster.model.has_quorum
        outcome = cluster.up(
            steps=random.choice([None, random.randint(0, 6), random.randint(0, 40)])
        )
        done[outcome.partition(":")[0]] += 1
        if was_well and not is_unlucky:
            assert not outcome.startswith("failed"), outcome
        if outcome == "done":
            state = cluster.wanted
        elif outcome.startswith("refused") or not could_be_judged:
            cluster.wanted = before
        if random.random() < 0.5:
            cluster.revive()

    cluster.mortality = 0
    cluster.revive()
    assert cluster.up() == "done"
    assert_converged(cluster)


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


def with_disks(node, names):
    """The node with these disks for its add-on."""
    (store,) = node.stores
    disks = (("install", {"path": "/dev/sda"}), *((store, {"path": name}) for name in names))
    if store == "ceph":
        entry = {"name": node.name, "devices": [{"name": name} for name in names]}
        return replace(node, disks=disks, store_entries={"ceph": entry})
    fields = configuration_of(node) | {SELECTOR: names[0]}
    digest = " ".join(map("=".join, fields.items()))
    return replace(node, disks=disks, volumes=(store,), digest=digest)


def names_of(node):
    return [selector["path"] for use, selector in node.disks if use != "install"]


class DiskUser(User):
    def __init__(self, random):
        super().__init__(random)
        self.store = random.choice(["longhorn", "ceph"])

    def node(self, role, like=None):
        node = replace(super().node(role, like), stores=(self.store,))
        return with_disks(node, PATHS[: self.random.randint(1, 2) if self.store == "ceph" else 1])

    def edit_disks(self, state):
        """Names other disks, fewer or more of them, or the same ones in another way."""

        def edited(node):
            paths = [path_of(name) for name in names_of(node)]
            if self.random.random() < 0.7:
                number = self.random.randint(1, 3) if self.store == "ceph" else 1
                paths = self.random.sample(PATHS[:4], number)
            return with_disks(node, [self.random.choice([path, link_of(path)]) for path in paths])

        chosen = self.random.sample(state.nodes, min(len(state.nodes), self.random.randint(1, 2)))
        return replace(state, nodes=tuple(edited(n) if n in chosen else n for n in state.nodes))


def without_dead_disks(state, model):
    def repaired(node):
        dead = model.bays[node.name].dead if node.name in model.bays else ()
        spare = {path: PATHS[4 + number] for number, path in enumerate(dead)}
        return with_disks(node, [spare.get(path_of(name), name) for name in names_of(node)])

    return replace(state, nodes=tuple(map(repaired, state.nodes)))


def lose_a_disk(cluster):
    """Only one whose data has another copy, and only one on each machine."""
    model, node = cluster.model, cluster.random.choice(cluster.wanted.nodes)
    is_spare = all(model.readable(data) - {node.name} for data in model.data.values())
    # A new volume takes a reboot, which is refused to one of two control planes.
    may_reboot = not node.is_control_plane or len(cluster.wanted.control_planes) != 2
    if is_spare and may_reboot and cluster.record.is_settled and not model.bays[node.name].dead:
        model.kill_disk(node.name, path_of(cluster.random.choice(names_of(node))))
        cluster.done["dead disk"] += 1


def live_through_disks(seed, done):
    random = Random(seed)
    user = DiskUser(random)
    state, data = user.first_cluster()
    model = DiskModel(state, data)
    cluster = Cluster(random, model, Record(state), state, done)

    def up(steps=None):
        released = cluster.record.state
        if (outcome := cluster.up(steps)) == "done":
            model.upgrade_release(released, cluster.wanted)
        return outcome

    for _ in range(random.randint(1, 4)):
        before = cluster.wanted
        if random.random() < 0.3:
            lose_a_disk(cluster)
            edited = before
        elif not cluster.record.is_settled and random.random() < 0.5:
            edited = state
        else:
            edited = random.choice([user.edit_disks] * 3 + [user.talos, user.patch])(before)
        cluster.wanted = without_dead_disks(edited, model)
        if random.random() < 0.2:
            cluster.kill_one()
        could_be_judged = model.has_quorum
        outcome = up(random.choice([None, 1, random.randint(0, 4), random.randint(0, 20)]))
        done[outcome.partition(":")[0]] += 1
        if outcome == "done":
            state = cluster.wanted
        elif outcome.startswith("refused") or not could_be_judged:
            cluster.wanted = without_dead_disks(before, model)
        cluster.revive()

    assert up() == "done"
    assert_converged(cluster)
    for node in cluster.wanted.nodes:
        bays, named = model.bays[node.name], {path_of(name) for name in names_of(node)}
        assert {*bays.osds.values(), bays.mounted} - {None} == named
        assert paths_in(bays.entry) == paths_in(node.store_entries.get("ceph", {}))
        assert not (bays.is_broken or bays.dropping)
    for data in model.data.values():
        assert len(model.readable(data)) >= data.wanted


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


def test_no_sequence_loses_quorum_or_data_and_each_converges():
    done = tally_of(live_through, SEQUENCES)
    # The sequences must reach what they are meant to test.
    outcomes = ("done", "refused", "killed", "failed")
    operations = (
        "Install",
        "Join",
        "Rejoin",
        "Expel",
        "Evacuate",
        "KeepData",
        "Remove",
        "Uncordon",
    )
    changes = ("Upgrade", "Configure", "UpgradeKubernetes")
    assert [name for name in (*outcomes, *operations, *changes) if done[name] < 10] == []


def test_no_edit_or_death_of_a_disk_loses_data_and_each_converges():
    done = tally_of(live_through_disks, DISK_SEQUENCES)
    outcomes = ("done", "refused", "killed", "dead disk")
    operations = ("DropOsds", "Evacuate", "KeepData", "UseDisks", "AwaitVolumes", "Reboot")
    assert [name for name in (*outcomes, *operations) if done[name] < 10] == []
