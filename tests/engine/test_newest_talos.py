"""A cluster goes to Talos 1.14, one pool first, and then takes its documents and its contract."""

import pytest

from support.labs import DrivenLab
from support.random_patches import document
from support.stacks import GONE, lean

pytestmark = pytest.mark.long


def test_a_running_cluster_keeps_its_contract_until_it_is_raised(tmp_path):
    versions = {"cluster.talosVersion": "v1.13.9", "cluster.kubernetesVersion": "v1.34.3"}
    with DrivenLab(tmp_path, lean(versions, control_planes=1, workers=1)) as lab:
        lab.up(None, "--skip-preview")
        lab.up({"pools.workers.talosVersion": "v1.14.1"})
        assert lab.happened("upgrade") == ["upgrade w1"]
        lab.up({"pools.workers.talosVersion": GONE, "cluster.talosVersion": "v1.14.1"})
        assert lab.happened("upgrade") == ["upgrade cp1"]
        assert "KubeletConfig" not in lab.fleet.labelled("w1").config.text

        tuning = document("KubeletConfig", config={"maxPods": 200})
        lab.up({"cluster.patches": [tuning]})
        assert lab.happened("down") == []
        assert "SecurityProfileConfig (added)" in lab.up({"cluster.talosContract": "v1.14"})
        assert "kind: KubeletConfig" in lab.fleet.labelled("w1").config.text
        assert lab.fleet.labelled("w1").config.get("machine.kubelet.extraConfig.maxPods") == 200
        lab.succeeds("preview", "--expect-no-changes")
        assert lab.told("status")[0] == 0
        assert lab.problems() == []


def test_a_new_cluster_comes_up_on_the_contract(tmp_path):
    newest = {"cluster.talosVersion": "v1.14.1", "cluster.talosContract": "v1.14"}
    with DrivenLab(tmp_path, lean(newest, control_planes=1, workers=1)) as lab:
        lab.up()
        lab.up({"cluster.caGeneration": 2})
        lab.succeeds("preview", "--expect-no-changes")
        lab.assert_is_healthy()
