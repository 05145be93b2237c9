"""A Talos Kubernetes cluster and its platform, from one stack file, in one `pulumi up`."""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from talos_stack.addons.base import Addon as Addon
    from talos_stack.addons.base import ChartAddon as ChartAddon
    from talos_stack.addons.install import Install as Install
    from talos_stack.cluster import Cluster as Cluster
    from talos_stack.helm_release import HelmRelease as HelmRelease
    from talos_stack.helm_release import ReleaseSettings as ReleaseSettings
    from talos_stack.kubernetes.bootstrap_secrets import BootstrapSecrets as BootstrapSecrets
    from talos_stack.kubernetes.bootstrap_secrets import (
        BootstrapSecretsSettings as BootstrapSecretsSettings,
    )
    from talos_stack.kubernetes.objects import KubernetesObject as KubernetesObject
    from talos_stack.kubernetes.objects import Namespace as Namespace
    from talos_stack.pins import Chart as Chart
    from talos_stack.program import build_stack as build_stack
    from talos_stack.program import load_stack as load_stack
    from talos_stack.program import tune_process as tune_process
    from talos_stack.roster.cluster import TalosCluster as TalosCluster
    from talos_stack.roster.cluster import TalosClusterSettings as TalosClusterSettings
    from talos_stack.roster.node import NodeSettings as NodeSettings
    from talos_stack.roster.node import TalosNode as TalosNode
    from talos_stack.secrets import Generated as Generated
    from talos_stack.settings.cluster import ClusterSettings as ClusterSettings
    from talos_stack.settings.images import TalosImage as TalosImage
    from talos_stack.settings.needs import Needs as Needs
    from talos_stack.settings.stack import StackSettings as StackSettings
    from talos_stack.sites.equinix.resources import EquinixReservedIp as EquinixReservedIp
    from talos_stack.sites.equinix.resources import equinix_bgp_neighbors as equinix_bgp_neighbors
    from talos_stack.sites.floating_ip import AddressSource as AddressSource
    from talos_stack.sites.floating_ip import FixedAddress as FixedAddress
    from talos_stack.sites.floating_ip import FloatingIp as FloatingIp
    from talos_stack.sites.hetzner.addresses import HetznerFloatingIp as HetznerFloatingIp
    from talos_stack.sites.hetzner.addresses import HetznerLoadBalancer as HetznerLoadBalancer
    from talos_stack.sites.program.images import BootImages as BootImages
    from talos_stack.spec import ClusterSpec as ClusterSpec
    from talos_stack.talos.node import BgpNeighbor as BgpNeighbor
    from talos_stack.talos.node import Machine as Machine


@cache
def _exports() -> dict[str, str]:
    """Maps each name that is imported above to its module."""
    nodes = ast.walk(ast.parse(Path(__file__).read_text(encoding="utf-8")))
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
    return {name.asname: str(one.module) for one in imports for name in one.names if name.asname}


def __getattr__(name: str) -> Any:
    """Loads an export on first use, so that `talos-stack check` never waits for Pulumi's SDKs."""
    if module := _exports().get(name):
        return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
