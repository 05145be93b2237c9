"""Addresses and networks of both families."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
    ip_interface,
)
from typing import Annotated, Any, Generic, TypeVar

from pydantic import PlainValidator

from talos_stack.settings.problems import Invalid
from talos_stack.settings.values import from_text, parse_address, parse_host, parse_network

IpAddress = IPv4Address | IPv6Address
IpNetwork = IPv4Network | IPv6Network
V4 = TypeVar("V4")
V6 = TypeVar("V6")


@dataclass(frozen=True)
class DualStack(Generic[V4, V6]):
    """An IPv4 value, and perhaps an IPv6 one beside it."""

    v4: V4
    v6: V6 | None = None
    ipv6_first: bool = False

    def __iter__(self) -> Iterator[V4 | V6]:
        both: list[V4 | V6] = [self.v4] if self.v6 is None else [self.v4, self.v6]
        return reversed(both) if self.ipv6_first else iter(both)

    def __str__(self) -> str:
        return ", ".join(map(str, self))


AddressPair = DualStack[IPv4Address, IPv6Address]
NetworkPair = DualStack[IPv4Network, IPv6Network]


class DnsName(str):
    """A name that stands for a node's IPv4 address. It is resolved as the node is dialled."""

    is_global = False


def is_dns_name(text: str) -> bool:
    return bool(re.fullmatch(r"(?i)([a-z0-9-]+\.)*[a-z][a-z0-9-]*\.?", text))


def parse_any_address(text: str) -> IpAddress:
    if ":" not in text:
        return parse_address(text)
    try:
        address = IPv6Address(text.removesuffix("/128"))
    except ValueError:
        fix = 'write it with no prefix or brackets, as in "2001:db8::10".'
        raise Invalid("is not an IPv6 address", fix) from None
    if address.is_loopback or address.is_multicast or address.is_unspecified or address.scope_id:
        raise Invalid("is not an address that a machine can have", "use a unicast address.")
    return address


def parse_any_network(text: str) -> IpNetwork:
    if ":" not in text:
        return parse_network(text)
    try:
        interface = IPv6Interface(text)
    except ValueError:
        raise Invalid("is not an IPv6 network", 'write it as in "2001:db8::/64".') from None
    if interface.ip != interface.network.network_address:
        raise Invalid("has host bits set", f"did you mean {interface.network}?")
    return interface.network


def _parse_address_with_prefix(text: str) -> IPv4Interface | IPv6Interface:
    fix = "write the address and its network's prefix, as in 198.51.100.11/24."
    if "/" not in text:
        raise Invalid("has no prefix", fix)
    try:
        return ip_interface(text)
    except ValueError:
        raise Invalid("is not an address", fix) from None


def _one_of_each_family(parse: Callable[[str], Any], takes_a_name: bool = False) -> PlainValidator:
    def validate(given: object) -> DualStack[Any, Any]:
        if takes_a_name and isinstance(given, str | DualStack) and is_dns_name(str(given).strip()):
            return DualStack(DnsName(parse_host(str(given).strip())))
        items = given if isinstance(given, list | tuple | DualStack) else str(given).split(",")
        values = [parse(str(item).strip()) for item in items]
        by_family = {value.version: value for value in values}
        if len(by_family) < len(values):
            raise Invalid("has two of one family", "give one of IPv4, and at most one of IPv6.")
        if 4 not in by_family:
            raise Invalid("has no IPv4 part", "add one. IPv6 works only beside IPv4.")
        return DualStack(by_family[4], by_family.get(6), values[0].version == 6)

    return PlainValidator(validate, json_schema_input_type=str | list[str])


Addresses = Annotated[AddressPair, _one_of_each_family(parse_any_address)]
AddressesOrName = Annotated[
    DualStack[IPv4Address | DnsName, IPv6Address], _one_of_each_family(parse_any_address, True)
]
AddressWithPrefix = Annotated[IPv4Interface | IPv6Interface, from_text(_parse_address_with_prefix)]
AnyAddress = Annotated[IpAddress, from_text(parse_any_address)]
AnyNetwork = Annotated[IpNetwork, from_text(parse_any_network)]
Networks = Annotated[NetworkPair, _one_of_each_family(parse_any_network)]
