"""The cluster autoscaler, for the pools that give a minimum and a maximum."""

from typing import TYPE_CHECKING, cast

import pulumi

from talos_stack import pins
from talos_stack.documents import Document
from talos_stack.secrets import CHECKSUM, checksum
from talos_stack.settings.addons.base import SYSTEM
from talos_stack.settings.sites.hetzner.addons import Autoscaler
from talos_stack.settings.sites.hetzner.pools import autoscaled
from talos_stack.sites.hetzner.cloud_controller import SECRET, credentials
from talos_stack.sites.hetzner.site import Hetzner
from talos_stack.talos.patches import CONTROL_PLANE

if TYPE_CHECKING:
    from talos_stack.addons.platform import Installation

_CONFIG = "cluster-autoscaler-config"
_ARCHITECTURES = {"x86": "amd64", "arm": "arm64"}


def values(site: Hetzner) -> Document:
    kubernetes = site.stack.cluster.kubernetes_version
    groups = [
        {
            "name": site.groups[name],
            "minSize": pool.min,
            "maxSize": pool.max,
            "instanceType": pool.plan,
            "region": site.settings.location,
        }
        for name, pool in autoscaled(site.stack).items()
    ]
    return {
        "cloudProvider": "hetzner",
        # Each release is made for one Kubernetes series.
        "image": {"tag": str(kubernetes._replace(patch=0))},
        "autoscalingGroups": groups,
        "extraArgs": {"enforce-node-group-min-size": True},
        "extraEnv": {
            "HCLOUD_CLUSTER_CONFIG_FILE": "/config/cluster-config",
            "HCLOUD_NETWORK": site.network.id,
            "HCLOUD_FIREWALL": site.firewall.id,
            # Else Hetzner mails a root password for each server.
            "HCLOUD_SSH_KEY": site.rescue.key.id,
        },
        "extraEnvSecrets": {"HCLOUD_TOKEN": {"name": SECRET, "key": "token"}},
        "extraVolumeSecrets": {_CONFIG: {"name": _CONFIG, "mountPath": "/config"}},
        # Never on a node that it might remove.
        "nodeSelector": {CONTROL_PLANE: ""},
        "tolerations": [{"key": CONTROL_PLANE, "operator": "Exists"}],
    }


def install(settings: Autoscaler, addon: "Installation") -> None:
    site = cast(Hetzner, addon.outside.site)
    nodes = {
        site.groups[name]: {
            "cloudInit": addon.outside.talos.pool_configuration(name),
            "labels": pool.labels,
            "taints": [taint._asdict() for taint in pool.taints],
        }
        for name, pool in autoscaled(addon.stack).items()
    }
    images = {_ARCHITECTURES[kind]: image for kind, image in site.autoscaler_images.items()}
    config = pulumi.Output.json_dumps({"imagesForArch": images, "nodeConfigs": nodes})
    secrets = addon.secrets({f"{SYSTEM}/{_CONFIG}": {"cluster-config": config}})
    rolling = secrets.checksum | {f"{CHECKSUM}-token": checksum(credentials(site))}
    addon.release(
        pins.AUTOSCALER, SYSTEM, values(site) | {"podAnnotations": rolling}, settings, secrets
    )
