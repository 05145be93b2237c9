"""A cluster is rendered, the result is imported and rendered, and the two are equal."""

import shutil
from random import Random

import pytest

from support import stacks
from support.labs import cli
from support.random_patches import random_nodes
from support.round_trips import gen_config, hostname, passes, round_trip
from support.stacks import SHARED, homelab, long_but
from talos_stack.settings import stack_file

CASES = SHARED / "cases"
CLUSTERS = sorted([*CASES.rglob("Pulumi.*.yaml"), *CASES.rglob("talconfig.yaml")])
OWN = {
    "homelab": homelab(),
    "dual-stack": stacks.dual_stack(),
    "documents": homelab({"cluster.talosVersion": "v1.14.2", "cluster.talosContract": "v1.14"}),
    "hosted": stacks.hetzner(),
}


def address_of(node, nodes):
    given = getattr(node.entry, "address", None)
    return given.v4 if given else f"203.0.113.{nodes.index(node) + 1}"


def assert_comes_back_equal(project, stack, tmp_path):
    passes("render", "-s", stack, "--to", tmp_path / "first", cwd=project)
    nodes = stack_file.read_file(project / f"Pulumi.{stack}.yaml").settings.nodes
    addresses = [f"--address={node.hostname}={address_of(node, nodes)}" for node in nodes]
    said, found = round_trip(tmp_path / "first/nodes", tmp_path / "moved", *addresses)
    assert found == {}
    assert f"Each of its {len(nodes)} configurations equals the original." in said


@pytest.mark.parametrize("name", long_but(OWN, "documents"))
def test_a_stack_of_our_own(name, tmp_path):
    assert_comes_back_equal(stacks.project(tmp_path / "own", OWN[name]), "test", tmp_path)


@pytest.mark.skipif(not CLUSTERS, reason=f"needs the clusters in {CASES}")
@pytest.mark.parametrize(
    "case",
    long_but([str(file.relative_to(CASES)) for file in CLUSTERS] or [""], "07/talconfig.yaml"),
)
def test_other_peoples_clusters(case, tmp_path, monkeypatch):
    file, project = CASES / case, tmp_path / "own"
    shutil.copytree(file.parent, project, copy_function=shutil.copyfile)
    monkeypatch.chdir(project)
    stack = "own" if file.name == "talconfig.yaml" else file.stem.removeprefix("Pulumi.")
    if file.name == "talconfig.yaml":
        cli("import", file.name, "-s", stack, cwd=project)
    if (tuning := project / "patches/tuning.yaml").exists():  # Talos refuses a colon in a label.
        tuning.write_text(tuning.read_text().replace("window: 12:30", "window: noon"))
    if (checked := cli("check", "-s", stack, cwd=project)).returncode:
        assert "error:" in checked.stdout
        pytest.skip("this case shows a refusal, so it has no configurations")
    assert_comes_back_equal(project, stack, tmp_path)


PATCHES = """
machine:
  network:
    interfaces:
      - interface: eth0
        addresses: [ADDRESS/24]
        routes: [{network: 0.0.0.0/0, gateway: 192.0.2.1}]
  kubelet: {extraArgs: {rotate-server-certificates: "true"}}
  sysctls: {vm.max_map_count: "262144"}
  nodeLabels: {example.com/firmware: "1.10"}
  files: [{path: /var/motd, op: create, permissions: 0o644, content: "One line.\\nAnother.\\n"}]
  features: {kubePrism: {port: 7446}}
cluster:
  network: {cni: {name: none}}
  proxy: {disabled: true}
"""


def test_plain_gen_config_with_patches(tmp_path):
    for name, host in {"cp1": 11, "cp2": 12, "cp3": 13, "w1": 21}.items():
        role = "controlplane" if name.startswith("cp") else "worker"
        patches = [hostname(name), PATCHES.replace("ADDRESS", f"192.0.2.{host}")]
        gen_config(tmp_path / "theirs", name, patches=patches, role=role)
    said, found = round_trip(tmp_path / "theirs", tmp_path / "moved")
    assert found == {}
    assert "Each of its 4 configurations equals the original." in said
    written = "".join(file.read_text() for file in (tmp_path / "moved").glob("[Pp]*/**/*.yaml"))
    written += (tmp_path / "moved/Pulumi.moved.yaml").read_text()
    assert written.count("vm.max_map_count") == written.count("gateway: 192.0.2.1") == 1


@pytest.mark.parametrize("seed", long_but([f"seed-{number}" for number in range(16)], "-0"))
def test_random_patches_on_random_nodes(seed, tmp_path):
    random = Random(seed)
    contract = f"--talos-version={random.choice(['v1.10', 'v1.11', 'v1.12'])}"
    nodes = list(random_nodes(random, takes_documents=contract.endswith("12")))
    for name, role, _, patches in nodes:
        gen_config(tmp_path / "theirs", name, contract, patches=patches, role=role)
    addresses = [f"--address={name}={address}" for name, _, address, _ in nodes]
    said, found = round_trip(tmp_path / "theirs", tmp_path / "moved", *addresses)
    assert found == {}
    assert f"Each of its {len(nodes)} configurations equals the original." in said
