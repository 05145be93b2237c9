"""cert-manager, with an issuer for Let's Encrypt and the wildcard certificate."""

from collections.abc import Iterator

from talos_stack.addons.base import ChartAddon
from talos_stack.addons.challenges import challenge_for, with_own_certificates
from talos_stack.addons.checks import Check
from talos_stack.addons.health.certificates import are_issued
from talos_stack.addons.install import Install, Object, Secrets
from talos_stack.addons.routes import GATEWAY
from talos_stack.common.documents import Document, without_empty
from talos_stack.common.manifests import Ref, manifest
from talos_stack.references import fact
from talos_stack.settings.dns import ManagedDns
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Chart
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Email, Many, Name

NAMESPACE = "cert-manager"
# A Gateway has at most 64 listeners, and one is for plain HTTP.
_MOST_CERTIFICATES = 63
WILDCARD = "wildcard-tls"
ISSUER = "letsencrypt"
_PUBLIC_RESOLVERS = "1.1.1.1:53,8.8.8.8:53"
_DIRECTORIES = {
    False: "https://acme-v02.api.letsencrypt.org/directory",
    True: "https://acme-staging-v02.api.letsencrypt.org/directory",
}


class CertManager(ChartAddon):
    """Certificates from Let's Encrypt. Without it, the Gateway serves plain HTTP."""

    chart = Chart("oci://quay.io/jetstack/charts/cert-manager", "v1.21.1")
    provides = ("certificates",)

    email: Email | None = None
    """The contact address of the Let's Encrypt account."""
    staging: bool = False
    """Uses Let's Encrypt's staging service, whose certificates browsers do not trust."""
    copy_to: Many[Name] = ()
    """Namespaces that also get the wildcard certificate, as the Secret `wildcard-tls`."""

    def brings(self, stack: StackSettings) -> tuple[str, ...]:
        return ("reflector",) if stack.issues_wildcards else ()

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(domain=True, namespaces={NAMESPACE: "restricted"})

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        if not stack.dns or stack.issues_wildcards:
            return
        fix = "use a DNS provider that can answer DNS-01 challenges."
        if not stack.has_gateway:
            what = "can prove no host name, since DNS is manual and the stack has no Gateway"
            yield Problem(
                "addons.certManager", NO_VALUE, what, f"add site.loadBalancerRange, or {fix}"
            )
        if self.copy_to:
            what = "has no wildcard certificate to copy, since DNS is manual"
            yield Problem("addons.certManager.copyTo", self.copy_to, what, fix)
        if len(stack.endpoints) > _MOST_CERTIFICATES:
            what = f"takes a certificate for each host, and {_MOST_CERTIFICATES} is the most"
            yield Problem("dns.provider", stack.dns.provider, what, fix)

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        yield Check("certificates", lambda cluster: are_issued(cluster, issuer_name(self)))

    def install(self, stack: StackSettings) -> Install:
        release = self.release(NAMESPACE, values(stack) | _self_check(stack))
        if not isinstance(stack.dns, ManagedDns):
            return Install(Object(issuer(self, http_solver()), after=[release]))
        solver = stack.dns.solver(fact("dns.secret"))
        secrets = Secrets({f"{NAMESPACE}/{name}": data for name, data in solver.secrets.items()})
        solvers = {"dns01": solver.dns01}, *solvers_outside_the_zone(stack)
        made = Object(issuer(self, *solvers), after=[release, secrets])
        return Install(Object(wildcard(self, stack), after=[made]))


def values(stack: StackSettings) -> Document:
    return {
        "crds": {"enabled": True},
        "config": {
            "apiVersion": "controller.config.cert-manager.io/v1alpha1",
            "kind": "ControllerConfiguration",
            # With this on, cert-manager does not start unless the Gateway API's CRDs are there.
            "gatewayAPI": {"enabled": "gatewayApi" in stack.platform},
        },
    }


def _self_check(stack: StackSettings) -> Document:
    """cert-manager looks for its DNS-01 record before it asks Let's Encrypt to.

    A local resolver with its own version of the zone would never show that record.
    """
    if not isinstance(stack.dns, ManagedDns):
        return {}
    return {"dns01RecursiveNameservers": _PUBLIC_RESOLVERS, "dns01RecursiveNameserversOnly": True}


def issuer_name(settings: CertManager) -> str:
    # A new name makes cert-manager issue again; a new server under the old name would not.
    return f"{ISSUER}-staging" if settings.staging else ISSUER


def issuer(settings: CertManager, *solvers: Document) -> Document:
    acme = without_empty(
        server=_DIRECTORIES[settings.staging],
        email=settings.email,
        privateKeySecretRef={"name": f"{issuer_name(settings)}-account"},
        solvers=list(solvers),
    )
    ref = Ref("cert-manager.io/v1", "ClusterIssuer", issuer_name(settings))
    return manifest(ref, spec={"acme": acme})


def http_solver() -> Document:
    """The HTTP-01 solver, whose routes attach to every listener that admits them.

    Port 80 admits only those of the Gateway's own namespace. For a Certificate in any other,
    Let's Encrypt follows the redirect to HTTPS, where it does not check the certificate.
    """
    gateway = {"kind": "Gateway", "name": GATEWAY.name, "namespace": GATEWAY.namespace}
    return {"http01": {"gatewayHTTPRoute": {"parentRefs": [gateway]}}}


def solvers_outside_the_zone(stack: StackSettings) -> list[Document]:
    """cert-manager prefers a solver that names a host to one with no selector."""
    names = [
        stack.name_of(endpoint.host)
        for endpoint in with_own_certificates(stack)
        if challenge_for(stack, endpoint) == "http01"
    ]
    return [{"selector": {"dnsNames": names}, **http_solver()}] if names else []


def certificate(
    settings: CertManager, name: str, namespace: str, hosts: list[str], **spec: object
) -> Document:
    issuer = {"kind": "ClusterIssuer", "name": issuer_name(settings)}
    spec = {"secretName": name, "dnsNames": hosts, "issuerRef": issuer} | spec
    return manifest(Ref("cert-manager.io/v1", "Certificate", name, namespace), spec=spec)


def wildcard(settings: CertManager, stack: StackSettings) -> Document:
    domain = stack.domain
    hosts = [domain, *(f"{host}.{domain}" for host in stack.records if host.startswith("*"))]
    # This is never empty, since reflector reads an empty list as every namespace.
    namespaces = ",".join(sorted({GATEWAY.namespace, *settings.copy_to} - {NAMESPACE}))
    reflection = {
        "allowed": "true",
        "allowed-namespaces": namespaces,
        "auto-enabled": "true",
        "auto-namespaces": namespaces,
    }
    annotations = {
        f"reflector.v1.k8s.emberstack.com/reflection-{key}": value
        for key, value in reflection.items()
    }
    template = {"annotations": annotations}
    return certificate(settings, WILDCARD, NAMESPACE, hosts, secretTemplate=template)
