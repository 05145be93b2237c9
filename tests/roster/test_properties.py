"""Random clusters, edits, deaths and interruptions, against the real plan, gates and runner."""

from dataclasses import replace
from random import Random

from support.disk_model import PATHS, SELECTOR, DiskModel, link_of, path_of, paths_in
from support.model import Model, configuration_of
from support.random_clusters import Cluster, User, assert_converged, on_the_model, tally_of
from talos_stack.lifecycle.state import Record

__all__ = ["on_the_model"]
SEQUENCES = 5000
DISK_SEQUENCES = 900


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
