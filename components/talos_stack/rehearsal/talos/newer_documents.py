"""How Talos 1.14 reads its documents in place of the older fields, according to its source code.

The product has its own table. The lab must never derive this from the product's.
"""

import re
from base64 import b64encode
from collections.abc import Iterator

from talos_stack.common.documents import Document, dig, merge, nest

_ROLE = "node-role.kubernetes.io/control-plane"
_POD = "image extraArgs env resources"
# Each kind's older section, and its fields. A field with another name there is `NEW=OLD`.
_READ_AS = [
    ("DiscoveryIdentityConfig", "cluster", "clusterID=id clusterSecret=secret"),
    ("KubeClusterConfig", "cluster", "clusterName endpoint=controlPlane.endpoint"),
    ("KubeNodeConfig", "machine", "labels=nodeLabels annotations=nodeAnnotations"),
    ("KubeNodeConfig", "machine.kubelet", "registerWithFQDN nodeIP"),
    ("KubeletConfig", "machine.kubelet", "image extraArgs clusterDNS config=extraConfig"),
    ("KubeNetworkConfig", "cluster.network", "dnsDomain podSubnets serviceSubnets"),
    ("KubePrismConfig", "machine.features.kubePrism", "port"),
    ("KubeAPIServerConfig", "cluster.apiServer", f"{_POD} certExtraSANs=certSANs"),
    ("KubeAPIServerConfig", "cluster.controlPlane", "apiPort=localAPIServerPort"),
    ("KubeAuditPolicyConfig", "cluster.apiServer", "configuration=auditPolicy"),
    ("KubeControllerManagerConfig", "cluster.controllerManager", _POD),
    ("KubeSchedulerConfig", "cluster.scheduler", f"{_POD} config"),
    ("KubeProxyConfig", "cluster.proxy", "image mode extraArgs"),
    ("ResolverConfig", "machine.features", "hostDNS"),
    ("UnattendedInstallConfig", "machine.install", "installer.image=image"),
]
# `V1Alpha1ConflictValidate` of each kind.
_CONFLICTS = {
    "DiscoveryIdentityConfig": "cluster.id cluster.secret",
    "DiscoveryServiceConfig": "cluster.discovery",
    "KubeAPIServerCAConfig": "cluster.ca",
    "KubeAPIServerConfig": "cluster.apiServer cluster.controlPlane.localAPIServerPort",
    "KubeAuthorizerConfig": "cluster.apiServer.admissionControl",
    "KubeClusterConfig": "cluster.clusterName cluster.controlPlane.endpoint",
    "KubeControllerManagerConfig": "cluster.controllerManager",
    "KubeCoreDNSConfig": "cluster.coreDNS",
    "KubeEtcdEncryptionConfig": "cluster.secretboxEncryptionSecret",
    "KubeFlannelCNIConfig": "cluster.network",
    "KubeNetworkConfig": "cluster.network",
    "KubeNodeConfig": """
        cluster.allowSchedulingOnControlPlanes machine.kubelet.nodeIP machine.nodeLabels
        machine.nodeAnnotations machine.nodeTaints machine.kubelet.registerWithFQDN
    """,
    "KubePrismConfig": "machine.features.kubePrism",
    "KubeProxyConfig": "cluster.proxy",
    "KubeSchedulerConfig": "cluster.scheduler",
    "KubeServiceAccountConfig": "cluster.serviceAccount",
    "KubeletConfig": "machine.kubelet",
    "UnattendedInstallConfig": "machine.install",
}


def conflicts(main: Document, documents: list[Document]) -> Iterator[str]:
    for kind in (document.get("kind", "") for document in documents):
        for field in _CONFLICTS.get(kind, "").split():
            if dig(main, field) is not None:
                yield f"{kind}: .{field} is already set in v1alpha1 config"


def as_talos_reads(main: Document, documents: list[Document]) -> Document:
    """The main document, with what the newer documents say in its fields."""
    by_kind = {document.get("kind"): document for document in documents}
    found = dict(_other_shapes(main, documents))
    for kind, section, fields in _READ_AS:
        for new, _, old in (field.partition("=") for field in fields.split()):
            found[f"{section}.{old or new}"] = dig(by_kind.get(kind), new)
    given = (nest(path.split("."), value) for path, value in found.items() if value is not None)
    return merge(main, *given)


def _other_shapes(main: Document, documents: list[Document]) -> Iterator[tuple[str, object]]:
    kinds = {document.get("kind") for document in documents}
    is_control_plane = dig(main, "machine.type") == "controlplane"
    plugins = []
    for document in documents:
        match document.get("kind"):
            case "KubeAPIServerCAConfig":
                accepted = [{"crt": _encoded(pem)} for pem in document.get("acceptedCAs", ())]
                own = _pair(document) if is_control_plane else accepted.pop(0) | {"key": ""}
                yield from (("cluster.ca", own), ("cluster.acceptedCAs", accepted or None))
            case "KubeAggregatorCAConfig":
                yield "cluster.aggregatorCA", _pair(document)
            case "KubeServiceAccountConfig":
                yield "cluster.serviceAccount.key", _encoded(dig(document, "issuer.privateKey"))
            case "KubeEtcdEncryptionConfig":
                provider = document["config"]["resources"][0]["providers"][0]
                keys = dig(provider, "secretbox.keys", [{}])
                yield "cluster.secretboxEncryptionSecret", keys[0].get("secret")
            case "KubeAdmissionControlConfig":
                plugins.append({key: document[key] for key in ("name", "configuration")})
            case "KubeNodeConfig" if is_control_plane and _ROLE not in document.get("taints", ()):
                yield "cluster.allowSchedulingOnControlPlanes", True
            case "KubeNetworkConfig" if "KubeFlannelCNIConfig" not in kinds:
                yield "cluster.network.cni.name", "none"
            case "KubePrismConfig":
                yield "machine.features.kubePrism.enabled", True
            case "KubeTalosAPIAccessConfig":
                yield "machine.features.kubernetesTalosAPIAccess.enabled", True
            case "KubeProxyConfig" if document.get("enabled") is False:
                yield "cluster.proxy.disabled", True
            case "UnattendedInstallConfig":
                yield _install_disk(dig(document, "provisioning.diskSelector.match", ""))
    yield "cluster.apiServer.admissionControl", plugins or None


def _install_disk(expression: str) -> tuple[str, object]:
    """The lab's disks are picked by a path, or by patterns for their text fields and a size."""
    if path := re.search(r'"(/dev/[^"]+)"', expression):
        return "machine.install.disk", path[1]
    patterns = re.findall(r'glob\("([^"]*)", disk\.(\w+)\)', expression)
    selector = {field.replace("bus_path", "busPath"): pattern for pattern, field in patterns}
    if size := re.search(r"disk\.size (\S+) (\d+)u", expression):
        selector["size"] = f"{size[1]} {size[2]}B"
    return "machine.install.diskSelector", selector or {"size": "> 0B"}


def _pair(document: Document) -> Document:
    authority = document["issuingCA"]
    return {"crt": _encoded(authority["cert"]), "key": _encoded(authority["key"])}


def _encoded(pem: str) -> str:
    return b64encode(pem.encode()).decode()
