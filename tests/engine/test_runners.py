"""Machines outside `adminCidrs`, as GitHub's runners are. Each test leaves the firewall closed."""

import os
import re
import signal
import subprocess
import time
from ipaddress import IPv4Address

import psutil
import pytest
import yaml

from support.labs import TALOS_STACK, DrivenLab, until
from support.stacks import DAY_ONE, GONE, ROOT, hetzner
from talos_stack.rehearsal import tools

pytestmark = pytest.mark.long

LEAN = DAY_ONE | {"cluster.cni": "flannel", "dns": GONE, "releases": GONE, "pools.workers": GONE}
RUNNER, OTHER = IPv4Address("192.0.2.77"), IPv4Address("192.0.2.78")
ADMIT = TALOS_STACK, "admit", "-s", "test"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    sections = hetzner(LEAN | {"pools.control.nodes": ["cp1"]})
    with DrivenLab(tmp_path_factory.mktemp("runners"), sections) as lab:
        lab.fleet.admin_address = RUNNER
        done = lab.run(*ADMIT, "--", "pulumi", "up", "--yes", "--non-interactive")
        assert done.returncode == 0, done.stdout + done.stderr
        yield lab


@pytest.fixture(autouse=True)
def closed_afterwards(lab):
    yield
    assert (admitted(lab), len(lab.site.cloud.of("firewall"))) == ([], 1)


def admitted(lab):
    cloud = lab.site.cloud
    (server,) = cloud.of("server").values()
    return [source for source in (RUNNER, OTHER) if cloud.admits(server, source, 50000)]


def waiting(lab, source):
    """A run whose command ends when its input does."""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    run = lab.start(*ADMIT, f"--address={source}", "--", "cat", **pipes)
    while "is admitted" not in (line := run.stderr.readline()):
        assert line, "it ended early"
    return run


def test_a_preview_from_outside_says_so_at_the_top(lab):
    before = lab.project.file.read_text()
    lab.edit({"pools.control.labels": {"rack": "a"}})
    title, _, mark, warning, *rest = lab.tool("summary", "-s", "test").stdout.splitlines()
    lab.project.file.write_text(before)
    assert (title[:9], mark) == ("### Stack", "> [!WARNING]")
    assert warning.startswith("> **This preview could not ask the nodes.** `` Most likely this")
    assert "outside cluster.adminCidrs (198.51.100.0/24)" in warning
    assert "or under `talos-stack admit`" in warning
    assert "wait until" not in "".join(rest)


def test_two_runners_are_admitted_at_once_and_cause_no_drift(lab):
    state, other = lab.pulumi("stack", "export"), waiting(lab, OTHER)
    done = lab.run(*ADMIT, "--", TALOS_STACK, "summary", "-s", "test", "--drift")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "### Stack `test`: no changes")
    assert (admitted(lab), lab.pulumi("stack", "export")) == ([OTHER], state)

    done = lab.run(*ADMIT, "--", "pulumi", "up", "--refresh", "--yes", "--expect-no-changes")
    assert (done.returncode, admitted(lab)) == (0, [OTHER]), done.stdout
    other.communicate()
    assert other.returncode == 0
    done = lab.run(*ADMIT, "--", TALOS_STACK, "summary", "-s", "test", "--drift")
    assert done.returncode == 0, done.stdout


def test_the_commands_status_is_passed_on_and_a_signal_closes_the_firewall(lab):
    assert lab.run(*ADMIT, "--", "sh", "-c", "exit 7").returncode == 7
    assert "Cannot run nonesuch: No such file" in lab.run(*ADMIT, "--", "nonesuch").stderr
    for address in ("0.0.0.0/0", "2001:db8::1", "runner"):
        refused = lab.run(*ADMIT, f"--address={address}", "--", "true")
        assert f"--address = '{address}': is not an IPv4 address" in refused.stderr
    run = waiting(lab, RUNNER)
    until(lambda: psutil.Process(run.pid).children())
    run.terminate()
    assert run.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize("where", ["here", "on another machine"])
def test_what_a_killed_run_left_is_named_and_then_removed(lab, where):
    run = waiting(lab, RUNNER)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    left = "A killed `admit` has left the firewall test-admit-"
    if where != "here":
        (mark,) = lab.workspace.root.rglob("admissions/*")
        mark.unlink()
        assert left not in lab.told("status")[1]
        (*_, firewall) = lab.site.cloud.of("firewall").values()
        firewall["labels"]["talos-stack-until"] = str(int(time.time()) - 1)
    code, status = lab.told("status")
    assert (code, left in status, f"for {RUNNER}/32" in status) == (1, True, True)
    if where == "here":
        assert "which a killed run has left" in lab.run(*ADMIT, "--", "true").stderr
    else:
        lab.up()


def test_a_firewall_that_was_taken_off_a_server_is_drift_and_is_put_back(lab):
    (server,) = lab.site.cloud.of("server").values()
    server["firewallIds"] = []
    code, summary = lab.told("summary", "--drift")
    assert (code, "Update `HetznerFirewallCover`" in summary) == (1, True), summary
    done = lab.run(*ADMIT, "--", "pulumi", "up", "--refresh", "--yes")
    assert done.returncode == 0, done.stdout


def test_the_summary_goes_on_with_no_prices(lab):
    lab.site.cloud.has_prices = False
    code, summary = lab.told("summary")
    lab.site.cloud.has_prices = True
    assert (code, "**Cost:** `unknown, since Hetzner answered 503" in summary) == (0, True)


def test_the_workflows_script_previews_deploys_and_checks_drift(lab, tmp_path):
    workflow = yaml.safe_load((ROOT / ".github/workflows/cluster.yml").read_text())
    (step,) = (each for each in workflow["jobs"]["pulumi"]["steps"] if each.get("id") == "pulumi")
    # `tools` has a test of its own. Here it finds all that it would download.
    cache = tmp_path / "talos-stack"
    (own := cache / "talos" / lab.setting("cluster.talosVersion")).mkdir(parents=True)
    (own / "talosctl").symlink_to(lab.workspace.folder("bin") / "talosctl")
    (cache / tools.install().parent.name).symlink_to(tools.install().parent)
    job = {
        "STACK": "test",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "step"),
        "XDG_CACHE_HOME": str(tmp_path),
    }

    def run(task):
        environment = dict.fromkeys(step["env"], "") | lab.environment | job | {"TASK": task}
        return lab.run("bash", "-eo", "pipefail", "-c", step["run"], env=environment).returncode

    lab.edit({"pools.control.labels": {"rack": "b"}})
    assert run("preview") == 0
    comment = (lab.project.folder / "summary.md").read_text()
    assert re.search(r"cp1: change machine.nodeLabels.rack", comment) and "WARNING" not in comment
    assert [run(task) for task in ("drift", "up", "drift")] == [1, 0, 0]
