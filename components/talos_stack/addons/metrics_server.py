"""metrics-server."""

from talos_stack.addons.base import ChartAddon
from talos_stack.addons.install import Install
from talos_stack.kubernetes.namespaces import SYSTEM
from talos_stack.pins import Chart
from talos_stack.settings.needs import Needs
from talos_stack.settings.stack import StackSettings


class MetricsServer(ChartAddon):
    """Figures for `kubectl top` and for autoscaling. It does not verify the kubelets."""

    chart = Chart("metrics-server", "3.13.1", "https://kubernetes-sigs.github.io/metrics-server")

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(namespaces={SYSTEM: "privileged"})

    def install(self, stack: StackSettings) -> Install:
        # Talos's kubelets sign their own certificates. The firewall keeps them to the cluster.
        return Install(self.release(SYSTEM, {"args": ["--kubelet-insecure-tls"]}))
