"""The cluster autoscaler, for the pools that give a minimum and a maximum."""

import json

from talos_stack.addons.install import Install, Secrets
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import CHECKSUM
from talos_stack.common.namespaces import SYSTEM
from talos_stack.references import Computed, fact
from talos_stack.settings.addresses import CONTROL_PLANE
from talos_stack.settings.pins import Chart
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.versions import KUBERNETES, WorksWith
from talos_stack.sites.hetzner.controllers import CREDENTIALS, SECRET, Controller
from talos_stack.sites.hetzner.pools import architecture_of, autoscaled, node_groups

_CONFIG = "cluster-autoscaler-config"
_ARCHITECTURES = {"x86": "amd64", "arm": "arm64"}


class Autoscaler(Controller):
    """The cluster autoscaler. It comes with the first pool that has `min` and `max`."""

    chart = Chart("cluster-autoscaler", "9.59.0", "https://kubernetes.github.io/autoscaler")
    works_with = (
        WorksWith(
            KUBERNETES,
            "the autoscalers for older ones cannot read the pools' configuration from a file",
            oldest="1.33",
            # The image follows Kubernetes, unless the user has chosen one.
            when=lambda stack: not dig(stack.site.autoscaler.values, "image.tag"),
        ),
    )

    def install(self, stack: StackSettings) -> Install:
        config = Computed(json.dumps, cluster_config(stack))
        secrets = Secrets({f"{SYSTEM}/{_CONFIG}": {"cluster-config": config}})
        checksums = secrets.checksum | {f"{CHECKSUM}-token": CREDENTIALS.checksum[CHECKSUM]}
        chart_values = values(stack) | {"podAnnotations": checksums}
        return Install(self.release(SYSTEM, chart_values, after=[secrets]))


def cluster_config(stack: StackSettings) -> Document:
    pools, groups = autoscaled(stack), node_groups(stack)
    nodes = {
        groups[name]: {
            "cloudInit": fact(f"configuration.{name}"),
            "labels": pool.labels,
            "taints": [taint._asdict() for taint in pool.taints],
        }
        for name, pool in pools.items()
    }
    kinds = (architecture_of(pool.plan) for pool in pools.values())
    images = {_ARCHITECTURES[kind]: fact(f"hetzner.snapshot.{kind}", "1") for kind in kinds}
    return {"imagesForArch": images, "nodeConfigs": nodes}


def values(stack: StackSettings) -> Document:
    kubernetes = stack.cluster.kubernetes_version
    groups = [
        {
            "name": node_groups(stack)[name],
            "minSize": pool.min,
            "maxSize": pool.max,
            "instanceType": pool.plan,
            "region": Controller.site(stack).location,
        }
        for name, pool in autoscaled(stack).items()
    ]
    return {
        "cloudProvider": "hetzner",
        # Each release is made for one Kubernetes series.
        "image": {"tag": str(kubernetes._replace(patch=0))},
        "autoscalingGroups": groups,
        "extraArgs": {"enforce-node-group-min-size": True},
        "extraEnv": {
            "HCLOUD_CLUSTER_CONFIG_FILE": "/config/cluster-config",
            "HCLOUD_NETWORK": fact("hetzner.network", "1"),
            "HCLOUD_FIREWALL": fact("hetzner.firewall", "1"),
            # Otherwise Hetzner mails a root password for each server.
            "HCLOUD_SSH_KEY": fact("hetzner.sshKey", "1"),
        },
        "extraEnvSecrets": {"HCLOUD_TOKEN": {"name": SECRET, "key": "token"}},
        "extraVolumeSecrets": {_CONFIG: {"name": _CONFIG, "mountPath": "/config"}},
        # The autoscaler must not run on a node that it might remove.
        "nodeSelector": {CONTROL_PLANE: ""},
        "tolerations": [{"key": CONTROL_PLANE, "operator": "Exists"}],
    }
