"""metrics-server."""

from collections.abc import Iterator

from talos_stack.addons.base import ChartAddon
from talos_stack.addons.chart_values import Expected, Listener
from talos_stack.addons.install import Install
from talos_stack.common.namespaces import SYSTEM
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Chart
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings

_ON_HOST = Listener("containerPort", 10250, {"hostNetwork.enabled": False})
_API = Expected("apiService.create", True, "keeps its figures from `kubectl top`", warning=True)


class MetricsServer(ChartAddon):
    """Figures for `kubectl top` and for autoscaling. It does not verify the kubelets."""

    chart = Chart("metrics-server", "3.13.1", "https://kubernetes-sigs.github.io/metrics-server")

    def needs(self, stack: StackSettings) -> Needs:
        given = self.chart_values("addons.metricsServer")
        is_certified = given.get("tls.type") == "cert-manager"
        issuer = {"certManager": "the values have it issue a certificate"} if is_certified else {}
        return Needs(
            after=tuple(issuer),
            requires=issuer,
            namespaces={SYSTEM: "privileged"},
            ports=tuple(given.rule("metrics-server", "tcp", [_ON_HOST])),
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        given = self.chart_values("addons.metricsServer")
        yield from given.invalid_ports([_ON_HOST])
        yield from given.departures([_API])

    def install(self, stack: StackSettings) -> Install:
        # Talos's kubelets sign their own certificates. The firewall keeps them to the cluster.
        return Install(self.release(SYSTEM, {"args": ["--kubelet-insecure-tls"]}))
