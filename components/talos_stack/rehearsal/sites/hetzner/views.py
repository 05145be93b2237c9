"""What the cloud holds, as Hetzner's API shows it."""

from pydantic.alias_generators import to_snake

from talos_stack.common.documents import Document
from talos_stack.rehearsal.sites.hetzner.cloud import PLANS, Cloud

SYSTEM, SYSTEM_ID = "debian-13", 13


def plan(cloud: Cloud, name: str) -> Document:
    offer = {"available": name not in cloud.sold_out, "deprecation": None, "recommended": False}
    return {
        "id": list(PLANS).index(name) + 1,
        "name": name,
        "architecture": "arm" if name.startswith("cax") else "x86",
        "locations": [{"id": 1, "name": location, **offer} for location in PLANS[name]],
    }


def image(name: str, architecture: str) -> Document:
    identity = (
        {"id": int(name), "name": None} if name.isdigit() else {"id": SYSTEM_ID, "name": name}
    )
    return identity | {"architecture": architecture, "status": "available"}


def thing(cloud: Cloud, identity: str) -> Document:
    held = cloud.things[identity]
    common = {
        "id": int(identity),
        "name": held["name"],
        "labels": held.get("labels") or {},
        "protection": {"delete": held.get("deleteProtection", False)},
    }
    return common | _fields_of_kind(cloud, identity, held)


def _fields_of_kind(cloud: Cloud, identity: str, held: Document) -> Document:
    def snake(fields: Document, *keys: str) -> Document:
        return {to_snake(key): fields[key] for key in keys or fields if key in fields}

    match held["kind"]:
        case "network":
            subnets = (
                snake(subnet, "type", "ipRange", "networkZone")
                for subnet in cloud.of("subnet").values()
            )
            return {"ip_range": held["ipRange"], "subnets": list(subnets), "servers": []}
        case "firewall":
            unset: Document = {"destination_ips": [], "port": None, "description": None}
            return {"rules": [unset | snake(rule) for rule in held["rules"]], "applied_to": []}
        case "floating IP":
            home = {"name": held["homeLocation"]}
            return {"ip": held["ipAddress"], "type": held["type"], "home_location": home}
        case "load balancer":
            return {
                "load_balancer_type": {"name": held["loadBalancerType"]},
                "location": {"name": held["location"]},
                "algorithm": {"type": "round_robin"},
                "public_net": {
                    "enabled": True,
                    "ipv4": {"ip": held["ipv4"], "dns_ptr": ""},
                    "ipv6": {"ip": "2001:db8::1", "dns_ptr": ""},
                },
            }
        case "server":
            return _server(cloud, held)
        case "group":
            nodes = (
                key for key, server in cloud.of("server").items() if identity in server["needs"]
            )
            return {"type": held["type"], "servers": list(map(int, nodes))}
        case "snapshot":
            origin = {"id": held["serverId"], "name": "seed"}
            state = {"type": "snapshot", "status": "available", "created_from": origin}
            return snake(held, "description") | state
    return snake(held, "publicKey")


def _server(cloud: Cloud, held: Document) -> Document:
    public, private = (
        str(addresses[0].ip) for addresses in held["machine"].hardware.platform_links.values()
    )
    kind, group = plan(cloud, held["serverType"]), held.get("placementGroupId")
    attachment: Document = {
        "network": held.get("attachedTo"),
        "ip": private,
        "alias_ips": [],
        "mac_address": "",
    }
    return {
        "status": "running",
        "server_type": kind,
        "location": {"name": held["location"]},
        "image": image(held["image"], kind["architecture"]),
        "placement_group": {"id": group} if group else None,
        "rescue_enabled": bool(held.get("rescue")),
        "private_net": [attachment] if "attachedTo" in held else [],
        "public_net": {
            "ipv4": {"id": 1, "ip": public, "blocked": False, "dns_ptr": ""},
            "ipv6": None,
            "floating_ips": [],
            "firewalls": [
                {"id": firewall_id, "status": "applied"} for firewall_id in held["firewallIds"]
            ],
        },
    }
