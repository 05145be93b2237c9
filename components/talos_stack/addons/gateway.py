"""The Gateways: `public` on the ingress address and, if asked for, `private` on its own."""

from collections.abc import Iterator
from functools import partial

from talos_stack.addons import admins_only, proxy_protocol
from talos_stack.addons.base import Addon
from talos_stack.addons.cert_manager import WILDCARD, CertManager, certificate
from talos_stack.addons.challenges import challenge_for, with_own_certificates
from talos_stack.addons.checks import Check
from talos_stack.addons.health.urls import gateway_answers, url_checks
from talos_stack.addons.install import Install, Object, Step
from talos_stack.addons.routes import (
    ANNOUNCERS,
    API_VERSION,
    GATEWAY,
    PRIVATE_GATEWAY,
    has_own_certificate,
    listener_for,
    service_of,
)
from talos_stack.addons.workloads import claim
from talos_stack.common.documents import Document, merge, without_empty
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.addresses import INGRESS, PRIVATE_INGRESS
from talos_stack.settings.needs import Endpoint, Needs, Port
from talos_stack.settings.problems import NO_VALUE, Problem, join_names
from talos_stack.settings.stack import StackSettings, setting_of

_GATEWAYS = {INGRESS: GATEWAY, PRIVATE_INGRESS: PRIVATE_GATEWAY}
_ANY_NAMESPACE = {"namespaces": {"from": "All"}}
_MOST_LISTENERS = 64
_FALLBACK = "any-other-host"
_SELF_SIGNED = Ref("cert-manager.io/v1", "ClusterIssuer", "gateway-self-signed")


class Gateway(Addon):
    """The Gateway `gateway/public`, which every stack with addresses for services has."""

    private: bool = False
    """Adds `gateway/private` on the address `private-ingress`, and moves the dashboards there.
    Where the nodes are on the internet, it admits only `cluster.adminCidrs`."""

    @classmethod
    def stack_problems(cls, stack: StackSettings) -> Iterator[Problem]:
        """Names each add-on that needs a domain, an address or a Gateway that the stack lacks."""
        no_address = _why_no_address(stack)
        no_proxy = "addons.istio", "add it. Without Cilium, nothing runs the Gateway."
        no_domain = "dns", "add it, as in `dns: {domain: lab.example.com, provider: manual}`."
        for key, need in stack.needs.items():
            hosts = [endpoint for endpoint in need.endpoints if endpoint.login != "none"]
            is_optional = not (need.addresses or need.domain) and all(
                endpoint.optional for endpoint in hosts
            )
            lacking = (
                (hosts or need.addresses) and no_address,
                hosts and not stack.has_gateway and stack.site.has_service_addresses and no_proxy,
                (hosts or need.domain) and not stack.dns and no_domain,
            )
            for setting, fix in (lack for lack in lacking if isinstance(lack, tuple)):
                what = f"needs {setting}" + (f" to serve `{hosts[0].host}.`" if hosts else "")
                yield Problem(setting_of(key), NO_VALUE, what, fix, warning=is_optional)

    @property
    def purposes(self) -> list[str]:
        return [INGRESS, PRIVATE_INGRESS] if self.private else [INGRESS]

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(
            after=(*ANNOUNCERS, "istio", "certManager"),
            namespaces={GATEWAY.namespace: "restricted"},
            addresses={use: service_of(stack, _GATEWAYS[use]) for use in self.purposes},
            # Cilium's proxy runs on the host, behind Talos's firewall.
            ports=(Port("gateway", "tcp", (80, 443), "anyone"),),
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        if not stack.has("gatewayProxy"):
            fix = "add it. Without Cilium, nothing runs the Gateway."
            yield Problem("addons.gateway", NO_VALUE, "needs addons.istio", fix)
        yield from proxy_protocol.problems(stack)
        if self.private and stack.site.is_public(stack) and not admins_only.ranges(stack):
            what = "has no IPv4 range, and on this site the private Gateway admits no one else"
            fix = "list who may reach it, as in [198.51.100.0/24]."
            yield Problem("cluster.adminCidrs", NO_VALUE, what, fix)
        for purpose in self.purposes if stack.issues_wildcards else ():
            if len(list(listeners(stack, purpose))) > _MOST_LISTENERS:
                what = f"has room for {_MOST_LISTENERS - 2} whole names, and the stack has more"
                yield Problem("addons.gateway", NO_VALUE, what, "use hosts of dns.domain.")
        own = with_own_certificates(stack)
        unproven = [
            endpoint for endpoint in own if endpoint.private and not challenge_for(stack, endpoint)
        ]
        if names := [stack.name_of(endpoint.host) for endpoint in unproven]:
            what = (
                f"gives {join_names(names)} a self-signed certificate, since Let's Encrypt can "
                "reach no private host and the stack cannot answer a DNS-01 challenge for it"
            )
            fix = "use a name in the zone of a DNS provider other than `manual`."
            yield Problem("addons.gateway.private", True, what, fix, warning=True)

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        for purpose in self.purposes:
            ref = Ref.of(gateway(stack, purpose))
            yield Check(f"{ref.name} Gateway", partial(gateway_answers, stack, ref, purpose))
        cert_manager = stack.addon(CertManager)
        yield from url_checks(stack, is_staging=bool(cert_manager and cert_manager.staging))

    def install(self, stack: StackSettings) -> Install:
        made: dict[str, Step] = {INGRESS: Object(gateway(stack, INGRESS))}
        if self.private and stack.site.is_public(stack):
            first, spec = admins_only.limit(stack)
            limited = merge(gateway(stack, PRIVATE_INGRESS), {"spec": spec})
            made[PRIVATE_INGRESS] = Object(limited, after=[first])
        elif self.private:
            made[PRIVATE_INGRESS] = Object(gateway(stack, PRIVATE_INGRESS))
        if not (cert_manager := stack.addon(CertManager)):
            return Install(*made.values())
        redirects = (Object(redirect(purpose), after=[step]) for purpose, step in made.items())
        return Install(*redirects, *certificates(stack, cert_manager, made))


def _why_no_address(stack: StackSettings) -> tuple[str, str] | None:
    """The missing setting, and the fix."""
    if not stack.site.has_service_addresses:
        return "site.loadBalancerRange", "add free addresses, as in 192.0.2.240-192.0.2.249."
    is_asked_for = any("metallb" in need.requires for need in stack.needs.values())
    if stack.cni != "cilium" and "metallb" not in stack.addons and not is_asked_for:
        return "addons.metallb", "add it. Without Cilium, nothing hands out addresses."
    return None


def _tls_secret_name(endpoint: Endpoint) -> str:
    return f"{endpoint.host.removesuffix('.')}-tls"


def certificates(
    stack: StackSettings, settings: CertManager, gateways: dict[str, Step]
) -> Iterator[Step]:
    """A certificate for each host that the wildcard certificate does not cover."""
    self_signer = Object(manifest(_SELF_SIGNED, spec={"selfSigned": {}}))

    def self_signed(secret: str, name: str, gateway: Step) -> Step:
        # Some clients refuse a certificate whose subject is empty.
        spec: Document = {"subject": {"organizations": [stack.name]}}
        spec["issuerRef"] = {"kind": _SELF_SIGNED.kind, "name": _SELF_SIGNED.name}
        made = certificate(settings, secret, GATEWAY.namespace, [name], **spec)
        return Object(made, after=[gateway, self_signer])

    for endpoint in with_own_certificates(stack):
        secret, name = _tls_secret_name(endpoint), stack.name_of(endpoint.host)
        gateway = gateways[endpoint.purpose]
        if challenge_for(stack, endpoint):
            yield Object(certificate(settings, secret, GATEWAY.namespace, [name]), after=[gateway])
        else:
            yield self_signed(secret, name, gateway)
    if _has_fallback(stack):
        yield self_signed(_FALLBACK, stack.name_of("*"), gateways[INGRESS])


def _has_fallback(stack: StackSettings) -> bool:
    """With no wildcard, a listener for any other host lets its HTTP-01 challenge through."""
    own = [endpoint for endpoint in with_own_certificates(stack) if not endpoint.private]
    return has_own_certificate(stack, "*") and len(own) + 2 <= _MOST_LISTENERS


def listeners(stack: StackSettings, purpose: str) -> Iterator[Document]:
    def https(name: str, secret: str, hostname: str | None = None) -> Document:
        return without_empty(
            name=name,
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
        yield https(listener_for(stack, "*"), WILDCARD)
    for endpoint in with_own_certificates(stack):
        if endpoint.purpose == purpose:
            name = listener_for(stack, endpoint.host)
            yield https(name, _tls_secret_name(endpoint), stack.name_of(endpoint.host))
    if purpose == INGRESS and _has_fallback(stack):
        yield https(_FALLBACK, _FALLBACK)


def gateway(stack: StackSettings, purpose: str) -> Document:
    spec = {
        "gatewayClassName": "istio" if "istio" in stack.addons else "cilium",
        "infrastructure": merge(claim(stack, purpose), proxy_protocol.request(stack, purpose)),
        "listeners": list(listeners(stack, purpose)),
    }
    name = _GATEWAYS[purpose].name
    return manifest(Ref(API_VERSION, "Gateway", name, GATEWAY.namespace), spec=spec)


def redirect(purpose: str) -> Document:
    to_https = {
        "type": "RequestRedirect",
        "requestRedirect": {"scheme": "https", "statusCode": 301},
    }
    spec = {
        "parentRefs": [{"name": _GATEWAYS[purpose].name, "sectionName": "http"}],
        "rules": [{"filters": [to_https]}],
    }
    name = "https-redirect" if purpose == INGRESS else "https-redirect-private"
    return manifest(Ref(API_VERSION, "HTTPRoute", name, GATEWAY.namespace), spec=spec)
