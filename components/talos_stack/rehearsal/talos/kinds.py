"""The document kinds that are newer than Talos 1.12, which the lab's `talosctl` may not know."""

import re
from collections.abc import Iterable
from typing import Any

from talos_stack.common.documents import Document, dump, load_all
from talos_stack.rehearsal.steps import Refusal

Series = tuple[int, int]

# What each release registers under pkg/machinery/config/types, beyond the release before it.
_ADDED = {
    (1, 13): """
        BlackholeRouteConfig EnvironmentConfig ExternalVolumeConfig ImageVerificationConfig
        KubeSpanConfig RoutingRuleConfig TCPProbeConfig VRFConfig
    """,
    (1, 14): """
        BGPInstanceConfig CRIBaseRuntimeSpecConfig CRICustomizationConfig ContainerConfig
        DiscoveryIdentityConfig DiscoveryServiceConfig EtcFileConfig FilesystemScrubConfig
        FilesystemTrimConfig HTTPProbeConfig ImageCacheConfig KernelModuleConfig
        KubeAPIServerCAConfig KubeAPIServerConfig KubeAdmissionControlConfig KubeAggregatorCAConfig
        KubeAuditPolicyConfig KubeAuthenticationConfig KubeAuthorizerConfig KubeClusterConfig
        KubeControllerManagerConfig KubeCoreDNSConfig KubeCredentialProviderConfig
        KubeEtcdEncryptionConfig KubeExternalManifestConfig KubeFlannelCNIConfig
        KubeInlineManifestConfig KubeNetworkConfig KubeNodeConfig KubePrismConfig KubeProxyConfig
        KubeSchedulerConfig KubeServiceAccountConfig KubeStaticPodConfig KubeTalosAPIAccessConfig
        KubeletConfig LVMLogicalVolumeConfig LVMVolumeGroupConfig RAIDArrayConfig
        SecurityProfileConfig SysctlConfig SysfsConfig UdevRulesConfig UnattendedInstallConfig
        VethConfig
    """,
}
_SINCE = {kind: series for series, kinds in _ADDED.items() for kind in kinds.split()}


def is_newer(document: Any, series: Series) -> bool:
    return isinstance(document, dict) and _SINCE.get(document.get("kind", ""), series) > series


def refuse_newer(documents: Iterable[Document], series: Series) -> None:
    for document in documents:
        if is_newer(document, series):
            reason = f'"{document["kind"]}" "{document.get("apiVersion")}": not registered'
            raise Refusal(f"{reason} in Talos {series[0]}.{series[1]}", "INVALID_ARGUMENT")


class SetAside:
    """Hides the documents that `talosctl` is too old to read, and patches them separately."""

    def __init__(self, talosctl: Series) -> None:
        self._talosctl = talosctl
        self.documents: dict[tuple[str, str | None], Document] = {}

    def rest_of(self, text: str) -> str:
        """The other documents, as they were typed."""
        kept = []
        for part in re.split(r"(?m)^---[ \t]*\n", text):
            newer = [document for document in load_all(part) if is_newer(document, self._talosctl)]
            if not newer and part.strip():
                kept.append(part)
            for document in newer:
                key = document["kind"], document.get("name")
                self.documents[key] = _merged(self.documents.get(key), document)
                if document.get("$patch") == "delete":
                    del self.documents[key]
        return "---\n".join(kept)

    def added_to(self, text: str) -> str:
        return "---\n".join([text, *map(dump, self.documents.values())])


def _merged(base: Any, patch: Any) -> Any:
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: _merged(base.get(key), value) for key, value in patch.items()}
    return base + patch if isinstance(base, list) and isinstance(patch, list) else patch
