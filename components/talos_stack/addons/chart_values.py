"""The values that a chart will get, and the tables by which an add-on reads them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from talos_stack.addons.lists import joined
from talos_stack.common.documents import Document, dig, leaves
from talos_stack.settings.needs import Port
from talos_stack.settings.problems import NO_VALUE, Problem

_UNSET = object()


class Expected(NamedTuple):
    """A value that the stack relies on."""

    path: str
    value: object
    harm: str
    """What any other value does, worded to follow the value in a sentence."""
    fix: str = "remove it."
    warning: bool = False


class Listener(NamedTuple):
    """A port on the nodes' own network."""

    path: str
    """The path of the value that holds the port, or an address that ends in the port."""
    default: int
    """The chart's own number. With 0, nothing listens unless the value is set."""
    switches: Mapping[str, bool] = {}
    """The values that must all be on for it to listen, each with the chart's default."""


def is_true(value: Any) -> bool:
    """Whether a chart's `if` takes the value as true. The text "false" counts as false."""
    return bool(value) and str(value).lower() != "false"


def _port_in(value: Any) -> int | None:
    digits = str(value).rpartition(":")[2].removesuffix(".0")
    return int(digits) if digits.isdecimal() and 1 <= int(digits) <= 65535 else None


def _value_at(document: Any, path: str) -> Any:
    """The value at a dotted path, None at or below a null, or else `_UNSET`."""
    for key in path.split("."):
        if document is None:
            return None
        if not isinstance(document, Mapping) or key not in document:
            return _UNSET
        document = document[key]
    return document


class ChartValues:
    """The user's values over the stack's. A caller gives the chart's default where it matters."""

    def __init__(self, key: str, ours: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        self.key = key
        """Where the user's values stand in the stack file."""
        self.given = given
        self.merged = joined(ours, given)

    def get(self, path: str, default: Any = None) -> Any:
        return dig(self.merged, path, default)

    def entries(self, path: str) -> list[Document]:
        """The mappings in a list."""
        return entries_of(self.get(path))

    def is_on(self, path: str, default: bool = False) -> bool:
        """A null is off, since it makes Helm drop the chart's default too."""
        value = _value_at(self.merged, path)
        return default if value is _UNSET else is_true(value)

    def is_given(self, path: str) -> bool:
        return _value_at(self.given, path) is not _UNSET

    def asks_for(self, *paths: str) -> bool:
        """Whether the user has turned on, or filled in, anything at or below these paths."""
        return any(is_true(value) for path in paths for _, value in leaves(dig(self.given, path)))

    def port(self, path: str, default: int) -> int:
        return _port_in(self.get(path)) or default

    def rule(
        self,
        name: str,
        protocol: Literal["tcp", "udp"],
        listeners: Iterable[Listener],
        always: tuple[int | str, ...] = (),
        source: Literal["anyone", "cluster"] = "cluster",
    ) -> Iterator[Port]:
        """The firewall's rule for the listeners that are on. There is no rule if none is."""
        chosen = [
            (f"{self.key}.{listener.path}", number)
            for listener in listeners
            if all(self.is_on(*switch) for switch in listener.switches.items())
            and (number := self.port(listener.path, listener.default))
        ]
        if numbers := sorted({*always, *(number for _, number in chosen)}, key=_lowest_port):
            yield Port(name, protocol, tuple(numbers), source, settings=tuple(chosen))

    def invalid_ports(self, listeners: Iterable[Listener]) -> Iterator[Problem]:
        for path in dict.fromkeys(listener.path for listener in listeners):
            if self.get(path) not in (None, "", 0, "0") and not _port_in(self.get(path)):
                what = "names no port, so the firewall cannot follow it"
                yield self.problem(path, what, "use a port from 1 to 65535, and not a secret.")

    def departures(self, table: Iterable[Expected]) -> Iterator[Problem]:
        """A problem for each of these values that the user has changed."""
        for path, expected, harm, fix, warning in table:
            value = self.is_on(path) if isinstance(expected, bool) else self.get(path, "")
            if self.is_given(path) and value != expected:
                yield self.problem(path, harm, fix, warning)

    def problem(
        self, path: str, what: str, fix: str = "remove it.", warning: bool = False
    ) -> Problem:
        value = _value_at(self.merged, path)
        return Problem(
            f"{self.key}.{path}", NO_VALUE if value is _UNSET else value, what, fix, warning
        )


def entries_of(value: Any) -> list[Document]:
    """The mappings in a list from the user's values. Anything else is ignored."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _lowest_port(ports: int | str) -> int:
    return int(str(ports).partition("-")[0])
