"""Taking over a cluster that runs."""

import json

import pytest

from support.labs import DrivenLab
from support.stacks import GONE, lean
from talos_stack.common.documents import dump
from talos_stack.rehearsal.plugins import talos_secrets
from talos_stack.rehearsal.plugins.model import revealed
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long


def test_a_running_cluster_is_taken_over_from_its_secrets(tmp_path):
    theirs = {"pools.workers.patches": [{"machine": {"sysctls": {"vm.swappiness": "1"}}}]}
    with DrivenLab(tmp_path, lean(theirs, control_planes=1, workers=1)) as lab:
        lab.up(None, "--skip-preview")
        exported = json.loads(lab.pulumi("stack", "export", "--show-secrets"))["deployment"]
        (secrets,) = (
            resource for resource in exported["resources"] if resource["type"].endswith(":Secrets")
        )
        bundle = talos_secrets.to_file(revealed(secrets["outputs"]["machineSecrets"]))
        (lab.project.folder / "secrets.yaml").write_text(dump(bundle))
        lab.pulumi("stack", "rm", "--yes", "--force", "--preserve-config")
        lab.pulumi("stack", "init", "test")

        lab.edit({"cluster.importSecrets": "secrets.yaml", "pools.workers.patches": GONE})
        refusal = lab.refused({"cluster.kubernetesVersion": "v1.34.3"}, "up")
        assert "the stack file has v1.34.3, and the running cluster has v1.33.5" in refusal
        assert lab.touched() == []

        lab.edit({"pools.control.labels": {"ours": "now"}})
        _, summary = lab.told("summary")
        assert "w1: change machine.sysctls.vm.swappiness (removed)" in summary
        assert "new cluster" not in summary
        lab.steps.fail(Fault("validate", "w1", times=1))
        assert "w1 cannot take its configuration" in lab.fails("up")
        assert lab.touched() == []
        lab.up()
        assert lab.happened("bootstrap", "install", "down") == []
        assert lab.fleet.labelled("cp1").config.get("machine.nodeLabels.ours") == "now"
        # Older engines import the file again in each later run.
        lab.up()
        assert lab.happened("configure", "bootstrap", "reset") == []
        (lab.project.folder / "secrets.yaml").unlink()
        lab.up({"cluster.importSecrets": GONE})
        assert lab.problems() == []

        # The machine keeps its system, so that a new cluster has to upgrade it.
        lab.destroy()
        lab.up({"cluster.talosVersion": "v1.12.6"})
        assert lab.happened("upgrade") == ["upgrade cp1", "upgrade w1"]
        assert lab.problems() == []
