"""The kinds of configuration document, by the Talos series that brought them."""

from talos_stack.common.documents import Document

_KINDS = {
    (1, 12): """
        Bond Bridge DHCPv4 DHCPv6 DummyLink Ethernet EventSink ExistingVolume ExtensionService
        HCloudVIP Hostname KmsgLog KubeSpanEndpoints Layer2VIP LinkAlias Link NetworkDefaultAction
        NetworkRule OOM PCIDriverRebind RawVolume RegistryAuth RegistryMirror RegistryTLS Resolver
        SideroLink StaticHost SwapVolume TimeSync TrustedRoots UserVolume VLAN Volume WatchdogTimer
        Wireguard Zswap
    """,
    (1, 13): """
        BlackholeRoute Environment ExternalVolume ImageVerification KubeSpan RoutingRule TCPProbe
        VRF
    """,
    (1, 14): """
        BGPInstance CRIBaseRuntimeSpec CRICustomization Container DiscoveryIdentity
        DiscoveryService EtcFile FilesystemScrub FilesystemTrim HTTPProbe ImageCache KernelModule
        KubeAPIServerCA KubeAPIServer KubeAdmissionControl KubeAggregatorCA KubeAuditPolicy
        KubeAuthentication KubeAuthorizer KubeCluster KubeControllerManager KubeCoreDNS
        KubeCredentialProvider KubeEtcdEncryption KubeExternalManifest KubeFlannelCNI
        KubeInlineManifest KubeNetwork KubeNode KubePrism KubeProxy KubeScheduler
        KubeServiceAccount KubeStaticPod KubeTalosAPIAccess Kubelet LVMLogicalVolume LVMVolumeGroup
        RAIDArray SecurityProfile Sysctl Sysfs UdevRules UnattendedInstall Veth
    """,
}
FIRST_SERIES = {
    f"{name}Config": series for series, names in _KINDS.items() for name in names.split()
}
OLDEST_SERIES = min(_KINDS)


def is_newer_than(series: tuple[int, int], document: Document) -> bool:
    return FIRST_SERIES.get(document.get("kind", ""), OLDEST_SERIES) > series
