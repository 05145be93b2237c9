"""The user's manifests and charts, what Flux takes over, and people's logins."""

import json

import pytest

from support.labs import DrivenLab, until
from support.own_things import VOLUME, bare, definition, write
from support.stacks import GONE, UPSTREAM_IF_THERE, single_node
from talos_stack.clients.kubernetes.applier import Applier
from talos_stack.common.documents import dig, dump, load_all
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal import audits

pytestmark = pytest.mark.long

PASSWORD = "it's: #2 ${b}"
WIDGET = Ref("example.com/v1", "Widget", "first", "shop")
CLAIM = Ref("v1", "PersistentVolumeClaim", "data", "shop")
LOGIN = Ref("v1", "Secret", "login", "shop")
SETTINGS, OLD = (Ref("v1", "ConfigMap", name, "shop") for name in ("settings", "old"))
CRD = Ref.of(definition(WIDGET))


def chart(name, version):
    template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {v: '%s'}}"
    return {
        f"{name}/Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: 0.1.0\n",
        f"{name}/templates/secrets.yaml": template % (name, version),
    }


def version_of(lab, name):
    return dig(lab.cluster.api.get(Ref("v1", "ConfigMap", name, name)), "data.v")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    files = {
        "shop/a.yaml": bare(WIDGET, spec={"size": 3}),
        "shop/claim.yaml": bare(CLAIM, spec=VOLUME),
        "shop/old.yaml": bare(OLD),
        "shop/secrets.yaml": bare(LOGIN, stringData={"password": "${secret:password}"}),
        "shop/settings.yaml": bare(SETTINGS),
        "shop/z.yaml": dump(definition(WIDGET)),
    }
    write(folder, files | chart("web", 1) | chart("left", 1))
    addons = {
        "certManager": {},
        "csiDriverNfs": {"server": "nas.example.net", "share": "/volumes"},
        "authentik": {"kubernetes": {"groups": {"admins": "cluster-admin", "family": "view"}}},
        "flux": {"repository": "https://git.example.com/fleet", "takesOver": ["cilium", "left"]},
    }
    changes = {
        "addons": addons,
        "releases": {name: {"chart": f"./{name}"} for name in ("web", "left")},
        "manifests.shop": {"path": "shop", "namespace": "shop", "dependsOn": "web"},
    }
    options = {"secrets": {"talos-stack:password": PASSWORD}, "upstream": UPSTREAM_IF_THERE}
    with DrivenLab(folder, single_node(changes), **options) as lab:
        lab.up()
        yield lab


def test_a_change_in_a_file_is_previewed_and_applied_and_what_has_gone_is_pruned(lab):
    api, folder = lab.cluster.api, lab.project.folder
    assert api.get(WIDGET)["spec"] == {"size": 3}
    moved = api.get(SETTINGS)["metadata"]["uid"]
    for name in ("old", "claim"):
        (folder / f"shop/{name}.yaml").unlink()
    (folder / "shop/settings.yaml").rename(folder / "settings.yaml")
    write(folder, {"shop/a.yaml": bare(WIDGET, spec={"size": 4})} | chart("web", 2))
    more = {"manifests.more": {"path": "settings.yaml", "namespace": "shop"}}

    preview = lab.up(more | {"manifests.shop.dependsOn": ["web", "more"]}, "--diff")
    assert ["size" in preview, "description" in preview] == [True, True]
    assert (api.get(WIDGET)["spec"], version_of(lab, "web")) == ({"size": 4}, "2")
    assert (api.get(OLD), api.get(SETTINGS)["metadata"]["uid"]) == (None, moved)
    assert api.get(CLAIM)["metadata"].get("deletionTimestamp") is None
    assert api.get(LOGIN)["data"] == {"password": "aXQnczogIzIgJHtifQ=="}

    write(folder, {"settings.yaml": bare(SETTINGS, date={})})
    assert "manifests.more: Kubernetes refuses ConfigMap settings" in lab.fails("up")
    lab.up({"manifests": GONE}, "--skip-preview")
    assert [api.get(ref) for ref in (WIDGET, LOGIN, SETTINGS)] == [None] * 3
    assert api.get(CRD)
    lab.every_secret()
    assert list(audits.secrecy.leaks(lab, {})) == []


def test_a_values_file_reaches_the_chart_and_null_removes_a_default(lab):
    template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {v: %s}}"
    files = {
        "web/templates/secrets.yaml": template % "{{ toJson .Values | quote }}",
        "web/values.yaml": "{probe: {path: /, port: 80}, debug: true, limit: 1}",
        "web.yaml": "debug: no\nprobe: {path: ~}\ntoken: ${secret:password}\n",
    }
    write(lab.project.folder, files)
    lab.edit({"releases.web.values": ["@web.yaml", {"limit": None}]})
    lab.up(None, "--skip-preview")
    seen = json.loads(version_of(lab, "web"))
    assert seen == {"debug": False, "probe": {"port": 80}, "token": PASSWORD}
    lab.succeeds("preview", "--expect-no-changes")
    lab.up({"releases.web.values": GONE}, "--skip-preview")
    assert json.loads(version_of(lab, "web"))["debug"] is True


def test_what_flux_takes_over_is_never_changed_or_uninstalled(lab):
    write(lab.project.folder, chart("left", 2))
    lab.edit({"addons.cilium.values.debug.enabled": True})
    lab.succeeds("preview", "--expect-no-changes")

    of_flux = Ref("helm.toolkit.fluxcd.io/v2", "HelmRelease", "left", "flux-system")
    spec = {"targetNamespace": "left", "releaseName": "left"}
    Applier(lab.cluster.api, "test", "test", 30).apply(
        [definition(of_flux), manifest(of_flux, spec=spec)]
    )
    assert "give it `storageNamespace: left`" in lab.succeeds("preview")

    # As Flux would.
    where = f"--kubeconfig={lab.cluster.control_plane.kubeconfig_file}", "-n", "left"
    lab.workspace.run("helm", "upgrade", "left", lab.project.folder / "left", *where)
    # No refresh has told the state of that upgrade.
    assert "left/left belongs to Flux by now" in lab.refused({"addons.flux.takesOver": ["cilium"]})
    assert "retain" in lab.up(None, "--refresh")

    lab.up({"releases.left": GONE, "addons.flux.takesOver": ["cilium"]}, "--skip-preview")
    assert (lab.touched(), version_of(lab, "left")) == ([], "2")


def test_the_api_server_takes_authentiks_tokens_and_no_others(lab):
    output = lab.pulumi("stack", "output", "userKubeconfig")
    (kubeconfig,) = load_all(output)
    (user,) = (entry["user"] for entry in kubeconfig["users"])
    assert list(user) == ["exec"]
    issuer = "https://sso.lab.example.com/application/o/kubernetes/"
    assert f"--oidc-issuer-url={issuer}" in user["exec"]["args"]

    def ask(verb, groups, **claims):
        token = lab.issuer.token("kubernetes", "ada", groups, **claims)
        text = dump(kubeconfig | {"users": [kubeconfig["users"][0] | {"user": {"token": token}}]})
        with lab.workspace.files(config=text) as folder:
            done = lab.run("kubectl", f"--kubeconfig={folder}/config", "auth", "can-i", *verb)
        return done.stdout.strip() or done.stderr

    # It started before Authentik existed, and asks for the keys every ten seconds.
    until(lambda: ask(("delete", "pods"), ["admins"]) == "yes")
    assert ask(("delete", "pods"), ["family", "system:masters"]) == "no"
    for forged in ({"aud": "grafana"}, {"exp": 1}, {"iss": issuer.replace("kubernetes", "other")}):
        assert "Unauthorized" in ask(("delete", "pods"), ["admins"], **forged)
