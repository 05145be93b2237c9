"""Whole clusters: imported, checked, rendered, and compared with talhelper's own output."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from support.labs import cli
from support.stacks import SHARED

CASES = SHARED / "cases" / "talconfigs"
OWN = sorted((Path(__file__).parent / "clusters").iterdir())
PUBLIC = sorted(CASES.glob("*")) or [
    pytest.param(CASES, marks=pytest.mark.skip(reason=f"needs the clusters in {CASES}"))
]
KEYS = re.compile(
    r"(machine|cluster)\.(token|id|secret|secretboxEncryptionSecret)$"
    r"|(machine|cluster|cluster\.etcd)\.(ca|aggregatorCA|serviceAccount)\."
)
UNORDERED = ("certSANs", "files", "routes")
# What docs/moving-in.md lists under "What differs", as patterns of a whole line of difference.
EXPLAINED = (
    r"\+ (Link|Bond)Config/.*\.up = true",
    r"\+ LinkConfig/.*\.present = yes",
    r"\+ machine\.kubelet\.nodeIP\.validSubnets = .*",
    r"\+ cluster\.etcd\.advertisedSubnets = .*",
    r"\+ cluster\.network\.cni\.name = (flannel|none)",
    r"\+ ResolverConfig/\.(present = yes|searchDomains\.disableDefault = false)",
    r"\+ machine\.network\.disableSearchDomain = false",
    r"\+ BondConfig/.*\.(miimon|updelay|downdelay) = 0",
    r"- machine\.nodeTaints\..*",
    r"\+ machine\.kubelet\.extraConfig\.registerWithTaints = .*",
)


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folders = {}

    def folder_of(cluster):
        if cluster not in folders:
            folder = tmp_path_factory.mktemp(cluster.name)
            for command in (
                ("import", cluster / "talconfig.yaml"),
                ("check",),
                ("render", "--to", "out"),
            ):
                done = cli(*command, "-s", "home", cwd=folder)
                assert done.returncode == 0, done.stdout + done.stderr
            folders[cluster] = folder
        return folders[cluster]

    return folder_of


def rendered(folder, hostname):
    (file,) = (
        path
        for path in (folder / "out" / "nodes").iterdir()
        if path.stem in (hostname, hostname.partition(".")[0])
    )
    return file.read_text()


@pytest.mark.parametrize("cluster", PUBLIC, ids=lambda cluster: cluster.name)
def test_each_node_holds_its_facts(cluster, imported):
    for hostname, facts in json.loads((cluster / "facts.json").read_text()).items():
        configuration = rendered(imported(cluster), hostname)
        assert [fact for fact in facts if fact not in configuration] == []


@pytest.mark.parametrize("cluster", OWN, ids=lambda cluster: cluster.name)
def test_a_cluster_of_our_own_passes_check_and_renders_each_node(cluster, imported):
    nodes = len(re.findall(r"hostname:", (cluster / "talconfig.yaml").read_text()))
    assert len(list((imported(cluster) / "out" / "nodes").iterdir())) == nodes


@pytest.mark.skipif(not shutil.which("talhelper"), reason="needs talhelper on PATH")
@pytest.mark.parametrize("cluster", [*OWN, *PUBLIC], ids=lambda cluster: cluster.name)
def test_whole_configurations_are_talhelpers(cluster, imported, tmp_path):
    original = shutil.copytree(cluster, tmp_path / "original")
    command = ["talhelper", "genconfig", "--offline-mode", "--no-gitignore"]
    subprocess.run(command, cwd=original, check=True, capture_output=True)
    files = sorted((original / "clusterconfig").glob("*.yaml"))
    assert files
    unexplained = {}
    for file in files:
        hostname = file.stem.partition("-")[2]
        theirs, ours = lines(file.read_text()), lines(rendered(imported(cluster), hostname))
        differences = [f"- {line}" for line in theirs - ours] + [
            f"+ {line}" for line in ours - theirs
        ]
        if left := [
            difference
            for difference in differences
            if not re.fullmatch("|".join(EXPLAINED), difference)
        ]:
            unexplained[hostname] = sorted(left)
    assert unexplained == {}, yaml.safe_dump(unexplained, width=200)


def lines(text):
    """One line for each value, with a selected card known by its selector and not by its alias."""
    text = text.replace("/metal-installer", "/installer")
    documents = [parsed for parsed in yaml.load_all(text, yaml.BaseLoader) if parsed]
    if "diskSelector" in (install := documents[0]["machine"]["install"]):
        install.pop("disk", None)
        size = install["diskSelector"].get("size", "")
        install["diskSelector"]["size"] = re.sub(r"==| |B$", "", size)
    aliases = {
        alias["name"]: card(alias["selector"]["match"])
        for alias in documents
        if alias.get("kind") == "LinkAliasConfig"
    }
    result = set()
    for document in documents:
        for key in {"name", "link", "parent"} & document.keys():
            document[key] = aliases.get(document[key], document[key])
        if "links" in document:
            document["links"] = [aliases.get(link, link) for link in document["links"]]
        if kind := document.pop("kind", None):
            del document["apiVersion"]
            fields = {"present": "yes"} | ({} if kind == "LinkAliasConfig" else document)
            document = {f"{kind}/{fields.pop('name', document.get('name', ''))}": fields}
        result |= {f"{path} = {value}" for path, value in leaves(document) if not KEYS.match(path)}
    return result


def card(match):
    match = re.sub(r"^link\.type == 1$", "true", match).removesuffix(" && link.type == 1")
    match = re.sub(r'^glob\(("[^*]*"), (.*)\)$', r"\2 == \1", match)
    return f"<{match.replace('hardware_addr', 'permanent_addr')}>"


def leaves(mapping, prefix=""):
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            items = [json.dumps(item, sort_keys=True) for item in value]
            yield prefix + key, sorted(items) if key in UNORDERED else items
        else:
            yield prefix + key, value
