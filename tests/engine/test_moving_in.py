"""A cluster that `talosctl` and `helm` have made is imported as it runs, and taken over."""

import json
import shutil

import pytest
import yaml

from support.labs import DrivenLab, until
from support.random_patches import document, machine
from support.round_trips import gen_config, hostname, passes
from support.stacks import DAY_ONE, GONE, edited, homelab, project
from talos_stack.common.manifests import Ref
from talos_stack.settings.registry import ADDONS

CILIUM = ADDONS["cilium"].chart
NODES = {"cp1": ("controlplane", "192.0.2.11"), "w2": ("worker", "192.0.2.22")}
VERSIONS = {key: value for key, value in DAY_ONE.items() if key != "addons"}
PLATFORM = homelab(
    VERSIONS | {f"pools.{path}": GONE for path in ("control.nodes.2", "control.nodes.1")}
)
del PLATFORM["pools"]["workers"]["nodes"][0]
TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}-config"}
data: {values: {{ toJson .Values | quote }}}
"""
THEIRS = {"k8sServiceHost": "localhost", "k8sServicePort": 7445, "debug": {"enabled": True}}


def chart(folder, version):
    """It stands in for a real one, of which the lab may have no copy."""
    (folder / "templates").mkdir(parents=True)
    header = {"apiVersion": "v2", "name": folder.name, "version": version}
    (folder / "Chart.yaml").write_text(yaml.safe_dump(header))
    (folder / "values.yaml").write_text("")
    (folder / "templates/config.yaml").write_text(TEMPLATE)
    return folder


def by_hand(lab, folder):
    """Follows Talos's own guide. Returns the path of the talosconfig."""

    def run(*command, **options):
        done = lab.run(*map(str, command), cwd=folder, **options)
        assert done.returncode == 0, done.stderr

    image = "--install-image=ghcr.io/siderolabs/installer:v1.12.5"
    for name, (role, address) in NODES.items():
        disk = PLATFORM["pools"]["control" if name == "cp1" else "workers"]["disks"]["install"]
        link = {"addresses": [{"address": f"{address}/24"}], "routes": [{"gateway": "192.0.2.1"}]}
        patches = [
            *(hostname(name), document("LinkConfig", name="enp1s0", **link)),
            machine(install={"disk": disk}),
            {"cluster": {"network": {"cni": {"name": "none"}}, "proxy": {"disabled": True}}},
        ]
        patches += [document("Layer2VIPConfig", name="192.0.2.10", link="enp1s0")] * (name == "cp1")
        lab.give(name, cards=["enp1s0"])
        flags = image, "--kubernetes-version=1.33.5"
        file = gen_config(folder, name, *flags, patches=patches, role=role)
        run("talosctl", "apply-config", "--insecure", "-n", address, "-f", file)
    talosconfig = gen_config(folder, "talosconfig", role="talosconfig")
    talosctl = "talosctl", f"--talosconfig={talosconfig}"
    run(*talosctl, "config", "endpoint", "192.0.2.11")
    until(lambda: lab.run(*talosctl, "bootstrap", "-n", "192.0.2.11").returncode == 0)
    run(*talosctl, "kubeconfig", "-n", "192.0.2.11", "kubeconfig")
    helm = "helm", "--kubeconfig=kubeconfig"
    until(lambda: lab.run(*helm, "list", cwd=folder).returncode == 0)
    source = CILIUM.name, *([f"--repo={CILIUM.repository}"] if CILIUM.repository else [])
    where = "-n", "kube-system", f"--version={CILIUM.version}"
    run(*helm, "install", "cilium", *source, *where, "--values=-", given=json.dumps(THEIRS))
    lab.cluster.play_network_installer()
    app = chart(lab.project.folder / "charts/app", "1.0.0")
    lab.handed_out.add(password := "a-password-of-the-app")
    where = "-n", "app", "--create-namespace"
    run(*helm, "install", "app", app, *where, "--values=-", given=f"password: {password}")
    until(lambda: len(lab.cluster.every("v1", "Node")) == len(NODES))
    return talosconfig


def move_into(lab, imported):
    """The lab's stack keeps its secrets, and gets the imported settings."""
    ours, theirs = (yaml.safe_load(file.read_text()) for file in (lab.project.file, imported))
    secrets = {key: value for key, value in ours["config"].items() if "secure" in value}
    theirs["config"]["talos-stack:cluster"] |= {"allowLocalState": True, "nodeTimeout": 90}
    lab.project.file.write_text(yaml.safe_dump(ours | {"config": secrets | theirs["config"]}))
    for folder in filter(lambda path: path.is_dir(), imported.parent.iterdir()):
        shutil.copytree(folder, lab.project.folder / folder.name, dirs_exist_ok=True)


@pytest.mark.long
def test_it_is_imported_live_taken_over_and_given_a_gateway(tmp_path):
    chart(tmp_path / "upstream/cilium", CILIUM.version)
    bare = {"cluster": PLATFORM["cluster"] | {"cni": "none"}}
    with DrivenLab(tmp_path / "stack", PLATFORM, upstream=tmp_path / "upstream") as lab:
        lab.edit(bare | {"addons": {}})
        (tmp_path / "theirs").mkdir()
        talosconfig = by_hand(lab, tmp_path / "theirs")
        configs = {
            "cilium": Ref("v1", "ConfigMap", "cilium-config", "kube-system"),
            "app": Ref("v1", "ConfigMap", "app-config", "app"),
        }

        def identities():
            return [lab.cluster.api.get(ref)["metadata"]["uid"] for ref in configs.values()]

        before = identities()
        (folder := tmp_path / "imported").mkdir()
        done = lab.tool("import", "--talosconfig", talosconfig, "-s", "test", cwd=folder)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Each of its 2 configurations equals the original." in done.stdout
        assert "as addons.cilium, with `cni: cilium`" in done.stdout
        assert "app/app (app 1.0.0): as releases.app" in done.stdout
        assert lab.touched() == []
        written = "".join(file.read_text() for file in folder.rglob("*.yaml"))
        assert "a-password" not in written + done.stdout

        move_into(lab, folder / "Pulumi.test.yaml")
        lab.edit({"cluster.importSecrets": str(talosconfig)})
        lab.up()
        assert lab.happened("bootstrap", "install", "down", "release", "uninstall") == []

        app = {"chart": "./charts/app", "namespace": "app", "values": "@values/test/app.yaml"}
        lab.edit({"cluster.cni": "cilium", "addons.cilium": {}, "releases.app": app})
        command = "import", "--talosconfig", talosconfig, "--set-secrets"
        assert lab.told(*command) == (0, "Set the secrets app-password.")
        said = " ".join(lab.succeeds("preview").split())
        assert "addons.cilium: adopt the running release kube-system/cilium in place" in said
        assert "debug.enabled (removed)" in said
        assert "app/app in place. These values change: password (perhaps)." in said
        lab.up()
        assert lab.happened("bootstrap", "install", "down", "uninstall") == []
        assert identities() == before
        assert "debug" not in json.loads(lab.cluster.api.get(configs["cilium"])["data"]["values"])

        addresses = {"site.loadBalancerRange": "192.0.2.240-192.0.2.249"}
        lab.up(addresses | {"dns": PLATFORM["dns"], "addons": PLATFORM["addons"]})
        assert lab.happened("bootstrap", "install", "down", "uninstall") == []
        assert identities() == before
        assert lab.cluster.every("gateway.networking.k8s.io/v1", "Gateway")
        assert lab.cluster.every("cert-manager.io/v1", "Certificate")
        lab.succeeds("preview", "--expect-no-changes")
        assert lab.problems() == []


@pytest.mark.long
def test_a_name_with_dots_and_a_node_with_a_dns_name_are_rehearsed(tmp_path):
    node = {"name": "w2", "address": "w2.lan.example.com", "interface": {"dhcp": True}}
    named = edited(PLATFORM, {"cluster.name": "lab.example.com", "pools.workers.nodes": [node]})
    said = passes("rehearse", "-s", "test", "--offline", cwd=project(tmp_path, named))
    assert "Passed in" in said
