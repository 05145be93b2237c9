"""Any DNS server that takes signed RFC 2136 updates."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from talos_stack.common.documents import Document
from talos_stack.settings.base import Secret
from talos_stack.settings.dns import ManagedDns, Solver, ZoneClient
from talos_stack.settings.problems import Invalid
from talos_stack.settings.values import DnsServer, from_text

BASE64 = r"(?=.)([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"


def _key_name(text: str) -> str:
    name = text.lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", name, re.ASCII):
        raise Invalid("is not a key's name", "use letters, digits, `-`, `_` and inner dots.")
    return name


def _algorithm(value: object) -> object:
    return re.sub(r"^hmac-?", "hmac-", str(value).lower().removesuffix("."))


KeyName = Annotated[str, from_text(_key_name)]


class UpdatedDns(ManagedDns):
    """A zone whose records are written by signed RFC 2136 updates."""

    secret_key: ClassVar[str] = "tsigSecret"

    server: DnsServer = Field(examples=["192.0.2.53"])
    """The primary server, as `HOST` or `HOST:PORT`."""
    tsig_algorithm: Annotated[
        Literal["hmac-sha256", "hmac-sha512", "hmac-sha1"], BeforeValidator(_algorithm)
    ] = "hmac-sha256"
    """The TSIG key's algorithm."""

    @abstractmethod
    def key_name(self) -> str: ...

    def connection(self) -> Document:
        return {
            "provider": "rfc2136",
            "server": self.server.host,
            "port": self.server.port,
            "keyName": self.key_name(),
            "algorithm": self.tsig_algorithm,
        }

    @classmethod
    def client(cls, record: Mapping[str, Any]) -> ZoneClient:
        from talos_stack.dns.updates import Zone  # Imported late, so `check` starts faster.

        key = record["keyName"], record["algorithm"], record["secret"]
        return Zone(record["zone"], record["server"], int(record["port"]), *key, record["owner"])

    def solver(self, secret: str) -> Solver:
        name = "cert-manager-rfc2136"
        rfc2136 = {
            "nameserver": str(self.server),
            "tsigKeyName": self.key_name(),
            "tsigAlgorithm": self.tsig_algorithm.replace("-", "").upper(),
            "tsigSecretSecretRef": {"name": name, "key": "key"},
        }
        tsig = {"name": self.key_name(), "key": secret, "algorithm": self.tsig_algorithm}
        return Solver({"rfc2136": rfc2136}, {name: tsig})


class Rfc2136Dns(UpdatedDns):
    """A zone and a TSIG key that exist already."""

    provider: Literal["rfc2136"] = "rfc2136"
    tsig_key_name: KeyName = Field(examples=["homelab"])
    """The name of the key that may update the zone."""

    def key_name(self) -> str:
        return self.tsig_key_name

    def secrets(self) -> tuple[Secret, ...]:
        return (Secret("tsigSecret", "the TSIG key's secret in base64", pattern=BASE64),)
