"""Host names: their records, and the certificates that cover them."""

from collections.abc import Iterator

from talos_stack.documents import Document, dig
from talos_stack.rehearsal.lab import Lab
from talos_stack.settings.dns import ManualDns

_GATEWAY_API = "gateway.networking.k8s.io/v1"


def problems(lab: Lab, outputs: Document) -> Iterator[str]:
    dns, cluster = lab.project.settings().dns, lab.cluster
    if dns is None:
        return
    routed = [
        host
        for route in cluster.every(_GATEWAY_API, "HTTPRoute")
        for host in route["spec"].get("hostnames", ())
    ]
    expected = {
        **{f"{name}.{dns.domain}": address for name, address in outputs["nodes"].items()},
        f"k8s.{dns.domain}": outputs["addresses"]["api"],
        **dict.fromkeys([f"*.{dns.domain}", *routed], outputs["addresses"]["ingress"]),
    }
    for name, address in expected.items():
        if isinstance(dns, ManualDns):
            listed = outputs["dnsRecords"]
            found = {listed.get(name) or listed.get(_wildcard_for(name))}
        else:
            answer = lab.dns.zones.lookup(f"{name}.", "A")
            found = set(answer.values if answer else ())
        if found != {address}:
            yield f"{name} resolves to {found or 'nothing'}, not to {address}"

    certificates = cluster.every("cert-manager.io/v1", "Certificate")
    covered = {name for one in certificates for name in dig(one, "spec.dnsNames", ())}
    for host in routed if lab.project.settings().addons.cert_manager else ():
        if not {host, _wildcard_for(host)} & covered:
            yield f"no certificate covers {host}"


def _wildcard_for(name: str) -> str:
    return f"*.{name.partition('.')[2]}"
