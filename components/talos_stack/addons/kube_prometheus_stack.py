"""Prometheus, Alertmanager and Grafana."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, cast

from talos_stack.addons.alerts import pod_monitors, rule_groups
from talos_stack.addons.base import ChartAddon, Quantity
from talos_stack.addons.chart_values import ChartValues, Expected, Listener
from talos_stack.addons.install import GeneratedSecret, Install, Object, Secrets
from talos_stack.addons.prometheus_crds import installs_unknown_things
from talos_stack.addons.routes import is_protected
from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.base import Secret
from talos_stack.settings.needs import Endpoint, Needs, Port
from talos_stack.settings.pins import Chart
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings

NAMESPACE = "monitoring"
ETCD_METRICS_PORT = 2381
_ADMIN = "grafana-admin"
_RELEASE = "kube-prometheus-stack"
_ETCD = Listener("kubeEtcd.service.targetPort", ETCD_METRICS_PORT)
# The keys are the components' names in Talos's configuration.
_CONTROL_PLANE = {
    "controllerManager": Listener("kubeControllerManager.service.targetPort", 10257),
    "scheduler": Listener("kubeScheduler.service.targetPort", 10259),
}
_NODE_EXPORTER = {"nodeExporter.enabled": True, "prometheus-node-exporter.hostNetwork": True}
_ALERTMANAGER_ON_HOST = {"alertmanager.alertmanagerSpec.hostNetwork": False}
_LISTENERS = (
    _ETCD,
    *_CONTROL_PLANE.values(),
    Listener("prometheus-node-exporter.service.port", 9100, _NODE_EXPORTER),
    Listener("kubeProxy.service.targetPort", 10249, {"kubeProxy.enabled": False}),
    Listener("kube-state-metrics.service.port", 8080, {"kube-state-metrics.hostNetwork": False}),
    Listener(
        "prometheus.service.targetPort", 9090, {"prometheus.prometheusSpec.hostNetwork": False}
    ),
    Listener("alertmanager.service.targetPort", 9093, _ALERTMANAGER_ON_HOST),
    Listener(
        "prometheusOperator.tls.internalPort", 10250, {"prometheusOperator.hostNetwork": False}
    ),
)
_ALERTMANAGER_MESH_PORT = 9094
_SERVICE_PORTS = {"grafana": 80, "prometheus": 9090, "alertmanager": 9093}


class KubePrometheusStack(ChartAddon):
    """Prometheus, Alertmanager, and Grafana at `grafana.`.

    The first two are served only when Authentik protects `prometheus` and `alertmanager`.
    """

    chart = Chart(
        "kube-prometheus-stack", "88.5.3", "https://prometheus-community.github.io/helm-charts"
    )

    storage_size: Quantity | None = None
    """A volume for Prometheus. Without it, a restart loses the history."""
    alerts: bool = True
    """The stack's own [alerts](backups.md#alerts), for backups and certificates."""

    @property
    def given(self) -> ChartValues:
        return self.chart_values("addons.kubePrometheusStack")

    def needs(self, stack: StackSettings) -> Needs:
        given, has_grafana = self.given, self.given.is_on("grafana.enabled", True)
        # The firewall keeps these to the cluster.
        everywhere = {"extraArgs": {"bind-address": "0.0.0.0"}}
        etcd_url = f"http://0.0.0.0:{given.port(_ETCD.path, _ETCD.default)}"
        etcd = {"extraArgs": {"listen-metrics-urls": etcd_url}}
        requires = (
            {"certManager": "Grafana's password must not travel in clear text"}
            if has_grafana
            else {}
        )
        if is_certified := given.is_on("prometheusOperator.admissionWebhooks.certManager.enabled"):
            requires = {"certManager": "the values have it issue the webhook's certificate"}
        sees_storage = bool(stack.default_storage_class) or not installs_unknown_things(stack)
        return Needs(
            after=("certManager",) if is_certified else (),
            requires=requires,
            volumes=self.storage_size is not None
            or (sees_storage and _claims_default_volumes(given)),
            namespaces={NAMESPACE: "privileged"},
            secrets=(Secret("grafanaPassword", "the password of `admin`", required=False),),
            endpoints=tuple(_endpoints(given)),
            ports=tuple(_ports(given)),
            control_plane_patches=(
                {"cluster": {"controllerManager": everywhere, "scheduler": everywhere}},
                {"cluster": {"etcd": etcd}},
            ),
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        given = self.given
        yield from given.invalid_ports(_LISTENERS)
        yield from given.departures(_expected(given, stack))
        for program, listener in _CONTROL_PLANE.items():
            field = f"cluster.{program}.extraArgs.secure-port"
            for node in stack.control_planes[:1] if given.is_given(listener.path) else ():
                port = stack.patched_value(node, field) or listener.default
                if str(given.port(listener.path, listener.default)) != str(port):
                    fix = f"remove it, or have a patch set {field} to the same port."
                    yield given.problem(listener.path, f"is not the program's port, {port}", fix)

    def install(self, stack: StackSettings) -> Install:
        path, password = f"{NAMESPACE}/{_ADMIN}", GeneratedSecret("grafanaPassword")
        secrets = Secrets({path: {"admin-user": "admin", "admin-password": password}})
        is_used = self.given.is_on("grafana.enabled", True)
        is_used &= self.given.get("grafana.admin.existingSecret", _ADMIN) == _ADMIN
        release = self.release(NAMESPACE, values(self, stack, secrets.checksum), after=[secrets])
        watchers = _alerting(self.given, stack) if self.alerts else ()
        return Install(
            release,
            *(Object(document, after=[release]) for document in watchers),
            credentials={"grafanaPassword": secrets.value(path, "admin-password")}
            if is_used
            else {},
        )


def _alerting(given: ChartValues, stack: StackSettings) -> Iterator[Document]:
    def own(kind: str, name: str, spec: Document) -> Document:
        # With this label they are found even if the values bring back the chart's selectors.
        ref = Ref("monitoring.coreos.com/v1", kind, name, NAMESPACE)
        return manifest(ref, labels={"release": _RELEASE}, spec=spec)

    if groups := list(rule_groups(stack, given.is_on("kubeStateMetrics.enabled", True))):
        yield own("PrometheusRule", "talos-stack", {"groups": groups})
    for name, spec in pod_monitors(stack):
        yield own("PodMonitor", f"talos-stack-{name}", spec)


def prometheus_account(stack: StackSettings) -> Document | None:
    """The service account of the stack's Prometheus, for a chart that grants it access."""
    if not (settings := stack.addons.named("kubePrometheusStack")):
        return None
    given = cast(KubePrometheusStack, settings).given
    name = given.get("prometheus.serviceAccount.name") or _service_name(given, "prometheus")
    return {"serviceAccount": name, "namespace": NAMESPACE}


def _full_name(given: ChartValues, section: str, chart: str) -> str:
    """The name from which a chart, or a subchart with its values under `section`, makes names."""
    name = str(given.get(f"{section}nameOverride") or chart)
    derived = _RELEASE if name in _RELEASE else f"{_RELEASE}-{name}"
    return str(given.get(f"{section}fullnameOverride") or derived)


def _service_name(given: ChartValues, part: str) -> str:
    if part == "grafana":
        return _full_name(given, "grafana.", "grafana")[:63].removesuffix("-")
    return f"{_full_name(given, '', _RELEASE)[:26].removesuffix('-')}-{part}"


def _endpoints(given: ChartValues) -> Iterator[Endpoint]:
    for part, usual_port in _SERVICE_PORTS.items():
        if given.is_on(f"{part}.enabled", True) and given.is_on(f"{part}.service.enabled", True):
            service = ServiceRef(NAMESPACE, _service_name(given, part))
            port = given.port(f"{part}.service.port", usual_port)
            if part == "grafana":
                yield Endpoint(part, part, service, port, private=True)
            else:
                yield Endpoint(part, part, service, port, login="none")


def _ports(given: ChartValues) -> Iterator[Port]:
    yield from given.rule("metrics", "tcp", _LISTENERS)
    if any(map(given.is_on, _ALERTMANAGER_ON_HOST)):
        yield Port("alertmanager-tcp", "tcp", (_ALERTMANAGER_MESH_PORT,))
        yield Port("alertmanager-udp", "udp", (_ALERTMANAGER_MESH_PORT,))


def _claims_default_volumes(given: ChartValues) -> bool:
    claims = [
        given.get("prometheus.prometheusSpec.storageSpec.volumeClaimTemplate.spec"),
        given.get("alertmanager.alertmanagerSpec.storage.volumeClaimTemplate.spec"),
        given.get("grafana.persistence") if given.is_on("grafana.persistence.enabled") else None,
    ]
    chosen = {"storageClassName", "existingClaim", "volumeName", "selector"}
    return any(isinstance(claim, dict) and not chosen & claim.keys() for claim in claims)


def _expected(given: ChartValues, stack: StackSettings) -> Iterator[Expected]:
    may_be_there = installs_unknown_things(stack)
    yield Expected("crds.enabled", True, "leaves out the chart's CRDs", warning=may_be_there)
    harm = "leaves nothing that runs Prometheus"
    yield Expected("prometheusOperator.enabled", True, harm, warning=may_be_there)
    for part in ("grafana", "alertmanager", "prometheus-node-exporter"):
        if given.get(path := f"{part}.namespaceOverride"):
            yield Expected(path, NAMESPACE, "is not the namespace that the stack prepares for it")
    for part in filter(partial(is_protected, stack), _SERVICE_PORTS):
        harm = f"leaves nothing to serve at `{part}.`"
        fix = f"remove it, or take `{part}` out of addons.authentik.protect."
        yield Expected(f"{part}.enabled", True, harm, fix)
        yield Expected(f"{part}.service.enabled", True, harm, fix)
        yield Expected(f"{part}.{part}Spec.listenLocal", False, harm, fix)
    if not given.is_given("grafana.admin.existingSecret"):
        harm = "has no effect, since Grafana reads its password from the stack's Secret"
        fix = "remove it, and run `pulumi config set --secret grafanaPassword`."
        yield Expected("grafana.adminPassword", "", harm, fix, warning=True)
    field = "cluster.proxy.extraArgs.metrics-bind-address"
    if stack.cni == "cilium":
        harm = "raises an alert for ever, since Cilium takes the place of kube-proxy"
        yield Expected("kubeProxy.enabled", False, harm, warning=True)
    elif not any(stack.patched_value(node, field) for node in stack.control_planes):
        harm, fix = "scrapes a port on loopback", f"have a patch set {field} to 0.0.0.0:10249."
        yield Expected("kubeProxy.enabled", False, harm, fix, warning=True)


def values(
    settings: KubePrometheusStack, stack: StackSettings, annotations: Mapping[str, Any]
) -> Document:
    def address(name: str) -> Document:
        endpoint = stack.endpoints.get(name)
        return {"externalUrl": stack.url_of(endpoint)} if endpoint else {}

    grafana = stack.endpoints.get("grafana")
    prometheus = address("prometheus") | {
        # Otherwise Prometheus scrapes only what this release itself declares.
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
        # etcd has no pod on Talos, but runs on the same nodes as the controller manager.
        "kubeEtcd": {"service": {"selector": {"k8s-app": "kube-controller-manager"}}},
        "prometheus": {"prometheusSpec": prometheus},
        "alertmanager": {"alertmanagerSpec": address("alertmanager")},
        "grafana": {
            "admin": {"existingSecret": _ADMIN},
            "podAnnotations": annotations,
            **({"grafana.ini": {"server": {"root_url": stack.url_of(grafana)}}} if grafana else {}),
        },
    }
