"""`talos-stack:dns`: the cluster's domain, and the interface of a DNS provider."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

from pydantic import Field

from talos_stack.common.documents import Document
from talos_stack.settings.addresses import Claim
from talos_stack.settings.base import Secret, Settings
from talos_stack.settings.problems import Problem
from talos_stack.settings.values import Domain, Many, Whole, Word

API_HOST = "k8s"
# This leaves room for a node's name and our ownership marker in front of the domain.
_LONGEST_DOMAIN = 170


class DnsSettings(Settings):
    issues_wildcards: ClassVar[bool] = True
    """Whether cert-manager can answer DNS-01 challenges through this provider."""

    provider: str
    domain: Domain = Field(examples=["example.com"])
    """The domain of the cluster's names: `k8s`, the wildcard and a name for each node."""
    zone: Domain | None = None
    """The zone that holds the domain. The default is the domain itself."""
    ttl: Whole = Field(default=300, ge=1, le=604800)
    """The records' time to live, in seconds."""
    node_records: bool = True
    """With `false`, the nodes get no records, which keeps their addresses out of a public zone."""

    @property
    def zone_name(self) -> str:
        return self.zone or self.domain

    def name_of(self, host: str) -> str:
        """A host with a final dot is fully qualified. Any other host is relative to the domain."""
        return host[:-1] if host.endswith(".") else f"{host}.{self.domain}"

    def writes(self, host: str) -> bool:
        """Whether the stack itself can make this host's record."""
        return False

    def secrets(self) -> tuple[Secret, ...]:
        return ()

    def claims(self) -> Iterator[Claim]:
        fix = "give each stack its own subdomain, with their parent as dns.zone."
        yield Claim("dns.domain", "domain", self.domain, fix)

    def problems(self) -> Iterator[Problem]:
        if "." not in self.domain or len(self.domain) > _LONGEST_DOMAIN:
            fix = f"use a full name of up to {_LONGEST_DOMAIN} characters, as in lab.example.com."
            yield Problem("dns.domain", self.domain, "cannot hold the cluster's names", fix)
        if not f".{self.domain}".endswith(f".{self.zone_name}"):
            what = f"does not contain the domain {self.domain}"
            yield Problem("dns.zone", self.zone, what, "name the domain or one of its parents.")


class ZoneClient(Protocol):
    """Writes address records, and touches none that the stack did not make."""

    def put(self, name: str, address: str, ttl: int, overwrite: bool = False) -> None:
        """Raises `ForeignRecord` if someone else owns the name, unless `overwrite` is set."""

    def delete(self, name: str, address: str) -> None: ...

    def read(self, name: str, kind: str = "A") -> tuple[list[str], int] | None:
        """The addresses and TTL of our record, or None when it is gone or no longer ours."""


class Solver(NamedTuple):
    """How cert-manager answers DNS-01 challenges in the zone."""

    dns01: Document
    secrets: Mapping[str, Mapping[str, str]]
    """The Secrets that `dns01` refers to, by name."""


class ManagedDns(DnsSettings):
    """A zone whose records the stack writes."""

    secret_key: ClassVar[str]
    """The secret with which records are written."""
    setup: ClassVar[str | None] = None
    """A function, as `module:name`, that prepares the zone and returns the secret."""

    overwrite: Many[Word] = ()
    """Existing records that the stack may take over, as in `k8s`, `"*"` or `example.com.`."""

    def writes(self, host: str) -> bool:
        return f".{self.name_of(host)}".endswith(f".{self.zone_name}")

    def connection(self) -> Document:
        """What each record keeps in the state for `client`. Its `provider` chooses the class."""
        return {"provider": self.provider}

    @classmethod
    @abstractmethod
    def client(cls, record: Mapping[str, Any]) -> ZoneClient:
        """`record` has the keys of `connection`, and `zone`, `secret` and `owner`."""

    @abstractmethod
    def solver(self, secret: str) -> Solver: ...
