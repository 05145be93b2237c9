"""How Let's Encrypt can be shown that a host is the stack's."""

from typing import Literal

from talos_stack.addons.routes import has_own_certificate
from talos_stack.settings.needs import Endpoint
from talos_stack.settings.stack import StackSettings


def challenge_for(stack: StackSettings, endpoint: Endpoint) -> Literal["dns01", "http01"] | None:
    """None where it cannot be shown, so that the host's certificate is self-signed."""
    if stack.dns and stack.issues_wildcards and stack.dns.writes(endpoint.host):
        return "dns01"
    # HTTP-01 must reach port 80 of the public Gateway itself.
    return None if endpoint.private or endpoint.purpose in stack.aliases else "http01"


def with_own_certificates(stack: StackSettings) -> list[Endpoint]:
    return [one for one in stack.endpoints.values() if has_own_certificate(stack, one.host)]
