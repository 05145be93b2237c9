"""What a DNS server holds. Every name ends in a dot."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple


class RecordSet(NamedTuple):
    ttl: int
    values: frozenset[str]


class Key(NamedTuple):
    algorithm: str
    secret: str


@dataclass
class Zone:
    account: str = ""
    records: dict[tuple[str, str], RecordSet] = field(default_factory=dict)
    """By name and type."""
    metadata: dict[str, list[str]] = field(default_factory=dict)


class Zones:
    def __init__(self) -> None:
        self.by_name: dict[str, Zone] = {}
        self.keys: dict[str, Key] = {}
        self.lock = threading.Lock()

    def create(self, name: str, account: str = "") -> Zone:
        soa = RecordSet(3600, frozenset([f"ns.{name} hostmaster.{name} 1 10800 3600 604800 300"]))
        self.by_name[name] = Zone(account, {(name, "SOA"): soa})
        return self.by_name[name]

    def lookup(self, name: str, kind: str) -> RecordSet | None:
        """The answer to a query, from a wildcard if the name has no records of its own."""
        records = {
            key: record_set
            for zone in self.by_name.values()
            for key, record_set in zone.records.items()
        }
        if not any(owner == name or owner.endswith(f".{name}") for owner, _ in records):
            name = f"*.{name.partition('.')[2]}"
        return records.get((name, kind))

    def contents(self) -> set[str]:
        return {
            *(f"TSIG key {name}" for name in self.keys),
            *(f"{kind} {name}" for zone in self.by_name.values() for name, kind in zone.records),
        }
