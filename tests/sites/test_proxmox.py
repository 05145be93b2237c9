"""The Proxmox example under mocks, with the real SDK."""

import runpy
from unittest.mock import patch

import pulumi_proxmoxve
import pytest

from support.graph import Graph
from support.proxmox import EXAMPLE, HARMING, REPLACING, RESTARTING


def run(edit=None):
    real = pulumi_proxmoxve.VmLegacy

    def edited(name, /, **arguments):
        for key, value in (edit or {}).items():
            arguments[key] = arguments.get(key, {}) | value if isinstance(value, dict) else value
        return real(name, **arguments)

    def program():
        # These tests are about the VMs alone.
        with patch("talos_stack.Cluster"), patch("pulumi_proxmoxve.VmLegacy", edited):
            runpy.run_path(str(EXAMPLE))

    with patch.dict("os.environ", PULUMI_BACKEND_URL="s3://state"):
        return Graph(program=program if edit else lambda: runpy.run_path(str(EXAMPLE)) and None)


@pytest.fixture(scope="module")
def graph():
    return run()


def changed_by(edit, graph):
    before, after = graph["VmLegacy cp1"], run(edit)["VmLegacy cp1"]
    keys = before.inputs.keys() | after.inputs.keys()
    changed = {key for key in keys if before.inputs.get(key) != after.inputs.get(key)}
    assert changed, "the edit has to reach the provider"
    return changed, after


def test_it_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 100


def test_each_node_has_a_vm_that_waits_for_one_shared_image(graph):
    (file,) = graph.of_kind("File")
    assert file.inputs["url"].endswith("/v1.13.9/nocloud-amd64.qcow2")
    assert (file.inputs["contentType"], file.inputs["overwrite"]) == ("import", False)
    assert any(label.startswith("Schematic images-") for label in graph.before(file.label))
    roster = graph["Roster proxmox-roster"]
    assert roster.inputs["addresses"]["w2"] == "192.0.2.22"
    for name in ("cp1", "cp2", "cp3", "w1", "w2"):
        assert file.label in graph.before(f"VmLegacy {name}")
        assert f"VmLegacy {name}" in graph.before(roster.label)
        assert roster.inputs["facts"][name]["machineId"].startswith(f"{name}-id/bc:24:11:")


def test_a_deleted_vm_takes_only_its_own_disks_along(graph):
    assert graph["VmLegacy w1"].inputs["deleteUnreferencedDisksOnDestroy"] is False


@pytest.mark.parametrize("edit", REPLACING | HARMING)
def test_an_edit_that_would_replace_or_harm_a_vm_is_ignored(graph, edit):
    changed, vm = changed_by((REPLACING | HARMING)[edit], graph)
    assert changed <= set(vm.request.ignoreChanges)


@pytest.mark.parametrize("edit", RESTARTING)
def test_an_edit_that_would_restart_a_vm_is_left_pending(graph, edit):
    changed, vm = changed_by(RESTARTING[edit], graph)
    assert changed.isdisjoint(vm.request.ignoreChanges)
    assert vm.inputs["rebootAfterUpdate"] is False
