"""Which field of a Talos 1.14 document is which older field."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any, NamedTuple

from talos_stack.common.documents import Block, is_on

CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"
PUBLIC_DISCOVERY = "https://discovery.talos.dev/"
FLANNEL_BACKEND = {"backendType": "vxlan", "backendPort": 4789}
AUTHORIZERS = {"node": "Node", "rbac": "RBAC"}
AUTHENTICATION = {
    "anonymous": {
        "conditions": [{"path": path} for path in ("/livez", "/readyz", "/healthz")],
        "enabled": True,
    },
    "jwt": [],
}


class Twin(NamedTuple):
    older: str
    to_older: Callable[[Any], Any] = lambda value: value
    to_newer: Callable[[Any], Any] = lambda value: value


def _opposite(older: str) -> Twin:
    def negated(value: Any) -> bool:
        return not is_on(value)

    return Twin(older, negated, negated)


def in_base64(pem: str) -> str:
    return b64encode(pem.encode()).decode()


def in_pem(encoded: str) -> str:
    return Block(b64decode(encoded).decode())


def _pem(older: str) -> Twin:
    return Twin(older, in_base64, in_pem)


def _same(section: str, *names: str) -> dict[str, Twin]:
    return {name: Twin(f"{section}.{name}") for name in names}


def _program(section: str, *names: str) -> dict[str, Twin]:
    return _same(section, "image", "extraArgs", "env", "resources", *names)


def _authority(section: str) -> dict[str, Twin]:
    return {"issuingCA.cert": _pem(f"{section}.crt"), "issuingCA.key": _pem(f"{section}.key")}


TWINS: dict[str, dict[str, Twin]] = {
    "DiscoveryIdentityConfig": {
        "clusterID": Twin("cluster.id"),
        "clusterSecret": Twin("cluster.secret"),
    },
    "DiscoveryServiceConfig": {"endpoint": Twin("cluster.discovery.registries.service.endpoint")},
    "UnattendedInstallConfig": {
        "installer.image": Twin("machine.install.image"),
        "provisioning.wipe": Twin("machine.install.wipe"),
    },
    "ResolverConfig": {"hostDNS": Twin("machine.features.hostDNS")},
    "KubeClusterConfig": {
        "clusterName": Twin("cluster.clusterName"),
        "endpoint": Twin("cluster.controlPlane.endpoint"),
    },
    "KubeNodeConfig": {
        **_same("machine.kubelet", "skipNodeRegistration", "registerWithFQDN", "nodeIP"),
        "labels": Twin("machine.nodeLabels"),
        "annotations": Twin("machine.nodeAnnotations"),
        "taints": Twin("machine.nodeTaints"),
    },
    "KubeletConfig": {
        **_same("machine.kubelet", "image", "extraArgs", "clusterDNS"),
        **_same("machine.kubelet", "defaultRuntimeSeccompProfileEnabled"),
        "config": Twin("machine.kubelet.extraConfig"),
    },
    "KubeCredentialProviderConfig": {
        "configuration": Twin("machine.kubelet.credentialProviderConfig")
    },
    "KubeNetworkConfig": _same("cluster.network", "dnsDomain", "podSubnets", "serviceSubnets"),
    "KubeFlannelCNIConfig": {},
    "KubeAPIServerCAConfig": _authority("cluster.ca"),
    "KubePrismConfig": _same("machine.features.kubePrism", "port"),
    "KubeAggregatorCAConfig": _authority("cluster.aggregatorCA"),
    "KubeAdmissionControlConfig": {},
    "KubeAuditPolicyConfig": {"configuration": Twin("cluster.apiServer.auditPolicy")},
    "KubeAuthenticationConfig": {},
    "KubeAuthorizerConfig": {},
    "KubeEtcdEncryptionConfig": {},
    "KubeServiceAccountConfig": {"issuer.privateKey": _pem("cluster.serviceAccount.key")},
    "KubeAPIServerConfig": {
        **_program("cluster.apiServer"),
        "apiPort": Twin("cluster.controlPlane.localAPIServerPort"),
        "certExtraSANs": Twin("cluster.apiServer.certSANs"),
    },
    "KubeControllerManagerConfig": {
        "enabled": _opposite("machine.controlPlane.controllerManager.disabled"),
        **_program("cluster.controllerManager"),
    },
    "KubeSchedulerConfig": {
        "enabled": _opposite("machine.controlPlane.scheduler.disabled"),
        **_program("cluster.scheduler", "config"),
    },
    "KubeProxyConfig": {
        "enabled": _opposite("cluster.proxy.disabled"),
        **_same("cluster.proxy", "image", "mode", "extraArgs"),
    },
    "KubeCoreDNSConfig": {
        "enabled": _opposite("cluster.coreDNS.disabled"),
        **_same("cluster.coreDNS", "image"),
    },
    "KubeTalosAPIAccessConfig": _same(
        "machine.features.kubernetesTalosAPIAccess", "allowedRoles", "allowedKubernetesNamespaces"
    ),
}

# Talos refuses each of these documents while the older section that it replaces is there.
REPLACED = {
    "DiscoveryIdentityConfig": "cluster.id",
    "DiscoveryServiceConfig": "cluster.discovery",
    "KubeAPIServerCAConfig": "cluster.ca",
    "KubeAPIServerConfig": "cluster.apiServer",
    "KubeAggregatorCAConfig": "cluster.aggregatorCA",
    "KubeAuditPolicyConfig": "cluster.apiServer.auditPolicy",
    "KubeClusterConfig": "cluster.clusterName",
    "KubeControllerManagerConfig": "cluster.controllerManager",
    "KubeCoreDNSConfig": "cluster.coreDNS",
    "KubeCredentialProviderConfig": "machine.kubelet.credentialProviderConfig",
    "KubeEtcdEncryptionConfig": "cluster.secretboxEncryptionSecret",
    "KubeNetworkConfig": "cluster.network",
    "KubeNodeConfig": "machine.nodeLabels",
    "KubePrismConfig": "machine.features.kubePrism",
    "KubeProxyConfig": "cluster.proxy",
    "KubeSchedulerConfig": "cluster.scheduler",
    "KubeServiceAccountConfig": "cluster.serviceAccount",
    "KubeTalosAPIAccessConfig": "machine.features.kubernetesTalosAPIAccess",
    "KubeletConfig": "machine.kubelet",
    "UnattendedInstallConfig": "machine.install",
}
# In the older form, these documents' features have a switch of their own.
SWITCHES = {
    "DiscoveryServiceConfig": "cluster.discovery.enabled",
    "KubePrismConfig": "machine.features.kubePrism.enabled",
    "KubeTalosAPIAccessConfig": "machine.features.kubernetesTalosAPIAccess.enabled",
}


def default_encryption(secret: str) -> dict[str, Any]:
    providers = [{"secretbox": {"keys": [{"name": "key2", "secret": secret}]}}]
    return {"resources": [{"providers": providers, "resources": ["secrets"]}]}


def path_in_document(kind: str, path: tuple[str | int, ...]) -> tuple[str | int, ...]:
    """Where a document of this kind holds what the older form has at `path`."""
    for field, twin in TWINS.get(kind, {}).items():
        older = tuple(twin.older.split("."))
        if path[: len(older)] == older:
            return *field.split("."), *path[len(older) :]
    return ()
