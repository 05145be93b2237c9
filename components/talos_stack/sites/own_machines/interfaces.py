"""How a machine of one's own is attached to its networks."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from talos_stack.common.documents import without_empty
from talos_stack.settings.base import Settings
from talos_stack.settings.networks import AddressWithPrefix, AnyAddress, AnyNetwork
from talos_stack.settings.problems import Invalid
from talos_stack.settings.values import LOWER_CASE, Many, Whole, Word, from_text, matching

_SELECTORS = {"mac", "driver", "bus_path"}
_CARD_FIELDS = {"name", "bond", *_SELECTORS}


def _mac(text: str) -> str:
    mac = text.lower().replace("-", ":")
    is_pattern = "*" in mac and re.fullmatch(r"[0-9a-f:*]{1,17}", mac)
    if not is_pattern and not re.fullmatch(r"([0-9a-f]{2}:){5}[0-9a-f]{2}", mac):
        raise Invalid("is not a MAC address", 'write it as in "00:00:5e:00:53:21".')
    return mac


BondMode = Literal[
    "802.3ad", "active-backup", "balance-rr", "balance-xor", "balance-tlb", "balance-alb"
]
LinkName = Annotated[
    str, matching(r"[A-Za-z][\w.-]{0,14}", "is not a link's name", "write it as in enp1s0.")
]
# Linux allows 15 characters, and the names derived from this one add three.
ExtraName = Annotated[
    str,
    matching(
        r"(?!(net|bond|vlan|eth)\d+$|lo$)[a-z][a-z0-9-]{0,11}",
        "cannot name an interface",
        "name it after its use in up to 12 lower-case letters and digits, as in `storage`.",
    ),
]


class Link(Settings):
    """A network card: its name, its MAC address, or a selector whose conditions must all hold."""

    name: LinkName | None = None
    """The card's name."""
    mac: Annotated[str, from_text(_mac)] | None = None
    """The card's permanent MAC address; `*` matches anything."""
    driver: Word | None = None
    """The card's kernel driver; `*` matches anything."""
    bus_path: Word | None = None
    """Where the card is plugged in; `*` matches anything."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        return {"mac" if ":" in data or data.count("-") == 5 else "name": data}

    @model_validator(mode="after")
    def _named_once(self) -> Self:
        given = self.model_fields_set
        if len(given & {"name", "bond"}) + bool(given & _SELECTORS) > 1:
            raise Invalid("names its card twice", "give only one of a name, a selector and a bond.")
        return self

    @property
    def selector(self) -> dict[str, str]:
        return without_empty(mac=self.mac, driver=self.driver, busPath=self.bus_path)

    @property
    def may_be_several(self) -> bool:
        exact = (self.name, self.mac, self.bus_path)
        return not any(value and "*" not in value for value in exact)

    def __str__(self) -> str:
        return self.name or ", ".join(self.selector.values()) or "the only card"


class Bond(Settings):
    links: Many[Link] = Field(min_length=1, examples=["[enp1s0, enp2s0]"])
    """The cards to bond. A selector gives all the cards that it matches."""
    mode: Annotated[BondMode, LOWER_CASE] = "802.3ad"
    """The bonding mode."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"links": data} if isinstance(data, list) else data


class Route(Settings):
    to: Annotated[
        AnyNetwork, BeforeValidator(lambda value: "0.0.0.0/0" if value == "default" else value)
    ] = Field(examples=["198.51.100.0/24"])
    """The network to reach."""
    via: AnyAddress | None = None
    """The router. Without it, the network lies on the link itself."""
    metric: Whole | None = Field(default=None, ge=1, le=4294967295)
    """Of two routes to one network, the lower wins. Talos's default is 1024."""


class Attachment(Link):
    """What the main interface and the extra ones have in common."""

    bond: Bond | None = None
    """Several cards as one."""
    vlan: Whole | None = Field(default=None, ge=1, le=4094)
    """The VLAN that carries the network."""
    mtu: Whole | None = Field(default=None, ge=1280, le=9216)
    """The largest packet, in bytes."""
    dhcp: bool = False
    """Takes its IPv4 address by DHCP. A node's `address` is then the lease reserved for it."""
    routes: Many[Route] = ()
    """More routes."""

    @property
    def cards(self) -> tuple[Link, ...]:
        return self.bond.links if self.bond else (self,)

    @property
    def names_a_card(self) -> bool:
        return bool(self.name or self.bond or self.selector)

    def overridden_by(self, other: Self) -> Self:
        update = {name: getattr(other, name) for name in other.model_fields_set}
        if update.keys() & _CARD_FIELDS:
            update = dict.fromkeys(_CARD_FIELDS) | update
        return self.model_copy(update=update)


class Interface(Attachment):
    """With no name, selector or bond, it is the machine's only network card."""

    managed: bool = True
    """With `false`, or `interface: false`, your patches set up every link, and the API address."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"managed": data} if isinstance(data, bool) else super().expand(data)

    def overridden_by(self, other: Self) -> Self:
        # A node that describes its interface wants it set up, whatever its pool says.
        managed = other.managed if other.model_fields_set else self.managed
        return super().overridden_by(other).model_copy(update={"managed": managed})


class ExtraInterface(Attachment):
    """A VLAN with no card of its own lies on the card or the bond of `interface`."""

    address: Many[AddressWithPrefix] = ()
    """Static addresses, each with its prefix."""
