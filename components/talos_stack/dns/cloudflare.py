"""Address records at Cloudflare. A record's comment names its owner."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import Field

from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.dns.ownership import ForeignRecord, NoAccess, record_type
from talos_stack.settings.base import Secret
from talos_stack.settings.dns import ManagedDns, Solver
from talos_stack.settings.values import Whole

_URL = "https://api.cloudflare.com/client/v4"
_NO_SUCH_RECORD = 81044


class CloudflareDns(ManagedDns):
    """A zone at Cloudflare. Only the records that lead into a tunnel are proxied."""

    secret_key: ClassVar[str] = "cloudflareApiToken"

    provider: Literal["cloudflare"] = "cloudflare"
    ttl: Whole = Field(default=300, ge=60, le=86400)
    """The records' time to live, in seconds."""

    def secrets(self) -> tuple[Secret, ...]:
        purpose = "an API token with the permissions Zone:Read and DNS:Edit"
        return (Secret(self.secret_key, purpose, pattern=r"[\w-]+"),)

    @classmethod
    def client(cls, record: Mapping[str, Any]) -> "CloudflareZone":
        return CloudflareZone(record["zone"], record["secret"], record["owner"])

    def solver(self, secret: str) -> Solver:
        token = {"name": "cert-manager-cloudflare", "key": "api-token"}
        dns01 = {"cloudflare": {"apiTokenSecretRef": token}}
        return Solver(dns01, {token["name"]: {token["key"]: secret}})


def _served(record: Document) -> str:
    """The record's content, or its proxy state if that is wrong. Only a tunnel needs the proxy."""
    if record["proxied"] == (record["type"] == "CNAME"):
        return str(record["content"])
    return "proxied" if record["proxied"] else "not proxied"


@dataclass(frozen=True)
class CloudflareZone:
    name: str
    token: str = field(repr=False)
    owner: str

    def put(self, name: str, address: str, ttl: int, overwrite: bool = False) -> None:
        kind = record_type(address)
        existing = self._records(name, kind)
        ours = [record for record in existing if self._is_ours(record)]
        if existing and not ours and not overwrite:
            raise ForeignRecord(name)
        for record in () if ours else existing:
            self._call("DELETE", f"{self._path}/{record['id']}")
        body = {"type": kind, "name": name, "content": address, "ttl": ttl}
        body["proxied"] = kind == "CNAME"
        method, path = ("PUT", f"{self._path}/{ours[0]['id']}") if ours else ("POST", self._path)
        self._call(method, path, json=body | {"comment": self._comment})

    def delete(self, name: str, address: str) -> None:
        for record in filter(self._is_ours, self._records(name, record_type(address))):
            self._call("DELETE", f"{self._path}/{record['id']}")

    def read(self, name: str, kind: str = "A") -> tuple[list[str], int] | None:
        ours = [record for record in self._records(name, kind) if self._is_ours(record)]
        return (sorted(map(_served, ours)), ours[0]["ttl"]) if ours else None

    @property
    def _comment(self) -> str:
        return f"talos-stack owner={self.owner}"

    def _is_ours(self, record: Document) -> bool:
        return record.get("comment") == self._comment

    def _records(self, name: str, kind: str) -> list[Document]:
        records = self._call("GET", self._path, params={"name.exact": name})
        rivals = ("A", "AAAA", "CNAME") if kind == "CNAME" else (kind, "CNAME")
        return [record for record in records if record["name"] == name and record["type"] in rivals]

    @cached_property
    def _path(self) -> str:
        if not (zones := self._call("GET", "zones", params={"name": self.name})):
            raise NoAccess(
                f"Cloudflare shows cloudflareApiToken no zone {self.name}. Set dns.zone to the "
                "zone as Cloudflare lists it, and let the token read that zone."
            )
        return f"zones/{zones[0]['id']}/dns_records"

    def _call(self, method: str, path: str, **options: Any) -> Any:
        import httpx2  # Imported late, so that `check` starts faster.

        headers = {"Authorization": f"Bearer {self.token}"}
        try:
            answer = httpx2.request(
                method, f"{_URL}/{path}", headers=headers, timeout=30, **options
            )
            body = answer.json()
        except (httpx2.HTTPError, ValueError) as error:
            raise StackError(f"Cloudflare's API does not answer ({error}).") from None
        if not isinstance(body, dict) or "success" not in body:
            raise StackError(f"Cloudflare's API does not answer (status {answer.status_code}).")
        if body["success"]:
            return body["result"]
        # A name's two records may both set out to delete the CNAME that they replace.
        if method == "DELETE" and any(error["code"] == _NO_SUCH_RECORD for error in body["errors"]):
            return None
        reasons = "; ".join(error["message"] for error in body["errors"])
        refusal = f"Cloudflare refused a request for the zone {self.name} ({reasons})."
        if answer.status_code in (401, 403):
            raise NoAccess(f"{refusal} cloudflareApiToken needs Zone:Read and DNS:Edit.")
        raise StackError(refusal)
