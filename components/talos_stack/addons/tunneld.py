"""tunneld: registration at `try.`, tunnels under `*.try.`, and WireGuard on its own address."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from ipaddress import IPv4Network
from itertools import groupby
from typing import Any

from talos_stack.addons.base import WorkloadAddon
from talos_stack.addons.install import GeneratedSecret, Install, Object, Secrets
from talos_stack.addons.routes import ANNOUNCERS, SSO, route
from talos_stack.addons.workloads import RESTRICTED, published, service, variables, workload
from talos_stack.common.documents import Document, without_empty
from talos_stack.references import Pending, address_of
from talos_stack.settings.addresses import INGRESS, ServiceRef
from talos_stack.settings.base import Secret
from talos_stack.settings.needs import Endpoint, Needs, Port
from talos_stack.settings.pins import Image
from talos_stack.settings.problems import NO_VALUE, Problem, join_names
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Many, Network

IMAGE = Image("ghcr.io/coder/wgtunnel/tunneld", "0.1.12")
NAMESPACE = "tunneld"
WIREGUARD = "wireguard"
WIREGUARD_PORT = 51820
TRY = Endpoint("tunneld", "try", ServiceRef(NAMESPACE, "tunneld"), 8080, login="machines")
# The most matches that one rule of an HTTPRoute can have.
_MOST_RANGES = 64
_NAME = "tunneld"
# With no `allow-same-origin`, a page has an origin that belongs to no site.
_SANDBOX = "sandbox allow-downloads allow-forms allow-modals allow-popups allow-scripts"


class Tunneld(WorkloadAddon):
    """Publishes a local port under `*.try.`. Its main object is its Deployment."""

    pins = (("version", IMAGE),)

    allowed_cidrs: Many[Network] = ()
    """Who may register a tunnel. Anyone may visit one."""
    public: bool = False
    """Lets anyone on the internet register a tunnel, and so publish under your domain."""
    sandbox: bool | None = None
    """Has browsers treat each tunnel as a foreign site, with no cookies or storage, so that it
    cannot act with a visitor's login to your other hosts. The default is on with `public`."""

    def needs(self, stack: StackSettings) -> Needs:
        key = Secret(
            "tunneldWireguardKey",
            "a private key from `wg genkey`",
            required=False,
            pattern=r"[A-Za-z0-9+/]{43}=",
            example="{:.42}A=",
        )
        return Needs(
            after=ANNOUNCERS,
            requires={"certManager": "tunnels are served over HTTPS"},
            namespaces={NAMESPACE: "restricted"},
            secrets=(key,),
            addresses={WIREGUARD: ServiceRef(NAMESPACE, "tunneld-wireguard")},
            ports=(Port(WIREGUARD, "udp", (WIREGUARD_PORT,), "anyone"),),
            endpoints=(TRY,),
            # Once `*.try` exists, the domain's wildcard no longer answers for `try`.
            records={TRY.host: INGRESS, f"*.{TRY.host}": INGRESS},
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        key, ranges = "addons.tunneld.allowedCidrs", self.allowed_cidrs
        if not ranges and not self.public:
            what = "is missing, and registering a tunnel takes no login"
            yield Problem(key, NO_VALUE, what, "list who may register, or set `public: true`.")
        if ranges and self.public:
            yield Problem(key, ranges, "is given beside `public: true`", "keep one of the two.")
        if self.public and self.sandbox is False and (hosts := _with_logins(stack)):
            what = f"lets strangers' pages use and set the cookies of {join_names(hosts)}"
            fix = "remove it, give `allowedCidrs`, or run tunneld under a domain with no logins."
            yield Problem("addons.tunneld.sandbox", False, what, fix, warning=True)
        if len(ranges) > _MOST_RANGES:
            yield Problem(key, ranges, f"has more than {_MOST_RANGES} ranges", "merge some.")
        if ranges and "istio" in stack.addons and not stack.site.announces:
            what = "cannot hold here, since Istio's Gateway sees no client's address on this site"
            yield Problem(key, ranges, what, "use Cilium's Gateway.")
        if stack.dns and not stack.issues_wildcards:
            what = "cannot get the wildcard certificate that addons.tunneld needs"
            fix = "use a DNS provider that can answer DNS-01 challenges."
            yield Problem("dns.provider", stack.dns.provider, what, fix)

    def install(self, stack: StackSettings) -> Install:
        key = GeneratedSecret("tunneldWireguardKey", length=32, base64=True)
        secrets = Secrets({f"{NAMESPACE}/{_NAME}": {"TUNNELD_WIREGUARD_KEY": key}})
        running = Object(deployment(self, stack, secrets.checksum), after=[secrets])
        inward = service(TRY.service, _NAME, [{"name": "http", "port": TRY.port}])
        ports = [{"name": WIREGUARD, "port": WIREGUARD_PORT, "protocol": "UDP"}]
        only = without_empty(loadBalancerSourceRanges=list(map(str, self.allowed_cidrs)))
        outward = service(stack.address_plan.services[WIREGUARD], _NAME, ports, **only)
        return Install(
            Object(inward, after=[running]),
            Object(published(stack, WIREGUARD, outward), after=[running]),
            routes=routes(self, stack),
        )


def _with_logins(stack: StackSettings) -> list[str]:
    served = stack.endpoints.values()
    return [
        endpoint.host
        for endpoint in served
        if endpoint.login != "machines" or endpoint.name == SSO.name
    ]


def deployment(settings: Tunneld, stack: StackSettings, annotations: Mapping[str, Any]) -> Document:
    container = {
        "name": _NAME,
        "image": str(IMAGE.at(settings.version)),
        "envFrom": [{"secretRef": {"name": _NAME}}],
        "env": variables(
            TUNNELD_BASE_URL=stack.url_of(TRY),
            TUNNELD_LISTEN_ADDRESS=f"0.0.0.0:{TRY.port}",
            TUNNELD_WIREGUARD_ENDPOINT=Pending(address_of(WIREGUARD), f":{WIREGUARD_PORT}"),
            TUNNELD_WIREGUARD_PORT=str(WIREGUARD_PORT),
            # Otherwise all clients would share the Gateway's rate limit.
            TUNNELD_REAL_IP_HEADER="X-Envoy-External-Address",
        ),
        # tunneld routes by host name, so an HTTP probe would get a 404.
        "readinessProbe": {"tcpSocket": {"port": TRY.port}},
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
        "securityContext": RESTRICTED | {"runAsUser": 1000},
    }
    pod = {"automountServiceAccountToken": False, "containers": [container]}
    # Each replica knows only its own tunnels.
    alone = {"replicas": 1, "strategy": {"type": "Recreate"}}
    return workload("Deployment", _NAME, NAMESPACE, pod, annotations, settings.values, **alone)


def client_in(network: IPv4Network) -> str:
    """Matches an X-Forwarded-For whose last entry, which the Gateway adds, is in `network`."""

    def octet(low: int, high: int) -> str:
        if (low, high) == (0, 255):
            return r"\d+"
        tens = groupby(map(str, range(low, high + 1)), key=lambda number: number[:-1])
        return (
            "("
            + "|".join(f"{ten}[{''.join(number[-1] for number in run)}]" for ten, run in tens)
            + ")"
        )

    ends = network.network_address.packed, network.broadcast_address.packed
    return r"^(.*, ?)?" + r"\.".join(map(octet, *ends)) + "$"


def routes(settings: Tunneld, stack: StackSettings) -> list[Document]:
    header = {"name": "X-Forwarded-For", "type": "RegularExpression"}
    allowed = [
        {"headers": [header | {"value": client_in(cidr)}]} for cidr in settings.allowed_cidrs
    ]
    # With these headers, a tunnel's visitor could fake a request to the registration host.
    strip = {"remove": ["Forwarded", "X-Forwarded-Host"]}
    filters: list[Document] = [{"type": "RequestHeaderModifier", "requestHeaderModifier": strip}]
    if settings.public if settings.sandbox is None else settings.sandbox:
        # A browser counts `x.try.DOMAIN` and every other host of the domain as one site.
        strip["remove"].append("Cookie")
        isolate = {
            "add": [{"name": "Content-Security-Policy", "value": _SANDBOX}],
            "remove": ["Set-Cookie", "Clear-Site-Data"],
        }
        filters.append({"type": "ResponseHeaderModifier", "responseHeaderModifier": isolate})
    return [
        route(stack, TRY, **without_empty(matches=allowed)),
        route(stack, replace(TRY, host=f"*.{TRY.host}"), filters=filters),
    ]
