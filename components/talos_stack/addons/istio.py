"""Istio, as the Gateway's proxy. It makes that proxy itself, once the Gateway exists."""

from talos_stack.addons.base import ChartAddon
from talos_stack.addons.install import Install, Release
from talos_stack.addons.workloads import SECCOMP, spread
from talos_stack.common.documents import Document, without_empty
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Chart
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.versions import KUBERNETES, WorksWith

NAMESPACE = "istio-system"
_STATUS_PORT = 15021
BASE = Chart("base", "1.30.3", "https://blob.istio.io/istio-release/charts")


class Istio(ChartAddon):
    """Runs the Gateway's proxy, instead of Cilium. `values` are those of the chart `istiod`."""

    chart = Chart("istiod", "1.30.3", "https://blob.istio.io/istio-release/charts")
    works_with = (
        WorksWith(
            KUBERNETES, "Istio supports no older one", oldest="1.32", since="1.30", warning=True
        ),
    )
    provides = ("gatewayProxy",)

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(namespaces={NAMESPACE: "restricted"})

    def install(self, stack: StackSettings) -> Install:
        base = Release(BASE.at(self.version), NAMESPACE, own_name="istio-base")
        return Install(self.release(NAMESPACE, values(stack), after=[base]))


def values(stack: StackSettings) -> Document:
    proxy = {
        "deployment": {"spec": {"replicas": spread(stack)}},
        "service": {
            "spec": {
                # Local keeps the client's address, and needs an announcer that follows the pods.
                "externalTrafficPolicy": "Local" if stack.site.announces else "Cluster",
                # Istio would also publish the proxy's status port on the Gateway's address.
                "ports": [{"port": _STATUS_PORT, "$patch": "delete"}],
            }
        },
    }
    return {
        # The chart's own registry closes in December 2026.
        "global": without_empty(
            hub="docker.io/istio", proxy=without_empty(clusterDomain=stack.own_dns_domain)
        ),
        "autoscaleEnabled": False,
        "replicaCount": spread(stack),
        "seccompProfile": SECCOMP,
        "gateways": {"seccompProfile": SECCOMP},
        "gatewayClasses": {"istio": proxy},
    }
