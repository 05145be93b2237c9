"""Prometheus, Alertmanager and Grafana."""

from collections.abc import Mapping
from typing import Any

from talos_stack.addons.base import ChartAddon, Quantity
from talos_stack.addons.install import GeneratedSecret, Install, Secrets
from talos_stack.documents import Document
from talos_stack.pins import Chart
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.base import Secret
from talos_stack.settings.needs import Endpoint, Needs, Port
from talos_stack.settings.stack import StackSettings

NAMESPACE = "monitoring"
ETCD_METRICS_PORT = 2381
_ADMIN = "grafana-admin"


class KubePrometheusStack(ChartAddon):
    """Prometheus, Alertmanager, and Grafana at `grafana.`.

    The first two are served only when Authentik protects `prometheus` and `alertmanager`.
    """

    chart = Chart(
        "kube-prometheus-stack", "88.5.3", "https://prometheus-community.github.io/helm-charts"
    )

    storage_size: Quantity | None = None
    """A volume for Prometheus. Without it, a restart loses the history."""

    def needs(self, stack: StackSettings) -> Needs:
        def service(name: str) -> ServiceRef:
            return ServiceRef(NAMESPACE, f"kube-prometheus-stack-{name}")

        # The firewall keeps these to the cluster.
        everywhere = {"extraArgs": {"bind-address": "0.0.0.0"}}
        etcd = {"extraArgs": {"listen-metrics-urls": f"http://0.0.0.0:{ETCD_METRICS_PORT}"}}
        return Needs(
            requires={"certManager": "Grafana's password must not travel in clear text"},
            volumes=self.storage_size is not None,
            namespaces={NAMESPACE: "privileged"},
            secrets=(Secret("grafanaPassword", "the password of `admin`", required=False),),
            endpoints=(
                Endpoint("grafana", "grafana", service("grafana"), 80, private=True),
                Endpoint("prometheus", "prometheus", service("prometheus"), 9090, "none"),
                Endpoint("alertmanager", "alertmanager", service("alertmanager"), 9093, "none"),
            ),
            ports=(Port("metrics", "tcp", (ETCD_METRICS_PORT, 9100, 10257, 10259)),),
            control_plane_patches=(
                {"cluster": {"controllerManager": everywhere, "scheduler": everywhere}},
                {"cluster": {"etcd": etcd}},
            ),
        )

    def install(self, stack: StackSettings) -> Install:
        path, password = f"{NAMESPACE}/{_ADMIN}", GeneratedSecret("grafanaPassword")
        secrets = Secrets({path: {"admin-user": "admin", "admin-password": password}})
        return Install(
            self.release(NAMESPACE, values(self, stack, secrets.checksum), after=[secrets]),
            credentials={"grafanaPassword": secrets.value(path, "admin-password")},
        )


def values(
    settings: KubePrometheusStack, stack: StackSettings, annotations: Mapping[str, Any]
) -> Document:
    def address(name: str) -> Document:
        endpoint = stack.endpoints.get(name)
        return {"externalUrl": stack.url_of(endpoint)} if endpoint else {}

    prometheus = address("prometheus") | {
        # Else it scrapes only what this release itself declares.
        f"{kind}SelectorNilUsesHelmValues": False
        for kind in ("serviceMonitor", "podMonitor", "rule", "probe")
    }
    if settings.storage_size:
        claim = {"resources": {"requests": {"storage": settings.storage_size}}}
        spec = {"accessModes": ["ReadWriteOnce"], **claim}
        prometheus["storageSpec"] = {"volumeClaimTemplate": {"spec": spec}}
    return {
        # Helm installs this chart's CRDs once and never upgrades them.
        "crds": {"upgradeJob": {"enabled": True, "forceConflicts": True}},
        "kubeProxy": {"enabled": False},
        # Talos runs etcd in no pod, but on exactly the nodes that run these.
        "kubeEtcd": {"service": {"selector": {"k8s-app": "kube-controller-manager"}}},
        "prometheus": {"prometheusSpec": prometheus},
        "alertmanager": {"alertmanagerSpec": address("alertmanager")},
        "grafana": {
            "admin": {"existingSecret": _ADMIN},
            "podAnnotations": annotations,
            "grafana.ini": {"server": {"root_url": stack.url_of(stack.endpoints["grafana"])}},
        },
    }
