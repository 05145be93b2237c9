"""Upgrades of three control planes and two workers. Each test leaves them healthy."""

import pytest

from support.labs import DrivenLab
from support.stacks import lean
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.steps import Fault
from talos_stack.settings.values import Version

pytestmark = pytest.mark.long

CEPH = {"addons.ceph": {}, "pools.control.disks.ceph": "/dev/sdb"}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    sections = lean(CEPH | {"pools.workers.maxUnavailable": 2})
    with DrivenLab(tmp_path_factory.mktemp("upgrades"), sections) as lab:
        lab.up(None, "--skip-preview")
        yield lab


def after(lab, key, minors=0):
    """The next patch release of what the stack file has, or that many minor versions on."""
    now = Version.parse(lab.setting(key))
    return f"v1.{now.minor + minors}.0" if minors else f"v1.{now.minor}.{now.patch + 1}"


def test_what_cannot_change_is_refused_before_any_node_is_touched(lab):
    kubernetes = lab.setting("cluster.kubernetesVersion")
    edit = {
        "cluster.podCidr": "10.233.0.0/16",
        "cluster.talosVersion": "v1.14.0",
        "cluster.kubernetesVersion": after(lab, "cluster.kubernetesVersion", 2),
        "pools.control.disks.install": "/dev/sdz",
    }
    output = lab.refused(edit, "up")
    assert "cluster.podCidr = 10.233.0.0/16: cannot change while the cluster runs" in output
    assert f"skips a minor version from {kubernetes}. Fix: upgrade to 1.3" in output
    assert "cluster.talosVersion = v1.14.0: skips a minor version" in output
    assert "disks.install = /dev/sdz: cannot change while cp1 runs" in output
    assert lab.touched() == []


def test_an_upgrade_waits_for_the_storage_stops_at_a_lost_node_and_goes_on_from_there(lab):
    old, new = lab.setting("cluster.talosVersion"), after(lab, "cluster.talosVersion")
    kubernetes = after(lab, "cluster.kubernetesVersion")
    assert lab.tool("lab", "degrade").returncode == 0
    output = lab.stopped({"cluster.talosVersion": new, "cluster.kubernetesVersion": kubernetes})
    assert f"cp1: upgrade Talos from {old} to {new}, with a drain and a reboot." in output
    assert "for a healthy cluster before cp1: Ceph is HEALTH_WARN" in output
    assert sorted(lab.touched()) == [f"pull {name}" for name in ("cp1", "cp2", "cp3", "w1", "w2")]
    lab.tool("lab", "heal")

    pod = {"nodeName": "cp1", "containers": [{"name": "app", "image": "app"}]}
    lab.cluster.api.apply(manifest(Ref("v1", "Pod", "app", "default"), spec=pod), "user")
    lab.tool("lab", "fail", "reboot", "cp2")
    assert "for cp2 to come back" in lab.stopped(None, "--skip-preview")
    assert lab.happened("forfeit", "evicted", "upgrade", "upgrade-k8s") == [
        *("forfeit cp1", "evicted cp1", "upgrade cp1"),
        *("forfeit cp2", "upgrade cp2"),
    ]

    lab.steps.heal()
    code, status = lab.told("status")
    assert code == 1, status
    assert f"cp3: upgrade Talos from {old} to {new}" in status
    assert "cp1: upgrade Talos" not in status

    lab.steps.slow("reboot", 1.5)
    lab.up()
    lab.steps.slow("reboot", 0)
    steps = lab.happened("upgrade", "reboot", "upgrade-k8s", "configure")
    assert steps[:2] == ["upgrade cp3", "reboot cp3"]
    assert sorted(steps[2:4]) == ["upgrade w1", "upgrade w2"]
    kinds = [step.split()[0] for step in steps[4:]]
    assert kinds == [*["reboot"] * 2, *["upgrade-k8s"] * 5, *["configure"] * 5]
    lab.assert_is_healthy()


def test_a_kubernetes_upgrade_that_has_begun_can_only_be_finished(lab):
    old, new = lab.setting("cluster.kubernetesVersion"), after(lab, "cluster.kubernetesVersion", 1)
    lab.steps.fail(Fault("upgrade-k8s", "w1", times=1))
    assert "told to fail here" in lab.stopped({"cluster.kubernetesVersion": new}, "--skip-preview")
    output = lab.refused({"cluster.kubernetesVersion": old}, "up")
    assert f"parts of the cluster already run {new}, and cannot go back" in output
    assert lab.touched() == []
    lab.up()
    lab.assert_is_healthy()


def test_a_wrong_image_reboots_nothing_and_a_right_one_only_the_nodes_that_get_it(lab):
    version = lab.setting("cluster.talosVersion")
    lab.fleet.missing_images.add(f"registry.example.com/typo:{version}")
    wrong = {"pools.workers.nodes.1.image": {"installer": "registry.example.com/typo"}}
    right = {"pools.control.nodes.0.image": {"extensions": ["mdadm"]}}
    output = lab.stopped(wrong | right)
    assert "w2: " in output
    assert f'"registry.example.com/typo:{version}": not found' in output
    assert lab.touched() == ["pull cp1"]

    # Only Talos itself can then tell that cp1 differs and that the others do not.
    for machine in lab.fleet.machines:
        machine.annotates_schematic = False
    lab.cluster.kubelets.report()
    assert "extensions.talos.dev/schematic" not in str(lab.node("cp1"))
    lab.up({"pools.workers.nodes.1.image": {}})
    assert lab.happened("upgrade", "down") == ["down cp1", "upgrade cp1"]
    lab.assert_is_healthy()


def test_a_half_done_upgrade_is_taken_back_only_as_a_downgrade(lab):
    old = lab.setting("cluster.talosVersion")
    lab.tool("lab", "unfit", "cp1", "v1.13.9")
    output = lab.stopped({"cluster.talosVersion": "v1.13.9"}, "--skip-preview")
    assert "for cp1 to come back: its kubelet has not reported since" in output
    assert lab.happened("upgrade") == ["upgrade cp1"]

    output = lab.refused({"cluster.talosVersion": old}, "up")
    assert "is a downgrade by a minor version from v1.13.9, which cp1 run" in output
    assert "set cluster.allowDowngrade" in output
    assert lab.touched() == []

    output = lab.up({"cluster.talosVersion": old, "cluster.allowDowngrade": True})
    assert f"cp1: downgrade Talos from v1.13.9 to {old}" in output
    assert lab.happened("upgrade") == ["upgrade cp1"]
    lab.assert_is_healthy()
