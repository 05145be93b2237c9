"""Edits of a user's releases: none loses data, and a failed one is mended by the next run."""

import os
from pathlib import Path

import pytest

from support.labs import DrivenLab, until
from support.own_things import (
    VOLUME,
    bare,
    chart,
    claim,
    config_map,
    definition,
    exists,
    unless,
    write,
)
from support.stacks import GONE, lean
from talos_stack.clients.kubernetes.applier import Applier
from talos_stack.clients.kubernetes.helm_records import revisions
from talos_stack.common.documents import dig, dump
from talos_stack.common.manifests import Ref, manifest

pytestmark = pytest.mark.long

CLAIM, SETTINGS = claim("data", "db"), config_map("settings", "web")
WIDGET = Ref("example.com/v1", "Widget", "theirs", "default")
GADGET, SHARED = Ref("example.com/v1", "Gadget"), Ref("example.com/v1", "Shared")
CHARTS = ("db", "operator", "gadgets", "web")
WEB = bare(SETTINGS, data={"colour": "{{ .Values.colour }}"})
# Helm applies this after the ConfigMap, and the API refuses a port of 0.
SERVICE = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: %s}]}}"


def gadgets(*properties):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in properties}}
    return {"gadgets/crds/gadgets.yaml": dump(definition(GADGET, schema))}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """With the real plugin, where TALOS_STACK_PLUGINS has it."""
    folder, plugins = tmp_path_factory.mktemp("lab"), os.getenv("TALOS_STACK_PLUGINS")
    write(folder, chart("db", unless("inMemory", bare(CLAIM, spec=VOLUME))))
    write(folder, chart("operator", dump(definition(WIDGET))))
    write(folder, chart("gadgets", bare(SETTINGS)) | gadgets("size"))
    write(folder, chart("web", WEB, SERVICE % "{{ .Values.port }}"))
    releases = {name: {"chart": f"./{name}", "timeout": 30} for name in CHARTS}
    releases["web"]["values"] = {"colour": "red", "port": 80}
    options = {"real_plugins": True, "plugin_folder": Path(plugins)} if plugins else {}
    with DrivenLab(folder, lean({"releases": releases}, 1, 0), **options) as lab:
        lab.cluster.kubelets.chores.append(lambda: bind_claims(lab.cluster))
        lab.up()
        yield lab


def bind_claims(cluster):
    """The real plugin waits for that."""
    for found in cluster.every("v1", "PersistentVolumeClaim"):
        if found["status"]["phase"] == "Pending":
            cluster.control_plane.set_status(Ref.of(found), {"phase": "Bound"})


def as_if_killed(lab, release):
    """Helm writes this status before it applies anything, and another only at the end."""
    last = revisions(lab.cluster.api, release)[-1]
    last.rewrite(lab.cluster.api, "pending-upgrade" if last.number > 1 else "pending-install")


def colour(lab):
    return dig(lab.cluster.api.get(SETTINGS), "data.colour")


@pytest.mark.parametrize(
    "edit",
    [
        {"releases.db": GONE},
        {"releases.db": GONE, "releases.database.chart": "./db"},
        {"releases.db.namespace": "other"},
    ],
    ids=["removed", "renamed", "moved"],
)
def test_a_release_with_a_claim_is_not_uninstalled(lab, edit):
    said = lab.refused(edit, "up", "--skip-preview")
    assert "uninstall the release db/db, and so destroy PersistentVolumeClaim db/data." in said
    assert (lab.touched(), exists(lab, CLAIM)) == ([], True)


def test_an_upgrade_does_not_drop_a_claim(lab):
    refusal = "no longer renders PersistentVolumeClaim db/data, which would destroy"
    assert refusal in lab.refused({"releases.db.values.inMemory": True})
    template = lab.project.folder / "db/templates/all.yaml"
    before = template.read_text()
    template.write_text(bare(CLAIM._replace(name="renamed"), spec=VOLUME))
    said = lab.fails("up", "--skip-preview")
    template.write_text(before)
    assert (refusal in said, exists(lab, CLAIM)) == (True, True)
    lab.up({"releases.db.values.harmless": 1})
    assert lab.happened("release") == ["release db"]


def test_an_operator_does_not_take_the_objects_of_its_crds_along(lab):
    lab.cluster.api.apply(manifest(WIDGET), "someone")
    assert "and so destroy Widget default/theirs." in lab.refused({"releases.operator": GONE})
    lab.cluster.api.delete(WIDGET)
    said = lab.up({"releases.operator": GONE})
    assert "releases.operator: uninstall the release operator/operator. No data goes." in said


def test_a_cluster_that_does_not_answer_loses_no_release_and_is_not_asked_without_a_change(lab):
    lab.fleet.switch_off(machine := lab.fleet.labelled("cp1"))
    refused, unchanged = lab.refused({"releases.web": GONE}), lab.attempt("preview")
    lab.fleet.reboot(machine)
    until(lambda: lab.told("status")[0] == 0)
    assert "what would go with that is unknown, since the cluster could not be asked" in refused
    assert (unchanged.returncode, "could not be asked" in unchanged.stdout) == (0, False)


def test_the_crds_folder_of_a_chart_is_applied_at_an_upgrade(lab):
    theirs = Applier(lab.cluster.api, "another", "another", 30).apply([definition(SHARED)])[0]
    older = dump(definition(SHARED, {"type": "object"}))
    write(lab.project.folder, gadgets("size", "shape") | {"gadgets/crds/shared.yaml": older})
    assert "apply CustomResourceDefinition gadgets.example.com" in lab.up()
    assert lab.cluster.api.get(Ref.of(theirs))["spec"] == theirs["spec"]
    (version,) = lab.cluster.api.get(Ref.of(definition(GADGET)))["spec"]["versions"]
    assert version["schema"]["openAPIV3Schema"]["properties"].keys() == {"size", "shape"}
    lab.succeeds("preview", "--expect-no-changes")


def test_a_failed_upgrade_is_rolled_back_and_the_next_run_goes_on(lab):
    lab.edit({"releases.web.values": {"colour": "green", "port": 0}})
    assert "must be between 1 and 65535" in lab.fails("up")
    assert (colour(lab), revisions(lab.cluster.api, "web/web")[-1].status) == ("red", "deployed")
    lab.up({"releases.web.values.port": 81})
    assert colour(lab) == "green"
    lab.succeeds("preview", "--expect-no-changes")


def test_a_failed_upgrade_with_volumes_is_not_rolled_back_and_a_revert_undoes_it(lab):
    template, added = lab.project.folder / "db/templates/all.yaml", config_map("added", "db")
    before = template.read_text()
    template.write_text("\n---\n".join([before, bare(added), SERVICE % 0]))
    assert "must be between 1 and 65535" in lab.fails("up", "--skip-preview")
    assert exists(lab, added)
    template.write_text(before)
    assert "releases.db: go on from an upgrade that stopped halfway." in lab.up()
    assert (exists(lab, added), exists(lab, CLAIM)) == (False, True)


def test_a_first_install_that_was_killed_is_finished_by_the_next_run(lab):
    where = f"--kubeconfig={lab.cluster.control_plane.kubeconfig_file}", "-n", "db"
    folder = lab.project.folder
    write(folder, chart("cache", bare(claim("cache"), spec=VOLUME)))
    lab.workspace.run("helm", "install", "cache", folder / "cache", *where)
    as_if_killed(lab, "db/cache")
    made = lab.cluster.api.get(claim("cache", "db"))["metadata"]["uid"]

    said = lab.up({"releases.cache": {"chart": "./cache", "namespace": "db"}})
    assert "releases.cache: finish an install that was cut short." in said
    assert [found.status for found in revisions(lab.cluster.api, "db/cache")] == ["deployed"]
    assert lab.cluster.api.get(claim("cache", "db"))["metadata"]["uid"] == made
    assert exists(lab, claim("cache", "db"))


def test_an_upgrade_that_was_killed_and_taken_back_converges(lab):
    before, values = colour(lab), lab.setting("releases.web.values")
    # The run records its attempt. Helm is then left as a kill would leave it.
    lab.edit({"releases.web.values.colour": "blue"})
    lab.succeeds("up", "--skip-preview", "--target=**DataGuard::data")
    where = f"--kubeconfig={lab.cluster.control_plane.kubeconfig_file}", "-n", "web"
    lab.workspace.run(
        "helm", "upgrade", "web", lab.project.folder / "web", "--set=colour=blue,port=82", *where
    )
    as_if_killed(lab, "web/web")
    lab.up({"releases.web.values": values})
    assert (colour(lab), revisions(lab.cluster.api, "web/web")[-1].status) == (before, "deployed")


def test_a_release_that_someone_else_installed_is_not_taken(lab):
    where = f"--kubeconfig={lab.cluster.control_plane.kubeconfig_file}", "-n", "web"
    write(lab.project.folder, chart("theirs", bare(config_map("theirs"))))
    lab.workspace.run("helm", "install", "theirs", lab.project.folder / "theirs", *where)
    record = revisions(lab.cluster.api, "web/theirs")[0].secret["metadata"]["uid"]
    for _ in range(2):
        edit = {"releases.theirs": {"chart": "./theirs", "namespace": "web"}}
        said = lab.refused(edit, "up", "--skip-preview")
        assert "the cluster has a Helm release web/theirs that is not in the stack's state" in said
        assert "`helm uninstall theirs -n web`" in said
    lab.up(None, "--skip-preview")
    assert revisions(lab.cluster.api, "web/theirs")[0].secret["metadata"]["uid"] == record


@pytest.mark.parametrize("deleted", [False, True], ids=["changed", "deleted"])
def test_a_hand_edit_fails_the_drift_check_and_a_refresh_puts_it_back(lab, deleted):
    before = colour(lab)
    if deleted:
        lab.cluster.api.delete(SETTINGS)
    else:
        lab.cluster.api.apply(manifest(SETTINGS, data={"colour": "grey"}), "kubectl-edit")
    code, said = lab.told("status")
    what = "deleted" if deleted else "changed by hand"
    assert (code, f"releases.web: ConfigMap web/settings was {what}." in said) == (1, True)
    assert lab.told("summary", "--drift")[0] == 1
    lab.up(None, "--refresh")
    assert (colour(lab), lab.told("status")[0], lab.told("summary", "--drift")[0]) == (before, 0, 0)


def test_destroy_data_lets_a_move_through_in_the_same_run(lab):
    said = lab.up({"releases.db.namespace": "other", "releases.db.destroyData": True})
    assert "uninstall the release db/db. This DESTROYS PersistentVolumeClaim db/data." in said
    assert (exists(lab, CLAIM), exists(lab, claim("data", "other"))) == (False, True)
