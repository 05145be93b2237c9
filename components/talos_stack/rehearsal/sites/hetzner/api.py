"""Hetzner's HTTP API, as far as the program and the real `hcloud` plugin call it."""

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from talos_stack.common.documents import Document, dig
from talos_stack.rehearsal.network.web import Answer, Raw, Request
from talos_stack.rehearsal.sites.hetzner import firewalls, plugins, power, views
from talos_stack.rehearsal.sites.hetzner.cloud import PLANS, Cloud, CloudRefusal
from talos_stack.rehearsal.steps import Refusal

URL = "https://api.hetzner.cloud"
# Pages are smaller than requested, so that a caller has to paginate.
_PAGE = 20
_DONE = {"id": 1, "command": "lab", "status": "success", "progress": 100, "resources": []}
_ACTED: Document = {"action": _DONE, "actions": [_DONE], "next_actions": [], "root_password": None}
_STATUSES = {
    **dict.fromkeys(("protected", "locked"), 423),
    **dict.fromkeys(("invalid_server_type", "server_not_stopped"), 422),
    "resource_unavailable": 412,
    "resource_limit_exceeded": 403,
}


class Collection(NamedTuple):
    kind: str
    resource: str
    """The stand-in plugin's resource that does the work."""


_COLLECTIONS = {
    "networks": Collection("network", "network:Network"),
    "firewalls": Collection("firewall", "firewall:Firewall"),
    "ssh_keys": Collection("SSH key", "sshKey:SshKey"),
    "placement_groups": Collection("group", "placementGroup:PlacementGroup"),
    "floating_ips": Collection("floating IP", "floatingIp:FloatingIp"),
    "load_balancers": Collection("load balancer", "loadBalancer:LoadBalancer"),
    "servers": Collection("server", "server:Server"),
    "images": Collection("snapshot", "snapshot:Snapshot"),
}


def answer(cloud: Cloud, request: Request) -> Answer:
    if request.headers.get("authorization") != f"Bearer {cloud.token}":
        return _error(401, "unauthorized", "unable to authenticate")
    if request.method != "GET" and cloud.read_only:
        return _error(401, "token_readonly", "not allowed because token is readonly")
    if cloud.is_over_rate_limit():
        status, body = _error(429, "rate_limit_exceeded", "limit of 3600 requests per hour reached")
        # The reset is the time of full recovery, which a client must not wait for.
        limits = {"Limit": 3600, "Remaining": 0, "Reset": int(time.time()) + 3600}
        headers = {f"RateLimit-{key}": str(value) for key, value in limits.items()}
        return status, Raw(
            json.dumps(body).encode(), headers | {"Content-Type": "application/json"}
        )
    try:
        return _dispatch(cloud, request)
    except CloudRefusal as refusal:
        code = refusal.error_code
        return _error(_STATUSES.get(code, 409), code, refusal.message)
    except Refusal as refusal:
        return _error(409, "service_error", str(refusal))


def _dispatch(cloud: Cloud, request: Request) -> Answer:
    query = request.query
    match request.method, request.path.split("/")[2:]:
        case "GET", ["server_types"]:
            names = [name for name in PLANS if query.get("name", name) == name]
            return _page(request, "server_types", [views.plan(cloud, name) for name in names])
        case "GET", ["images"]:
            return _page(request, "images", [views.image(query["name"], query["architecture"])])
        case "GET", ["images", identity] if identity in cloud.foreign_snapshots:
            return 200, {"image": views.image(identity, cloud.foreign_snapshots[identity])}
        case "GET", ["pricing"] if not cloud.has_prices:
            return _error(503, "unavailable", "the service is unavailable")
        case "GET", ["pricing"]:
            return 200, {"pricing": views.prices()}
        case "GET", ["actions", number]:
            return 200, {"action": cloud.actions.get(int(number), _DONE)}
        case "GET", ["actions"]:
            return _page(request, "actions", [_DONE])
        case "GET", [collection] if collection in _COLLECTIONS:
            return _page(request, collection, _matching(cloud, collection, query))
        case "POST", [collection] if collection in _COLLECTIONS:
            if not request.json.get("name"):
                return _error(400, "invalid_input", "invalid input in field 'name'")
            given = _inputs(cloud, collection, request.json)
            identity = _create(cloud, _COLLECTIONS[collection].resource, given)
            if given.get("applyTo"):
                firewalls.apply(cloud, identity, given["applyTo"])
            return 201, _shown(cloud, collection, identity)
        case "POST", [_, identity, "actions", action] if identity in cloud.things:
            return 201, _ACTED | _act(cloud, identity, action, request)
        case "GET" | "PUT", [collection, identity] if identity in cloud.things:
            cloud.things[identity] |= _camel(request.json) if request.method == "PUT" else {}
            return 200, _shown(cloud, collection, identity)
        case "DELETE", [collection, identity] if identity in cloud.things:
            resource = _resource(cloud, _COLLECTIONS[collection].resource)
            resource.delete(identity, cloud.things[identity])
            return 200, {"action": _DONE}
    return _error(404, "not_found", "not found")


def _matching(cloud: Cloud, collection: str, query: Mapping[str, str]) -> list[Document]:
    label, _, value = query.get("label_selector", "").partition("=")
    return [
        views.thing(cloud, key)
        for key, thing in cloud.of(_COLLECTIONS[collection].kind).items()
        if query.get("name", thing["name"]) == thing["name"]
        and (not label or dig(thing, ("labels", label)) == value)
    ]


def _inputs(cloud: Cloud, collection: str, body: Document) -> Document:
    given: Document = _camel(body)
    if collection == "servers":
        plan, image = body["server_type"], str(body["image"])
        given |= {
            "serverType": plan if isinstance(plan, str) else list(PLANS)[plan - 1],
            "image": views.SYSTEM if image == str(views.SYSTEM_ID) else image,
            "sshKeys": list(map(str, body.get("ssh_keys", ()))),
            "firewallIds": [firewall["firewall"] for firewall in body.get("firewalls", ())],
            "placementGroupId": body.get("placement_group"),
            # A later call attaches the network, and a stack has only one.
            "networks": [{"networkId": int(key)} for key in cloud.of("network")],
        }
    return given


def _act(cloud: Cloud, identity: str, action: str, request: Request) -> Document:
    thing, given = cloud.things[identity], _camel(request.json) if request.body else {}
    match action:
        case _ if action in power.ACTIONS and thing["kind"] == "server":
            return power.act(cloud, thing, action, given)
        case "apply_to_resources":
            firewalls.apply(cloud, identity, given["applyTo"])
        case "remove_from_resources":
            firewalls.remove(cloud, identity, given["removeFrom"])
        case "add_subnet":
            _create(cloud, "networkSubnet:NetworkSubnet", given | {"networkId": int(identity)})
        case "delete_subnet":
            for key, subnet in cloud.of("subnet").items():
                if subnet["ipRange"] == given["ipRange"]:
                    cloud.remove(key)
        case "attach_to_network":
            thing["attachedTo"] = given["network"]
        case "enable_rescue":
            thing |= {"rescue": given["type"], "sshKeys": list(map(str, given["sshKeys"]))}
        case "set_rules":
            thing["rules"] = given["rules"]
        case "change_protection":
            thing["deleteProtection"] = given["delete"]
        case "change_type":
            thing["loadBalancerType"] = given["loadBalancerType"]
        case "create_image":
            snapshot = _create(cloud, "snapshot:Snapshot", given | {"serverId": int(identity)})
            return _shown(cloud, "images", snapshot)
        case "reset":
            pass
        case _:
            raise CloudRefusal(f"the lab has no action {action}", "invalid_input")
    return {}


def _resource(cloud: Cloud, name: str) -> Any:
    return plugins.hcloud(cloud).resources[f"hcloud:index/{name}"]


def _create(cloud: Cloud, name: str, given: Document) -> str:
    return str(_resource(cloud, name).create(given)[0])


def _shown(cloud: Cloud, collection: str, identity: str) -> Document:
    return {collection.removesuffix("s"): views.thing(cloud, identity), **_ACTED}


def _camel(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            to_camel(key): inner if key == "labels" else _camel(inner)
            for key, inner in value.items()
        }
    return [_camel(item) for item in value] if isinstance(value, list) else value


def _error(status: int, code: str, message: str) -> Answer:
    return status, {"error": {"code": code, "message": message}}


def _page(request: Request, name: str, items: list[Document]) -> Answer:
    page = int(request.query.get("page", 1))
    following = page + 1 if page * _PAGE < len(items) else None
    pagination = {"page": page, "per_page": _PAGE, "next_page": following}
    return 200, {name: items[(page - 1) * _PAGE : page * _PAGE], "meta": {"pagination": pagination}}
