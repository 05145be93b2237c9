"""reflector: copies a Secret to the namespaces that its annotations name."""

from talos_stack.addons.base import ChartAddon
from talos_stack.addons.install import Install
from talos_stack.addons.workloads import RESTRICTED
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Chart
from talos_stack.settings.stack import StackSettings


class Reflector(ChartAddon):
    """Copies the wildcard certificate between namespaces. It comes with `certManager`."""

    chart = Chart("oci://ghcr.io/emberstack/helm-charts/reflector", "10.0.63")

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(namespaces={"reflector": "restricted"})

    def install(self, stack: StackSettings) -> Install:
        return Install(self.release("reflector", {"securityContext": RESTRICTED}))
