"""Manifests, local charts, secrets in values, Flux and people, as they are read and rendered."""

import subprocess
import tarfile

import pytest
import yaml

from support import stacks
from support.graph import Graph
from support.labs import cli
from support.stacks import PODINFO, homelab, problems, settings, sharing_io
from talos_stack.common.documents import dig, dump, load_all
from talos_stack.common.manifests import Ref, manifest
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings import stack_file

MAP = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
SECRET = "{apiVersion: v1, kind: Secret, metadata: {name: a}, %s}"
CHART = {"web/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.10\n"}
FLUX = {"addons.flux.repository": "https://git.example.com/fleet"}
PEOPLE = {"addons.authentik.kubernetes.groups": {"Ops team": "cluster-admin", "a": "view"}}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if type(content) is bytes else content.encode())

    return write


def objects(sections):
    return {
        str(Ref.of(document)): document
        for document in PlatformRendering(settings(sections)).objects()
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"app/a.yaml": MAP}, "apps: does not exist. Fix: did you mean `app`?"),
        ({"apps/a.yaml": "a: [\n"}, "holds a.yaml, which is not valid YAML at line 2"),
        ({"apps/a.yaml": b"a: \xff"}, "holds a.yaml, which is not UTF-8 text"),
        ({"apps/a.yaml": "a: &a [*a]"}, "has the alias *a inside its own anchor"),
        ({"apps/a.yaml": "- 1"}, "has an object with no valid `apiVersion`"),
        ({"apps/a.yaml": "a: !Ref b"}, "holds a.yaml, which is not valid YAML at line 1"),
        ({"apps/a.yaml": MAP.replace("name: a", "name: ../a")}, "no valid `metadata.name`"),
        ({"apps/a.yaml": MAP.replace("name", "generateName")}, "no valid `metadata.name`"),
        ({"apps/a.yaml": SECRET % "sops: {mac: x}"}, "is encrypted by SOPS. Fix: decrypt it"),
        ({"apps/a.yaml": SECRET % "data: {a: '${secret:b}'}"}, "move it to `stringData`"),
        ({"apps/a.yaml": SECRET % "stringData: {a: '${secret:}'}"}, "names no secret"),
        ({"apps/a.yaml": SECRET % "stringData: {a: hunter2}"}, "holds Secret a in clear text"),
        ({"apps/kustomization.yaml": "{}"}, "save what `kubectl kustomize` prints"),
        ({"apps/Chart.yaml": "{}"}, "name the folder as the `chart` of a release"),
        ({"apps/a.yaml": MAP, "apps/b/c.yml": MAP}, "manifests.own: holds ConfigMap a twice"),
        ({"apps/README.md": "-"}, "warning: manifests.own.path = apps: holds no object"),
    ],
)
def test_a_mistake_in_a_manifest_is_one_message(write, files, message):
    write(files)
    (told,) = problems(homelab({"manifests.own": "apps"}))
    assert message in told
    assert "hunter2" not in told


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"manifests": {"a": "a.yaml", "b": "a.yaml"}}, "holds ConfigMap a as manifests.a does"),
        ({"manifests.a": "https://example.com/a.yaml"}, "is not a local path. Fix: save the file"),
        ({"manifests.a": {"path": "a.yaml", "dependsOn": "cilum"}}, "did you mean `cilium`?"),
        ({"manifests.a": {"path": "a.yaml", "dependsOn": "a"}}, "a -> a: is a cycle"),
        ({"releases.web.chart": "./wep"}, "./wep: does not exist. Fix: did you mean `web`?"),
        ({"releases.web.chart": "./"}, "has no Chart.yaml"),
        ({"releases.web.chart": "charts/web"}, "or ./FOLDER."),
        ({"releases.web": {"chart": "./web", "version": "2.0.0"}}, "is given beside a folder"),
        ({"releases.web.chart": PODINFO["chart"]}, "releases.web.version: is missing"),
        ({"addons.cilium.values": {"${secret:a}": 1}}, "has a secret in a key"),
        (FLUX | {"addons.flux.takesOver": "cilum"}, "takesOver = cilum: is not a release"),
    ],
)
def test_a_mistake_in_the_stack_file_is_one_message(write, changes, message):
    write({"a.yaml": MAP} | CHART)
    (told,) = problems(homelab(changes))
    assert message in told


def test_a_local_chart_needs_its_dependencies_in_its_folder(write):
    needs = "dependencies: [{name: db, alias: main}, {name: cache}]"
    write({"web/Chart.yaml": CHART["web/Chart.yaml"] + needs, "db/Chart.yaml": "name: db"})
    stack = homelab({"releases.web.chart": "./web"})
    (told,) = problems(stack)
    assert "depends on cache" in told
    assert "which its charts/ folder lacks. Fix: run `helm dependency build ./web`." in told

    write({"web/charts/any/Chart.yaml": "name: cache", "web/charts/broken.tgz": "?"})
    assert "depends on db, which" in problems(stack)[0]
    with tarfile.open("web/charts/db-1.0.0.tgz", "w:gz") as archive:
        archive.add("db/Chart.yaml")
    assert not problems(stack)


def test_a_foundation_comes_between_the_pod_network_and_the_other_add_ons(write):
    write({"dns.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: dns}}"})
    order = settings(
        homelab({"manifests.dns": {"path": "dns.yaml", "foundation": True}})
    ).install_order
    assert "cilium" in order["manifests.dns"]
    assert "manifests.dns" in order["certManager"]


def test_a_manifest_is_read_as_kubectl_reads_it(write):
    text = (
        "---\r\n# Nothing.\r\n---\r\napiVersion: v1\r\nkind: List\r\nitems:\r\n"
        "- {apiVersion: a/v1, kind: B, metadata: {name: c}, spec: [yes, off, 0644, 0o644, 12:30, "
        "2026-01-02, 1e3, =, é]}\r\n"
    )
    write({"apps/a.yaml": text.encode("utf-8-sig"), "apps/.git/b.yaml": "- no object"})
    spec = objects(homelab({"manifests.own": "apps"}))["B c"]["spec"]
    assert spec == [True, False, 420, 420, "12:30", "2026-01-02", 1000, "=", "é"]


def test_paths_start_from_the_stack_files_folder_and_a_chart_changes_with_its_files(
    write, tmp_path
):
    changes = {"manifests.own": ["a.yaml"], "releases.web.chart": "./web"}
    stacks.project(tmp_path / "there", homelab(changes))

    def chart(files):
        write({f"there/{name}": text for name, text in files.items()})
        stack = stack_file.read_file(tmp_path / "there/Pulumi.test.yaml").settings
        return stack.releases["web"].chart

    first = chart({"a.yaml": MAP, "web/templates/a.yaml": "a\n"} | CHART)
    assert (first.name, first.version) == ("./there/web", "1.10")
    assert chart({"web/templates/a.yaml": "a\r\n"}) == first
    assert chart({"web/templates/a.yaml": "b\n"}) != first


def test_a_secret_reaches_every_kind_of_values_as_text_and_stays_secret():
    tricky, named = "a: 'b'\n#${secret:c}", {"note": "is ${secret:word}"}
    paths = ("addons.cilium", "addons.etcdBackup", "addons.multus", "releases.web")
    changes = {"addons.multus": {}, "addons.etcdBackup.bucket": "etcd", "releases.web": PODINFO}
    changes |= {f"{path}.values": named for path in paths}
    graph = Graph(homelab(changes), secrets={"word": tricky})
    holders = [
        resource for resource in graph.resources.values() if "#${secret:c}" in str(resource.inputs)
    ]
    assert sorted(resource.kind for resource in holders) == [
        "Bundle",
        "CronJob",
        "Release",
        "Release",
    ]
    for holder in holders:
        (key,) = (key for key, value in holder.inputs.items() if "#${secret:c}" in str(value))
        assert key in holder.secret_inputs
    assert graph.values("web") == {"note": f"is {tricky}"}


def test_flux_gets_its_age_key():
    made = objects(homelab(FLUX | {"addons.flux.sops": True}))
    name = made["Kustomization flux-system/flux-system"]["spec"]["decryption"]["secretRef"]["name"]
    assert made[f"Secret flux-system/{name}"]["stringData"] == {
        "age.agekey": "${secret:fluxSopsAgeKey}"
    }


def test_flux_skips_what_bootstrap_wrote_and_nothing_else(write):
    def flux(kind, name, **more):
        return manifest(Ref("x.toolkit.fluxcd.io/v1", kind, name, "flux-system"), **more)

    labels = {"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/instance": "flux-system"}
    bootstrap = [
        manifest(Ref("v1", "Namespace", "flux-system"), labels=labels),
        manifest(Ref("apps/v1", "Deployment", "source-controller", "flux-system"), labels=labels),
        *(flux(kind, "flux-system") for kind in ("GitRepository", "Kustomization")),
    ]
    awaited = [
        manifest(Ref("v1", kind, "of-flux"), labels=labels)
        for kind in ("ClusterRole", "CustomResourceDefinition")
    ]
    own = [flux("Kustomization", "apps"), flux("GitRepository", "flux-system-extras")]
    patches = objects(homelab(FLUX))["Kustomization flux-system/flux-system"]["spec"]["patches"]
    kustomization = {"resources": ["all.yaml"], "patches": patches}
    write({"all.yaml": dump(*bootstrap, *awaited, *own), "kustomization.yaml": dump(kustomization)})
    built = load_all(subprocess.check_output(["kubectl", "kustomize"], text=True))
    mark = "kustomize.toolkit.fluxcd.io/ssa"
    marked = {
        Ref.of(document): dig(document, ("metadata", "annotations", mark)) for document in built
    }
    assert [marked[Ref.of(document)] for document in (*bootstrap, *awaited, *own)] == [
        *["Ignore"] * len(bootstrap),
        *("Override", "IfNotPresent"),
        *[None] * len(own),
    ]


def test_each_group_is_bound_under_a_prefix_and_a_misspelt_role_is_named():
    binding = objects(sharing_io(PEOPLE))["ClusterRoleBinding authentik:cluster-admin"]
    assert [subject["name"] for subject in binding["subjects"]] == ["authentik:Ops team"]
    told = problems(sharing_io({"addons.authentik.kubernetes.groups.a": "clusteradmin"}))
    assert any(
        "groups.a = clusteradmin: is not a role that Kubernetes" in problem for problem in told
    )


def test_a_second_way_to_log_in_is_refused_and_an_argument_of_ours_can_be_changed(tmp_path):
    def arguments(given):
        patch = {"cluster": {"apiServer": {"extraArgs": given}}}
        return stacks.project(tmp_path, sharing_io(PEOPLE | {"cluster.patches": [patch]}))

    said = cli("check", "-s", "test", cwd=arguments({"authentication-config": "/a"})).stdout
    assert "cannot stand beside the `oidc-` arguments" in said
    cli("render", "-s", "test", "--to", "out", cwd=arguments({"oidc-username-claim": "sub"}))
    texts = (file.read_text() for file in (tmp_path / "out/nodes").iterdir())
    clusters = (next(yaml.safe_load_all(text))["cluster"] for text in texts)
    flags = [cluster["apiServer"]["extraArgs"] for cluster in clusters if "apiServer" in cluster]
    assert {
        (api_flags["oidc-client-id"], api_flags["oidc-username-claim"]) for api_flags in flags
    } == {("kubernetes", "sub")}
