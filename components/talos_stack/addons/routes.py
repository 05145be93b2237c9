"""Host names on the Gateway, each leading to its Service or to Authentik."""

from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.needs import Endpoint
from talos_stack.settings.stack import StackSettings

API_VERSION = "gateway.networking.k8s.io/v1"
GATEWAY = ServiceRef(namespace="gateway", name="public")
PRIVATE_GATEWAY = ServiceRef(namespace="gateway", name="private")
SSO = Endpoint(
    "authentik", "sso", ServiceRef("authentik", "authentik-server"), 80, login="machines"
)
ANNOUNCERS = ("cilium", "metallb")
"""The add-ons that give a LoadBalancer Service its address."""


def gateway_of(endpoint: Endpoint) -> ServiceRef:
    return PRIVATE_GATEWAY if endpoint.private else GATEWAY


def service_of(stack: StackSettings, gateway: ServiceRef) -> ServiceRef:
    """The Service that Istio or Cilium makes for a Gateway."""
    name = "{}-istio" if "istio" in stack.addons else "cilium-gateway-{}"
    return ServiceRef(gateway.namespace, name.format(gateway.name))


def has_own_certificate(stack: StackSettings, host: str) -> bool:
    """Whether the host is served by HTTPS, and the wildcard certificate is not for it."""
    return stack.has("certificates") and (host.endswith(".") or not stack.issues_wildcards)


def listener_for(stack: StackSettings, host: str) -> str:
    if not stack.has("certificates"):
        return "http"
    return f"https-{host.removesuffix('.')}" if has_own_certificate(stack, host) else "https"


def route(stack: StackSettings, endpoint: Endpoint, **rule: object) -> Document:
    # Only Authentik forwards to a protected Service, so a fault in it cannot expose the Service.
    target = SSO if endpoint.protected else endpoint
    gateway = {
        "name": gateway_of(endpoint).name,
        "namespace": GATEWAY.namespace,
        "sectionName": listener_for(stack, endpoint.host),
    }
    spec = {
        "parentRefs": [gateway],
        "hostnames": [stack.name_of(endpoint.host)],
        "rules": [{**rule, "backendRefs": [{"name": target.service.name, "port": target.port}]}],
    }
    name = endpoint.host.replace("*", "any").removesuffix(".")
    return manifest(Ref(API_VERSION, "HTTPRoute", name, target.service.namespace), spec=spec)


def is_protected(stack: StackSettings, name: str) -> bool:
    """Whether the user has asked for a login in front of the endpoint of this name."""
    return any(name in need.protects for need in stack.needs.values())
