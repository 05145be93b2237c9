"""The Gateway on the ingress address."""

from collections.abc import Iterator

from talos_stack.addons.cert_manager import WILDCARD, certificate
from talos_stack.addons.platform import Installation
from talos_stack.addons.routes import API_VERSION, listener_for
from talos_stack.documents import Document, present
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.settings.addons.network import GATEWAY, Gateway
from talos_stack.settings.addresses import INGRESS
from talos_stack.settings.stack import StackSettings

_ANY_NAMESPACE = {"namespaces": {"from": "All"}}


def single_hosts(stack: StackSettings) -> dict[str, str]:
    """Where there is no wildcard certificate: each host with the Secret of its own."""
    if stack.issues_wildcards or not stack.addons.cert_manager:
        return {}
    return {one.host: f"{one.host}-tls" for one in stack.endpoints.values()}


def listeners(stack: StackSettings) -> Iterator[Document]:
    def https(host: str, secret: str, hostname: str | None = None) -> Document:
        return present(
            name=listener_for(stack, host),
            hostname=hostname,
            protocol="HTTPS",
            port=443,
            tls={"mode": "Terminate", "certificateRefs": [{"kind": "Secret", "name": secret}]},
            allowedRoutes=_ANY_NAMESPACE,
        )

    # Beside HTTPS, port 80 takes no route but the redirect, so nothing is served in clear text.
    routes = {"namespaces": {"from": "Same"}} if stack.addons.cert_manager else _ANY_NAMESPACE
    yield {"name": "http", "protocol": "HTTP", "port": 80, "allowedRoutes": routes}
    if stack.addons.cert_manager and stack.issues_wildcards:
        yield https("*", WILDCARD)
    for host, secret in single_hosts(stack).items():
        yield https(host, secret, f"{host}.{stack.domain}")


def gateway(stack: StackSettings, claim: Document) -> Document:
    spec = {
        "gatewayClassName": "istio" if stack.addons.istio else "cilium",
        "infrastructure": claim,
        "listeners": list(listeners(stack)),
    }
    return manifest(Ref(API_VERSION, "Gateway", GATEWAY.name, GATEWAY.namespace), spec=spec)


def redirect() -> Document:
    to_https = {
        "type": "RequestRedirect",
        "requestRedirect": {"scheme": "https", "statusCode": 301},
    }
    spec = {
        "parentRefs": [{"name": GATEWAY.name, "sectionName": "http"}],
        "rules": [{"filters": [to_https]}],
    }
    return manifest(Ref(API_VERSION, "HTTPRoute", "https-redirect", GATEWAY.namespace), spec=spec)


def install(_: Gateway, addon: Installation) -> None:
    stack = addon.stack
    made = addon.apply(gateway(stack, addon.claim(INGRESS)))
    if cert_manager := stack.addons.cert_manager:
        addon.apply(redirect(), made)
        for host, secret in single_hosts(stack).items():
            names = [f"{host}.{stack.domain}"]
            addon.apply(certificate(cert_manager, secret, GATEWAY.namespace, names), made)
