"""What the lab assumes of each chart and release manifest when the real one is unavailable."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, manifest


@dataclass(frozen=True)
class Known:
    kinds: tuple[str, ...] = ()
    """The CRDs, each as `group/version Kind`, followed by `cluster` if it is cluster-scoped."""
    crds_in: str | None = None
    """The upstream folder with those CRDs, where that is not the chart's own."""
    registers_at_runtime: bool = False
    is_cloud_controller: bool = False
    finalizes: tuple[str, ...] = ()
    """The kinds whose deletion hangs once the chart is uninstalled."""
    services: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The Services that others name, with their ports."""

    makes: Callable[[Document, str], Iterable[Document]] = lambda *_: ()
    """Takes the values and the namespace. Returns the chart's objects that the lab checks."""

    def schemaless_crds(self) -> list[Document]:
        return [_schemaless(*kind.split()) for kind in self.kinds]


IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"


def _storage_class(name: str, is_default: object) -> Document:
    annotations = {IS_DEFAULT: str(is_default).lower()}
    ref = Ref("storage.k8s.io/v1", "StorageClass", name)
    return manifest(ref, annotations=annotations, provisioner="lab")


def _longhorn(values: Document, _: str) -> Iterator[Document]:
    if dig(values, "persistence.createStorageClass", True):
        yield _storage_class("longhorn", dig(values, "persistence.defaultClass", True))


def _local_path(values: Document, _: str) -> Iterator[Document]:
    wanted = values.get("storageClass", {})
    yield _storage_class(wanted.get("name", "local-path"), wanted.get("defaultClass", False))


def _hetzner_volumes(values: Document, _: str) -> Iterator[Document]:
    for wanted in values["storageClasses"]:
        yield _storage_class(wanted["name"], wanted.get("defaultStorageClass", False))


def _nfs(values: Document, _: str) -> Iterator[Document]:
    if dig(values, "storageClass.create"):
        wanted = values["storageClass"]
        yield _storage_class(wanted["name"], dig(wanted, ("annotations", IS_DEFAULT)))


def _workload(ref: Ref, app: str, container: str, image: str) -> Document:
    labels, pod = {"app": app}, {"containers": [{"name": container, "image": image}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return manifest(ref, spec={"selector": {"matchLabels": labels}, "template": template})


def _multus(_: Document, namespace: str) -> Iterator[Document]:
    ref = Ref("apps/v1", "DaemonSet", "kube-multus-ds", namespace)
    yield _workload(ref, "multus", "kube-multus", "stand-in")


def _autoscaler(values: Document, namespace: str) -> Iterator[Document]:
    name = f"cluster-autoscaler-{values.get('cloudProvider', 'aws')}-cluster-autoscaler"
    made = _workload(Ref("apps/v1", "Deployment", name, namespace), name, "main", "stand-in")
    made["metadata"]["labels"] = {"app.kubernetes.io/instance": "cluster-autoscaler"}
    made["spec"]["replicas"] = values.get("replicaCount", 1)
    yield made


def _rook(values: Document, namespace: str) -> Iterator[Document]:
    ref = Ref("apps/v1", "Deployment", "rook-ceph-operator", namespace)
    yield _workload(ref, ref.name, ref.name, dig(values, "image.repository", "rook/ceph"))


def _ceph(values: Document, namespace: str) -> Iterator[Document]:
    def ceph(kind: str, name: str, spec: Document) -> Document:
        return manifest(Ref("ceph.rook.io/v1", kind, name, namespace), spec=spec)

    yield ceph("CephCluster", namespace, values["cephClusterSpec"])
    for key, kind in _CEPH_POOLS.items():
        for entry in values.get(key) or ():
            yield ceph(kind, entry["name"], entry["spec"])
            if dig(entry, "storageClass.enabled"):
                is_default = dig(entry, "storageClass.isDefault")
                yield _storage_class(entry["storageClass"]["name"], is_default)


def _prometheus(values: Document, namespace: str) -> Iterator[Document]:
    """The Services of kube-prometheus-stack, named by the chart's rules."""

    def full_name(own: Document, chart: str) -> str:
        release, name = "kube-prometheus-stack", own.get("nameOverride") or chart
        return str(
            own.get("fullnameOverride") or (release if name in release else f"{release}-{name}")
        )

    prefix = full_name(values, "kube-prometheus-stack")[:26].removesuffix("-")
    for part, port in {"alertmanager": 9093, "grafana": 80, "prometheus": 9090}.items():
        own = values.get(part) or {}
        if dig(own, "enabled", True) and dig(own, "service.enabled", True):
            name = full_name(own, part) if part == "grafana" else f"{prefix}-{part}"
            ports = [{"name": "http", "port": int(dig(own, "service.port", port))}]
            yield manifest(Ref("v1", "Service", name, namespace), spec={"ports": ports})


_CEPH_POOLS = {
    "cephBlockPools": "CephBlockPool",
    "cephFileSystems": "CephFilesystem",
    "cephObjectStores": "CephObjectStore",
}
_LONGHORN = ("Volume", "Replica", "Engine", "Node", "RecurringJob")
_LONGHORN_BACKUPS = ("BackupTarget", "BackupVolume", "Backup")
_MONITORING = tuple(
    f"monitoring.coreos.com/v1 {kind}"
    for kind in ("ServiceMonitor", "PodMonitor", "PrometheusRule")
)
_METALLB = ("IPAddressPool", "L2Advertisement", "BGPAdvertisement")

CHARTS = {
    "authentik": Known(services={"authentik-server": (80, 443)}),
    "cloudnative-pg": Known(("postgresql.cnpg.io/v1 Cluster",)),
    "cluster-autoscaler": Known(makes=_autoscaler),
    "csi-driver-nfs": Known(makes=_nfs),
    "flux2": Known(
        (
            "source.toolkit.fluxcd.io/v1 GitRepository",
            "kustomize.toolkit.fluxcd.io/v1 Kustomization",
            "notification.toolkit.fluxcd.io/v1 Receiver",
        ),
        finalizes=("GitRepository", "Kustomization", "Receiver"),
        services={"webhook-receiver": (80,)},
    ),
    "hcloud-cloud-controller-manager": Known(is_cloud_controller=True),
    "hcloud-csi": Known(makes=_hetzner_volumes),
    "kube-prometheus-stack": Known(_MONITORING, makes=_prometheus),
    "local-path-provisioner": Known(makes=_local_path),
    "longhorn": Known(
        tuple(f"longhorn.io/v1beta2 {kind}" for kind in (*_LONGHORN, *_LONGHORN_BACKUPS)),
        services={"longhorn-frontend": (80,)},
        makes=_longhorn,
    ),
    "metallb": Known(
        (*(f"metallb.io/v1beta1 {kind}" for kind in _METALLB), "metallb.io/v1beta2 BGPPeer")
    ),
    "rook-ceph": Known(
        tuple(f"ceph.rook.io/v1 {kind}" for kind in ("CephCluster", *_CEPH_POOLS.values())),
        finalizes=("CephCluster", *_CEPH_POOLS.values()),
        makes=_rook,
    ),
    "rook-ceph-cluster": Known(makes=_ceph),
    "cilium": Known(
        (
            "cilium.io/v2 CiliumLoadBalancerIPPool cluster",
            "cilium.io/v2 CiliumBGPAdvertisement cluster",
            "cilium.io/v2 CiliumBGPClusterConfig cluster",
            "cilium.io/v2 CiliumBGPPeerConfig cluster",
            "cilium.io/v2alpha1 CiliumL2AnnouncementPolicy cluster",
            "cilium.io/v2 CiliumClusterwideNetworkPolicy cluster",
            "cilium.io/v2 CiliumNetworkPolicy",
            "cilium.io/v2alpha1 CiliumGatewayClassConfig",
        ),
        crds_in="cilium-crds",
        registers_at_runtime=True,
    ),
    "cert-manager": Known(
        ("cert-manager.io/v1 ClusterIssuer cluster", "cert-manager.io/v1 Certificate")
    ),
}

# By chart: the values with which it makes an object of one of Prometheus's kinds.
MONITORS = {
    "authentik": {
        "server.metrics.serviceMonitor.enabled": "ServiceMonitor",
        "worker.metrics.serviceMonitor.enabled": "ServiceMonitor",
        "prometheus.rules.enabled": "PrometheusRule",
    },
    "cert-manager": {
        "prometheus.servicemonitor.enabled": "ServiceMonitor",
        "prometheus.podmonitor.enabled": "PodMonitor",
    },
    "cilium": {
        f"{section}.serviceMonitor.enabled": "ServiceMonitor"
        for section in (
            *("prometheus", "operator.prometheus", "envoy.prometheus", "hubble.metrics"),
            *("hubble.relay.prometheus", "clustermesh.apiserver.metrics"),
        )
    },
    "cloudnative-pg": {"monitoring.podMonitorEnabled": "PodMonitor"},
    "flux2": {"prometheus.podMonitor.create": "PodMonitor"},
    "hcloud-cloud-controller-manager": {"monitoring.podMonitor.enabled": "PodMonitor"},
    "longhorn": {"metrics.serviceMonitor.enabled": "ServiceMonitor"},
    "metallb": {
        "prometheus.serviceMonitor.enabled": "ServiceMonitor",
        "prometheus.podMonitor.enabled": "PodMonitor",
        "prometheus.prometheusRule.enabled": "PrometheusRule",
    },
    "metrics-server": {"serviceMonitor.enabled": "ServiceMonitor"},
    "rook-ceph": {"csi.serviceMonitor.enabled": "ServiceMonitor"},
    "rook-ceph-cluster": {
        "monitoring.enabled": "ServiceMonitor",
        "monitoring.createPrometheusRules": "PrometheusRule",
    },
}

TALOS_API_ACCESS = Known(("talos.dev/v1alpha1 ServiceAccount",))

# By the repository in the manifest's URL.
MANIFESTS = {
    "kubernetes-sigs/gateway-api": Known(
        (
            "gateway.networking.k8s.io/v1 GatewayClass cluster",
            "gateway.networking.k8s.io/v1 Gateway",
            "gateway.networking.k8s.io/v1 HTTPRoute",
            "gateway.networking.k8s.io/v1 ReferenceGrant",
        ),
        crds_in="gateway-api-experimental",
    ),
    "prometheus-operator/prometheus-operator": Known(_MONITORING, crds_in="kube-prometheus-stack"),
    "kubernetes-sigs/network-policy-api": Known(
        ("policy.networking.k8s.io/v1alpha2 ClusterNetworkPolicy cluster",),
        crds_in="network-policy-api",
    ),
    "kubevirt/kubevirt": Known(("kubevirt.io/v1 KubeVirt",), crds_in="kubevirt"),
    "kubevirt/containerized-data-importer": Known(
        ("cdi.kubevirt.io/v1beta1 CDI cluster",), crds_in="cdi"
    ),
    "k8snetworkplumbingwg/multus-cni": Known(crds_in="multus", makes=_multus),
}


def _schemaless(api_version: str, kind: str, scope: str = "namespaced") -> Document:
    group, version = api_version.split("/")
    lower = kind.lower()
    if lower.endswith("y") and not lower.endswith("ay"):
        plural = f"{lower[:-1]}ies"
    else:
        plural = f"{lower}es" if lower.endswith("s") else f"{lower}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {
        "group": group,
        "names": {"kind": kind, "plural": plural},
        "scope": scope.title(),
        "versions": [served | {"schema": {"openAPIV3Schema": anything}}],
    }
    ref = Ref("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}")
    # The API server wants this of every group under k8s.io.
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    return manifest(ref, annotations=approval, spec=spec)
