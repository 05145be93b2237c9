"""Machines that the program makes, on the real engine: with a stack file, and with none."""

import json
import re
from unittest.mock import patch

import pytest
import yaml

from support.disasters import SNAPSHOT, assert_is_back, back_up, lose, restore
from support.labs import DrivenLab
from support.proxmox import EXAMPLE, HARMING, REPLACING, RESTARTING, Proxmox
from support.stacks import GONE, program_site
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long

# Pulumi 3.125 may trip over either flag by itself, before the program can refuse.
STOPPED = re.compile("removal of w2 has not finished|registered twice|registration isn't pending")


def urn_of(lab, kind, name):
    return next(
        found["urn"] for found in lab.resources() if found["urn"].endswith(f"{kind}::{name}")
    )


def test_a_node_leaves_before_its_machine_and_a_refusal_comes_before_both(tmp_path):
    with DrivenLab(tmp_path, program_site(None, 1, 2)) as lab:
        lab.up(None, "--skip-preview")
        assert lab.problems() == []
        w1, w2 = (urn_of(lab, "Machine", name) for name in ("w1", "w2"))

        edit = {"cluster.podCidr": "10.200.0.0/16"}
        said = lab.refused(edit, "up", "--skip-preview", f"--replace={w1}")
        assert "cluster.podCidr = 10.200.0.0/16: cannot change while the cluster runs" in said
        assert lab.touched() == []

        lab.edit({"pools.workers.nodes.1": GONE})
        assert STOPPED.search(lab.fails("up", "--skip-preview", f"--target={w2}"))
        lab.steps.fail(Fault("reset", "w2"))
        assert STOPPED.search(lab.fails("up", "--skip-preview", "--continue-on-error"))
        assert lab.steps.events("release-machine") == []
        lab.steps.heal()

        # The machine that replaces w1 gets another address.
        lab.up(None, "--skip-preview", f"--replace={w1}")
        order = lab.happened("reset", "release-machine")
        assert sorted(order[:2]) == ["reset w1", "reset w2"]
        assert sorted(order[2:]) == ["release-machine w1", "release-machine w2"]
        assert lab.node("w2") is None
        lab.assert_is_healthy()

        lab.destroy()
        assert (lab.happened("reset"), lab.site.leftovers()) == ([], [])


@pytest.fixture(scope="module")
def proxmox(tmp_path_factory):
    """The example with one control plane. Only the lab has a description of its network."""
    folder = tmp_path_factory.mktemp("proxmox")
    same = {"cluster": {"talosVersion": "v1.13.9", "kubernetesVersion": "v1.35.4"}}
    with (
        patch("talos_stack.rehearsal.lab.stand_in_for", lambda _: Proxmox),
        DrivenLab(folder / "source", program_site(same, 1, 2)) as lab,
    ):
        file, lab.project.file = lab.project.file, folder / "Pulumi.test.yaml"
        lab.project.file.write_text(file.read_text())
        kept = yaml.safe_load(file.read_text()) | {"config": {"example:allowLocalState": True}}
        file.write_text(yaml.safe_dump(kept))
        (lab.project.folder / "__main__.py").write_text(EXAMPLE.read_text())
        rewrite(lab, ', "cp2": 12, "cp3": 13', "")
        lab.up(None, "--skip-preview")
        yield lab


def rewrite(lab, old, new):
    program = lab.project.folder / "__main__.py"
    assert old in program.read_text()
    program.write_text(program.read_text().replace(old, new))


def test_the_commands_need_no_stack_file(proxmox):
    code, said = proxmox.told("status")
    assert (code, "w2 worker 192.0.2.22" in said) == (0, True), said
    code, said = proxmox.told("verify", "--cluster", "proxmox")
    assert (code, "3 nodes ready." in said) == (0, True), said
    assert proxmox.told("reboot", "w1")[0] == 0
    assert proxmox.happened("reboot") == ["reboot w1"]
    code, said = proxmox.told("backup", "--cluster", "other")
    assert (code, "--cluster other: is not a cluster of the stack test" in said) == (1, True)
    assert "talosVersion" not in json.dumps(
        [found for found in proxmox.resources() if "DataGuard" in found["urn"]]
    )


def test_no_edit_of_a_vm_replaces_or_restarts_it(proxmox):
    program = proxmox.project.folder / "__main__.py"
    before = program.read_text()
    edits = [*HARMING.values(), *REPLACING.values(), *RESTARTING.values()]
    merged = {key: value for edit in edits for key, value in edit.items()}
    wrapper = f"lambda name, /, **given: proxmox.VmLegacy(name, **given | {merged!r})"
    rewrite(proxmox, "vm = proxmox.VmLegacy(", f"vm = ({wrapper})(")
    assert "3 updated" in proxmox.up(None, "--skip-preview")
    assert proxmox.touched() == []
    program.write_text(before)


def test_a_new_machine_at_the_address_of_one_that_still_runs_is_refused(proxmox):
    """As when a provider makes the replacement first. Only a failure stops the deletion."""
    rewrite(proxmox, 'concat(vm.id, "/"', 'concat(vm.id, "/new/" if name == "w1" else "/"')
    said = proxmox.fails("up")
    assert "w1 has a new machine, and its old one still answers at 192.0.2.21." in said
    assert proxmox.touched() == []
    rewrite(proxmox, '"/new/" if name == "w1" else "/"', '"/"')


def test_a_vm_is_replaced_at_its_address_and_another_is_removed(proxmox):
    old = proxmox.fleet.labelled("w1")
    rewrite(proxmox, ', "w2": 22', "")
    proxmox.up({"pools.workers.nodes.1": GONE}, "--skip-preview")
    assert proxmox.happened("reset", "release-machine") == ["reset w2", "release-machine w2"]
    lose(proxmox, "w1")
    proxmox.up(None, "--skip-preview", "--refresh")
    new = proxmox.fleet.labelled("w1")
    assert (new is old, new.addresses[0]) == (False, "192.0.2.21")
    assert proxmox.happened("configure") == ["configure w1"]
    assert proxmox.told("status")[0] == 0


def test_a_restore_that_failed_makes_the_lost_vms_at_its_second_try(proxmox):
    back_up(proxmox)
    lose(proxmox)
    proxmox.site.files.clear()
    proxmox.steps.fail(Fault("machine"))
    code, said = proxmox.told("restore", "--yes", SNAPSHOT)
    assert (code, "Make the VmLegacy cp1" in said) == (1, True), said
    assert "run `talos-stack restore -s test --cluster proxmox` again" in said
    assert [found for found in proxmox.resources() if "VmLegacy" in found["urn"]] == []
    proxmox.steps.heal()
    restore(proxmox)
    assert_is_back(proxmox)
