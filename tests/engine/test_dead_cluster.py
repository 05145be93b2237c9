"""With no API and no quorum, a refresh works, protection can be lifted, and no key is lost."""

import pytest

from support import own_things
from support.disasters import assert_is_back, await_boots, back_up, lose, restore
from support.labs import DrivenLab
from support.own_things import bare, config_map
from support.stacks import DAY_ONE, GONE, homelab, lean
from talos_stack.rehearsal.steps import Fault
from talos_stack.rehearsal.talos.volumes import Partition

pytestmark = pytest.mark.long


def switch(lab, position, *nodes):
    for node in nodes:
        lab.tool("lab", position, node)
        await_boots(lab)


def urns(lab):
    return {resource["urn"] for resource in lab.resources()}


def test_a_refresh_forgets_nothing_and_no_edit_is_skipped_in_silence(tmp_path):
    own = {"pools.workers": GONE, "addons.certManager": {}, "manifests.own": {"path": "./own"}}
    own_things.write(tmp_path, {"own/all.yaml": bare(config_map("note"))})
    with DrivenLab(tmp_path, homelab(DAY_ONE | own)) as lab:
        lab.up(None, "--skip-preview")
        before = urns(lab)
        switch(lab, "off", "cp1", "cp2")
        assert "The nodes differ from what the last successful `up` left" in lab.succeeds("refresh")
        lab.succeeds("up", "--refresh")
        assert (urns(lab), lab.touched()) == (before, [])
        assert lab.told("summary", "--drift")[0] == 1

        lab.edit({"addons.certManager.email": "other@example.com"})
        assert "The edits of the platform's objects were not applied" in lab.fails("up")
        switch(lab, "on", "cp1", "cp2")
        lab.succeeds("up", "--refresh")
        (issuer,) = lab.cluster.every("cert-manager.io/v1", "ClusterIssuer")
        assert issuer["spec"]["acme"]["email"] == "other@example.com"
        assert lab.told("status")[0] == 0


def test_protection_is_lifted_after_a_failed_run_and_destroy_keeps_the_keys(tmp_path):
    with DrivenLab(tmp_path, lean({"addons.metricsServer": {}}, workers=0)) as lab:
        lab.up(None, "--skip-preview")
        lab.steps.fail(Fault("configure", "cp2", times=1))
        lab.edit({"pools.control.labels": {"rack": "a"}})
        lab.fails("up", "--skip-preview")
        switch(lab, "off", "cp1", "cp2")
        assert "deletionProtection is lifted" in lab.up({"cluster.deletionProtection": False})
        assert lab.touched() == []

        before = urns(lab)
        said = lab.fails("destroy")
        assert "Cannot reset cp1, cp2" in said
        assert "`TALOS_STACK_ABANDON=cp1,cp2 pulumi destroy`" in said
        assert (urns(lab), lab.touched()) == (before, [])
        half = lab.environment | {"TALOS_STACK_ABANDON": "cp1"}
        assert "Cannot reset cp2" in lab.fails("destroy", env=half)

        said = lab.succeeds("destroy", env=lab.environment | {"TALOS_STACK_ABANDON": "cp1,cp2"})
        assert "cp2 is given up. Wipe it before it is used again." in said
        assert (lab.happened("reset"), lab.resources()) == (["reset cp3"], [])


def test_protection_is_lifted_also_where_the_failed_run_was_a_chart_s(tmp_path):
    with DrivenLab(tmp_path, lean({"addons.metricsServer": {}}, 1, 0)) as lab:
        lab.up(None, "--skip-preview")
        lab.steps.fail(Fault("release", times=1))
        lab.edit({"addons.metricsServer.values": {"replicas": 2}})
        lab.fails("up", "--skip-preview")
        lose(lab)
        lab.edit({"cluster.deletionProtection": False, "addons.metricsServer": GONE})
        assert "is lifted, so `pulumi destroy` works" in lab.fails("up")
        assert lab.touched() == []
        lab.succeeds("destroy")
        assert lab.resources() == []


def test_restore_and_destroy_wipe_a_partition_that_etcd_has_to_itself(tmp_path):
    unprotected = {"cluster.deletionProtection": False}
    with DrivenLab(tmp_path, lean(unprotected, 1, 0)) as lab:
        lab.up(None, "--skip-preview")
        machine = lab.fleet.labelled("cp1")

        def give_partition():
            """As Talos 1.14 makes one. The lab's `talosctl` is too old to read that document."""
            machine.volumes.partitions["ETCD"] = Partition(machine.system_disk, 9, "ETCD", 0, 0)

        give_partition()
        back_up(lab)
        restore(lab)
        assert [event.detail for event in lab.steps.events("reset", "clear-etcd")] == ["ETCD"]
        assert_is_back(lab)
        give_partition()
        lab.succeeds("destroy")
        assert lab.steps.events("reset")[-1].detail == "EPHEMERAL, ETCD, STATE"
        assert machine.etcd_id is None
