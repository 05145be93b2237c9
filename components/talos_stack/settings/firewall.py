"""`cluster.firewall`: the ports that the user opens beside those that the stack needs."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from talos_stack.settings.base import Settings
from talos_stack.settings.networks import IpNetwork, parse_any_network
from talos_stack.settings.problems import Invalid, suggest
from talos_stack.settings.values import LOWER_CASE, Many, Name, from_text

GROUPS = ("nodes", "pods", "admins", "anyone")


def _ports(value: object) -> int | str:
    if match := re.fullmatch(r"([0-9]{1,5})(?: *- *([0-9]{1,5}))?", str(value).strip()):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last <= 65535:
            return first if first == last else f"{first}-{last}"
    fix = "write a number up to 65535, or a range from low to high, as in 8000-8010."
    raise Invalid("is not a port or a range of ports", fix)


def _source(text: str) -> str | IpNetwork:
    if text.lower() in GROUPS:
        return text.lower()
    if text.isalpha():
        raise Invalid("is neither a network nor a group", suggest(text, GROUPS))
    return parse_any_network(text)


def _split(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


def port_range(ports: int | str) -> range:
    first, _, last = str(ports).partition("-")
    return range(int(first), int(last or first) + 1)


class Allowed(Settings):
    name: Name = Field(examples=["metrics"])
    """The rule's name in Talos."""
    ports: Annotated[
        Many[Annotated[int | str, PlainValidator(_ports, json_schema_input_type=int | str)]],
        BeforeValidator(_split),
    ] = Field(min_length=1, examples=["[9100, 8000-8010]"])
    """Ports, and ranges such as `8000-8010`."""
    protocol: Annotated[Literal["tcp", "udp"], LOWER_CASE] = "tcp"
    """The protocol."""
    sources: Many[Annotated[str | IpNetwork, from_text(_source)]] = Field(
        default=("nodes", "pods"), alias="from", min_length=1
    )
    """Networks, and the groups `nodes`, `pods`, `admins` and `anyone`."""


class Firewall(Settings):
    """`false`, or a mapping. With `false`, Hetzner's own firewall stays."""

    enabled: bool = True
    """With `false`, the nodes have no firewall, and `allow` opens ports only at Hetzner's."""
    allow: Many[Allowed] = ()
    """Ports to open on every node, and at Hetzner's firewall."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"enabled": data} if isinstance(data, bool | str) else data
