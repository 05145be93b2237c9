"""A new plan on Hetzner. Each test leaves the cluster healthy."""

import pytest

from support.killing import kill_at
from support.labs import DrivenLab
from support.stacks import DAY_ONE, GONE, hetzner
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long

LEAN = DAY_ONE | {"cluster.cni": "flannel", "dns": GONE, "releases": GONE, "pools.workers.count": 1}
UP = "pulumi", "up", "--yes", "--non-interactive"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with DrivenLab(tmp_path_factory.mktemp("resizing"), hetzner(LEAN)) as lab:
        lab.up(None, "--skip-preview")
        yield lab


def servers(lab, field):
    return {each["machine"].label: each.get(field) for each in lab.site.cloud.of("server").values()}


def assert_is_at_rest(lab):
    assert [
        name for name in servers(lab, "name") if lab.node(name)["spec"].get("unschedulable")
    ] == []
    lab.succeeds("preview", "--refresh", "--expect-no-changes")
    lab.assert_is_healthy()


def test_a_type_that_cannot_be_had_is_refused_first(lab):
    lab.site.cloud.sold_out = {"ccx53"}
    for plan, reason in {
        "ccx53": "is sold out in fsn1. Fix: use one of",
        "cax41": "is for arm, and the pool's servers are x86. Fix: set it back to",
        "cpx22": "has a disk of 80 GB, and the servers' 160 GB cannot shrink",
    }.items():
        assert f"pools.control.plan = {plan}: {reason}" in lab.refused(
            {"pools.control.plan": plan}, "up"
        )
        assert lab.touched() == []


def test_three_control_planes_are_resized_by_a_run_that_is_killed_halfway(lab):
    pod = {"nodeName": "cp1", "containers": [{"name": "app", "image": "app"}]}
    lab.cluster.api.apply(manifest(Ref("v1", "Pod", "app", "default"), spec=pod), "user")
    lab.edit({"pools.control.plan": "cpx42"})
    _, summary = lab.told("summary")
    assert "cp1: resize from cpx32 to cpx42: drain, shut down, change the type, start." in summary
    assert "**Cost:** `85.00 -> 133.00 EUR/month, without VAT.`" in summary

    kill_at(lab, UP, "shut-down", "cp2")
    assert lab.happened("evicted", "shut-down", "resize") == [
        *("evicted cp1", "shut-down cp1", "resize cp1", "shut-down cp2")
    ]
    assert "cp2: resize from cpx32 to cpx42: shut down," in lab.told("status")[1]
    lab.up()
    assert lab.happened("resize", "power-cut") == ["resize cp2", "resize cp3"]
    assert [servers(lab, "disk")[name] for name in ("cp1", "cp2", "cp3")] == [160] * 3
    assert_is_at_rest(lab)

    lab.up({"pools.control.plan": "cpx32"})
    assert lab.happened("resize") == ["resize cp1", "resize cp2", "resize cp3"]
    assert_is_at_rest(lab)


def test_an_edit_that_is_taken_back_starts_the_server_that_it_left_off(lab):
    lab.edit({"pools.workers.plan": "cpx52"})
    kill_at(lab, UP, "shut-down")
    assert "start its server, which an unfinished resize" in lab.up({"pools.workers.plan": "cpx42"})
    assert lab.happened("resize") == []
    assert_is_at_rest(lab)


def test_a_type_that_sells_out_midway_leaves_the_server_running(lab):
    def sell_out(event):
        lab.site.cloud.sold_out |= {"cpx62"} if event.step == "shut-down" else set()

    lab.steps.watchers.append(sell_out)
    lab.edit({"pools.workers.plan": "cpx62"})
    assert "could not become a cpx62, and has been started as it was" in lab.fails("up")
    lab.steps.watchers.remove(sell_out)
    assert set(servers(lab, "status").values()) <= {"running", None}
    lab.up({"pools.workers.plan": "cpx42"})
    assert_is_at_rest(lab)


def test_the_only_control_plane_resumes_though_nothing_answers(tmp_path):
    alone = LEAN | {"pools.control.nodes": ["cp1"], "cluster.nodeTimeout": 20}
    del alone["pools.workers.count"]
    with DrivenLab(tmp_path, hetzner(alone | {"pools.workers": GONE}), node_timeout=20) as lab:
        lab.up(None, "--skip-preview")
        lab.edit({"pools.control.plan": "cpx42"})
        # The system ignores the power button.
        lab.steps.fail(Fault("shut-down"))
        kill_at(lab, UP, "down")
        assert lab.happened("power-cut", "resize") == ["power-cut cp1"]
        lab.up()
        assert servers(lab, "serverType") == {"cp1": "cpx42"}
        assert lab.problems() == []
