"""Service addresses: who gets each one, and who tells the network."""

from collections.abc import Iterator

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.audits.announcers import Pool, announcer_of
from talos_stack.rehearsal.lab import Lab


def problems(lab: Lab, outputs: Document) -> Iterator[str]:
    announcer = announcer_of(lab)
    pools = announcer.pools()
    services = [
        service
        for service in lab.cluster.every("v1", "Service")
        if service["spec"]["type"] == "LoadBalancer"
    ]
    taken: dict[str, Document] = {}
    for service in services:
        wanted = announcer.requested_by(service)
        open_to_it = [pool for pool in pools if pool.admits(service)]
        if balanced := lab.site.balances(service):
            taken[balanced] = service
            yield from (f"the pool {pool.name} would undo the load balancer" for pool in pools)
        elif wanted and any(wanted in pool for pool in open_to_it):
            taken[wanted] = service
        elif wanted or not open_to_it:
            yield f"{Ref.of(service)} would stay <pending>"
        elif len(best := [pool for pool in open_to_it if pool.preferred] or open_to_it) == 1:
            taken.setdefault(str(best[0].ranges[0].first), service)
    releases = lab.cluster.releases.installed.values()
    opaque = {release.name for release in releases if not release.rendered}

    for purpose, address in outputs["addresses"].items():
        holding = [pool for pool in pools if address in pool]
        if purpose == "api":
            yield from (f"the pool {pool.name} holds the API's address" for pool in holding)
        elif purpose in opaque and address not in taken:
            lab.coverage.note(
                f"address {purpose}", "unchecked", "its chart could not be downloaded"
            )
        elif (owner := taken.get(address)) is None:
            yield f"no service asks for the {purpose} address {address}, or may have it"
        else:
            yield from _open_to_others(holding, owner, services)
            if purpose == "private-ingress":
                yield from _open_to_the_internet(lab, owner)
            if not lab.site.delivers(address) and not lab.site.balances(owner):
                yield from (f"{address}: {why}" for why in announcer.silence(owner, address))


def _open_to_the_internet(lab: Lab, service: Document) -> Iterator[str]:
    stack, spec = lab.project.settings(), service["spec"]
    if stack.site.keeps_machines or not stack.site.is_public(stack):
        return
    admitted = set(spec.get("loadBalancerSourceRanges") or ["0.0.0.0/0"])
    if strangers := admitted - set(map(str, stack.cluster.admin_cidrs)):
        yield f"{Ref.of(service)} admits {', '.join(sorted(strangers))}, beyond adminCidrs"
    if any("nodePort" in port for port in spec["ports"]):
        yield f"{Ref.of(service)} has a node port, which bypasses its source ranges"


def _open_to_others(pools: list[Pool], owner: Document, services: list[Document]) -> Iterator[str]:
    ours = Ref.of(owner)
    strangers = [
        manifest(ours._replace(name="stranger")),
        manifest(ours._replace(namespace="default"), labels=dig(owner, "metadata.labels")),
    ]
    for other in (*strangers, *(service for service in services if service is not owner)):
        for pool in pools:
            if pool.admits(other):
                yield f"{Ref.of(other)} could take the address of {ours} from the pool {pool.name}"
