"""Which ACME challenge proves to Let's Encrypt that a host belongs to the stack."""

from typing import Literal

from talos_stack.addons.routes import has_own_certificate
from talos_stack.settings.needs import Endpoint
from talos_stack.settings.stack import StackSettings


def challenge_for(stack: StackSettings, endpoint: Endpoint) -> Literal["dns01", "http01"] | None:
    """Returns None if no challenge can work. The host's certificate is then self-signed."""
    if stack.dns and stack.issues_wildcards and stack.dns.writes(endpoint.host):
        return "dns01"
    # HTTP-01 must reach port 80 of the public Gateway itself.
    return None if endpoint.private or endpoint.purpose in stack.aliases else "http01"


def with_own_certificates(stack: StackSettings) -> list[Endpoint]:
    return [
        endpoint
        for endpoint in stack.endpoints.values()
        if has_own_certificate(stack, endpoint.host)
    ]
