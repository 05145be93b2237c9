"""The example stacks, and edits of them."""

import copy
import os
import shutil
from pathlib import Path

import pytest
import yaml

from talos_stack.settings.reading import StackConfig, read

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
# Point this at a folder with whole charts to have the real Helm install them.
UPSTREAM = Path(os.environ.get("TALOS_STACK_UPSTREAM", SHARED / "upstream"))
GONE = object()

needs_upstream = pytest.mark.skipif(
    not UPSTREAM.is_dir(), reason=f"needs upstream values and CRDs in {UPSTREAM}"
)


UPSTREAM_IF_THERE = UPSTREAM if UPSTREAM.is_dir() else None


def long_but(cases, quick):
    """Parameters of a test, of which `make test` runs only those whose names end in `quick`."""
    return [
        pytest.param(case, marks=() if str(case).endswith(quick) else pytest.mark.long)
        for case in cases
    ]


def example(name, changes=None):
    config = yaml.safe_load((ROOT / f"Pulumi.{name}.yaml").read_text())["config"]
    return edited({key.partition(":")[2]: value for key, value in config.items()}, changes)


def homelab(changes=None):
    return example("homelab", changes)


def equinix(changes=None):
    """The sharing.io stack with no add-on but cert-manager."""
    return edited(example("sharing-io", {"addons": {"certManager": {}}}), changes)


# What the bundled talosctl can upgrade, with no more platform than a cluster needs.
DAY_ONE = {"cluster.talosVersion": "v1.12.5", "cluster.kubernetesVersion": "v1.33.5", "addons": {}}


def lean(changes=None, control_planes=3, workers=2):
    """Only the nodes of the homelab, which makes each run of the engine much quicker."""
    sections = homelab(DAY_ONE | {"cluster.cni": "flannel", "dns": GONE})
    for key in ("loadBalancerRange", "addresses", "bgp"):
        del sections["site"][key]
    del sections["pools"]["control"]["nodes"][control_planes:]
    del sections["pools"]["workers"]["nodes"][workers:]
    return edited(sections, ({} if workers else {"pools.workers": GONE}) | (changes or {}))


def program_site(changes=None, control_planes=3, workers=1):
    """A lean cluster whose machines the program makes."""
    sections = lean(None, control_planes, workers)
    sections["site"] = {"provider": "program", "subnet": "192.0.2.0/24", "apiAddress": "192.0.2.10"}
    for name, pool in sections["pools"].items():
        nodes = [node["name"] for node in pool["nodes"]]
        disks = {"install": "/dev/sda"}
        sections["pools"][name] = {"role": pool["role"], "nodes": nodes, "disks": disks}
    return edited(sections, changes)


def hetzner(changes=None):
    return example("hetzner", changes)


def sharing_io(changes=None):
    return example("sharing-io", changes)


OTHER_NETWORK = {"addons.flannel": {}, "addons.metallb": {}, "addons.istio": {}}
PODINFO = {"chart": "oci://ghcr.io/stefanprodan/charts/podinfo", "version": "6.9.2"}
# With sharing-io's own, every add-on and every feature of a release.
THE_REST = {
    "addons.multus": {},
    "addons.metricsServer": {},
    "addons.kubePrometheusStack": {"storageSize": "20Gi"},
    "addons.csiDriverNfs": {"server": "nas.example.net", "share": "/volumes"},
    "addons.authentik.protect": ["longhorn", "ceph", "prometheus", "alertmanager"],
    "addons.tunneld": {"allowedCidrs": ["198.51.100.0/24"]},
    "addons.certManager.copyTo": ["podinfo"],
    "releases.podinfo": PODINFO
    | {
        "values": {"service": {"type": "LoadBalancer"}},
        "secretValues": {"ui.message": "greeting"},
        "dependsOn": ["kubePrometheusStack"],
        "address": {"labels": {"app.kubernetes.io/name": "podinfo"}},
        "expose": {"host": "podinfo", "service": "podinfo", "port": 9898, "protect": True},
    },
}


def single_node(changes=None):
    nodes = [{"name": "cp1", "address": "192.0.2.11"}]
    return edited(homelab({"pools.workers": GONE, "pools.control.nodes": nodes}), changes)


def edited(sections, changes):
    """Each change is a dotted path with its new value, or with GONE."""
    sections = copy.deepcopy(sections)
    for path, value in (changes or {}).items():
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
        holder = sections
        for key in parents:
            holder = holder[key] if isinstance(key, int) else holder.setdefault(key, {})
        if value is GONE:
            del holder[last]
        elif isinstance(last, int):
            holder[last : last + 1] = [value]
        else:
            holder[last] = copy.deepcopy(value)
    return sections


def namespaced(sections):
    return {key if ":" in key else f"talos-stack:{key}": value for key, value in sections.items()}


def reading(sections):
    return read(StackConfig("test", namespaced(sections)))


def settings(sections):
    return reading(sections).settings


def problems(sections):
    return [" ".join(str(problem).split()) for problem in reading(sections).problems]


def project(folder, sections, stack="test"):
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("Pulumi.yaml", "__main__.py"):
        shutil.copy(ROOT / name, folder)
    text = yaml.safe_dump({"config": namespaced(sections)}, sort_keys=False)
    (folder / f"Pulumi.{stack}.yaml").write_text(text)
    return folder


def dual_stack(changes=None):
    both = {
        "cluster.podCidr": ["10.244.0.0/16", "fd00:1::/56"],
        "cluster.serviceCidr": "10.96.0.0/12,fd00:2::/112",
        "site.subnet": ["2001:db8::/64", "192.0.2.0/24"],
        "site.gateway": ["192.0.2.1", "fe80::1"],
        "pools.control.nodes.0.address": ["192.0.2.11", "2001:DB8::11"],
    }
    return edited(single_node(both), changes)
