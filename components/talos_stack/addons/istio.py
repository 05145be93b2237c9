"""Istio, as the Gateway's proxy. It makes that proxy itself, once the Gateway exists."""

from talos_stack import pins
from talos_stack.addons.platform import Installation
from talos_stack.addons.workloads import SECCOMP, spread
from talos_stack.documents import Document, present
from talos_stack.settings.addons.base import ChartAddon
from talos_stack.settings.addons.network import ISTIO_NAMESPACE, Istio
from talos_stack.settings.stack import StackSettings


def values(stack: StackSettings) -> Document:
    proxy = {
        "deployment": {"spec": {"replicas": spread(stack)}},
        # Local keeps the client's address, and needs an announcer that follows the pods.
        "service": {
            "spec": {"externalTrafficPolicy": "Local" if stack.site.announces else "Cluster"}
        },
    }
    return {
        # The chart's own registry closes in December 2026.
        "global": present(hub="docker.io/istio", proxy=present(clusterDomain=stack.own_dns_domain)),
        "autoscaleEnabled": False,
        "replicaCount": spread(stack),
        "seccompProfile": SECCOMP,
        "gateways": {"seccompProfile": SECCOMP},
        "gatewayClasses": {"istio": proxy},
    }


def install(settings: Istio, addon: Installation) -> None:
    same_version = ChartAddon(version=settings.version)
    base = addon.release(pins.ISTIO_BASE, ISTIO_NAMESPACE, {}, same_version, name="istio-base")
    addon.release(pins.ISTIOD, ISTIO_NAMESPACE, values(addon.stack), settings, base)
