"""Host names on the Gateway, each leading to its Service or to Authentik."""

from talos_stack.documents import Document
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.needs import Endpoint
from talos_stack.settings.stack import StackSettings

API_VERSION = "gateway.networking.k8s.io/v1"
GATEWAY = ServiceRef(namespace="gateway", name="public")
SSO = Endpoint(
    "authentik", "sso", ServiceRef("authentik", "authentik-server"), 80, login="machines"
)
ANNOUNCERS = ("cilium", "metallb")
"""The add-ons that give a LoadBalancer Service its address."""


def listener_for(stack: StackSettings, host: str) -> str:
    if not stack.has("certificates"):
        return "http"
    return "https" if stack.issues_wildcards else f"https-{host}"


def route(stack: StackSettings, endpoint: Endpoint, **rule: object) -> Document:
    # Authentik itself forwards to a protected Service. No fault there can leave that one open.
    target = SSO if endpoint.protected else endpoint
    gateway = {
        "name": GATEWAY.name,
        "namespace": GATEWAY.namespace,
        "sectionName": listener_for(stack, endpoint.host),
    }
    spec = {
        "parentRefs": [gateway],
        "hostnames": [f"{endpoint.host}.{stack.domain}"],
        "rules": [{**rule, "backendRefs": [{"name": target.service.name, "port": target.port}]}],
    }
    name = endpoint.host.replace("*", "any")
    return manifest(Ref(API_VERSION, "HTTPRoute", name, target.service.namespace), spec=spec)
