"""A `HelmRelease` in a user's own program is guarded as a release of the stack file is."""

import pytest

from support.labs import DrivenLab
from support.own_things import VOLUME, bare, chart, claim, exists, unless, write
from support.stacks import lean

pytestmark = pytest.mark.long

CLAIM = claim("data", "db")
PROGRAM = """
from talos_stack import Chart, Cluster, HelmRelease, ReleaseSettings, load_stack

cluster = Cluster("main", load_stack())
cluster.export()

def release(name="db", namespace="db", **more):
    settings = ReleaseSettings(Chart("./db", "0.1.0"), namespace, **more)
    HelmRelease(name, settings, cluster.platform.on_top())

"""


def test_its_claim_goes_only_with_destroy_data(tmp_path):
    def declare(line):
        write(lab.project.folder, {"__main__.py": PROGRAM + line})

    write(tmp_path, chart("db", unless("inMemory", bare(CLAIM, spec=VOLUME))))
    with DrivenLab(tmp_path, lean(None, 1, 0)) as lab:
        declare("release()")
        lab.up()
        for edit, *flags in (
            ("", "--skip-preview"),
            ("release(namespace='other')", "--skip-preview"),
            ("release('other')",),
        ):
            declare(edit)
            said = lab.fails("up", *flags)
            assert "HelmRelease db: the run would uninstall the release db/db, and so" in said
            assert "destroy PersistentVolumeClaim db/data." in said
        declare("release(values={'inMemory': True})")
        assert "no longer renders PersistentVolumeClaim db/data" in lab.fails("preview")
        assert exists(lab, CLAIM)

        # A release that is declared late has not gone.
        declare("cluster.talos.endpoint.apply(lambda _: release(destroy_data=True))")
        lab.up()
        declare("")
        assert "This DESTROYS PersistentVolumeClaim db/data." in lab.up()
        assert not exists(lab, CLAIM)
