"""Other people's clusters, from a folder beside the checkout: each comes up in the lab."""

import shutil

import pytest
import yaml

from support.labs import cli
from support.stacks import ROOT, SHARED

CASES = SHARED / "cases"
pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason=f"needs the clusters in {CASES}")


def copy_of(case, folder):
    shutil.copytree(CASES / case, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for name in ("Pulumi.yaml", "__main__.py"):
        shutil.copy(ROOT / name, folder)
    return folder


def passes(*command, cwd):
    done = cli(*command, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("case", sorted(folder.name for folder in CASES.glob("talconfigs/*")))
@pytest.mark.long
def test_a_talhelper_cluster_imports_and_comes_up(case, tmp_path):
    passes("import", CASES / "talconfigs" / case / "talconfig.yaml", "-s", "home", cwd=tmp_path)
    assert "Passed in" in passes("rehearse", "-s", "home", "--offline", cwd=tmp_path)


@pytest.mark.parametrize("case", ["single", "platform"])
@pytest.mark.long
def test_a_stack_comes_up_as_it_is_written(case, tmp_path):
    folder, upstream = copy_of(case, tmp_path), f"--upstream={SHARED / 'upstream'}"
    assert "Passed in" in passes("rehearse", "-s", case, "--offline", upstream, cwd=folder)


@pytest.mark.long
def test_unlike_machines_come_up_in_one_dual_stack_cluster(tmp_path):
    folder = copy_of("mixed", tmp_path)
    tuning = folder / "patches/tuning.yaml"
    # No label's value may hold a colon, so Talos itself refuses this line. An annotation's may.
    window = "    example.com/window: 12:30\n"
    if f"nodeLabels:\n    example.com/firmware: 1.10\n{window}" in (text := tuning.read_text()):
        refused = cli("check", "-s", "mixed", cwd=folder).stdout
        assert "line 7) = machine.nodeLabels.example.com/window: is refused by Talos" in refused
        tuning.write_text(f"{text.replace(window, '')}  nodeAnnotations:\n{window}")

    passes("render", "-s", "mixed", "--to", "out", cwd=folder)
    rendered = (folder / "out/nodes/gpu1.rack2.example.com.yaml").read_text()
    machine = next(yaml.safe_load_all(rendered))["machine"]
    assert {"1.10", "off"} <= set(machine["nodeLabels"].values())
    assert "Passed in" in passes("rehearse", "-s", "mixed", "--offline", cwd=folder)


# What `check` says of each file, or else what a node's configuration then holds.
PATCHES = {
    "delete-label": ("w1", "exclude-from-external-load-balancers", 0),
    "discovery-off": "turns the discovery service off, by which",
    "duplicate-exemption": ("cp1", "- kube-system", 1),
    "firewall-accept": ("w1", "ingress: accept", 1),
    "firewall-rule-name": "takes the place of the rule `apid`",
    "kubeprism-default": ("w1", "port: 7445", 1),
    "legacy-nameservers": ("w1", "192.0.2.2\n", 1),
    "metrics-firewalled": "port 2381, which the firewall keeps closed",
    "octal-in-text": ("w1", "permissions: 0o644", 1),
    "rotate-no-approver": "`kubectl logs` and `exec` fail",
    "secret-clear": "holds a secret in clear text",
    "secret-in-patch": "write ${secret:NAME} in a patch",
    "text-values-changed": ("w1", 'example.com/driver: "1.10"', 1),
    "unknown-extension": "did you mean `amdgpu`?",
    "worker-taints": "use the pool's `taints`",
}


@pytest.mark.parametrize("case", PATCHES)
def test_a_reported_patch_works_or_is_told(case, tmp_path):
    shutil.copyfile(CASES / f"patches/Pulumi.{case}.yaml", tmp_path / f"Pulumi.{case}.yaml")
    if isinstance(PATCHES[case], str):
        assert PATCHES[case] in cli("check", "-s", case, cwd=tmp_path).stdout
    else:
        node, text, count = PATCHES[case]
        passes("render", "-s", case, "--to", "out", cwd=tmp_path)
        assert (tmp_path / f"out/nodes/{node}.yaml").read_text().count(text) == count
