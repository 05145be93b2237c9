"""Settings of cert-manager, and of the reflector that copies its certificate."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from talos_stack.settings.addons.base import Addon, ChartAddon, Needs
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.values import Email, Many, Name

if TYPE_CHECKING:
    from talos_stack.settings.stack import StackSettings

NAMESPACE = "cert-manager"
# A Gateway has at most 64 listeners, and one is for plain HTTP.
_MOST_CERTIFICATES = 63


class Reflector(ChartAddon):
    """Copies the wildcard certificate between namespaces. It comes with `certManager`."""

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs(namespaces={"reflector": "restricted"})


class CertManager(ChartAddon):
    """Certificates from Let's Encrypt. Without it, the Gateway serves plain HTTP."""

    email: Email | None = None
    """The contact address of the Let's Encrypt account."""
    staging: bool = False
    """Uses Let's Encrypt's staging service, whose certificates browsers do not trust."""
    copy_to: Many[Name] = ()
    """Namespaces that also get the wildcard certificate, as the Secret `wildcard-tls`."""

    def brings(self, stack: "StackSettings") -> Mapping[str, Addon]:
        return {"reflector": Reflector()} if stack.issues_wildcards else {}

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs(domain=True, namespaces={NAMESPACE: "restricted"})

    def problems(self, stack: "StackSettings") -> Iterator[Problem]:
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
