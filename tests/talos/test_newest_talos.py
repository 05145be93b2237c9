"""Talos 1.14. The tests that need its own `talosctl` are skipped where there is none."""

import subprocess

import pytest
import yaml

from support.configurations import configure, findings
from support.random_patches import document, machine
from support.round_trips import fields, gen_config, hostname, passes, round_trip
from support.stacks import hetzner, homelab, problems, project, single_node
from talos_stack.clients.talos.command import client_version

NEWEST = {"cluster.talosVersion": "v1.14.0"}
DOCUMENTS = NEWEST | {"cluster.talosContract": "v1.14"}
CONTRACTS = pytest.mark.parametrize("contract", [NEWEST, DOCUMENTS], ids=["v1.12", "v1.14"])
# Each patch, with a text that it must bring to the node.
PATCHES = {
    "maxPods: 200": document("KubeletConfig", config={"maxPods": 200}),
    "event-ttl: 3h": document("KubeAPIServerConfig", extraArgs={"event-ttl": "3h"}),
    "example.com/a: b": document("KubeNodeConfig", labels={"example.com/a": "b"}),
    "nodeCIDRMaskSizeIPv4: 25": document("KubeNetworkConfig", nodeCIDRMaskSizeIPv4=25),
    "vm.swappiness": document("SysctlConfig", params={"vm.swappiness": "1"}),
    "resolveMemberNames: true": document("ResolverConfig", hostDNS={"resolveMemberNames": True}),
    "profiling: ": document("KubeSchedulerConfig", extraArgs={"profiling": "false"}),
    "older: field": machine(nodeAnnotations={"older": "field"}),
}
LOCAL_PATH = {"addons.localPath": {}, "pools.control.disks.localPath": "/dev/sdb"}
STACKS = {
    "patched": single_node({"pools.control.patches": list(PATCHES.values())}),
    "homelab": homelab(),
    "hetzner": hetzner(),
    "local volumes": single_node(LOCAL_PATH),
    "flannel": homelab({"cluster.cni": "flannel", "addons": {"metallb": {}}}),
}


@pytest.fixture
def talosctl():
    if client_version().series < (1, 14):
        pytest.skip("needs talosctl 1.14 on PATH")


def documents_of(sections, node="cp1"):
    found = list(yaml.safe_load_all(configure(sections, node).text))
    return {each.get("kind"): each for each in found}


@CONTRACTS
def test_patches_in_either_form_reach_the_node(contract):
    sections = single_node(contract | {"pools.control.patches": list(PATCHES.values())})
    assert [said for said in findings(sections) if "went unchecked" not in said] == []
    text = configure(sections, "cp1").text
    assert [wanted for wanted in PATCHES if wanted not in text] == []


def test_the_contract_decides_the_form_and_needs_its_talos():
    assert "kubelet" in documents_of(single_node(NEWEST))[None]["machine"]
    newer = documents_of(single_node(DOCUMENTS))
    assert "kubelet" not in newer[None]["machine"] and "KubeletConfig" in newer
    (problem,) = problems(single_node({"cluster.talosContract": "v1.14"}))
    assert problem.startswith("error: cluster.talosContract = v1.14: is newer than")


@CONTRACTS
def test_dhcps_search_domains_are_kept_out_even_after_a_patch(contract):
    patch = document("ResolverConfig", nameservers=[{"address": "192.0.2.53"}])
    resolver = documents_of(single_node(contract | {"cluster.patches": [patch]}))["ResolverConfig"]
    assert resolver["searchDomains"] == {"disableDefault": True, "domains": []}
    assert "domains" not in documents_of(single_node())["ResolverConfig"]["searchDomains"]


def test_programs_on_a_local_volume_can_be_run():
    assert documents_of(single_node(LOCAL_PATH | NEWEST))["UserVolumeConfig"]["mount"] == {
        "secure": False
    }
    assert "mount" not in documents_of(single_node(LOCAL_PATH))["UserVolumeConfig"]


def test_a_newer_version_than_is_known_needs_the_users_word():
    later = {"cluster.talosVersion": "v1.15.0", "cluster.kubernetesVersion": "v1.39.0"}
    assert "set cluster.allowUntested" in problems(single_node(later))[0]
    taken = single_node(later | {"cluster.allowUntested": True, "cluster.cni": "none"})
    del taken["addons"], taken["dns"]
    assert documents_of(taken)["ResolverConfig"]["searchDomains"]["domains"] == []


@pytest.mark.usefixtures("talosctl")
@CONTRACTS
@pytest.mark.parametrize("name", STACKS)
def test_talosctl_takes_each_node(name, contract, tmp_path):
    sections = STACKS[name] | {"cluster": STACKS[name]["cluster"] | _cluster_of(contract)}
    passes("render", "-s", "test", "--to", "out", cwd=project(tmp_path, sections))
    for file in (tmp_path / "out/nodes").iterdir():
        command = ["talosctl", "validate", "--mode=metal", "--config", file]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def _cluster_of(changes):
    return {key.removeprefix("cluster."): value for key, value in changes.items()}


@pytest.mark.usefixtures("talosctl")
def test_talosctls_own_documents_move_in_and_come_back_equal(tmp_path):
    flags = "--install-image=ghcr.io/siderolabs/installer:v1.14.0", "--kubernetes-version=1.35.4"
    for name, role in {"cp1": "controlplane", "w1": "worker"}.items():
        patches = [hostname(name), PATCHES["maxPods: 200"], PATCHES["vm.swappiness"]]
        file = gen_config(tmp_path / "theirs", name, *flags, patches=patches, role=role)
        assert "KubeletConfig/.image" in fields(file.read_text())
    addresses = "--address=cp1=192.0.2.11", "--address=w1=192.0.2.21"
    said, found = round_trip(tmp_path / "theirs", tmp_path / "moved", *addresses)
    assert found == {}
    assert "Each of its 2 configurations equals the original." in said
