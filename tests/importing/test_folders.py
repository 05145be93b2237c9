"""`talos-stack import FOLDER`: what it finds, what it asks for, and what it keeps out of files."""

import json
import re

import pytest
import yaml

from support.labs import cli
from support.random_patches import document, machine
from support.round_trips import gen_config, hostname, passes
from support.stacks import SHARED, long_but

REPORTS = SHARED / "cases" / "reports"


def static(host):
    addresses, routes = [{"address": f"192.0.2.{host}/24"}], [{"gateway": "192.0.2.1"}]
    return document("LinkConfig", name="enp1s0", addresses=addresses, routes=routes)


def refusal(*arguments, cwd):
    before = sorted(cwd.rglob("*"))
    done = cli("import", *arguments, "-s", "home", cwd=cwd)
    assert (done.returncode, sorted(cwd.rglob("*"))) == (1, before), done.stdout
    assert "Traceback" not in done.stderr, done.stderr
    return " ".join(done.stderr.split())


def section(folder, name):
    return yaml.safe_load((folder / "Pulumi.home.yaml").read_text())["config"][
        f"talos-stack:{name}"
    ]


def test_like_nodes_share_a_pool_and_each_difference_stands_once(tmp_path):
    everywhere, big = machine(sysctls={"vm.swappiness": "1"}), machine(nodeLabels={"size": "big"})
    for host, name in enumerate(("cp1", "w1", "w2", "w3"), 11):
        patches = [hostname(name), static(host), everywhere, *([big] if name == "w3" else [])]
        role = "controlplane" if name == "cp1" else "worker"
        patches += [machine(env={"A": "1"})] if role == "worker" else []
        gen_config(tmp_path / "theirs", name, patches=patches, role=role)
    passes("import", "theirs", "-s", "home", cwd=tmp_path)
    workers = section(tmp_path, "pools")["workers"]
    assert workers["interface"] == {"name": "enp1s0"}
    assert workers["nodes"] == [
        {"name": "w1", "address": "192.0.2.12"},
        {"name": "w2", "address": "192.0.2.13"},
        {"name": "w3", "address": "192.0.2.14", "labels": {"size": "big"}},
    ]
    assert machine(env={"A": "1"}) in map(yaml.safe_load, workers["patches"])
    assert everywhere in map(yaml.safe_load, section(tmp_path, "cluster")["patches"])
    assert section(tmp_path, "cluster")["importSecrets"] == "theirs/cp1.yaml"


def test_a_file_for_a_role_is_asked_for_its_nodes_which_may_have_dns_names(tmp_path):
    for role in ("controlplane", "worker"):
        gen_config(tmp_path / "theirs", role, role=role)
    said = refusal("theirs", cwd=tmp_path)
    assert "do not tell the address of controlplane, worker" in said
    assert "`--address controlplane:NAME=ADDRESS`" in said
    assert "--address = wroker: names no node or file. Fix: did you mean `worker`?" in refusal(
        "theirs", "--address=wroker=192.0.2.21", cwd=tmp_path
    )
    given = ("controlplane:cp1=cp1.example.com", "worker:w1=192.0.2.21", "worker:w2=192.0.2.22")
    passes("import", "theirs", "-s", "home", *(f"--address={each}" for each in given), cwd=tmp_path)
    pools = section(tmp_path, "pools")
    assert pools["control"]["nodes"] == [{"name": "cp1", "address": "cp1.example.com"}]
    assert [node["name"] for node in pools["workers"]["nodes"]] == ["w1", "w2"]


@pytest.mark.parametrize("tool", long_but(["talm", "talosctl get", "Windows"], "talm"))
def test_each_tools_way_to_write_a_file_gives_the_same_stack(tool, tmp_path):
    file = gen_config(tmp_path / "clean/theirs", "cp1", patches=[hostname("cp1")])
    passes("import", "theirs", "-s", "home", "--address=cp1=192.0.2.11", cwd=tmp_path / "clean")
    text, flags = file.read_text(), ["--address=cp1=192.0.2.11"] if tool == "Windows" else []
    answer = {"node": "192.0.2.11", "metadata": {"id": "v1alpha1"}, "spec": text}
    (other := tmp_path / "other/theirs").mkdir(parents=True)
    (other / "cp1.yaml").write_text(
        {
            "talm": f'# talm: nodes=["192.0.2.11"], endpoints=["192.0.2.11"]\n{text}',
            "talosctl get": yaml.safe_dump(answer),
            "Windows": "\ufeff" + text.replace("\n", "\r\n"),
        }[tool]
    )
    passes("import", "theirs", "-s", "home", *flags, cwd=other.parent)
    clean, typed = (tmp_path / name / "Pulumi.home.yaml" for name in ("clean", "other"))
    assert typed.read_text() == clean.read_text()


def test_no_key_or_password_lands_in_a_file_or_on_the_screen(tmp_path):
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"a": "leak-of-a-manifest"}}
    key = [{"slot": 0, "static": {"passphrase": "leak-of-a-disk"}}]
    patches = [
        *(hostname("cp1"), static(11)),
        document("RegistryAuthConfig", name="ghcr.io", username="me", password="leak-of-a-login"),
        document("ExtensionServiceConfig", name="tailscale", environment=["TS_AUTHKEY=leak-1"]),
        document("VolumeConfig", name="STATE", encryption={"provider": "luks2", "keys": key}),
        machine(env={"https_proxy": "http://me:leak-of-a-proxy@192.0.2.3:3128"}),
        machine(files=[{"path": "/var/a", "op": "create", "permissions": 384, "content": "leak"}]),
        {"cluster": {"inlineManifests": [{"name": "a", "contents": yaml.safe_dump(secret)}]}},
    ]
    original = gen_config(tmp_path / "theirs", "cp1", patches=patches)
    said = passes("import", "../theirs", "-s", "home", cwd=(project := tmp_path / "project"))
    assert "Each of its 1 configurations equals the original." in said
    assert "talos-stack import ../theirs -s home --set-secrets" in said
    written = said + "".join(file.read_text() for file in project.rglob("*.yaml"))
    keys = re.findall(r"(?m)^ +(?:key|token|secret\w*): (\S+)", original.read_text())
    assert len(keys) > 6
    assert [text for text in ("leak", *keys) if text in written] == []
    assert written.count("${secret:") == 6


def test_what_cannot_be_kept_is_listed_with_its_nodes(tmp_path):
    gen_config(tmp_path / "theirs", "cp1", patches=[hostname("cp1"), static(11)])
    patches = [hostname("w1"), static(21), machine(nodeLabels={"node-role.kubernetes.io/a": "b"})]
    gen_config(tmp_path / "theirs", "w1", patches=patches, role="worker")
    said = passes("import", "theirs", "-s", "home", cwd=tmp_path)
    assert "differ from the originals in:\n  machine.nodeLabels.node-role.kubernetes.io/a" in said
    assert "(removed): on w1" in said


def test_bad_folders_are_refused_with_the_way_on(tmp_path):
    (tmp_path / "patch.yaml").write_text("machine:\n  sysctls: {a: b}\n")
    assert "holds no whole Talos configuration" in refusal(".", cwd=tmp_path)
    (tmp_path / "topf.yaml").write_text("clusterName: home\n")
    for source in (".", "topf.yaml"):
        assert "Fix: run `topf render --output DIR`" in refusal(source, cwd=tmp_path)
    assert "Name either a folder or a talconfig.yaml" in refusal(cwd=tmp_path)

    gen_config(tmp_path / "a", "w1", patches=[hostname("w1"), static(21)], role="worker")
    assert "nodes = [w1]: has no control plane" in refusal("a", cwd=tmp_path)
    stranger = gen_config(tmp_path / "b", "cp1", patches=[hostname("cp1"), static(11)])
    stranger.rename(tmp_path / "a/cp1.yaml")
    assert "belongs to another cluster than a/cp1.yaml" in refusal("a", cwd=tmp_path)
    (tmp_path / "a/cp1.yaml").write_text("machine:\n  type: [\n")
    assert re.search(r"cp1.yaml: .* line \d", refusal("a", cwd=tmp_path))


@pytest.mark.skipif(not REPORTS.is_dir(), reason=f"needs the reported cases in {REPORTS}")
@pytest.mark.parametrize("case", ["dotted-name", "early-version", "loses-resolver"])
def test_a_reported_import_is_put_right(case, tmp_path):
    folder = REPORTS / f"import-{case}"
    expected = json.loads((folder / "expect.json").read_text())
    done = cli("import", folder / "talconfig.yaml", "-s", "home", cwd=tmp_path)
    if "says" in expected:
        assert done.returncode == 1
        assert expected["says"] in done.stdout + done.stderr
        return
    passes("render", "-s", "home", "--to", "out", cwd=tmp_path)
    for name, texts in expected["renders"].items():
        places = [(tmp_path / "out" / name).read_text().index(text) for text in texts]
        assert places == sorted(places)
