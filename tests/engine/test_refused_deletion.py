"""A release with a claim leaves the stack file. Every command refuses that without consent."""

from support.labs import DrivenLab
from support.own_things import VOLUME, bare, chart, claim, exists, write
from support.stacks import GONE, lean

CLAIM = claim("data", "db")
REFUSAL = (
    "releases.db: the run would uninstall the release db/db, and so destroy "
    "PersistentVolumeClaim db/data. Fix: take the edit back. If you mean it, put it back, give it "
    "`destroyData: true`, run `pulumi up`, and then remove it."
)


def test_a_release_takes_its_claim_along_only_with_destroy_data(tmp_path):
    write(tmp_path, chart("db", bare(CLAIM, spec=VOLUME)))
    with DrivenLab(tmp_path, lean({"releases.db.chart": "./db"}, 1, 0)) as lab:
        lab.up(None, "--skip-preview")
        lab.edit({"releases": GONE})
        assert REFUSAL in lab.fails("preview")
        assert REFUSAL in lab.fails("up", "--skip-preview")
        code, said = lab.told("status")
        assert (code, f"`up` would refuse: {REFUSAL}" in said) == (1, True)
        assert exists(lab, CLAIM)

        lab.up({"releases.db": {"chart": "./db", "destroyData": True}}, "--skip-preview")
        lab.edit({"releases": GONE})
        summary = lab.told("summary")[1]
        assert (
            "uninstall the release db/db. This DESTROYS PersistentVolumeClaim db/data." in summary
        )
        lab.up(None, "--skip-preview")
        assert not exists(lab, CLAIM)
