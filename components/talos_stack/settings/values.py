"""The kinds of value in a stack file, each read from the forms that people type."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Network,
    summarize_address_range,
)
from typing import Annotated, Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from pydantic import BeforeValidator, PlainValidator

from talos_stack.settings.problems import Invalid

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_IP_VALUES = IPv4Address | IPv4Network | IPv6Address | IPv6Network
Item = TypeVar("Item")


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def parse(cls, text: str) -> "Version":
        if match := re.fullmatch(r"[vV]?(\d{1,4})\.(\d{1,4})\.(\d{1,4})", text):
            return cls(*map(int, match.groups()))
        if release := re.match(r"[vV]?(\d+\.\d+\.\d+)-(?i:alpha|beta|rc|pre|dev)", text):
            fix = f"use a final release, such as v{release[1]} once that is out."
            raise Invalid("is a pre-release, which is not supported", fix)
        raise Invalid("is not a full version", "write all three numbers, as in v1.13.9.")

    @property
    def series(self) -> tuple[int, int]:
        return self.major, self.minor

    def __str__(self) -> str:
        return f"v{self.major}.{self.minor}.{self.patch}"


@dataclass(frozen=True)
class AddressRange:
    first: IPv4Address
    last: IPv4Address

    @classmethod
    def of(cls, network: IPv4Network) -> "AddressRange":
        return cls(network.network_address, network.broadcast_address)

    @classmethod
    def parse(cls, text: str) -> "AddressRange":
        if "-" not in text:
            return cls.of(parse_network(text))
        first, last = (parse_address(end.strip()) for end in text.split("-", 1))
        if first > last:
            raise Invalid("ends before it starts", f"write {last}-{first}.")
        return cls(first, last)

    def overlaps(self, other: "AddressRange") -> bool:
        return self.first <= other.last and other.first <= self.last

    def without(self, taken: set[IPv4Address]) -> Iterator["AddressRange"]:
        start = int(self.first)
        for stop in [
            *sorted(int(address) for address in taken if address in self),
            int(self.last) + 1,
        ]:
            if start < stop:
                yield AddressRange(IPv4Address(start), IPv4Address(stop - 1))
            start = stop + 1

    def __contains__(self, address: IPv4Address) -> bool:
        return self.first <= address <= self.last

    def __str__(self) -> str:
        networks = list(summarize_address_range(self.first, self.last))
        return str(networks[0]) if len(networks) == 1 else f"{self.first}-{self.last}"


class Server(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def from_text(parse: Callable[[str], object]) -> PlainValidator:
    """A validator that reads text with `parse`, and refuses whatever YAML made of it instead."""

    def validate(value: object) -> object:
        if isinstance(value, Version | AddressRange | Server | _IP_VALUES):
            value = str(value)
        if isinstance(value, str):
            return parse(value.strip())
        if isinstance(value, bool):
            raise Invalid(
                "is a switch, where text belongs", "write the name or value that you mean."
            )
        if isinstance(value, int | float):
            # The parser's error is more useful, if it has one: `1.13` lacks a third number.
            parse(str(value).lower())
            raise Invalid("is not text to YAML, which may change it", "put it in quotes.")
        raise Invalid("must be a single value", "write one value, not a list or a mapping.")

    return PlainValidator(validate, json_schema_input_type=str)


def matching(pattern: str, what: str, fix: str) -> PlainValidator:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise Invalid(what, fix)
        return text

    return from_text(parse)


def parse_address(text: str) -> IPv4Address:
    try:
        address = IPv4Address(text.removesuffix("/32"))
    except ValueError:
        fix = "write four numbers up to 255 with no leading zero or prefix, as in 192.0.2.10."
        raise Invalid("is not an IPv4 address", fix) from None
    if address.is_loopback or address.is_multicast or address.is_unspecified:
        raise Invalid("is not an address that a machine can have", "use a unicast address.")
    return address


def parse_network(text: str) -> IPv4Network:
    try:
        interface = IPv4Interface(text)
    except ValueError:
        raise Invalid("is not an IPv4 network", "write it as in 192.0.2.0/24.") from None
    if interface.ip != interface.network.network_address:
        raise Invalid("has host bits set", f"did you mean {interface.network}?")
    return interface.network


def _name(text: str) -> str:
    if re.fullmatch(_LABEL, text):
        return text
    fix = "use up to 63 lower-case letters, digits and inner hyphens"
    if "." in text:
        raise Invalid("is not a valid name", f"{fix}: no dots, domain or address.")
    example = re.sub(r"[^a-z0-9]+", "-", text.lower())[:63].strip("-")
    raise Invalid("is not a valid name", f"{fix}, as in `{example}`." if example else f"{fix}.")


def _domain(text: str) -> str:
    domain = text.lower().removesuffix(".")
    if len(domain) > 253 or not re.fullmatch(rf"({_LABEL}\.)*(?!\d+$){_LABEL}", domain):
        fix = "write it as in example.com: no scheme or wildcard, and other scripts as xn--."
        raise Invalid("is not a domain name", fix)
    return domain


def _host_name(text: str) -> str:
    """A node's name, which may be a full one."""
    if "." not in text:
        return _name(text)
    if re.fullmatch(r"[\d.]+", text):
        raise Invalid("is an address, where a name belongs", "write a name such as `cp1`.")
    return _domain(text)


def _served_host(text: str) -> str:
    """A name in the stack's domain or, with a final dot, a whole name."""
    if text == "@":
        raise Invalid("is not a host", "write the whole name with a final dot: `example.com.`")
    if "." not in text:
        return _name(text)
    name = _domain(text)
    if not text.endswith("."):
        fix = f"leave the stack's domain out, or end a whole name with a dot: `{name}.`"
        raise Invalid("has a dot inside, and none at its end", fix)
    # The limit leaves room for the longer names of the record's marker and of the Secret.
    if "." not in name or len(name) > 230:
        fix = "write two labels or more, of up to 230 characters in all, as in `example.com.`"
        raise Invalid("is not a whole name", fix)
    return f"{name}."


def parse_host(text: str) -> str:
    if re.fullmatch(r"[\d.]+", text):
        return str(parse_address(text))
    return _domain(text)


def _dns_server(text: str) -> Server:
    host, _, port = text.partition(":")
    if port and not (port.isdecimal() and 0 < int(port) < 65536):
        raise Invalid("is not a server", "write HOST or HOST:PORT, as in 192.0.2.53:5353.")
    return Server(parse_host(host), int(port or 53))


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.-]+(:\d{1,5})?(/[!-~]*)?", text, re.ASCII | re.IGNORECASE):
        raise Invalid("is not a web address", "write it as in https://example.com, with no login.")
    parts = urlsplit(text)
    return parts._replace(netloc=parts.netloc.lower()).geturl().rstrip("/")


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise Invalid("must be a whole number", "write digits only.")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


LOWER_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Address = Annotated[IPv4Address, from_text(parse_address)]
DnsServer = Annotated[Server, from_text(_dns_server)]
Domain = Annotated[str, from_text(_domain)]
Email = Annotated[
    str, matching(r"[\w.+'-]+@[\w-]+(\.[\w-]+)+", "is not an email address", "write name@domain.")
]
FullVersion = Annotated[Version, from_text(Version.parse)]
Host = Annotated[str, from_text(parse_host)]
HostName = Annotated[str, from_text(_host_name)]
Name = Annotated[str, from_text(_name)]
Network = Annotated[IPv4Network, from_text(parse_network)]
Range = Annotated[AddressRange, from_text(AddressRange.parse)]
ServedHost = Annotated[str, from_text(_served_host)]
Text = Annotated[str, matching(r"[^\x00-\x1f\x7f]+", "is not one line of text", "write one line.")]
Url = Annotated[str, from_text(_url)]
Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Word = Annotated[str, matching(r"[!-~]+", "is not one word", "write it with no spaces.")]

# A list, whose brackets may be left out around a single item.
Many = Annotated[tuple[Item, ...], BeforeValidator(_as_list)]
