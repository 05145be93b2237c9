"""A rotation of the CAs, cut short three times, on nodes and an API server that check them."""

import pytest

from support.labs import DrivenLab
from support.stacks import DAY_ONE, GONE, homelab
from talos_stack.clients.kubernetes.api import KubernetesApi, Refused
from talos_stack.common.documents import dig, dump, load_all
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal import audits
from talos_stack.rehearsal.steps import Fault
from talos_stack.runtime.cluster_resources import BundleProvider

pytestmark = pytest.mark.long

OPERATOR, WEB = (Ref("apps/v1", "Deployment", name, "default") for name in ("operator", "web"))
TWO_NODES = {f"pools.{node}": GONE for node in ("control.nodes.2", "control.nodes.1")} | {
    "pools.workers.nodes.1": GONE
}
ADDONS = {
    "certManager": {},
    "csiDriverNfs": {"server": "nas.example.net", "share": "/volumes"},
    "authentik": {},
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A cluster that has been rotated. `seen` holds what happened on the way."""
    sections = homelab(DAY_ONE | TWO_NODES | {"addons": ADDONS})
    with DrivenLab(tmp_path_factory.mktemp("lab"), sections) as lab:
        lab.up(None, "--skip-preview")
        lab.first, lab.snapshot = lab.outputs(), tmp_path_factory.mktemp("snapshots") / "before"
        deploy(lab, OPERATOR, "operator")
        deploy(lab, WEB, "default")
        assert lab.told("backup", "--to", lab.snapshot)[0] == 0

        lab.edit({"cluster.caGeneration": 2})
        seen = lab.seen = {"runs": [cut_short(lab, 1), cut_short(lab, 2)]}
        seen["lowered"] = lab.refused({"cluster.caGeneration": 1})
        seen["status"] = lab.told("status")
        seen["runs"] += [cut_short(lab, 2), (lab.up(), lab.touched())]
        seen["restarted"] = restarted(lab)
        yield lab


def cut_short(lab, changes):
    """An `up` in which this many nodes change, and the answer of the last is lost."""

    def count(event):
        if event.step == "configure" and len(lab.happened("configure")) == changes:
            lab.steps.fail(Fault("configure", after=True, times=1))

    lab.steps.watchers.append(count)
    said = lab.fails("up")
    lab.steps.watchers.remove(count)
    assert "the lab was told to fail here" in said
    return said, lab.touched()


def deploy(lab, ref, account):
    labels = {"app": ref.name}
    pod = {"serviceAccountName": account, "containers": [{"name": "a", "image": "a"}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    lab.cluster.api.apply(manifest(ref, spec=spec), "user")


def restarted(lab):
    found = {ref.name: lab.cluster.api.get(ref) for ref in (OPERATOR, WEB)}
    return [
        name
        for name, workload in found.items()
        if dig(workload, "spec.template.metadata.annotations")
    ]


def ask_talos(lab, talosconfig, address):
    with lab.workspace.files(talosconfig=talosconfig) as folder:
        target = f"--talosconfig={folder}/talosconfig", "-e", address, "-n", address
        return lab.run("talosctl", "version", *target)


def test_each_run_goes_on_where_the_last_one_stopped(lab):
    said, touched = zip(*lab.seen["runs"], strict=True)
    # No reboot, and no chart or object is installed again.
    assert touched == (
        ["configure cp1"],
        ["configure w1", "configure cp1"],
        ["configure w1", "configure cp1"],
        ["configure w1"],
    )
    assert "- cp1: accept the new certificate authorities beside the old." in said[0]
    assert "cp1: accept" not in said[1]
    assert "replace" not in " ".join(said)
    assert lab.seen["restarted"] == ["operator"]


def test_halfway_it_cannot_be_taken_back_and_status_says_what_is_left(lab):
    assert (
        "cluster.caGeneration = 1: the rotation to generation 2 has not finished. "
        "Fix: set it to 2 and run `pulumi up`."
    ) in lab.seen["lowered"]
    code, said = lab.seen["status"]
    assert code == 1
    assert "w1: get certificates from the new authorities" in said
    assert "cp1: get certificates" not in said


def test_the_old_clients_are_refused_even_if_they_trust_the_new_servers(lab):
    now = lab.outputs()
    old, new = (load_all(outputs["talosconfig"])[0] for outputs in (lab.first, now))
    old["contexts"]["test"]["ca"] = new["contexts"]["test"]["ca"]
    for address in now["nodes"].values():
        assert ask_talos(lab, now["talosconfig"], address).returncode == 0
        assert "unknown authority" in ask_talos(lab, lab.first["talosconfig"], address).stderr
        assert "code = Unavailable" in ask_talos(lab, dump(old), address).stderr

    old, new = (load_all(outputs["kubeconfig"])[0] for outputs in (lab.first, now))
    with (
        KubernetesApi(dump(old | {"clusters": new["clusters"]}), proxy=lab.proxy.url) as api,
        pytest.raises(Refused, match="Unauthorized"),
    ):
        api.get(WEB)


def test_a_deletion_that_has_only_the_old_kubeconfig_says_what_to_do(lab, monkeypatch):
    monkeypatch.setenv("https_proxy", lab.proxy.url)
    stored = {"name": "multus", "kubeconfig": lab.first["kubeconfig"], "objects": [" ".join(WEB)]}
    with pytest.raises(StackError, match=r"caGeneration was raised\. Fix: put multus back, run"):
        BundleProvider().remove(stored | {"timeout": 30})


def test_the_outputs_work_and_a_new_node_joins_with_no_other_touched(lab):
    lab.up({"pools.workers.nodes.1": {"name": "w2", "address": "192.0.2.22"}})
    assert lab.happened("configure") == ["configure w2"]
    assert lab.problems() == []
    assert lab.steps.events("unsafe") == []
    assert list(audits.secrecy.leaks(lab, {})) == []


def test_a_snapshot_from_before_is_restored(lab):
    code, said = lab.told("restore", "--yes", lab.snapshot)
    assert code == 0, said
    assert "whose pods know another etcd or CA" in said
    assert restarted(lab) == ["operator"]
