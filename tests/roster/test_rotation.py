"""The plan of a rotation, with an interruption, a death or an edit at every step."""

from dataclasses import replace
from itertools import count

import pytest

from support.model import Killed
from support.plans import healthy, planned, state_of
from support.rotating import ROTATION, RotatingModel, first_configuration
from support.stacks import lean, problems
from talos_stack.clients.talos.authorities import Stage
from talos_stack.common.documents import dump, load_all
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet
from talos_stack.lifecycle import runner, stored
from talos_stack.lifecycle.observation import Kubelet, Machine, Reach
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.state import ClusterState, NodeState, Record
from talos_stack.settings.values import Version

SHAPES = [(1, 0), (1, 2), (2, 1), (3, 0), (3, 3)]


def node(name):
    role, address = "controlplane" if name[0] == "c" else "worker", f"{name}.example.com"
    return NodeState(name, role, address, pool=role, max_unavailable=2, runs_workloads=True)


class Run:
    """Stands where the runner has its clients and its observer."""

    def __init__(self, control_planes, workers, autoscaled=()):
        names = [f"c{n}" for n in range(control_planes)] + [f"w{n}" for n in range(workers)]
        state = ClusterState("lab", Version(1, 12, 6), Version(1, 34, 3), tuple(map(node, names)))
        self.model = RotatingModel(replace(state, nodes=(*state.nodes, *map(node, autoscaled))))
        state = replace(state, autoscaled=("auto-",) if autoscaled else ())
        self.record = Record(state, rotating_to=2)
        self.wanted, self.observer = replace(state, ca_generation=2), self

    def health(self):
        return self.model.health(self.record, self.wanted)

    def everything(self, also=()):
        return self.model.everything(self.record, self.wanted)

    def about(self, *_nodes):
        return self

    def wait(self, what, condition):
        self.model.let_time_pass()
        try:
            return condition()
        except NotYet as reason:
            raise StackError(f"timed out waiting for {what}: {reason}") from None

    def carry_out(self, operation):
        self.model.carry_out(operation, self.wanted)

    def is_killed_after(self, steps):
        self.model.steps_left = steps
        try:
            runner.converge(self)
        except Killed:
            self.record = replace(self.record, attempted=self.wanted.nodes, is_settled=False)
            return True
        return False

    def finish(self):
        assert not self.is_killed_after(None)
        self.model.assert_is_rotated()
        assert self.model.up >= set(self.wanted.by_name)

    def drop(self, name):
        nodes = tuple(other for other in self.wanted.nodes if other.name != name)
        self.wanted = replace(self.wanted, nodes=nodes)


def cut_at_every_step(*shape):
    for steps in count():
        if not (run := Run(*shape)).is_killed_after(steps):
            assert steps > 3 * sum(shape[:2])
            return
        yield run


@pytest.fixture(autouse=True)
def on_the_model(monkeypatch):
    monkeypatch.setattr(runner, "_carry_out", Run.carry_out)
    monkeypatch.setattr(runner, "await_new_machines", lambda _: None)
    monkeypatch.setattr(runner, "progress", lambda _: None)


@pytest.mark.parametrize("shape", SHAPES)
def test_it_resumes_after_any_step(shape):
    for run in cut_at_every_step(*shape):
        run.finish()


@pytest.mark.parametrize("shape", SHAPES)
def test_every_node_may_reboot_after_any_step(shape):
    for run in cut_at_every_step(*shape):
        for host in run.model.hosts.values():
            run.model.stop(host)
            host.is_up = True
            run.model.let_time_pass()
        run.finish()


@pytest.mark.parametrize("name", ["c0", "c2", "w0", "w2"])
def test_a_node_that_dies_is_waited_for_and_never_locked_out(name):
    for run in cut_at_every_step(3, 3):
        run.model.stop(host := run.model.host(name))
        with pytest.raises(StackError, match="timed out"):
            run.is_killed_after(None)
        host.is_up = True
        run.model.let_time_pass()
        run.finish()


@pytest.mark.parametrize("is_dead", [True, False])
@pytest.mark.parametrize("name", ["c0", "c2", "w0"])
def test_a_node_may_be_removed_after_any_step(name, is_dead):
    for run in cut_at_every_step(3, 2):
        if is_dead:
            run.model.stop(run.model.host(name))
        run.drop(name)
        run.finish()
        assert name not in run.model.registered


@pytest.mark.parametrize("shape", [(1, 0), (3, 2)])
@pytest.mark.parametrize("name", ["c9", "w9"])
def test_a_node_may_be_added_after_any_step(shape, name):
    for run in cut_at_every_step(*shape):
        run.wanted = replace(run.wanted, nodes=(*run.wanted.nodes, node(name)))
        run.finish()


@pytest.mark.parametrize("name", ["c0", "w0"])
def test_a_node_may_be_rebuilt_after_any_step(name):
    for run in cut_at_every_step(3, 2):
        del run.model.hosts[node(name).address]
        run.finish()


def test_the_autoscalers_nodes_are_rotated_and_its_dead_ones_deleted():
    for run in cut_at_every_step(3, 1, ["auto-a", "auto-b"]):
        run.model.stop(run.model.host("auto-b"))
        run.finish()
        assert {name for name in run.model.registered if "auto" in name} == {"auto-a"}


def test_the_plan_names_each_step():
    before = lean(control_planes=1, workers=1)
    assert planned(before, lean({"cluster.caGeneration": 2}, 1, 1)).lines() == [
        "cp1: accept the new certificate authorities beside the old.",
        "w1: accept the new certificate authorities beside the old.",
        "cp1: get certificates from the new authorities.",
        "The cluster: restart each workload with a service account of its own, "
        "whose pods hold the old CA.",
        "w1: get certificates from the new authorities.",
        "cp1: drop the old certificate authorities.",
        "w1: drop the old certificate authorities.",
        "The rotation revokes every talosconfig and kubeconfig. Fetch both outputs again.",
    ]


def generation(number, **record):
    return Record(state_of(lean({"cluster.caGeneration": number})), **record)


@pytest.mark.parametrize(
    ("record", "wanted", "said"),
    [
        (
            generation(3),
            2,
            "cluster.caGeneration = 2: cannot be lowered, since that would let revoked clients "
            "back in. Fix: keep 3.",
        ),
        (
            generation(1, rotating_to=2),
            3,
            "cluster.caGeneration = 3: the rotation to generation 2 has not finished. "
            "Fix: set it to 2 and run `pulumi up`, and raise it after that.",
        ),
    ],
)
def test_the_number_only_rises_and_one_rotation_at_a_time(record, wanted, said):
    state = generation(wanted).state
    assert plan(record, state, healthy(state, state)).refusals == (said,)


def test_none_begins_on_a_cluster_that_is_not_whole():
    record, wanted = generation(1), generation(2).state
    seen, fix = healthy(wanted, wanted), "Fix: keep 1 until that is repaired or removed."
    silent = {**seen.machines, wanted.by_name["w1"].address: Machine(Reach.SILENT)}
    assert plan(record, wanted, replace(seen, machines=silent)).refusals == (
        "cluster.caGeneration = 2: needs every node, since one that misses a rotation is locked "
        f"out, and there is no answer from w1. {fix}",
    )
    unready = {**seen.kubelets, "w2": Kubelet("is not ready")}
    assert plan(record, wanted, replace(seen, kubelets=unready)).refusals == (
        f"cluster.caGeneration = 2: needs a healthy cluster, and w2 is not healthy. {fix}",
    )
    assert plan(record, replace(wanted, is_adopting=True), seen).refusals == (
        "cluster.caGeneration = 2: would void the keys in cluster.importSecrets. "
        "Fix: remove that setting, which the stack no longer needs.",
    )


@pytest.mark.parametrize("value", [0, -1, 1.5, "two", True])
def test_a_bad_number_gets_key_value_and_fix(value):
    (said,) = problems(lean({"cluster.caGeneration": value}))
    assert f"cluster.cageneration = {value}".lower() in said.lower()
    assert "Fix: " in said


def test_a_stack_that_never_sets_it_stores_nothing_of_it():
    assert "generation" not in stored.as_text(state_of(lean()))


def test_a_stage_changes_only_our_authorities():
    (first,) = load_all(first_configuration("worker"))
    first["machine"] |= {"acceptedCAs": [{"crt": "dGhlaXJz"}], "env": {"MODE": "0644"}}
    text = dump(first, other := {"kind": "HostnameConfig", "hostname": "w1"})
    for stage in Stage:
        text = ROTATION.at(stage, text)
        assert ROTATION.stage_of(text) is stage
    for section, use in ("machine", "os"), ("cluster", "k8s"):
        first[section]["ca"] = {"crt": ROTATION.new[use]["cert"], "key": ""}
    assert load_all(text) == [first, other]
