"""`talos-stack rehearse`, as users run it."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support import stacks
from support.labs import TALOS_STACK, cli
from talos_stack.settings.stack_file import stacks_in

UPSTREAM = ["--upstream", stacks.UPSTREAM] if stacks.UPSTREAM_IF_THERE else []


@pytest.mark.parametrize("stack", stacks.long_but(stacks_in(stacks.ROOT), "homelab"))
def test_an_example_comes_up_in_one_run_under_random_delays(stack, tmp_path):
    options = "--offline", "--jitter=0.6", "--seed=7", "--json", tmp_path / "report.json"
    done = cli("rehearse", "-s", stack, *options, *UPSTREAM)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert [phase["name"] for phase in report["phases"] if phase["passed"]] == [
        *("preview", "up", "check the cluster", "preview again"),
        *("lift protection", "destroy", "check what is left"),
    ]
    assert [event["step"] for event in report["timeline"]].count("bootstrap") == 1
    fidelity = {part["name"]: part["fidelity"] for part in report["parts"]}
    assert fidelity["Talos nodes"] == "stand-in"
    assert (fidelity["chart cilium"] == "unchecked") == (not UPSTREAM)
    assert {"kubeconfig", "talosconfig", "credentials"}.isdisjoint(report["outputs"])
    assert "Passed in" in done.stdout


@pytest.mark.long
def test_a_failure_names_its_step_and_keeps_the_logs(tmp_path):
    folder = stacks.project(tmp_path, stacks.single_node({"addons.gatewayApi.manifest": "x.yaml"}))
    (folder / "x.yaml").write_text("not: objects")
    done = cli("rehearse", "-s", "test", "--offline", cwd=folder)
    assert done.returncode == 1
    assert "Failed at: up" in done.stdout
    logs = Path(done.stdout.split("Logs are kept in ")[1].strip())
    assert "x.yaml is not a list of Kubernetes objects" in (logs / "up.log").read_text()


def test_a_command_runs_in_a_scrubbed_copy_and_gives_its_status(tmp_path):
    folder = stacks.project(tmp_path, stacks.homelab())
    before = (folder / "Pulumi.test.yaml").read_text()
    script = "env; pulumi stack --show-name; pulumi config; touch scribble; exit 3"
    real = {"METAL_AUTH_TOKEN": "real-token", "PULUMI_BACKEND_URL": "s3://real-bucket"}
    command = "rehearse", "-s", "test", "--offline", "--", "sh", "-c", script
    done = cli(*command, cwd=folder, env=os.environ | real)
    assert done.returncode == 3
    assert "real-" not in done.stdout
    assert "\ntest\n" in done.stdout
    assert "tsigSecret [secret]" in " ".join(done.stdout.split())
    assert (folder / "Pulumi.test.yaml").read_text() == before
    assert not (folder / "scribble").exists()


@pytest.mark.long
def test_ctrl_c_leaves_no_process_and_no_folder(tmp_path):
    folder = stacks.project(tmp_path, stacks.single_node())
    command = [TALOS_STACK, "rehearse", "-s", "test", "--offline"]
    with subprocess.Popen(
        command,
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as lab:
        for line in lab.stderr:
            if "preview again" in line:
                break
        children = psutil.Process(lab.pid).children(recursive=True)
        (server,) = (child for child in children if child.name() == "kube-apiserver")
        root = Path(server.environ()["TALOS_STACK_LAB"])
        os.killpg(lab.pid, signal.SIGINT)
        assert "Traceback" not in lab.stderr.read()
    assert lab.returncode == 130
    _, alive = psutil.wait_procs(children, timeout=10)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not root.exists()
