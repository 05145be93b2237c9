"""Each program in `examples`, on the real engine."""

import json
import os
import re
import shutil
import tomllib

import pytest

from support.labs import DrivenLab, cli
from support.stacks import GONE, ROOT, equinix, project, single_node
from support.two_labs import joined
from talos_stack.common.manifests import Ref

pytestmark = pytest.mark.long

EXAMPLES = ROOT / "examples"


def use(lab, example, **config):
    shutil.copy(EXAMPLES / example / "__main__.py", lab.project.folder)
    for key, value in config.items():
        lab.pulumi("config", "set", key, value)


def releases(lab):
    return sorted(map("/".join, lab.cluster.releases.installed))


def test_a_program_builds_on_the_stacks_cluster(tmp_path):
    with DrivenLab(tmp_path, single_node({"addons": {}})) as lab:
        use(lab, "own_program")
        assert re.search(r"shopPassword *: \[secret\]", lab.up())
        assert "shop/shop" in releases(lab)


def test_sharing_io_is_composed_by_hand(tmp_path):
    assert len((EXAMPLES / "by_hand/__main__.py").read_text().splitlines()) < 120
    with DrivenLab(tmp_path, equinix({"addons": {}, "cluster.cni": "flannel"})) as lab:
        config = {
            "projectId": lab.setting("site.projectId"),
            "adminCidr": lab.setting("cluster.adminCidrs")[0],
            "allowLocalState": "true",
        }
        use(lab, "by_hand", **{f"sharing:{key}": value for key, value in config.items()})
        program = lab.project.folder / "__main__.py"
        today = program.read_text()
        # Up to release 0.2.3, it gave the cluster its machines, and the cluster built the nodes.
        former = re.sub(r"ts\.TalosNode\(.*", "machine", today).replace("nodes=", "machines=")
        program.write_text(former)
        lab.up()
        program.write_text(today)
        lab.succeeds("up", "--skip-preview", "--expect-no-changes")
        nodes = [node for node in lab.resources() if node["type"].endswith(":TalosNode")]
        assert ["TalosCluster" in node["urn"] for node in nodes] == [False] * 3
        assert len(lab.fleet.etcd.up) == 3
        assert releases(lab) == [
            *("cert-manager/cert-manager", "flux-system/flux", "metallb-system/metallb")
        ]
        assert lab.cluster.api.get(Ref("v1", "Secret", "rfc2136", "cert-manager"))
        peers = [
            resource["spec"] for resource in lab.cluster.every("metallb.io/v1beta2", "BGPPeer")
        ]
        assert len(peers) == 2
        for machine in lab.fleet.machines:
            assert lab.site.holds(machine, lab.outputs()["addresses"]["api"])
            for peer in peers:
                session = peer["myASN"], peer["peerAddress"], peer["peerASN"], 5
                assert list(lab.site.bgp_problems(machine, *session)) == []
        lab.succeeds("preview", "--expect-no-changes")
        lab.destroy()
        assert lab.site.leftovers() == []


def one_node_in(network):
    site = {"subnet": f"{network}.0/24", "gateway": f"{network}.1", "apiAddress": f"{network}.10"}
    nodes = [{"name": "cp1", "address": f"{network}.11"}]
    pool = {"role": "controlplane", "nodes": nodes, "disks": {"install": "/dev/sda"}}
    changes = {"site": {"provider": "own-machines", **site}, "pools": {"control": pool}}
    return single_node(changes | {"dns": GONE, "addons": {}})


def test_two_clusters_share_one_program(tmp_path):
    with (
        DrivenLab(tmp_path / "east", one_node_in("192.0.2")) as east,
        DrivenLab(tmp_path / "west", one_node_in("198.51.100")) as west,
        joined(east, west, "198.51.100."),
    ):
        use(east, "two_clusters", **{"fleet:allowLocalState": "true"})
        east.up()
        for name, lab in {"east": east, "west": west}.items():
            assert lab.fleet.labelled("cp1").config.get("cluster.clusterName") == name
            assert releases(lab) == [
                *("apps/blog", "apps/shop", "kube-system/cilium", "kube-system/metrics-server")
            ]
            lab.assert_was_safe()
        assert east.outputs()["west"]["apiEndpoint"] == "https://198.51.100.10:6443"
        assert "Fix: choose one with `--cluster NAME`" in east.told("status")[1]
        code, said = east.told("status", "--cluster", "west")
        assert (code, "cp1 controlplane 198.51.100.11" in said) == (0, True), said
        assert "The plan" not in east.succeeds("preview", "--expect-no-changes")


def test_a_cluster_that_gets_a_name_keeps_all_that_it_has(tmp_path):
    with DrivenLab(tmp_path, single_node()) as lab:
        lab.up()
        before = {resource["urn"] for resource in lab.resources()}
        program = 'import talos_stack as ts\nts.Cluster("prod", ts.load_stack()).export()\n'
        (lab.project.folder / "__main__.py").write_text(program)
        lab.up()
        changed = before ^ {resource["urn"] for resource in lab.resources()}
        assert sorted(urn.rpartition(":index:")[2] for urn in changed) == [
            *("Cluster::cluster", "Cluster::prod")
        ]
        assert lab.touched() == []


@pytest.fixture
def with_addon(tmp_path):
    """The environment in which the example's package counts as installed."""
    source, info = EXAMPLES / "own_addon", tmp_path / "site/talos_stack_podinfo-1.0.0.dist-info"
    info.mkdir(parents=True)
    shutil.copy(source / "talos_stack_podinfo.py", info.parent)
    declared = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    (info / "METADATA").write_text(f"Name: {declared['name']}\nVersion: {declared['version']}\n")
    ((group, points),) = declared["entry-points"].items()
    lines = "".join(f"{name} = {target}\n" for name, target in points.items())
    (info / "entry_points.txt").write_text(f"[{group}]\n{lines}")
    return os.environ | {"PYTHONPATH": str(info.parent)}


def test_another_package_adds_an_add_on(tmp_path, with_addon):
    def run(*arguments):
        return cli(*arguments, cwd=tmp_path / "project", env=with_addon)

    project(tmp_path / "project", single_node({"addons.podinfo": {"greting": "Hi"}}))
    assert "did you mean `greeting`?" in run("check", "-s", "test").stdout
    assert "| `greeting` | `Hello` | What the page says. |" in run("reference").stdout
    assert "What the page says." in json.dumps(json.loads(run("schema").stdout))

    project(tmp_path / "project", single_node({"addons.podinfo": {"greeting": "Hi"}}))
    done = run("rehearse", "-s", "test", "--offline")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "https://hello.lab.example.com" in done.stdout

    script = "pulumi up --yes --skip-preview >/dev/null && talos-stack verify -s test"
    done = run("rehearse", "-s", "test", "--offline", "--", "bash", "-c", script)
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok cluster nodes 1 node ready." in rows
    assert (
        "skipped podinfo greeting It needs real pods, and the nodes of a rehearsal run none."
        in rows
    )
