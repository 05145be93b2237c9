"""A Talos Kubernetes cluster and its platform, from one stack file, in one `pulumi up`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from talos_stack.common import former_modules

if TYPE_CHECKING:
    from talos_stack.addons.base import Addon as Addon
    from talos_stack.addons.base import ChartAddon as ChartAddon
    from talos_stack.addons.install import Install as Install
    from talos_stack.bootstrap_secrets import BootstrapSecrets as BootstrapSecrets
    from talos_stack.bootstrap_secrets import (
        BootstrapSecretsSettings as BootstrapSecretsSettings,
    )
    from talos_stack.cluster import Cluster as Cluster
    from talos_stack.floating_ip import AddressSource as AddressSource
    from talos_stack.floating_ip import FixedAddress as FixedAddress
    from talos_stack.floating_ip import FloatingIp as FloatingIp
    from talos_stack.helm_release import HelmRelease as HelmRelease
    from talos_stack.helm_release import ReleaseSettings as ReleaseSettings
    from talos_stack.runtime.machine import BgpNeighbor as BgpNeighbor
    from talos_stack.runtime.machine import Machine as Machine
    from talos_stack.runtime.objects import KubernetesObject as KubernetesObject
    from talos_stack.runtime.objects import Namespace as Namespace
    from talos_stack.runtime.program import build_stack as build_stack
    from talos_stack.runtime.program import load_stack as load_stack
    from talos_stack.runtime.program import tune_process as tune_process
    from talos_stack.runtime.secrets import Generated as Generated
    from talos_stack.runtime.spec import ClusterSpec as ClusterSpec
    from talos_stack.settings.cluster_settings import ClusterSettings as ClusterSettings
    from talos_stack.settings.images import TalosImage as TalosImage
    from talos_stack.settings.needs import Needs as Needs
    from talos_stack.settings.pins import Chart as Chart
    from talos_stack.settings.stack import StackSettings as StackSettings
    from talos_stack.sites.equinix.resources import EquinixReservedIp as EquinixReservedIp
    from talos_stack.sites.equinix.resources import equinix_bgp_neighbors as equinix_bgp_neighbors
    from talos_stack.sites.hetzner.addresses import HetznerFloatingIp as HetznerFloatingIp
    from talos_stack.sites.hetzner.addresses import HetznerLoadBalancer as HetznerLoadBalancer
    from talos_stack.sites.program.images import BootImages as BootImages
    from talos_stack.talos_cluster import TalosCluster as TalosCluster
    from talos_stack.talos_cluster import TalosClusterSettings as TalosClusterSettings
    from talos_stack.talos_node import NodeSettings as NodeSettings
    from talos_stack.talos_node import TalosNode as TalosNode

_EXPORTS = {
    "addons.base": ["Addon", "ChartAddon"],
    "addons.install": ["Install"],
    "bootstrap_secrets": ["BootstrapSecrets", "BootstrapSecretsSettings"],
    "cluster": ["Cluster"],
    "floating_ip": ["AddressSource", "FixedAddress", "FloatingIp"],
    "helm_release": ["HelmRelease", "ReleaseSettings"],
    "runtime.machine": ["BgpNeighbor", "Machine"],
    "runtime.objects": ["KubernetesObject", "Namespace"],
    "runtime.program": ["build_stack", "load_stack", "tune_process"],
    "runtime.secrets": ["Generated"],
    "runtime.spec": ["ClusterSpec"],
    "settings.cluster_settings": ["ClusterSettings"],
    "settings.images": ["TalosImage"],
    "settings.needs": ["Needs"],
    "settings.pins": ["Chart"],
    "settings.stack": ["StackSettings"],
    "sites.equinix.resources": ["EquinixReservedIp", "equinix_bgp_neighbors"],
    "sites.hetzner.addresses": ["HetznerFloatingIp", "HetznerLoadBalancer"],
    "sites.program.images": ["BootImages"],
    "talos_cluster": ["TalosCluster", "TalosClusterSettings"],
    "talos_node": ["NodeSettings", "TalosNode"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)

former_modules.register()


def __getattr__(name: str) -> Any:
    """Loads an export on first use, so that `talos-stack check` never waits for Pulumi's SDKs."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
