"""The part of the PowerDNS API that concerns zones, their metadata and TSIG keys."""

from dataclasses import dataclass

from talos_stack.common.documents import Document
from talos_stack.rehearsal.dns.zones import Key, RecordSet, Zone, Zones
from talos_stack.rehearsal.network.web import Answer, Request
from talos_stack.rehearsal.steps import Steps

_NOT_FOUND = 404, {"error": "Not Found"}


@dataclass(frozen=True)
class PowerDnsStandIn:
    zones: Zones
    api_key: str
    steps: Steps

    def __call__(self, request: Request) -> Answer:
        if request.headers.get("x-api-key") != self.api_key:
            return 401, "Unauthorized"
        path = request.path.partition("/api/v1/servers/localhost/")[2].replace("=5F", "_")
        if request.method == "GET":
            return self._dispatch(request, path.split("/"))
        with self.steps.run("dns-zone", path), self.zones.lock:
            return self._dispatch(request, path.split("/"))

    def _dispatch(self, request: Request, path: list[str]) -> Answer:
        match request.method, path:
            case "GET", ["config"]:
                return 200, [{"name": "allow-dnsupdate-from", "type": "ConfigSetting", "value": ""}]
            case "POST", ["zones"]:
                return self._create_zone(request.json)
            case _, ["zones", name] if name in self.zones.by_name:
                return self._zone(request, name)
            case _, ["zones", name, "metadata", kind] if name in self.zones.by_name:
                metadata = self.zones.by_name[name].metadata
                if request.method == "PUT":
                    metadata[kind] = request.json["metadata"]
                return 200, {"kind": kind, "metadata": metadata.get(kind, [])}
            case "POST", ["tsigkeys"]:
                name = request.json["name"].removesuffix(".") + "."
                if name in self.zones.keys:
                    return 409, {"error": f"A TSIG key with the name '{name}' already exists"}
                self.zones.keys[name] = Key(request.json["algorithm"], request.json["key"])
                return 201, request.json
            case _, ["tsigkeys", name] if name in self.zones.keys:
                return self._key(request, name)
        return _NOT_FOUND

    def _create_zone(self, body: Document) -> Answer:
        name = body["name"]
        if not name.endswith("."):
            return 422, {"error": f"DNS Name '{name}' is not canonical"}
        if name in self.zones.by_name:
            return 409, {"error": "Conflict"}
        _replace(self.zones.create(name, body.get("account", "")), body.get("rrsets", []))
        return 201, {"name": name}

    def _zone(self, request: Request, name: str) -> Answer:
        zone = self.zones.by_name[name]
        if request.method == "GET":
            rrsets = [
                {
                    "name": owner,
                    "type": kind,
                    "ttl": record_set.ttl,
                    "records": [{"content": value} for value in record_set.values],
                }
                for (owner, kind), record_set in list(zone.records.items())
            ]
            return 200, {"name": name, "account": zone.account, "rrsets": rrsets}
        if request.method == "DELETE":
            del self.zones.by_name[name]
        else:
            _replace(zone, request.json["rrsets"])
        return 204, None

    def _key(self, request: Request, name: str) -> Answer:
        if request.method == "DELETE":
            del self.zones.keys[name]
            return 204, None
        if request.method == "PUT":
            self.zones.keys[name] = Key(request.json["algorithm"], request.json["key"])
        key = self.zones.keys[name]
        return 200, {"name": name, "algorithm": key.algorithm, "key": key.secret}


def _replace(zone: Zone, rrsets: list[Document]) -> None:
    for rrset in rrsets:
        if rrset.get("changetype") == "DELETE":
            zone.records.pop((rrset["name"], rrset["type"]), None)
            continue
        values = frozenset(record["content"] for record in rrset["records"])
        zone.records[rrset["name"], rrset["type"]] = RecordSet(rrset["ttl"], values)
