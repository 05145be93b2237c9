"""Whether the Gateway serves each URL at its reserved address."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

from talos_stack.addons.challenges import challenge_for
from talos_stack.addons.checks import Check, Failed, Page, RunningCluster, Unreachable, fail_on
from talos_stack.addons.routes import API_VERSION, SSO, has_own_certificate
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.settings.needs import Endpoint
from talos_stack.settings.routing import Bgp, Layer2
from talos_stack.settings.stack import StackSettings

# Authentik's proxy starts a login below this path of the protected host.
_OUTPOST = "/outpost.goauthentik.io/"


def url_checks(stack: StackSettings, is_staging: bool) -> Iterator[Check]:
    for endpoint in stack.endpoints.values():
        untrusted = "staging" if is_staging else ""
        if has_own_certificate(stack, endpoint.host) and not challenge_for(stack, endpoint):
            untrusted = "self-signed"
        yield Check(stack.url_of(endpoint), partial(is_served, stack, endpoint, untrusted))


def gateway_answers(
    stack: StackSettings, gateway: Ref, purpose: str, cluster: RunningCluster
) -> str:
    if (document := cluster.find(gateway)) is None:
        raise Failed(f"The {gateway} does not exist. Run `pulumi up --refresh`.")
    if not dig(document, "status.listeners"):
        raise Failed(f"No controller has taken up the {gateway}. Its pods may not be running.")
    fail_on(_failed_conditions(str(gateway), document["status"], "Accepted", "Programmed"))
    address = cluster.address(purpose)
    _fetch(stack, cluster, f"http://{address}", purpose)
    return f"It is programmed, and answers at {address}."


def is_served(
    stack: StackSettings, endpoint: Endpoint, untrusted: str, cluster: RunningCluster
) -> str:
    """`untrusted` is "staging" or "self-signed" if the stack asks for such a certificate."""
    url, address = stack.url_of(endpoint), cluster.address(endpoint.purpose)
    fail_on(_route_faults(cluster, stack.name_of(endpoint.host)))
    page = _fetch(stack, cluster, url, endpoint.purpose, any_issuer=bool(untrusted))
    if page.status >= 500:
        behind = (SSO if endpoint.protected else endpoint).service
        raise Failed(
            f"The Gateway answers {page.status}. The Service {behind.namespace}/{behind.name} may "
            "have no ready pod, or a network policy may keep the Gateway from it."
        )
    if endpoint.protected and not _asks_for_login(stack, page):
        raise Failed(
            f"It answers {page.status} and does not ask for a login. Another route may claim this "
            "host, or Authentik may not have applied the stack's blueprint."
        )
    said = "It asks for a login" if endpoint.protected else f"It answers {page.status}"
    if page.certificate_expires is None:
        return f"{said} at {address}."
    kind = f"{untrusted or 'trusted'} certificate"
    return f"{said} at {address}, with a {kind} until {page.certificate_expires:%Y-%m-%d}."


def _fetch(
    stack: StackSettings, cluster: RunningCluster, url: str, purpose: str, any_issuer: bool = False
) -> Page:
    try:
        return cluster.fetch(url, cluster.address(purpose), any_issuer)
    except Unreachable as error:
        raise Failed(f"{error} {how_addresses_arrive(stack)}") from None


def how_addresses_arrive(stack: StackSettings) -> str:
    """What to look at when a reserved address does not answer."""
    match stack.site.routing(stack):
        case Bgp():
            return "The router may not have learnt the address by BGP, or no pod serves it."
        case Layer2():
            return "It is announced by ARP, so this machine needs a route to the nodes' network."
    return "A firewall may keep this machine out, or the site may not have assigned the address."


def _asks_for_login(stack: StackSettings, page: Page) -> bool:
    target = urlsplit(page.location)
    leads_to_login = target.hostname == stack.name_of(SSO.host) or target.path.startswith(_OUTPOST)
    return 300 <= page.status < 400 and leads_to_login


def _route_faults(cluster: RunningCluster, host: str) -> Iterator[str]:
    """An application may answer 404 itself, so only the route shows whether the Gateway did."""
    every = cluster.every(Ref(API_VERSION, "HTTPRoute"))
    routes = [route for route in every if host in dig(route, "spec.hostnames", ())]
    if not routes:
        yield f"No HTTPRoute names {host}. Run `pulumi up --refresh`"
    for route in routes:
        if not (parents := dig(route, "status.parents")):
            yield f"No Gateway has taken up the {Ref.of(route)}"
        for parent in parents or ():
            yield from _failed_conditions(str(Ref.of(route)), parent, "Accepted", "ResolvedRefs")


def _failed_conditions(subject: str, status: Document, *kinds: str) -> Iterator[str]:
    for condition in status.get("conditions", ()):
        if condition["type"] in kinds and condition["status"] != "True":
            yield f"The {subject} is not in order ({condition['reason']}): {condition['message']}"
