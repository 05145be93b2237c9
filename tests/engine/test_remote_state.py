"""State on a real S3 server, shared by two checkouts of a one-node cluster."""

import shutil
from contextlib import closing

import pytest

from support.labs import DrivenLab
from support.s3 import S3
from support.stacks import GONE, lean
from talos_stack.rehearsal import audits


@pytest.fixture
def s3():
    with closing(S3("state")) as server:
        yield server


def test_two_checkouts_share_one_locked_state(s3, tmp_path):
    backend = f"s3://state?endpoint={s3.address}&disableSSL=true&s3ForcePathStyle=true&region=lab"
    environment = {"PULUMI_BACKEND_URL": backend, **s3.credentials}
    sections = lean(control_planes=1, workers=0)
    with DrivenLab(tmp_path / "first", sections, environment=environment) as lab:
        lab.edit({"cluster.allowLocalState": GONE})
        second = shutil.copytree(lab.project.folder, tmp_path / "second")
        home = shutil.copytree(
            lab.workspace.root / "pulumi/plugins", tmp_path / "home/plugins"
        ).parent
        elsewhere = {"cwd": second, "env": lab.environment | {"PULUMI_HOME": str(home)}}

        refusals = []

        def interfere(event):
            if event.step == "schematic":
                refusals.append(lab.attempt("up", "-s", "test", **elsewhere))
                refusals.append(lab.tool("reboot", "-s", "test", **elsewhere))

        lab.steps.watchers.append(interfere)
        lab.up(None, "--skip-preview")
        refused, reboot = refusals
        assert refused.returncode != 0
        assert "the stack is currently locked" in refused.stdout
        assert reboot.returncode == 1
        assert reboot.stderr.startswith("The stack test is locked by ")
        assert lab.problems() == []
        assert list((lab.workspace.root / "state").iterdir()) == []

        stored = s3.read("state/.pulumi/stacks/talos-stack/test.json").decode()
        assert "talos:machine/secrets:Secrets" in stored
        assert not any(secret in stored for secret in lab.handed_out)

        lab.succeeds("preview", "-s", "test", "--expect-no-changes", **elsewhere)
        lab.run("pulumi", "state", "unprotect", "--all", "--yes", "-s", "test", **elsewhere)
        lab.succeeds("destroy", "-s", "test", **elsewhere)
        assert lab.steps.events("reset")[0].detail == "EPHEMERAL, STATE"
        assert lab.problems(audits.AFTERWARDS) == []
