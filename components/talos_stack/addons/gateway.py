"""The Gateway on the ingress address."""

from collections.abc import Iterator

from talos_stack.addons.base import Addon
from talos_stack.addons.cert_manager import WILDCARD, CertManager, certificate
from talos_stack.addons.install import Install, Object
from talos_stack.addons.routes import ANNOUNCERS, API_VERSION, GATEWAY, listener_for
from talos_stack.addons.workloads import claim
from talos_stack.documents import Document, present
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.settings.addresses import INGRESS, ServiceRef
from talos_stack.settings.needs import Needs, Port
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import StackSettings, setting_of

_ANY_NAMESPACE = {"namespaces": {"from": "All"}}


class Gateway(Addon):
    """The Gateway on the ingress address, in every stack that has addresses for services."""

    has_settings = False

    @classmethod
    def stack_problems(cls, stack: StackSettings) -> Iterator[Problem]:
        """Names each add-on that needs a domain, an address or a Gateway that the stack lacks."""
        no_address = _why_no_address(stack)
        no_proxy = "addons.istio", "add it. Without Cilium, nothing runs the Gateway."
        no_domain = "dns", "add it, as in `dns: {domain: lab.example.com, provider: manual}`."
        for key, need in stack.needs.items():
            hosts = [one for one in need.endpoints if one.login != "none"]
            is_optional = not (need.addresses or need.domain) and all(one.optional for one in hosts)
            lacking = (
                (hosts or need.addresses) and no_address,
                hosts and not stack.has_gateway and stack.site.has_service_addresses and no_proxy,
                (hosts or need.domain) and not stack.dns and no_domain,
            )
            for setting, fix in (one for one in lacking if isinstance(one, tuple)):
                what = f"needs {setting}" + (f" to serve `{hosts[0].host}.`" if hosts else "")
                yield Problem(setting_of(key), NO_VALUE, what, fix, warning=is_optional)

    def needs(self, stack: StackSettings) -> Needs:
        service = "{}-istio" if "istio" in stack.addons else "cilium-gateway-{}"
        return Needs(
            after=(*ANNOUNCERS, "istio", "certManager"),
            namespaces={GATEWAY.namespace: "restricted"},
            addresses={INGRESS: ServiceRef(GATEWAY.namespace, service.format(GATEWAY.name))},
            # Cilium's proxy runs on the host, behind Talos's firewall.
            ports=(Port("gateway", "tcp", (80, 443), "anyone"),),
        )

    def install(self, stack: StackSettings) -> Install:
        made = Object(gateway(stack))
        if not (cert_manager := stack.addon(CertManager)):
            return Install(made)
        certificates = (
            certificate(cert_manager, secret, GATEWAY.namespace, [f"{host}.{stack.domain}"])
            for host, secret in single_hosts(stack).items()
        )
        return Install(*(Object(one, after=[made]) for one in (redirect(), *certificates)))


def _why_no_address(stack: StackSettings) -> tuple[str, str] | None:
    """The missing setting, and the fix."""
    if not stack.site.has_service_addresses:
        return "site.loadBalancerRange", "add free addresses, as in 192.0.2.240-192.0.2.249."
    is_asked_for = any("metallb" in need.requires for need in stack.needs.values())
    if stack.cni != "cilium" and "metallb" not in stack.addons and not is_asked_for:
        return "addons.metallb", "add it. Without Cilium, nothing hands out addresses."
    return None


def single_hosts(stack: StackSettings) -> dict[str, str]:
    """Where there is no wildcard certificate: each host with the Secret of its own."""
    if stack.issues_wildcards or not stack.has("certificates"):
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
    routes = {"namespaces": {"from": "Same"}} if stack.has("certificates") else _ANY_NAMESPACE
    yield {"name": "http", "protocol": "HTTP", "port": 80, "allowedRoutes": routes}
    if stack.has("certificates") and stack.issues_wildcards:
        yield https("*", WILDCARD)
    for host, secret in single_hosts(stack).items():
        yield https(host, secret, f"{host}.{stack.domain}")


def gateway(stack: StackSettings) -> Document:
    spec = {
        "gatewayClassName": "istio" if "istio" in stack.addons else "cilium",
        "infrastructure": claim(stack, INGRESS),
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
