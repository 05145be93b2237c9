"""The address plan: each address has one purpose, and each purpose has one holder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import NamedTuple

from talos_stack.settings.values import AddressRange

API = "api"
API_PORT = 6443
INGRESS = "ingress"
PRIVATE_INGRESS = "private-ingress"
# Where a site hands out a range, these take its first addresses. A slot depends on nothing else,
# so naming one add-on never moves another's address.
SLOTS = (INGRESS, "dns", "wireguard", PRIVATE_INGRESS)
NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
KUBEPRISM_PORT = 7445
PURPOSE_LABEL = "talos-stack/address"


class ServiceRef(NamedTuple):
    namespace: str
    name: str
    labels: tuple[tuple[str, str], ...] = ()
    """The labels of a chart's Service, for an announcer that cannot select it by name."""


class Claim(NamedTuple):
    """Something that only one stack can have."""

    key: str
    realm: str
    """The scope in which the value must be unique."""
    value: str | AddressRange
    fix: str


@dataclass(frozen=True)
class AddressPlan:
    services: Mapping[str, ServiceRef]
    """Each purpose but the API's, with the only Service that may have its address."""
    fixed: Mapping[str, IPv4Address] = field(default_factory=dict)
    """The addresses that the settings decide. The site reserves the others."""
    shared: tuple[AddressRange, ...] = ()
    """The ranges that are left for any other Service."""
    delegated: tuple[str, ...] = ()
    """Purposes whose Service gets its address from the site's own controller."""
    has_api: bool = True
    """False where the API's endpoint is a name, and no control plane holds an address for it."""

    @property
    def pooled(self) -> dict[str, ServiceRef]:
        """The purposes whose Service gets its address from the announcer."""
        return {
            purpose: service
            for purpose, service in self.services.items()
            if purpose not in self.delegated
        }

    @property
    def purposes(self) -> list[str]:
        return [API, *self.services] if self.has_api else [*self.services]


def divide(
    whole: AddressRange, services: Mapping[str, ServiceRef], named: Mapping[str, IPv4Address]
) -> AddressPlan:
    """Give each purpose its named address or its slot. A purpose with neither gets none."""
    fixed = dict(named)
    for offset, purpose in enumerate(SLOTS):
        if purpose in services and int(whole.first) + offset <= int(whole.last):
            slot = whole.first + offset
            if slot not in named.values():
                fixed.setdefault(purpose, slot)
    return AddressPlan(services, fixed, tuple(whole.without(set(fixed.values()))))
