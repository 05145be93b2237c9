"""A restore from a snapshot that is older than the stack's nodes, charts, keys or versions."""

import os
from pathlib import Path

import pytest

from support import own_things
from support.disasters import assert_is_back, back_up, lose, restore
from support.labs import DrivenLab
from support.own_things import bare, config_map, definition, unless
from support.stacks import GONE, lean
from talos_stack.common.documents import dump
from talos_stack.common.manifests import Ref, manifest

pytestmark = pytest.mark.long

GADGET, WIDGET = (Ref("example.com/v1", kind, "first", "own") for kind in ("Gadget", "Widget"))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """With the real plugins, where TALOS_STACK_PLUGINS has them."""
    plugins = os.getenv("TALOS_STACK_PLUGINS")
    options = {"real_plugins": True, "plugin_folder": Path(plugins)} if plugins else {}
    with DrivenLab(tmp_path_factory.mktemp("lab"), lean(control_planes=1), **options) as lab:
        lab.up(None, "--skip-preview")
        yield lab


@pytest.fixture
def lab(running):
    back_up(running)
    return running


def test_nodes_came_and_went_and_kubernetes_was_upgraded(lab):
    lab.up({"pools.workers.nodes.1": {"name": "w3", "address": "192.0.2.123"}}, "--skip-preview")
    lab.up({"cluster.kubernetesVersion": "v1.33.7"}, "--skip-preview")
    lose(lab, "cp1")
    said = restore(lab)
    assert "- w2: delete the Node, which the snapshot has and the stack file does not." in said
    assert "upgrade Kubernetes from v1.33.5 to v1.33.7" in said
    assert (bool(lab.node("w2")), bool(lab.node("w3"))) == (False, True)
    assert_is_back(lab)
    lab.up({"cluster.kubernetesVersion": "v1.34.3"}, "--skip-preview")


def test_charts_and_manifests_have_changed_and_brought_crds(lab):
    def chart(version):
        templates = bare(config_map("always")), unless("plain", bare(config_map("extra")))
        return own_things.chart("app", *templates, version=version)

    folder, api = lab.project.folder, lambda: lab.cluster.api
    own_things.write(folder, chart("0.1.0") | own_things.chart("old", bare(config_map("old"))))
    releases = {name: {"chart": f"./{name}", "namespace": "own"} for name in ("app", "old")}
    lab.up({"releases": releases}, "--skip-preview")
    back_up(lab)

    newer = {
        "app/crds/widgets.yaml": dump(definition(WIDGET)),
        "gadgets/all.yaml": dump(definition(GADGET), manifest(GADGET)),
    }
    own_things.write(folder, chart("0.1.0") | newer)
    edits = {"releases.app.values": {"plain": True}, "releases.old": GONE}
    lab.up(edits | {"manifests.gadgets": {"path": "./gadgets"}}, "--skip-preview")
    lose(lab)
    recorded = len(lab.resources())
    lab.succeeds("refresh")
    assert len(lab.resources()) == recorded
    said = restore(lab)
    assert api().get(GADGET)
    api().check_serves([WIDGET])
    assert api().get(config_map("extra", "own")) is None
    assert "The release own/old came back with the snapshot, and is not in the stack file." in said
    assert_is_back(lab)


def test_the_certificate_authorities_were_rotated(lab):
    lab.up({"cluster.caGeneration": 2}, "--skip-preview")
    lose(lab)
    assert "whose pods know another etcd or CA" in restore(lab)
    assert_is_back(lab)


def test_a_node_is_swapped_and_an_add_on_removed_in_the_same_edit(lab):
    lab.up({"addons.metricsServer": {}}, "--skip-preview")
    back_up(lab)
    lose(lab, "cp1")
    leaving = lab.setting("pools.workers.nodes")[0]["name"]
    lab.edit({"pools.workers.nodes.0": {"name": "w4", "address": "192.0.2.124"}})
    lab.edit({"addons.metricsServer": GONE})
    said = restore(lab)
    assert "error" not in said
    assert lab.happened("uninstall") == ["uninstall metrics-server"]
    assert (bool(lab.node(leaving)), lab.fleet.labelled(leaving).configuration) == (False, None)
    assert_is_back(lab)
