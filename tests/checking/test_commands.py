"""`check` and `render`, as users run them."""

import resource

import pytest
import yaml

from support.labs import cli
from support.stacks import GONE, PODINFO, homelab, project, single_node
from talos_stack.clients.talos.command import client_version

FAULTY = """\
machine:
  sysctls: {a: b}
  kubelet:
    extraArg:
      v: "2"
  nodeLabels:
    fine: "yes"
    window: 12:30
---
apiVersion: v1alpha1
kind: WatchdogTimerConfig
timeout: soon
device: /dev/watchdog0
"""
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 8)}]\n" for n in range(14)
)


def check(folder, sections, **options):
    return cli("check", "-s", "test", cwd=project(folder, sections), **options)


def errors(done):
    assert (done.returncode, done.stderr) == (1, "")
    return [line for line in done.stdout.splitlines() if line.startswith("error")]


def test_each_refusal_of_talosctl_names_its_patch_and_its_line(tmp_path):
    (tmp_path / "faulty.yaml").write_text(FAULTY)
    found = errors(check(tmp_path, single_node({"cluster.patches": [{}, "@faulty.yaml"]})))
    where = "error: cluster.patches[1] (faulty.yaml, line"
    assert found[0] == f"{where} 4) = machine.kubelet.extraArg: is not a field that Talos knows."
    assert found[1].startswith(f"{where} 12) = WatchdogTimerConfig.timeout: is refused by Talos:")
    assert found[2].startswith(f"{where} 8) = machine.nodeLabels.window: is refused by Talos:")
    assert len(found) == 3


def test_a_patch_that_only_one_role_refuses_is_found(tmp_path):
    patch = {"cluster": {"etcd": {"extraArgs": {"log-level": "warn"}}}}
    done = check(tmp_path, homelab({"cluster.patches": [patch]}))
    (found,) = errors(done)
    assert "= cluster.etcd: is refused by Talos: etcd config is only allowed on control" in found
    assert "Fix: move the patch to the control planes' pool." in done.stdout


def test_with_no_talosctl_it_says_what_went_unchecked(tmp_path):
    bare = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    done = check(tmp_path, single_node(), env=bare)
    assert done.returncode == 0
    assert "talosctl: is not installed, so the nodes' Talos configurations and" in done.stdout
    done = cli("render", "-s", "test", "--to", "out", cwd=tmp_path, env=bare)
    assert done.stderr.startswith("`render` needs talosctl v1.13.9. Fix: run `talos-stack tools -s")


def test_a_kind_that_is_newer_than_talosctl_is_unchecked_and_still_rendered(tmp_path):
    if client_version().series >= (1, 14):
        pytest.skip("needs a talosctl that is older than Talos 1.14")
    patch = {"apiVersion": "v1alpha1", "kind": "SysctlConfig", "params": {"vm.swappiness": "1"}}
    done = check(
        tmp_path, single_node({"cluster.patches": patch, "cluster.talosVersion": "1.14.0"})
    )
    assert done.returncode == 0
    assert "= SysctlConfig: went unchecked, since talosctl v1.1" in done.stdout
    cli("render", "-s", "test", "--to", "out", cwd=tmp_path, check=True)
    assert list(yaml.safe_load_all((tmp_path / "out/nodes/cp1.yaml").read_text()))[-1] == patch


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("machine: &a {x: *a}", "has the alias *a inside its own anchor"),
        (BOMB, "expands to too many values"),
        ("[a, " * 20_000, "is nested too deeply"),
        ({"machine": [1]}, "that is not a mapping"),
        ([{"op": "add", "path": "/machine"}], "is not a strategic merge patch"),
        ("patches/one.yaml", "is a file's name with no `@`"),
        ("@missing.yaml", "names a file that does not exist"),
        ("@/dev/zero", "names a file that does not exist"),
        ("machine: {env: {A: '${secret:a b}'}}", "that names no secret"),
        ("machine:\n  env: {A: a}\n  env: {B: b}", "gives `env` a second time"),
        ("machine: {<<: {{a}: b}}", "that is not text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_patch_that_cannot_be_read_is_refused_within_a_gigabyte(patch, message, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    (found,) = errors(check(tmp_path, single_node({"cluster.patches": [patch]}), preexec_fn=cap))
    assert found.startswith("error: cluster.patches[0] = ")
    assert message in found


def test_each_boot_image_is_printed_with_its_nodes(tmp_path):
    images = {
        "pools.workers.image": {"overlay": "rpi_generic"},
        "pools.control.image": {"secureBoot": True},
    }
    lines = [line.strip() for line in check(tmp_path, homelab(images)).stdout.splitlines()]
    factory = "https://factory.talos.dev/image"
    vanilla = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
    board = "ee21ef4a5ef808a9b7484cc0dda0f25075021691c8c09a276591eedb638ea1f9"
    first, second = (
        lines.index(f"The boot image of {names}:") for names in ("cp1, cp2, cp3", "w1, w2")
    )
    assert lines[first + 1] == f"{factory}/{vanilla}/v1.13.9/metal-amd64-secureboot.iso"
    assert lines[second + 1] == f"{factory}/{board}/v1.13.9/metal-arm64.raw.xz"


def test_render_replaces_its_own_files_and_no_others(tmp_path):
    def render(changes):
        return cli("render", "-s", "test", "--to", "out", cwd=project(tmp_path, homelab(changes)))

    nodes = tmp_path / "out/nodes"
    assert render({}).returncode == 0
    (nodes / "w3.yaml").write_text("mine")
    assert render({"pools.workers": GONE}).returncode == 0
    assert sorted(file.stem for file in nodes.iterdir()) == ["cp1", "cp2", "cp3", "w3"]
    done = render({"pools.workers.nodes.0.name": "w3"})
    assert "w3.yaml was not written by `render`" in done.stderr
    assert (nodes / "w3.yaml").read_text() == "mine"


def test_render_writes_each_releases_values_and_each_object(tmp_path):
    def written(path):
        return yaml.safe_load((tmp_path / "out" / path).read_text())

    def render(changes):
        done = cli("render", "-s", "test", "--to", "out", cwd=project(tmp_path, homelab(changes)))
        assert done.returncode == 0, done.stderr

    release = PODINFO | {"values": {"replicaCount": 2}, "secretValues": {"ui.message": "greeting"}}
    render({"releases.podinfo": release})
    values = {"replicaCount": 2, "ui": {"message": "placeholder-greeting"}}
    assert written("releases/podinfo/podinfo.yaml") == values
    assert written("releases/kube-system/cilium.yaml")["k8sServicePort"] == 7445
    pool = written("objects/_cluster/CiliumLoadBalancerIPPool.reserved-ingress.yaml")
    assert pool["spec"]["blocks"] == [{"start": "203.0.113.240", "stop": "203.0.113.240"}]
    peers = written("objects/_cluster/CiliumBGPClusterConfig.services.yaml")["spec"]["bgpInstances"]
    assert peers[0]["localASN"] == 65000
    secret = written("objects/cert-manager/Secret.cert-manager-rfc2136.yaml")
    assert secret["stringData"]["key"] == "placeholder-dns.secret"

    render({})
    assert not (tmp_path / "out/releases/podinfo/podinfo.yaml").exists()
