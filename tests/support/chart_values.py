"""A small stack, for tests of what follows from an add-on's values."""

from support.stacks import (
    PODINFO,
    edited,
    settings,
)
from talos_stack.common.documents import load_all
from talos_stack.render.platform import PlatformRendering

CILIUM, CEPH, LONGHORN = "addons.cilium.values", "addons.ceph.values", "addons.longhorn.values"
METALLB, PROMETHEUS = "addons.metallb.values", "addons.kubePrometheusStack.values"
SPEC = f"{CEPH}.cephClusterSpec"
WIREGUARD = {"enabled": True, "type": "wireguard"}
WEB = {"releases.web": PODINFO | {"expose": {"host": "web", "service": "web"}}}
AUTOSCALED = {"role": "worker", "plan": "cpx32", "min": 0, "max": 3}
WITH_CEPH = {"pools.control.disks.ceph": "/dev/sdc"}
WITH_LONGHORN = {"pools.control.disks.longhorn": "/dev/sdb"}
PROTECTED = {**WITH_LONGHORN, "addons.longhorn": {}, "addons.authentik.protect": ["ceph"]}


def stack(changes):
    """Three control planes on one link, with ARP for the service addresses."""
    nodes = [{"name": f"cp{number}", "address": f"192.0.2.1{number}"} for number in (1, 2, 3)]
    sections = {
        "cluster": {"talosVersion": "v1.13.9", "kubernetesVersion": "v1.35.4"},
        "site": {
            "provider": "own-machines",
            "subnet": "192.0.2.0/24",
            "gateway": "192.0.2.1",
            "apiAddress": "192.0.2.10",
            "loadBalancerRange": "192.0.2.240-192.0.2.249",
        },
        "pools": {
            "control": {"role": "controlplane", "disks": {"install": "/dev/sda"}, "nodes": nodes}
        },
        "dns": {"domain": "lab.example.com", "provider": "manual"},
        "addons": {"certManager": {}},
    }
    if any(path.startswith("addons.ceph") for path in changes):
        changes = WITH_CEPH | changes
    if any(path.startswith("addons.longhorn") for path in changes):
        changes = WITH_LONGHORN | changes
    if any(path.startswith("addons.metallb") for path in changes):
        changes = {"addons.istio": {}} | changes
    return edited(sections, changes)


def rendered(sections, path):
    return load_all(PlatformRendering(settings(sections)).files({})[path])[0]
