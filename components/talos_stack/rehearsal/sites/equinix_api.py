"""Equinix Metal's HTTP API, as far as the real plugin calls it. The stand-in does the work."""

import json
from dataclasses import dataclass, field

from pydantic.alias_generators import to_camel, to_snake

from talos_stack.common.documents import Document
from talos_stack.rehearsal.network.web import Answer, Raw, Request
from talos_stack.rehearsal.plugins.model import Resource, WithToken
from talos_stack.rehearsal.steps import Refusal

URL = "https://api.equinix.com"
# Without a request ID, the provider assumes that a 404 came from a proxy, and fails.
_NOT_FOUND = Raw(
    json.dumps({"errors": ["Not found"]}).encode(),
    {"Content-Type": "application/json", "X-Request-Id": "lab"},
)
_RESOURCES = {
    "devices": "device:Device",
    "ips": "reservedIpBlock:ReservedIpBlock",
    "sessions": "bgpSession:BgpSession",
}


@dataclass
class EquinixApi:
    plugin: WithToken
    _held: dict[str, Document] = field(default_factory=dict)

    def __call__(self, request: Request) -> Answer:
        if request.headers.get("x-auth-token") != self.plugin.token:
            return 401, {"errors": ["Invalid authentication token"]}
        try:
            return self._dispatch(request)
        except Refusal as refusal:
            return 422, {"errors": [str(refusal)]}

    def _dispatch(self, request: Request) -> Answer:
        match request.method, request.path.removeprefix("/metal/v1/").split("/"):
            case "GET", ["projects", project]:
                self._ask("getProject", projectId=project)
                return 200, {"id": project, "name": "lab", "members": []}
            case "GET", ["projects", project, "bgp-config"]:
                (config,) = self._ask("getProject", projectId=project)["bgpConfigs"]
                return 200, _snake(config) | {"id": project}
            case "GET", ["devices", device, "bgp", "neighbors"]:
                neighbors = self._ask("getDeviceBgpNeighbors", deviceId=device)["bgpNeighbors"]
                return 200, {"bgp_neighbors": list(map(_snake, neighbors))}
            case "POST", ["projects", project, "devices" | "ips" as kind]:
                return self._create(kind, request.json | {"project_id": project})
            case "POST", ["devices", device, "bgp", "sessions" as kind]:
                return self._create(kind, request.json | {"device_id": device})
            case "GET" | "PUT", [*_, kind, identity] if identity in self._held:
                self._held[identity] |= request.json if request.method == "PUT" else {}
                return 200, _shown(kind, self._held[identity])
            case "DELETE", [*_, kind, identity] if identity in self._held:
                self._resource(kind).delete(identity, self._held.pop(identity))
                return 204, None
        return 404, _NOT_FOUND

    def _ask(self, name: str, **arguments: str) -> Document:
        return self.plugin.functions[f"equinix-metal:index/{name}:{name}"].call(arguments)

    def _resource(self, kind: str) -> Resource:
        return self.plugin.resources[f"equinix-metal:index/{_RESOURCES[kind]}"]

    def _create(self, kind: str, body: Document) -> Answer:
        inputs = {to_camel(key): value for key, value in body.items()}
        inputs |= {"userData": body.get("userdata", ""), "description": body.get("details", "")}
        identity, outputs = self._resource(kind).create(inputs)
        self._held[identity] = body | _snake(outputs) | {"id": identity}
        return 201, _shown(kind, self._held[identity])


def _snake(fields: Document) -> Document:
    return {to_snake(key).replace("md_5", "md5"): value for key, value in fields.items()}


def _shown(kind: str, held: Document) -> Document:
    if kind == "sessions":
        return held | {"device": {"id": held["device_id"]}}
    place = {
        "metro": {"code": held["metro"]},
        "project": {"id": held["project_id"], "href": f"/metal/v1/projects/{held['project_id']}"},
    }
    if kind == "ips":
        return held | place | {"address": held["network"], "address_family": 4, "public": True}
    addresses = [
        network | {"address_family": network["family"], "management": True}
        for network in held["networks"]
    ]
    return (
        held
        | place
        | {
            "state": "active",
            "plan": {"slug": held["plan"]},
            "facility": {"code": f"{held['metro']}1"},
            "operating_system": {"slug": held["operating_system"]},
            "ip_addresses": addresses,
            "network_ports": [],
            "root_password": "",
        }
    )
