"""The zones and records that the server in the cluster holds."""

import json
import re
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from talos_stack.settings.base import Settings
from talos_stack.settings.problems import Invalid, Problem
from talos_stack.settings.values import Domain, Many, Text, Whole, matching

_HOST = r"[\w-]{1,63}(\.[\w-]{1,63})*\.?"
# Each type's form, with an example.
_FORMS = {
    "A": (r"[\d.]+", "192.0.2.1"),
    "AAAA": (r".*:.*", "2001:db8::1"),
    "CAA": (r'\d{1,3} \w+ "[^"\\]*"', '0 issue "letsencrypt.org"'),
    "CNAME": (_HOST, "www.example.com"),
    "MX": (rf"\d{{1,5}} {_HOST}", "10 mail.example.com"),
    "NS": (_HOST, "ns1.example.com"),
    "SRV": (rf"(\d{{1,5}} ){{3}}{_HOST}", "10 5 443 host.example.com"),
    "TXT": (r"[ -~]+", "v=spf1 -all"),
}
_LONGEST_STRING = 255


class Record(Settings):
    name: Annotated[
        str,
        matching(rf"@|\*|(\*\.)?{_HOST}", "is not a record's name", 'write "@", or as in www.'),
    ] = Field(examples=["www"])
    """The name, within the zone or in full. `"@"` is the zone itself."""
    type: Annotated[
        Literal["A", "AAAA", "CAA", "CNAME", "MX", "NS", "SRV", "TXT"],
        BeforeValidator(lambda kind: str(kind).upper()),
    ]
    """The record's type."""
    content: Many[Text] = Field(min_length=1, examples=["192.0.2.1"])
    """One value or several. Host names are in full, and text needs no quotes of its own."""
    ttl: Whole = Field(default=300, ge=1, le=604800)
    """The time to live, in seconds."""

    def name_in(self, zone: str) -> str:
        name = self.name.lower().removesuffix(".")
        if name == "@":
            return zone
        is_full = self.name.endswith(".") or f".{name}".endswith(f".{zone}")
        return name if is_full else f"{name}.{zone}"

    def fits(self, content: str) -> bool:
        try:
            {"A": IPv4Address, "AAAA": IPv6Address}.get(self.type, str)(content)
        except ValueError:
            return False
        return bool(re.fullmatch(_FORMS[self.type][0], content, re.ASCII))

    def stored(self, content: str) -> tuple[int, str]:
        """The priority and the content, as PowerDNS keeps them."""
        if self.type == "TXT":
            starts = range(0, len(content), _LONGEST_STRING)
            return 0, " ".join(
                json.dumps(content[start : start + _LONGEST_STRING]) for start in starts
            )
        if self.type in ("MX", "SRV"):
            priority, _, rest = content.partition(" ")
            return int(priority), rest.removesuffix(".")
        return 0, content.removesuffix(".")


class ServedZone(Settings):
    nameservers: Many[Domain] = ()
    """The zone's NS records. The default is this server, `ns.DOMAIN`."""
    records: Many[Record] = ()
    """Records that follow this file. Those made through the API are left alone."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {} if data is None else data

    def problems(self, zone: str) -> Iterator[Problem]:
        kinds = {zone: {"NS"}}
        for index, record in enumerate(self.records):
            key, name = f"addons.powerdns.zones.{zone}.records[{index}]", record.name_in(zone)
            kinds.setdefault(name, set()).add(record.type)
            if not f".{name}".endswith(f".{zone}"):
                yield Problem(key, record.name, f"is outside {zone}", "drop the final dot.")
            if "CNAME" in kinds[name] and len(kinds[name]) + len(record.content) > 2:
                yield Problem(key, name, "has a CNAME beside other records", "keep one kind.")
            for content in (value for value in record.content if not record.fits(value)):
                fix = f"write it as in `{_FORMS[record.type][1]}`."
                yield Problem(f"{key}.content", content, f"is not of type {record.type}", fix)


def _by_name(zones: object) -> object:
    names = [zones] if isinstance(zones, str) else zones
    if isinstance(names, dict) and len({name.lower().rstrip(".") for name in names}) < len(names):
        raise Invalid("names a zone twice", "keep one spelling of it.")
    return {str(name): {} for name in names} if isinstance(names, list) else zones


Zones = Annotated[dict[Domain, ServedZone], BeforeValidator(_by_name)]
