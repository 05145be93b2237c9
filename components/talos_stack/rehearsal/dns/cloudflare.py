"""The part of Cloudflare's API that concerns one zone's records."""

from dataclasses import dataclass, field
from ipaddress import ip_address
from uuid import uuid4

from talos_stack.common.documents import Document
from talos_stack.rehearsal.dns.zones import RecordSet, Zone
from talos_stack.rehearsal.network.web import Answer, Request
from talos_stack.rehearsal.steps import Steps

URL = "https://api.cloudflare.com"
PROXIED = "Cloudflare's proxy for "
_ZONE_ID = "0" * 32


def _done(result: object) -> Answer:
    return 200, {"success": True, "errors": [], "result": result}


def _refused(status: int, code: int, message: str) -> Answer:
    return status, {
        "success": False,
        "errors": [{"code": code, "message": message}],
        "result": None,
    }


@dataclass
class CloudflareStandIn:
    name: str
    zone: Zone
    token: str
    steps: Steps
    records: dict[str, Document] = field(default_factory=dict)

    def __call__(self, request: Request) -> Answer:
        if request.headers.get("authorization") != f"Bearer {self.token}":
            return _refused(403, 9109, "Invalid access token")
        wanted = request.query.get("name.exact" if "dns_records" in request.path else "name")
        match request.method, request.path.removeprefix("/client/v4/").split("/"):
            case "GET", ["zones"]:
                return _done([{"id": _ZONE_ID, "name": wanted}] if wanted == self.name else [])
            case "GET", ["zones", _, "dns_records"]:
                return _done(
                    [record for record in list(self.records.values()) if record["name"] == wanted]
                )
            case "POST", ["zones", _, "dns_records"]:
                return self._write(uuid4().hex, request.json)
            case "PUT", ["zones", _, "dns_records", identity] if identity in self.records:
                return self._write(identity, request.json)
            case "DELETE", ["zones", _, "dns_records", identity] if identity in self.records:
                with self.steps.run("dns-record", f"{self.records[identity]['name']}."):
                    if gone := self.records.pop(identity, None):
                        self._publish(gone)
                return _done({"id": identity})
        return _refused(404, 81044, "Record does not exist.")

    def _write(self, identity: str, record: Document) -> Answer:
        others = [
            other
            for key, other in list(self.records.items())
            if key != identity and other["name"] == record["name"]
        ]
        if record["ttl"] != 1 and not 60 <= record["ttl"] <= 86400:
            return _refused(400, 9021, "Invalid TTL. Must be between 60 and 86400 seconds, or 1.")
        family = {"A": 4, "AAAA": 6}.get(record["type"])
        if family and ip_address(record["content"]).version != family:
            reason = f"Content for {record['type']} record must be a valid IPv{family} address."
            return _refused(400, 9005 if family == 4 else 9006, reason)
        if len(record.get("comment", "")) > 100:
            return _refused(400, 9313, "DNS record comment exceeds the maximum length.")
        if any("CNAME" in (other["type"], record["type"]) for other in others):
            return _refused(
                400, 81053, "An A, AAAA, or CNAME record with that host already exists."
            )
        if any(other["content"] == record["content"] for other in others):
            return _refused(400, 81058, "An identical record already exists.")
        if not f".{record['name']}".endswith(f".{self.name}"):
            # Cloudflare treats any other name as relative to the zone.
            record = record | {"name": f"{record['name']}.{self.name}"}
        if record.get("proxied"):
            record = record | {"ttl": 1}
        with self.steps.run("dns-record", f"{record['name']}."):
            self.records[identity] = {"proxied": False, **record, "id": identity}
            self._publish(record)
        return _done(self.records[identity])

    def _publish(self, changed: Document) -> None:
        key = f"{changed['name']}.", changed["type"]
        records = list(self.records.values())
        values = frozenset(
            f"{PROXIED}{record['content']}" if record["proxied"] else record["content"]
            for record in records
            if (f"{record['name']}.", record["type"]) == key
        )
        self.zone.records.pop(key, None)
        if values:
            self.zone.records[key] = RecordSet(changed["ttl"], values)
