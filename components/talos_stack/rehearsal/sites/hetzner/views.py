"""What the cloud holds, as Hetzner's API shows it."""

from collections.abc import Iterable

from pydantic.alias_generators import to_snake

from talos_stack.common.documents import Document
from talos_stack.rehearsal.sites.hetzner.cloud import PLANS, Cloud, architecture_of, disk_of

SYSTEM, SYSTEM_ID = "debian-13", 13


def plan(cloud: Cloud, name: str) -> Document:
    offer = {"available": name not in cloud.sold_out, "deprecation": None, "recommended": False}
    return {
        "id": list(PLANS).index(name) + 1,
        "name": name,
        "architecture": architecture_of(name),
        "disk": disk_of(name),
        "locations": [{"id": 1, "name": location, **offer} for location in PLANS[name]],
    }


def prices() -> Document:
    """The figures are made up. A server costs a tenth of its disk's GB, and VAT is a fifth."""

    def price(net: float) -> Document:
        return {"net": f"{net:.10f}", "gross": f"{net * 1.2:.16f}"}

    def offers(net: float, locations: Iterable[str] = PLANS["ccx13"]) -> Document:
        return {"prices": [{"location": at, "price_monthly": price(net)} for at in locations]}

    return {
        "currency": "EUR",
        "vat_rate": "20.000000",
        "image": {"price_per_gb_month": price(0.02)},
        "floating_ips": [{"type": "ipv6", **offers(1)}, {"type": "ipv4", **offers(3)}],
        "primary_ips": [{"type": "ipv4", **offers(0.5)}],
        "load_balancer_types": [{"name": f"lb{size}1", **offers(6 * size)} for size in (1, 2, 3)],
        "server_types": [
            {"name": name, **offers(disk_of(name) / 10, PLANS[name])} for name in PLANS
        ],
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
            applied = [
                {"type": "label_selector", "label_selector": {"selector": selector}}
                for selector in held.get("selectors", ())
            ]
            return {"rules": [unset | snake(rule) for rule in held["rules"]], "applied_to": applied}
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
        "status": held.get("status", "running"),
        "locked": held.get("status") == "migrating",
        "primary_disk_size": held["disk"],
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
                {"id": int(key), "status": "applied"} for key in cloud.firewalls_of(held)
            ],
        },
    }
