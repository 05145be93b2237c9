"""Backing a lab up, losing its machines, and seeing that a restore has brought all of it back."""

from support.killing import kill_at
from support.labs import TALOS_STACK
from support.waits import until
from talos_stack.common.manifests import Ref, manifest

SNAPSHOT = "now.snap.age"
BEFORE, AFTER = (Ref("v1", "ConfigMap", name, "default") for name in ("before", "after"))


def back_up(lab):
    """Writes one object before the snapshot, and another after it."""
    api = lab.cluster.api
    api.apply(manifest(BEFORE, data={"note": "written before"}), "user")
    api.delete(AFTER)
    (lab.project.folder / SNAPSHOT).unlink(missing_ok=True)
    assert lab.told("backup", "--to", SNAPSHOT)[0] == 0
    api.apply(manifest(AFTER), "user")


def lose(lab, *nodes):
    """With no names, every machine."""
    nodes = nodes or [machine.label for machine in lab.fleet.machines]
    done = lab.tool("lab", "lose", *nodes)
    assert done.returncode == 0, done.stderr
    await_boots(lab)


def await_boots(lab):
    """Until the lab has recorded each boot that the last command began."""
    until(lambda: len(lab.happened("down")) == len(lab.happened("reboot")))


def restore(lab, *arguments):
    code, said = lab.told("restore", "--yes", *(arguments or [SNAPSHOT]))
    assert code == 0, (
        f"{said.split('Diagnostics:')[-1][-2000:]}\n{lab.steps.events('defect', 'refused')}"
    )
    assert [secret for secret in lab.handed_out if secret in said] == []
    return said


def kill_restore_at(lab, step):
    kill_at(lab, (TALOS_STACK, "restore", "--yes", "-s", lab.stack_name, SNAPSHOT), step)


def assert_is_back(lab):
    assert lab.cluster.api.get(BEFORE)["data"] == {"note": "written before"}
    assert lab.cluster.api.get(AFTER) is None
    code, said = lab.told("status")
    assert code == 0, said
    lab.succeeds("preview", "--refresh", "--expect-no-changes")
    assert lab.problems() == []
    assert len(lab.fleet.etcd.up) == len(lab.project.settings().control_planes)
