"""Keeps the private Gateway to `cluster.adminCidrs`.

Both Gateways listen on the same ports of the same nodes, so a firewall that goes by port cannot
tell them apart. The source ranges of the private Gateway's Service limit access instead.
"""

from talos_stack.addons.install import Crds, Object, Step
from talos_stack.addons.routes import API_VERSION, PRIVATE_GATEWAY
from talos_stack.common.documents import Document, dump
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.stack import StackSettings

_NAME = "admins-only"


def ranges(stack: StackSettings) -> list[str]:
    """The IPv4 ranges of `cluster.adminCidrs`, since a Gateway's address is IPv4."""
    return [str(cidr) for cidr in stack.cluster.admin_cidrs if cidr.version == 4]


def limit(stack: StackSettings) -> tuple[Step, Document]:
    """What must exist before the Gateway, and the part of its `spec` that refers to it."""
    # Source ranges do not hold for a node port, so the Service gets none.
    service = {"loadBalancerSourceRanges": ranges(stack), "allocateLoadBalancerNodePorts": False}
    return _for_istio(service) if "istio" in stack.addons else _for_cilium(service)


def _for_istio(service: Document) -> tuple[Step, Document]:
    ref = Ref("v1", "ConfigMap", _NAME, PRIVATE_GATEWAY.namespace)
    parameters = {"group": "", "kind": ref.kind, "name": ref.name}
    overlay = Object(manifest(ref, data={"service": dump({"spec": service})}))
    return overlay, {"infrastructure": {"parametersRef": parameters}}


def _for_cilium(service: Document) -> tuple[Step, Document]:
    """Cilium takes a Service's settings from the Gateway's class."""
    ref = Ref("cilium.io/v2alpha1", "CiliumGatewayClassConfig", _NAME, PRIVATE_GATEWAY.namespace)
    config = Object(manifest(ref, spec={"service": service}), after=[Crds("gateway", [ref])])
    parameters = {"group": "cilium.io", "kind": ref.kind, "name": _NAME, "namespace": ref.namespace}
    spec = {"controllerName": "io.cilium/gateway-controller", "parametersRef": parameters}
    name = f"cilium-{_NAME}"
    made = Object(manifest(Ref(API_VERSION, "GatewayClass", name), spec=spec), after=[config])
    return made, {"gatewayClassName": name}
