"""Where add-ons, sites and DNS providers are found: here, and in other packages' entry points."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from talos_stack.common.errors import StackError


@dataclass(eq=False)
class Registry(Mapping[str, Any]):
    """Each key of a stack file with its settings class, which is imported on first use."""

    group: str
    """The group of entry points that extends the registry."""
    built_in: Mapping[str, str]

    @cached_property
    def _targets(self) -> dict[str, str]:
        targets = {key: f"{self.group}.{target}" for key, target in self.built_in.items()}
        for point in sorted(_entry_points().select(group=self.group), key=lambda entry: entry.name):
            if (first := targets.setdefault(point.name, point.value)) != point.value:
                raise StackError(
                    f"Both {first} and {point.value} are registered as `{point.name}` in "
                    f"{self.group}. Fix: uninstall one of the two, or rename its entry point."
                )
        return targets

    def __getitem__(self, key: str) -> Any:
        target = self._targets[key]
        try:
            return _resolve(target)
        except (ImportError, AttributeError) as error:
            raise StackError(
                f"`{key}` cannot be loaded from {target}: {error}. Fix: repair or uninstall the "
                f"package that registers it in {self.group}."
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._targets)

    def __len__(self) -> int:
        return len(self._targets)


_entry_points, _resolve = cache(entry_points), cache(resolve_name)


# The order decides how the add-ons' Talos patches are applied, and whose storage is preferred.
ADDONS = Registry(
    "talos_stack.addons",
    {
        "gatewayApi": "gateway_api:GatewayApi",
        "prometheusCrds": "prometheus_crds:PrometheusCrds",
        "cilium": "cilium:Cilium",
        "flannel": "flannel:Flannel",
        "metallb": "metallb:Metallb",
        "istio": "istio:Istio",
        "multus": "multus:Multus",
        "certManager": "cert_manager:CertManager",
        "reflector": "reflector:Reflector",
        "longhorn": "longhorn:Longhorn",
        "ceph": "ceph:Ceph",
        "csiDriverNfs": "csi_driver_nfs:CsiDriverNfs",
        "localPath": "local_path:LocalPath",
        "cloudNativePg": "cloud_native_pg:CloudNativePg",
        "authentik": "authentik.addon:Authentik",
        "flux": "flux:Flux",
        "powerdns": "powerdns.addon:Powerdns",
        "tunneld": "tunneld:Tunneld",
        "kubevirt": "kubevirt:Kubevirt",
        "metricsServer": "metrics_server:MetricsServer",
        "kubePrometheusStack": "kube_prometheus_stack:KubePrometheusStack",
        "etcdBackup": "etcd_backup:EtcdBackup",
        "gateway": "gateway:Gateway",
        "cloudflareTunnel": "cloudflare_tunnel:CloudflareTunnel",
        "gvisor": "gvisor:Gvisor",
        "metadataShield": "metadata_shield:MetadataShield",
    },
)
SITES = Registry(
    "talos_stack.sites",
    {
        "equinix-metal": "equinix.settings:EquinixSettings",
        "hetzner": "hetzner.settings:HetznerSettings",
        "own-machines": "own_machines.settings:OwnMachinesSettings",
        "program": "program.settings:ProgramSettings",
    },
)
DNS_PROVIDERS = Registry(
    "talos_stack.dns",
    {
        "powerdns": "powerdns:PowerDns",
        "rfc2136": "rfc2136:Rfc2136Dns",
        "cloudflare": "cloudflare:CloudflareDns",
        "manual": "manual:ManualDns",
    },
)
ENTRIES = {
    "releases": "talos_stack.addons.release:ReleaseEntry",
    "manifests": "talos_stack.addons.manifests:ManifestsEntry",
}
"""The sections in which the user names things to install, each with the class of its entries."""
