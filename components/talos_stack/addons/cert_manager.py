"""cert-manager, with an issuer for Let's Encrypt and the wildcard certificate."""

import pulumi

from talos_stack import pins
from talos_stack.addons.bootstrap_secrets import SecretData
from talos_stack.addons.platform import Installation
from talos_stack.dns.records import UpdateAccess
from talos_stack.documents import Document, present
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.secrets import Secrets
from talos_stack.settings.addons.cert_manager import NAMESPACE, CertManager
from talos_stack.settings.addons.network import GATEWAY
from talos_stack.settings.dns import ManagedDns, PowerDns, UpdatedDns
from talos_stack.settings.stack import StackSettings

WILDCARD = "wildcard-tls"
ISSUER = "letsencrypt"
_TSIG = "cert-manager-rfc2136"
_CLOUDFLARE = "cert-manager-cloudflare"
_DIRECTORIES = {
    False: "https://acme-v02.api.letsencrypt.org/directory",
    True: "https://acme-staging-v02.api.letsencrypt.org/directory",
}


def values() -> Document:
    return {
        "crds": {"enabled": True},
        "config": {
            "apiVersion": "controller.config.cert-manager.io/v1alpha1",
            "kind": "ControllerConfiguration",
            "gatewayAPI": {"enabled": True},
        },
    }


def issuer_name(settings: CertManager) -> str:
    # A new name makes cert-manager issue again; a new server under the old name would not.
    return f"{ISSUER}-staging" if settings.staging else ISSUER


def issuer(settings: CertManager, solver: Document) -> Document:
    acme = present(
        server=_DIRECTORIES[settings.staging],
        email=settings.email,
        privateKeySecretRef={"name": f"{issuer_name(settings)}-account"},
        solvers=[solver],
    )
    ref = Ref("cert-manager.io/v1", "ClusterIssuer", issuer_name(settings))
    return manifest(ref, spec={"acme": acme})


def dns_solver(dns: ManagedDns) -> Document:
    if not isinstance(dns, UpdatedDns):
        token = {"name": _CLOUDFLARE, "key": "api-token"}
        return {"dns01": {"cloudflare": {"apiTokenSecretRef": token}}}
    rfc2136 = {
        "nameserver": str(dns.server),
        "tsigKeyName": dns.key_name(),
        "tsigAlgorithm": dns.tsig_algorithm.replace("-", "").upper(),
        "tsigSecretSecretRef": {"name": _TSIG, "key": "key"},
    }
    return {"dns01": {"rfc2136": rfc2136}}


def http_solver() -> Document:
    gateway = {
        "kind": "Gateway",
        "name": GATEWAY.name,
        "namespace": GATEWAY.namespace,
        "sectionName": "http",
    }
    return {"http01": {"gatewayHTTPRoute": {"parentRefs": [gateway]}}}


def certificate(
    settings: CertManager, name: str, namespace: str, hosts: list[str], **spec: object
) -> Document:
    issuer = {"kind": "ClusterIssuer", "name": issuer_name(settings)}
    spec |= {"secretName": name, "dnsNames": hosts, "issuerRef": issuer}
    return manifest(Ref("cert-manager.io/v1", "Certificate", name, namespace), spec=spec)


def wildcard(settings: CertManager, stack: StackSettings) -> Document:
    domain = stack.domain
    hosts = [domain, *(f"{host}.{domain}" for host in stack.records if host.startswith("*"))]
    # Never empty, which to reflector means every namespace.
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


def solver_secrets(access: UpdateAccess, given: Secrets) -> dict[str, SecretData]:
    dns = access.settings
    if not isinstance(dns, UpdatedDns):
        return {f"{NAMESPACE}/{_CLOUDFLARE}": {"api-token": access.secret}}
    tsig: SecretData = {
        "name": dns.key_name(),
        "key": access.secret,
        "algorithm": dns.tsig_algorithm,
    }
    secrets = {f"{NAMESPACE}/{_TSIG}": tsig}
    if isinstance(dns, PowerDns):
        secrets[f"{NAMESPACE}/cert-manager-pdns"] = {"api-key": given["pdnsApiKey"]}
    return secrets


def install(settings: CertManager, addon: Installation) -> None:
    first: list[pulumi.Resource] = [addon.release(pins.CERT_MANAGER, NAMESPACE, values(), settings)]
    if access := addon.outside.dns.access:
        first.append(addon.secrets(solver_secrets(access, addon.outside.secrets), *access.made_by))
    solver = dns_solver(access.settings) if access else http_solver()
    made = addon.apply(issuer(settings, solver), *first)
    if access:
        addon.apply(wildcard(settings, addon.stack), made)
