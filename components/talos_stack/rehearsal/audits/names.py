"""Host names: their records, and the certificates that cover them."""

from collections.abc import Iterator

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.audits.tunnels import tunnel_of
from talos_stack.rehearsal.dns.cloudflare import PROXIED
from talos_stack.rehearsal.lab import Lab
from talos_stack.settings.addresses import PURPOSE_LABEL

_GATEWAY_API = "gateway.networking.k8s.io/v1"


def problems(lab: Lab, outputs: Document) -> Iterator[str]:
    routed, tunnel = list(_routed(lab)), tunnel_of(lab.cluster)
    targets = outputs["addresses"] | ({"ingress": tunnel.name} if tunnel else {})
    for name, target in _expected(lab, outputs, targets, routed):
        if (resolved := _lookup(lab, outputs, name, target)) != {target}:
            yield f"{name} resolves to {resolved or 'nothing'}, not to {target}"
    for host, gateway in routed:
        if tunnel and _purpose_of(gateway) == "ingress":
            yield from tunnel.problems(host, gateway)

    certificates = lab.cluster.every("cert-manager.io/v1", "Certificate")
    covered = {
        name for certificate in certificates for name in dig(certificate, "spec.dnsNames", ())
    }
    for host, _ in routed if lab.project.settings().has("certificates") else ():
        if not {host, _wildcard_for(host)} & covered:
            yield f"no certificate covers {host}"


def _routed(lab: Lab) -> Iterator[tuple[str, Document]]:
    """Each host of a route, with the Gateway that serves it."""
    gateways = {
        Ref.of(gateway)[2:]: gateway for gateway in lab.cluster.every(_GATEWAY_API, "Gateway")
    }
    for route in lab.cluster.every(_GATEWAY_API, "HTTPRoute"):
        for parent in route["spec"].get("parentRefs", ()):
            key = parent["name"], parent.get("namespace", Ref.of(route).namespace)
            # Another audit reports a missing Gateway. The user's own Gateways have no reserved
            # address.
            if (gateway := gateways.get(key)) and _purpose_of(gateway):
                yield from ((host, gateway) for host in route["spec"].get("hostnames", ()))


def _purpose_of(gateway: Document) -> str:
    return str(dig(gateway, ("spec", "infrastructure", "labels", PURPOSE_LABEL), ""))


def _lookup(lab: Lab, outputs: Document, name: str, target: str) -> set[str]:
    """Outside the zones that the lab serves, the user makes the records that the outputs list."""
    zones, is_ipv6 = lab.dns.zones, ":" in target
    is_served = any(f".{name}.".endswith(f".{zone}") for zone in zones.by_name)
    if not is_served:
        listed = outputs.get("dnsRecordsIpv6" if is_ipv6 else "dnsRecords", {})
        record = listed.get(name) or listed.get(_wildcard_for(name))
        return {record} if record else set()
    if alias := zones.lookup(f"{name}.", "CNAME"):
        # A tunnel's name has no address, so only Cloudflare's proxy can follow it.
        return {value.removeprefix(PROXIED) for value in alias.values if value.startswith(PROXIED)}
    answer = zones.lookup(f"{name}.", "AAAA" if is_ipv6 else "A")
    return set(answer.values if answer else ())


def _expected(
    lab: Lab, outputs: Document, targets: Document, routed: list[tuple[str, Document]]
) -> Iterator[tuple[str, str]]:
    stack = lab.project.settings()
    if stack.dns is None:
        return
    domain = stack.dns.domain
    for node in stack.nodes if stack.dns.node_records else ():
        is_inside = node.hostname.endswith(f".{domain}")
        name = node.hostname if is_inside else f"{node.hostname.partition('.')[0]}.{domain}"
        yield name, outputs["nodes"][node.name]
        if ipv6 := stack.site.ipv6_address(node):
            yield name, ipv6
    for host, purpose in (("k8s", "api"), ("*", "ingress")):
        if purpose in targets:
            yield f"{host}.{domain}", targets[purpose]
    for host, gateway in routed:
        yield host, targets.get(_purpose_of(gateway), "its Gateway's address")


def _wildcard_for(name: str) -> str:
    return f"*.{name.partition('.')[2]}"
