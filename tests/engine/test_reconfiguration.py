"""Changes to the configuration of three control planes and a worker, each left healthy."""

import pytest

from support.labs import DrivenLab, until
from support.stacks import lean
from talos_stack.common.documents import talos_document
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long

CONTROL_PLANES = "cp1", "cp2", "cp3"
PATCHES = "pools.control.patches"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    sections = lean({PATCHES: []}, workers=1)
    with DrivenLab(tmp_path_factory.mktemp("configuration"), sections) as lab:
        lab.up(None, "--skip-preview")
        yield lab


@pytest.fixture
def as_on_macos(lab):
    """There a file that is passed as `/dev/fd/N` is empty once it has been read, as a pipe is."""
    program = lab.workspace.root / "bin" / "talosctl"
    script = program.read_text()
    once = "for one; do [[ $one =~ /dev/fd/([0-9]+) ]] && n=${BASH_REMATCH[1]} &&\n"
    once += 'eval "exec $n< <(cat <&$n)"; done'
    program.write_text(f"#!/usr/bin/env bash\n{once}\n{script}")
    yield
    program.write_text(script)


def in_turn(*nodes):
    return [f"{step} {node}" for node in nodes for step in ("down", "reboot")]


def test_etcds_arguments_take_effect_by_one_reboot_after_another(lab):
    arguments = {"quota-backend-bytes": "4294967296"}
    patches = [*lab.setting(PATCHES), {"cluster": {"etcd": {"extraArgs": arguments}}}]
    lab.edit({PATCHES: patches, "pools.workers.taints": "a=b:PreferNoSchedule"})
    _, summary = lab.told("summary")
    field = "cluster.etcd.extraArgs.quota-backend-bytes"
    assert f"- `{field}`: unset → `4294967296`, on cp1, cp2, cp3" in summary
    line = f"cp2: change {field} (added), with a drain and a reboot."
    assert line in summary
    assert not any(secret in summary for secret in lab.every_secret())

    assert line in lab.up()
    assert lab.happened("down", "reboot") == in_turn(*CONTROL_PLANES)
    for name in CONTROL_PLANES:
        assert lab.fleet.labelled(name).in_effect("cluster.etcd.extraArgs") == arguments
    taint = {"key": "a", "value": "b", "effect": "PreferNoSchedule"}
    assert lab.node("w1")["spec"]["taints"] == [taint]
    lab.assert_is_healthy()


def test_a_bad_api_server_argument_reaches_one_control_plane_and_can_be_taken_back(lab):
    good = lab.setting(PATCHES)
    bad = {"cluster": {"apiServer": {"extraArgs": {"made-up": "1"}}}}
    output = lab.stopped({PATCHES: [*good, bad]})
    assert "for the control plane's new pods on cp1" in output
    crash = "cp1: the container kube-apiserver has exited, and its log ends in: Error: unknown flag"
    assert f"cp1 is in the stage `running` {crash}: --made-up" in output
    assert lab.happened("configure") == ["configure cp1"]
    assert [lab.fleet.labelled(name).serves_kubernetes for name in CONTROL_PLANES] == [0, 1, 1]

    assert "first since it is not healthy" in lab.up({PATCHES: good})
    assert lab.happened("configure") == ["configure cp1"]
    lab.assert_is_healthy()


def test_a_change_that_cuts_a_node_off_is_rolled_back_and_one_that_does_not_is_kept(lab):
    good, before = lab.setting(PATCHES), lab.fleet.labelled("cp1").config
    lab.tool("lab", "move", "203.0.113.5")
    no_card = talos_document("LinkConfig", name="eth7", up=True)
    for edit, field in (
        ({"cluster.adminCidrs": ["198.51.100.0/24"]}, "NetworkRuleConfig/apid"),
        ({"cluster.adminCidrs": [], PATCHES: [*good, no_card]}, "LinkConfig/eth7"),
    ):
        output = lab.stopped(edit | {"cluster.nodeTimeout": 5})
        assert f"cp1 was cut off by its change of {field}" in output
        assert "and has rolled it back" in output
        assert set(lab.happened("configure", "rollback")) == {"configure cp1", "rollback cp1"}
        machine = lab.fleet.labelled("cp1")
        assert all(map(before.means_the_same_as, (machine.config, machine.persistent)))

    output = lab.up({PATCHES: good, "cluster.adminCidrs": ["203.0.113.5/32"]})
    assert "The network changes are kept only if it still answers" in output
    tried = [
        event.subject
        for event in lab.steps.events("configure", since=lab.mark)
        if event.detail == "try"
    ]
    assert (tried, lab.happened("rollback")) == ([*CONTROL_PLANES, "w1"], [])
    lab.assert_is_healthy()

    lab.tool("lab", "move", "198.51.100.7")
    code, advice = lab.told("doctor")
    assert code == 1
    assert "they let in only cluster.adminCidrs (203.0.113.5/32)" in advice
    assert "if your address has changed" in advice
    code, output = lab.told("reboot", "w1")
    assert code == 1
    assert "No control plane answers, so no reboot can be checked." in output
    output = lab.refused({"cluster.adminCidrs": ["198.51.100.7/32"]}, "up")
    assert "No control plane answers, so the nodes, etcd and the storage could not be" in output
    assert "run `talos-stack doctor`, which names the cause" in output
    assert lab.touched() == []
    lab.tool("lab", "move", "203.0.113.5")


@pytest.mark.usefixtures("as_on_macos")
def test_a_secret_in_a_patch_reaches_the_node_when_it_changes_and_is_shown_nowhere(lab):
    path = "machine.nodeAnnotations.token"
    patch = {"machine": {"nodeAnnotations": {"token": "Bearer ${secret:agentToken}"}}}
    lab.edit({"pools.workers.patches": [patch]})
    for value in ("first-4f9a1c7e2b", "second-83d0c6a5f1"):
        lab.set_secret("agentToken", value)
        # Only the second has an old value to give away beside the new.
        shown = lab.told("summary")[1] if value.startswith("second") else ""
        shown += lab.up(None, "--diff")
        assert f"w1: change {path}" in shown
        assert lab.happened("configure") == ["configure w1"]
        assert lab.fleet.labelled("w1").config.get(path) == f"Bearer {value}"
        shown += lab.pulumi("stack", "export")
        assert not any(secret in shown for secret in lab.every_secret())
    lab.assert_is_healthy()


def test_the_reboot_command_drains_and_takes_one_node_at_a_time(lab):
    assert lab.told("reboot", "cp4") == (1, "cp4 is not a node of test. Fix: did you mean `cp3`?")
    pod = {"nodeName": "cp2", "containers": [{"name": "app", "image": "app"}]}
    lab.cluster.api.apply(manifest(Ref("v1", "Pod", "app", "default"), spec=pod), "user")
    code, output = lab.told("reboot")
    assert code == 0, output
    steps = [*in_turn("cp1"), "evicted cp2", *in_turn("cp2", "cp3", "w1")]
    assert lab.happened("down", "reboot", "evicted") == steps

    lab.steps.fail(Fault("reboot", "cp3"))
    lab.fleet.reboot(lab.fleet.labelled("cp3"))
    lab.edit({"cluster.nodeTimeout": 2})
    code, output = lab.told("reboot", "cp1")
    lab.edit({"cluster.nodeTimeout": lab.options.node_timeout})
    assert (code, lab.touched()) == (1, [])
    assert "for a healthy cluster before cp1: etcd on cp3 is not healthy" in output
    lab.steps.heal()
    until(lambda: lab.fleet.labelled("cp3").works)
    lab.cluster.kubelets.report()
    lab.assert_is_healthy()


def test_control_planes_renamed_in_place_are_refused_under_every_flag(lab):
    nodes = [node | {"name": f"new-{node['name']}"} for node in lab.setting("pools.control.nodes")]
    (roster,) = (
        resource["urn"] for resource in lab.resources() if resource["urn"].endswith("::roster")
    )
    before = sorted(resource["urn"] for resource in lab.resources())
    for flags in ([], ["--continue-on-error"], ["--target", "**::new-cp1", "--target", roster]):
        output = lab.refused({"pools.control.nodes": nodes}, "up", "--skip-preview", *flags)
        assert "new-cp1 takes the address 192.0.2.11 of cp1, which is still running" in output
        assert "Nothing was changed." in output
        assert lab.touched() == []
    assert sorted(resource["urn"] for resource in lab.resources()) == before
