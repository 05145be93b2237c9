"""Settings of tunneld."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from talos_stack.settings.addons.base import Endpoint, Needs, Port, WorkloadAddon
from talos_stack.settings.addons.network import ANNOUNCERS
from talos_stack.settings.addresses import INGRESS, ServiceRef
from talos_stack.settings.base import Secret
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.values import Many, Network

if TYPE_CHECKING:
    from talos_stack.settings.stack import StackSettings

NAMESPACE = "tunneld"
WIREGUARD = "wireguard"
WIREGUARD_PORT = 51820
TRY = Endpoint("tunneld", "try", ServiceRef(NAMESPACE, "tunneld"), 8080, login="machines")
# What one rule of an HTTPRoute can match.
_MOST_RANGES = 64


class Tunneld(WorkloadAddon):
    """Publishes a local port under `*.try.`. Its main object is its Deployment."""

    allowed_cidrs: Many[Network] = ()
    """Who may register a tunnel. Anyone may visit one."""
    public: bool = False
    """Lets anyone on the internet register a tunnel, and so publish under your domain."""

    def needs(self, stack: "StackSettings") -> Needs:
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

    def problems(self, stack: "StackSettings") -> Iterator[Problem]:
        key, ranges = "addons.tunneld.allowedCidrs", self.allowed_cidrs
        if not ranges and not self.public:
            what = "is missing, and registering a tunnel takes no login"
            yield Problem(key, NO_VALUE, what, "list who may register, or set `public: true`.")
        if ranges and self.public:
            yield Problem(key, ranges, "is given beside `public: true`", "keep one of the two.")
        if len(ranges) > _MOST_RANGES:
            yield Problem(key, ranges, f"has more than {_MOST_RANGES} ranges", "merge some.")
        if ranges and stack.addons.istio and not stack.site.announces:
            what = "cannot hold here, since Istio's Gateway sees no client's address on this site"
            yield Problem(key, ranges, what, "use Cilium's Gateway.")
        if stack.dns and not stack.issues_wildcards:
            what = "cannot get the wildcard certificate that addons.tunneld needs"
            fix = "use a DNS provider that can answer DNS-01 challenges."
            yield Problem("dns.provider", stack.dns.provider, what, fix)
