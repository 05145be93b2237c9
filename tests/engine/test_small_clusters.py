"""What needs a cluster of its own: a first `up` that goes wrong, and other versions of Talos."""

import pytest

from support.labs import DrivenLab, until
from support.stacks import lean
from talos_stack.rehearsal.talos.machine import Stage
from talos_stack.rehearsal.workspace import write_script

pytestmark = pytest.mark.long

ENV = {"machine": {"env": {"A": "1"}}}


def test_a_first_up_is_held_to_the_machines_and_a_corrected_file_converges(tmp_path):
    with DrivenLab(tmp_path, lean(control_planes=2)) as lab:
        lab.give("w2", cards=["eth0", "eth1"])
        wrong = {"pools.control.nodes.0.interface": {"name": "eth7"}}
        output = lab.refused(wrong | {"pools.workers.disks.install": "/dev/vda"}, "up")
        assert "cp1 at 192.0.2.11 has no card with the name eth7. It has: enp1s0 (02:" in output
        assert "w1 at 192.0.2.121 has no disk with the path /dev/vda for disks.install." in output
        assert "It has: /dev/sda (480 GB)" in output
        assert "w2 at 192.0.2.22 has 2 network cards: eth0 (02:00:00:00:00:00, lab), eth1" in output
        assert (lab.touched(), lab.resources()) == ([], [])

        # No machine can say that a flag is wrong, so this one fails after the bootstrap.
        bad = {"cluster": {"apiServer": {"extraArgs": {"made-up": "1"}}}}
        mended = {"pools.workers.nodes.1.interface": {"name": "eth0"}}
        assert "for the Kubernetes API" in lab.stopped(mended | {"pools.control.patches": [bad]})
        lab.up({"pools.control.patches": []})
        lab.assert_is_healthy()

        why = "with two control planes, since etcd stops when one reboots. Fix: add a third."
        output = lab.refused({"pools.control.patches": [ENV]}, "up")
        assert f"machine.env.A (added) needs a reboot, which cannot be done {why}" in output
        output = lab.refused({"cluster.talosVersion": "v1.12.6"}, "up")
        assert f"Talos cannot be upgraded {why}" in output
        assert lab.told("reboot") == (1, f"None can reboot {why}")
        assert lab.touched() == []


def test_a_machine_that_was_off_is_checked_before_it_is_configured(tmp_path):
    with DrivenLab(tmp_path, lean(control_planes=1, workers=0)) as lab:
        machine = lab.fleet.labelled("cp1")
        lab.fleet.switch_off(machine)
        lab.give("cp1", disks=["/dev/vda"])
        switch_on = lambda event: event.step == "schematic" and lab.fleet.reboot(machine)  # noqa: E731
        lab.steps.watchers.append(switch_on)
        output = lab.stopped({"cluster.extensions": ["mdadm"]})
        assert "cp1: no answer yet, so cards and disks could not be checked." in output
        assert "has no disk with the path /dev/nvme0n1" in output
        assert lab.happened("configure") == []
        lab.steps.watchers.remove(switch_on)
        until(lambda: machine.stage is Stage.MAINTENANCE)
        lab.up({"pools.control.disks.install": "/dev/vda"})
        lab.assert_is_healthy()

        # With nowhere to drain to, nothing but its version shows what broke the only node.
        lab.tool("lab", "unfit", "cp1", "v1.12.6")
        assert "for cp1 to come back" in lab.stopped({"cluster.talosVersion": "v1.12.6"})
        assert "first since it is not healthy" in lab.up({"cluster.talosVersion": "v1.12.5"})
        assert lab.happened("upgrade") == ["upgrade cp1"]
        assert lab.problems() == []


def test_on_talos_1_14_we_reboot_for_what_needs_it_and_nothing_is_pruned(tmp_path):
    versions = {"cluster.talosVersion": "v1.14.0", "cluster.kubernetesVersion": "v1.34.3"}
    with DrivenLab(tmp_path, lean(versions, control_planes=1, workers=1)) as lab:
        lab.up(None, "--skip-preview")
        file = {"path": "/var/etc/a", "op": "create", "content": "a", "permissions": 420}
        manifests = [{"name": "a", "contents": "apiVersion: v1\nkind: Namespace\n"}]
        edit = {
            "pools.workers.patches": [{"machine": {"files": [file]}}],
            "pools.control.patches": [{"cluster": {"inlineManifests": manifests}}],
        }
        output = lab.up(edit)
        assert "w1: change machine.files (added), with a reboot." in output
        assert "changes existing ones only at the next Kubernetes upgrade" in output
        assert lab.happened("down") == ["down w1"]
        assert lab.fleet.labelled("w1").in_effect("machine.files")[0]["path"] == file["path"]

        upgrade = {"cluster.kubernetesVersion": "v1.35.0"}
        if lab.workspace.talosctl_series < (1, 14):
            assert "is older than the nodes' Talos v1.14.0" in lab.refused(upgrade, "up")
            pass_as_1_14(lab)
        lab.up(upgrade)
        assert lab.happened("upgrade-k8s", "unsafe") == ["upgrade-k8s cp1", "upgrade-k8s w1"]
        assert lab.problems() == []


def pass_as_1_14(lab):
    """`upgrade-k8s` is a stand-in anyway, and so only the client's version is lacking."""
    program = lab.workspace.root / "bin" / "talosctl"
    claim = 'case " $* " in *" --client "*) echo "Talos v1.14.0"; exit;; esac'
    write_script(program, f"{claim}\n{program.read_text()}")
    lab.workspace.talosctl_series = 1, 14
