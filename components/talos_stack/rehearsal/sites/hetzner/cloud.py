"""What a Hetzner project holds, and what Hetzner refuses."""

import threading
from ipaddress import IPv4Address, IPv4Interface, ip_network
from itertools import count

from talos_stack.common.documents import Document
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Image
from talos_stack.rehearsal.talos.devices import Card, Drive
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.rehearsal.talos.hardware import Hardware
from talos_stack.rehearsal.talos.machine import Machine, Stage

_EUROPE = ("fsn1", "nbg1", "hel1")
_EVERYWHERE = (*_EUROPE, "ash", "hil", "sin")
PLANS = {
    **{f"cx{size}3": _EUROPE for size in range(2, 6)},
    **{f"cax{size}1": _EUROPE for size in range(1, 5)},
    **{f"cpx{size}1": ("ash", "hil") for size in range(1, 6)},
    **{f"cpx{size}2": (*_EUROPE, "sin") for size in range(1, 7)},
    **{f"ccx{size}3": _EVERYWHERE for size in range(1, 7)},
}
_MOST_IN_GROUP = 10
_STRANGER = IPv4Address("192.0.2.253")


def disk_of(plan: str) -> int:
    """In GB. It doubles with each size, about as Hetzner's do."""
    return 20 << (int(plan[-2]) - plan.startswith("cx")) + plan.startswith("ccx")


def architecture_of(plan: str) -> str:
    return "arm" if plan.startswith("cax") else "x86"


class CloudRefusal(Refusal):
    """The API returns the message and the code separately, and the plugin joins them."""

    def __init__(self, message: str, error_code: str) -> None:
        super().__init__(f"{message} ({error_code})")
        self.message, self.error_code = message, error_code


class Cloud:
    def __init__(self, fleet: Fleet, token: str, cluster: str) -> None:
        self.cluster = cluster
        self.fleet, self.steps, self.token = fleet, fleet.steps, token
        self.things: dict[str, Document] = {}
        """Every resource, by ID. Its `needs` lists the IDs that cannot be deleted before it."""
        self.read_only = False
        self.sold_out: set[str] = set()
        self.server_limit = 1000
        self.rate_limited = 0
        """How many of the next requests are answered with 429."""
        self.has_prices = True
        self.actions: dict[int, Document] = {}
        """The actions that take time, by ID."""
        self.foreign_snapshots: dict[str, str] = {}
        self.foreign_version = ""
        self._numbers = count(1)
        self._lock = threading.RLock()

    def of(self, kind: str) -> dict[str, Document]:
        return {key: thing for key, thing in list(self.things.items()) if thing["kind"] == kind}

    def add(self, kind: str, fields: Document, *needs: object) -> str:
        with self._lock:
            if self.read_only:
                raise CloudRefusal("not allowed because token is readonly", "token_readonly")
            if any(thing["name"] == fields["name"] for thing in self.of(kind).values()):
                raise CloudRefusal(f"{kind} name is already used", "uniqueness_error")
            if missing := [needed for needed in map(str, needs) if needed not in self.things]:
                raise CloudRefusal(f"{missing[0]} not found", "not_found")
            identity = str(1000 + next(self._numbers))
            self.things[identity] = fields | {"kind": kind, "needs": list(map(str, needs))}
            return identity

    def remove(self, identity: str) -> None:
        with self._lock:
            if self.things.get(identity, {}).get("deleteProtection"):
                raise CloudRefusal(
                    f"{self.things[identity]['kind']} deletion is protected", "protected"
                )
            is_applied = self.things.get(identity, {}).get("selectors")
            if is_applied or any(identity in thing["needs"] for thing in self.things.values()):
                raise CloudRefusal(
                    f"{self.things[identity]['kind']} is still in use", "resource_in_use"
                )
            if identity in self.of("subnet") and self.of("load balancer"):
                raise CloudRefusal("network has attached resources", "service_error")
            gone = self.things.pop(identity, {})
        if "machine" in gone:
            self.fleet.discard(gone["machine"])

    def is_over_rate_limit(self) -> bool:
        with self._lock:
            if not self.rate_limited:
                return False
            self.rate_limited -= 1
        self.steps.record("rate-limited", "Hetzner's API")
        return True

    def new_address(self, start: str) -> IPv4Address:
        return IPv4Address(start) + next(self._numbers)

    def start_action(self, command: str) -> Document:
        number = 1000 + next(self._numbers)
        action = {"id": number, "command": command, "status": "running", "resources": []}
        return self.actions.setdefault(number, action | {"progress": 0, "error": None})

    def firewalls_of(self, server: Document) -> dict[str, Document]:
        """Those that are applied to it by its ID, or by one of its labels."""
        labels = {f"{key}={value}" for key, value in (server.get("labels") or {}).items()}
        return {
            key: firewall
            for key, firewall in self.of("firewall").items()
            if int(key) in server.get("firewallIds", ())
            or labels & {*firewall.get("selectors", ())}
        }

    def admits(self, server: Document, source: IPv4Address, port: int) -> bool:
        firewalls = self.firewalls_of(server).values()
        return not firewalls or any(
            (rule["protocol"], rule.get("port")) == ("tcp", str(port))
            and any(source in ip_network(cidr) for cidr in rule["sourceIps"])
            for firewall in firewalls
            for rule in firewall["rules"]
        )

    def create_server(self, label: str, given: Document) -> tuple[str, Document]:
        plan, (network,) = given["serverType"], given["networks"]
        subnets = [
            subnet
            for subnet in self.of("subnet").items()
            if subnet[1]["networkId"] == network["networkId"]
        ]
        if given["location"] not in PLANS.get(plan, ()) or plan in self.sold_out:
            raise CloudRefusal("error during placement", "resource_unavailable")
        if not subnets:
            raise CloudRefusal("no subnet available", "no_subnet_available")
        architecture = architecture_of(plan)
        is_snapshot = given["image"].isdigit()
        own = self.of("snapshot").get(given["image"], {})
        made_for = own.get("architecture") or self.foreign_snapshots.get(given["image"])
        if is_snapshot and made_for != architecture:
            raise Refusal(f"image {given['image']} for architecture {architecture} not found")

        public = IPv4Interface(self.new_address("198.18.0.0"))
        private = IPv4Interface(self.new_address(subnets[0][1]["ipRange"].partition("/")[0]))
        cards = Card("eth0", "02:00:00:00:00:01"), Card("eth1", "02:00:00:00:00:02")
        arch = "arm64" if architecture == "arm" else "amd64"
        parts = Hardware(
            cards, (Drive("/dev/sda"),), {"eth0": [public], "eth1": [private]}, arch=arch
        )
        stage = Stage.MAINTENANCE if is_snapshot else Stage.OFF
        image = own.get("holds") or Image(self.foreign_version)
        machine = Machine(label, str(public.ip), parts, image, stage, is_installed=bool(own))
        exposed = (
            "open to anyone" if self.admits(given, _STRANGER, 50000) else "closed to strangers"
        )
        group = given.get("placementGroupId")
        with self.steps.run("machine", label, f"{plan} {exposed}"), self._lock:
            servers = self.of("server").values()
            if len(servers) >= self.server_limit:
                raise CloudRefusal("server limit reached", "resource_limit_exceeded")
            in_group = sum(server.get("placementGroupId") == group for server in servers)
            if group and in_group >= _MOST_IN_GROUP:
                raise CloudRefusal("placement group contains already 10 servers", "service_error")
            needs = subnets[0][0], *given.get("firewallIds", ()), *([group] if group else ())
            identity = self.add(
                "server", given | {"machine": machine, "disk": disk_of(plan)}, *needs
            )
            self.fleet.add(machine)
        return identity, {"ipv4Address": str(public.ip)}
