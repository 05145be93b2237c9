"""Host names: their records, and the certificates that cover them."""

from collections.abc import Iterator

from talos_stack.dns.manual import ManualDns
from talos_stack.documents import Document, dig
from talos_stack.rehearsal.lab import Lab

_GATEWAY_API = "gateway.networking.k8s.io/v1"


def problems(lab: Lab, outputs: Document) -> Iterator[str]:
    dns, cluster = lab.project.settings().dns, lab.cluster
    routed = [
        host
        for route in cluster.every(_GATEWAY_API, "HTTPRoute")
        for host in route["spec"].get("hostnames", ())
    ]
    for name, address in _expected(lab, outputs, routed):
        is_ipv6 = ":" in address
        if isinstance(dns, ManualDns):
            listed = outputs.get("dnsRecordsIpv6" if is_ipv6 else "dnsRecords", {})
            found = {listed.get(name) or listed.get(_wildcard_for(name))} - {None}
        else:
            answer = lab.dns.zones.lookup(f"{name}.", "AAAA" if is_ipv6 else "A")
            found = set(answer.values if answer else ())
        if found != {address}:
            yield f"{name} resolves to {found or 'nothing'}, not to {address}"

    certificates = cluster.every("cert-manager.io/v1", "Certificate")
    covered = {name for one in certificates for name in dig(one, "spec.dnsNames", ())}
    for host in routed if lab.project.settings().has("certificates") else ():
        if not {host, _wildcard_for(host)} & covered:
            yield f"no certificate covers {host}"


def _expected(lab: Lab, outputs: Document, routed: list[str]) -> Iterator[tuple[str, str]]:
    stack, addresses = lab.project.settings(), outputs["addresses"]
    if stack.dns is None:
        return
    domain = stack.dns.domain
    for node in stack.nodes:
        is_inside = node.hostname.endswith(f".{domain}")
        name = node.hostname if is_inside else f"{node.hostname.partition('.')[0]}.{domain}"
        yield name, outputs["nodes"][node.name]
        if ipv6 := stack.site.ipv6_address(node):
            yield name, ipv6
    if "api" in addresses:
        yield f"k8s.{domain}", addresses["api"]
    if "ingress" in addresses or routed:
        ingress = addresses.get("ingress", "an ingress address")
        yield from ((name, ingress) for name in (f"*.{domain}", *routed))


def _wildcard_for(name: str) -> str:
    return f"*.{name.partition('.')[2]}"
