"""A Talos Kubernetes cluster and its platform, from one stack file, in one `pulumi up`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from talos_stack.addons.bootstrap_secrets import BootstrapSecrets as BootstrapSecrets
    from talos_stack.addons.helm_release import HelmRelease as HelmRelease
    from talos_stack.addons.helm_release import ReleaseSettings as ReleaseSettings
    from talos_stack.cluster import Cluster as Cluster
    from talos_stack.kubernetes.objects import Namespace as Namespace
    from talos_stack.pins import Chart as Chart
    from talos_stack.program import load_stack as load_stack
    from talos_stack.roster.cluster import TalosCluster as TalosCluster
    from talos_stack.secrets import Generated as Generated
    from talos_stack.sites.floating_ip import FixedAddress as FixedAddress
    from talos_stack.sites.floating_ip import FloatingIp as FloatingIp
    from talos_stack.talos.node import Machine as Machine
    from talos_stack.talos.node import NodeSettings as NodeSettings
    from talos_stack.talos.node import TalosNode as TalosNode

# Loaded on first use, so that `talos-stack check` never pays for Pulumi's SDKs.
_MODULES = {
    "BootstrapSecrets": "addons.bootstrap_secrets",
    "Chart": "pins",
    "Cluster": "cluster",
    "FixedAddress": "sites.floating_ip",
    "FloatingIp": "sites.floating_ip",
    "Generated": "secrets",
    "HelmRelease": "addons.helm_release",
    "Machine": "talos.node",
    "Namespace": "kubernetes.objects",
    "NodeSettings": "talos.node",
    "ReleaseSettings": "addons.helm_release",
    "TalosCluster": "roster.cluster",
    "TalosNode": "talos.node",
    "load_stack": "program",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
