"""Edits of add-ons: steps between versions, an install that failed, and what Flux has taken."""

import pytest

from support.labs import DrivenLab
from support.stacks import GONE, UPSTREAM_IF_THERE, single_node
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long

LONGHORN = {
    "addons.longhorn": {"version": "1.10.1", "replicas": 1},
    "pools.control.disks.longhorn": "/dev/sdb",
}
NO_LONGHORN = dict.fromkeys(LONGHORN, GONE)
FLUX = {"repository": "https://git.example.com/fleet", "takesOver": ["longhorn"]}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The tests share it, and run in this order."""
    sections = single_node({"addons": {"certManager": {}}})
    with DrivenLab(tmp_path_factory.mktemp("lab"), sections, upstream=UPSTREAM_IF_THERE) as lab:
        lab.give("cp1", disks=["/dev/nvme0n1", "/dev/sdb"])
        lab.up()
        yield lab


def test_an_install_of_longhorn_that_never_happened_is_taken_back(lab):
    lab.steps.fail(Fault("release", "longhorn", times=1))
    lab.edit(LONGHORN)
    assert "kubernetes:helm.sh/v3:Release (longhorn): error" in lab.fails("up")
    lab.up(NO_LONGHORN)
    lab.succeeds("preview", "--expect-no-changes")


def test_longhorn_goes_one_minor_version_at_a_time_and_never_back(lab):
    lab.up(LONGHORN)
    by_default = lab.refused({"addons.longhorn.version": GONE})
    assert "skips a minor version from 1.10.1, which Longhorn does not support" in by_default
    assert "Fix: set its `version` to the newest 1.11, run `pulumi up`" in by_default
    assert "is a downgrade from 1.10.1" in lab.refused({"addons.longhorn.version": "1.10.0"})
    lab.up({"addons.longhorn.version": "1.11.2"})
    assert lab.happened("release") == ["release longhorn"]


def test_an_add_on_that_runs_under_flux_keeps_what_it_needs_of_the_nodes(lab):
    lab.up({"addons.flux": FLUX})
    said = lab.refused(NO_LONGHORN | {"addons.flux.takesOver": []}, "up")
    assert "addons.longhorn still runs, under Flux, and would lose its part of the nodes'" in said
    assert "the level privileged of the namespace longhorn-system" in said
    assert lab.touched() == []
