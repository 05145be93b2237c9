"""PowerDNS: its API makes the zone and a TSIG key, and records go in by RFC 2136."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pydantic import Field

from talos_stack.common.errors import StackError
from talos_stack.common.masking import masked
from talos_stack.common.waiting import progress
from talos_stack.dns.ownership import NoAccess, marker_of, marker_text, record_type
from talos_stack.dns.rfc2136 import BASE64, KeyName, UpdatedDns
from talos_stack.references import secret_of
from talos_stack.settings.addresses import Claim
from talos_stack.settings.base import Secret
from talos_stack.settings.dns import Solver
from talos_stack.settings.values import Domain, Many, Url

API_KEY = "pdnsApiKey"
_KEYS = "TSIG-ALLOW-DNSUPDATE"
_SOURCES = "ALLOW-DNSUPDATE-FROM"
_ANYWHERE = ["0.0.0.0/0"]


class PowerDns(UpdatedDns):
    """The stack makes the zone and its TSIG key through the PowerDNS API."""

    setup: ClassVar[str | None] = "talos_stack.runtime.dns_records:make_powerdns_zone"

    provider: Literal["powerdns"] = "powerdns"
    api_url: Url = Field(examples=["https://dns.example.net"])
    """The PowerDNS web server."""
    nameservers: Many[Domain] = Field(min_length=1, examples=["[ns1.example.net]"])
    """The zone's NS records."""
    create_zone: bool = True
    """With `false`, the zone must exist, and the stack adds only its key and its records.
    A zone that others update by address alone keeps those rules."""
    tsig_key_name: KeyName | None = None
    """The key's name. The default is `talos-stack.` and the domain."""

    def key_name(self) -> str:
        return self.tsig_key_name or f"talos-stack.{self.domain}"

    def secrets(self) -> tuple[Secret, ...]:
        return (
            Secret(API_KEY, "the key of the PowerDNS API", pattern="[ -~]+"),
            Secret("tsigSecret", "a TSIG secret in base64", required=False, pattern=BASE64),
        )

    def claims(self) -> Iterator[Claim]:
        yield from super().claims()
        if self.create_zone and self.zone:
            fix = "let one stack create it, and set dns.createZone to false in the other."
            yield Claim("dns.zone", "zone", self.zone, fix)

    def solver(self, secret: str) -> Solver:
        dns01, secrets = super().solver(secret)
        return Solver(dns01, {**secrets, "cert-manager-pdns": {"api-key": secret_of(API_KEY)}})


@dataclass(frozen=True)
class PowerDnsApi:
    url: str
    api_key: str = field(repr=False)

    def check_access(self) -> None:
        # A proxy that has lost its PowerDNS may answer 404 to everything.
        if self._call("GET", "config") is None:
            raise NoAccess(f"There is no PowerDNS API at {self.url} (404). Check dns.apiUrl.")

    def put_zone(self, zone: str, nameservers: Sequence[str], owner: str) -> None:
        """The zone's `account` records its owner."""
        servers = [f"{server}." for server in nameservers]
        existing = self._zone(zone)
        if existing is None:
            soa = f"{servers[0]} hostmaster.{zone}. 1 10800 3600 604800 300"
            rrsets = [_rrset(zone, "SOA", [soa]), _rrset(zone, "NS", servers)]
            body = {"name": f"{zone}.", "kind": "Native", "account": owner, "rrsets": rrsets}
            self._call("POST", "zones", body)
        elif existing["account"] == owner:
            rrset = _rrset(zone, "NS", servers) | {"changetype": "REPLACE"}
            self._call("PATCH", f"zones/{zone}.", {"rrsets": [rrset]})
        else:
            raise StackError(
                f"The zone {zone} exists in PowerDNS, and this stack did not create it. "
                "Set dns.createZone to false to add only the stack's key and records to it."
            )

    def nameservers(self, zone: str, owner: str) -> list[str] | None:
        """Returns None when the zone is gone or no longer ours."""
        existing = self._zone(zone)
        if existing is None:
            self.check_access()
        if existing is None or existing["account"] != owner:
            return None
        return sorted(
            record["content"].removesuffix(".")
            for rrset in existing["rrsets"]
            if (rrset["name"], rrset["type"]) == (f"{zone}.", "NS")
            for record in rrset["records"]
        )

    def delete_zone(self, zone: str, owner: str) -> list[str]:
        """Deletes our zone, unless it holds other people's records. Returns those records."""
        existing = self._zone(zone)
        if existing is None or existing["account"] != owner:
            return []
        foreign = [
            f"{rrset['name']} {rrset['type']}"
            for rrset in existing["rrsets"]
            if (rrset["name"], rrset["type"]) not in {(f"{zone}.", "SOA"), (f"{zone}.", "NS")}
        ]
        if not foreign:
            self._call("DELETE", f"zones/{zone}.")
        return sorted(foreign)

    def has_record(self, zone: str, name: str, address: str, owner: str) -> bool:
        marker = _rrset_in(self._zone(zone), marker_of(name, record_type(address)), "TXT")
        return [record["content"] for record in marker["records"]] == [marker_text(owner)]

    def delete_record(self, zone: str, name: str, address: str, owner: str) -> None:
        """Deletes through the API a record whose TSIG key has since been changed or deleted."""
        if not self.has_record(zone, name, address, owner):
            return
        kind = record_type(address)
        rrset = _rrset_in(self._zone(zone), f"{name}.", kind)
        # Delete only our own value, since someone may have added theirs.
        theirs = [record for record in rrset["records"] if record["content"] != address]
        rrsets = [
            rrset | {"records": theirs, "changetype": "REPLACE" if theirs else "DELETE"},
            {"name": marker_of(name, kind), "type": "TXT", "changetype": "DELETE"},
        ]
        self._call("PATCH", f"zones/{zone}.", {"rrsets": rrsets})

    def has_key(self, name: str) -> bool:
        return self._secret_of(name) is not None

    def put_key(
        self, zone: str, name: str, algorithm: str, secret: str, ours: bool, shared: bool = False
    ) -> None:
        """Make the key and let it update the zone.

        `ours` allows changing an existing key. `shared` says that the zone is someone else's.
        """
        if self._zone(zone) is None:
            raise StackError(f"PowerDNS has no zone {zone}. Check dns.zone and dns.createZone.")
        body = {"name": name, "algorithm": algorithm, "key": secret}
        existing = self._secret_of(name)
        if existing is None:
            try:
                self._call("POST", "tsigkeys", body)
                self._allow_key(zone, name, shared)
            except StackError:
                # The state will not record this key, so no later run would delete it.
                with suppress(StackError):
                    if self._secret_of(name) == secret:
                        self.delete_key(zone, name)
                raise
        elif ours or existing == secret:
            # The secret changes last, so that a failure leaves the one that is in use.
            self._allow_key(zone, name, shared)
            self._call("PUT", f"tsigkeys/{_key_id(name)}", body)
        else:
            raise StackError(
                f"The TSIG key {name} exists in PowerDNS, and this stack did not create it. "
                "Choose another name with dns.tsigKeyName."
            )

    def _allow_key(self, zone: str, name: str, shared: bool) -> None:
        if shared and (sources := self._keyless_sources(zone)):
            progress(
                f"warning: the zone {zone} takes updates with no key from {', '.join(sources)}. "
                "Listing a key would shut those writers out, so the zone's rules stay as they are. "
                f"Add this machine and the cluster's nodes to its {_SOURCES}. Or, if every writer "
                f"has a key, list those and {name} in its {_KEYS}."
            )
            return
        # Add the key first, since an allowed source may send unsigned updates while there is none.
        self._set_metadata(zone, _KEYS, sorted({*self._metadata(zone, _KEYS), name}))
        if not self._metadata(zone, _SOURCES):
            self._set_metadata(zone, _SOURCES, _ANYWHERE)

    def key_works(self, zone: str, name: str, secret: str, shared: bool = False) -> bool:
        if self._secret_of(name) != secret:
            return False
        return name in self._metadata(zone, _KEYS) or bool(shared and self._keyless_sources(zone))

    def delete_key(self, zone: str, name: str) -> None:
        if self._zone(zone) is not None and name in self._metadata(zone, _KEYS):
            others = [key for key in self._metadata(zone, _KEYS) if key != name]
            if not others and set(self._metadata(zone, _SOURCES)) <= {*_ANYWHERE, "::/0"}:
                self._set_metadata(zone, _SOURCES, [])
            self._set_metadata(zone, _KEYS, others)
        self._call("DELETE", f"tsigkeys/{_key_id(name)}")

    def _keyless_sources(self, zone: str) -> list[str]:
        """Who may update the zone by address alone. PowerDNS ends that once it lists any key."""
        if self._metadata(zone, _KEYS):
            return []
        server = {
            setting["name"]: setting["value"] for setting in self._call("GET", "config") or ()
        }
        everywhere = server.get("allow-dnsupdate-from", "").replace(",", " ").split()
        return [*self._metadata(zone, _SOURCES), *everywhere]

    def _secret_of(self, name: str) -> str | None:
        key = self._call("GET", f"tsigkeys/{_key_id(name)}")
        return key["key"] if key else None

    def _zone(self, zone: str) -> Any:
        return self._call("GET", f"zones/{zone}.")

    def _metadata(self, zone: str, kind: str) -> list[str]:
        answer = self._call("GET", f"zones/{zone}./metadata/{kind}")
        return list(answer["metadata"]) if answer else []

    def _set_metadata(self, zone: str, kind: str, values: list[str]) -> None:
        self._call("PUT", f"zones/{zone}./metadata/{kind}", {"kind": kind, "metadata": values})

    def _call(self, method: str, path: str, body: object = None) -> Any:
        """The decoded answer, or None for what is not there."""
        import httpx2  # Imported late, so that `check` starts faster.

        url = f"{self.url.removesuffix('/api/v1')}/api/v1/servers/localhost/{path}"
        headers = {"X-API-Key": self.api_key}
        try:
            answer = httpx2.request(method, url, json=body, headers=headers, timeout=30)
            if answer.status_code == 401:
                raise NoAccess(f"PowerDNS at {self.url} refused the secret pdnsApiKey.")
            if answer.status_code == 404 and method in ("GET", "DELETE"):
                return None
            if answer.is_success:
                return answer.json() if answer.content else None
        except (httpx2.HTTPError, ValueError) as error:
            what = f"The PowerDNS API does not answer at {self.url} ({error})"
            raise NoAccess(f"{what}. Check dns.apiUrl.") from None
        detail = masked(answer.text, [self.api_key])[:300]
        raise StackError(f"PowerDNS refused {method} {url} ({answer.status_code}): {detail}")


def _rrset(zone: str, kind: str, contents: Sequence[str]) -> dict[str, Any]:
    records = [{"content": content, "disabled": False} for content in contents]
    return {"name": f"{zone}.", "type": kind, "ttl": 3600, "records": records}


def _rrset_in(zone: Any, name: str, kind: str) -> dict[str, Any]:
    """The zone's RRset of this name and type. It is empty if it or the zone does not exist."""
    rrsets = zone["rrsets"] if zone else ()
    matches = (rrset for rrset in rrsets if (rrset["name"], rrset["type"]) == (name, kind))
    return next(matches, {"name": name, "type": kind, "records": []})


def _key_id(name: str) -> str:
    return f"{name}.".replace("_", "=5F")
