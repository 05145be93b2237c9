"""Equinix Metal's API and `pulumi-equinix-metal`."""

import re
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address, IPv4Interface
from itertools import count
from typing import cast
from uuid import uuid4

from talos_stack.common.documents import Document, dig
from talos_stack.rehearsal.network.web import Service
from talos_stack.rehearsal.plugins.model import Function, Plugin, Resource, WithToken, secret
from talos_stack.rehearsal.sites import equinix_api
from talos_stack.rehearsal.sites.base import SiteStandIn
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos import flows
from talos_stack.rehearsal.talos.configuration import Configuration, Image
from talos_stack.rehearsal.talos.devices import Card, Drive
from talos_stack.rehearsal.talos.hardware import Hardware
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.sites.equinix.settings import TOKEN, EquinixSettings

_PEERS = ("169.254.255.1", "169.254.255.2")
_OWN_ASN, _PEER_ASN = 65000, 65530
_PXE = re.compile(r"https://pxe\.factory\.talos\.dev/pxe/(\w{64})/(v[\d.]+)/equinixMetal-a\w\w64")
_DEVICE = {
    **dict.fromkeys(("projectId", "metro", "plan", "hostname"), str),
    **dict.fromkeys(("billingCycle", "operatingSystem", "ipxeScriptUrl?", "userData?"), str),
    "alwaysPxe?": bool,
    "tags?": [str],
}
_BLOCK = {"projectId": str, "metro": str, "type?": str, "quantity": int, "description?": str}


class Equinix(SiteStandIn):
    title = "Equinix Metal"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.project = cast(EquinixSettings, self.stack().site).project_id
        self.devices: dict[str, Machine] = {}
        self.blocks: dict[str, str] = {}
        self.sessions: dict[str, str] = {}
        self.with_neighbors: set[str] = set()
        self._numbers = count(1)

    def plugins(self) -> dict[str, Callable[[], Plugin]]:
        return {"equinix-metal": self._plugin}

    def services(self) -> dict[str, Service]:
        return {equinix_api.URL: equinix_api.EquinixApi(self._plugin())}

    def lose(self, machine: Machine) -> None:
        identity = next(key for key, device in self.devices.items() if device is machine)
        self._delete_device(identity, {"hostname": machine.label})

    def _plugin(self) -> WithToken:
        resources = {
            "equinix-metal:index/device:Device": Resource(
                _DEVICE,
                self._create_device,
                ("projectId", "plan", "metro", "billingCycle", "operatingSystem", "userData"),
                delete=self._delete_device,
                exists=lambda identity, _: identity in self.devices,
            ),
            "equinix-metal:index/reservedIpBlock:ReservedIpBlock": Resource(
                _BLOCK,
                self._reserve,
                tuple(key.rstrip("?") for key in _BLOCK),
                delete=lambda identity, _: self.blocks.__delitem__(identity),
            ),
            "equinix-metal:index/bgpSession:BgpSession": Resource(
                {"deviceId": str, "addressFamily": str},
                self._open_session,
                ("deviceId", "addressFamily"),
                delete=lambda identity, _: self.sessions.__delitem__(identity),
                exists=lambda _, session: session["deviceId"] in self.devices,
            ),
        }
        functions = {
            "equinix-metal:index/getProject:getProject": Function(
                {"projectId": str}, self._project
            ),
            "equinix-metal:index/getDeviceBgpNeighbors:getDeviceBgpNeighbors": Function(
                {"deviceId": str}, self._neighbors
            ),
        }
        return WithToken(resources, functions, "authToken", self.secrets[TOKEN])

    def _project(self, given: Document) -> Document:
        if given["projectId"] != self.project:
            raise Refusal(f"GET /projects/{given['projectId']}: 404 Not found")
        bgp = {"asn": _OWN_ASN, "deploymentType": "local", "maxPrefix": 10, "md5": ""}
        return {"bgpConfigs": [bgp | {"status": "enabled"}]}

    def _reserve(self, inputs: Document) -> tuple[str, Document]:
        self._project(inputs)
        identity, address = str(uuid4()), str(IPv4Address("203.0.113.0") + next(self._numbers))
        with self.steps.run("address", inputs.get("description", "").rpartition(" ")[2], address):
            self.blocks[identity] = address
        return identity, {"network": address, "cidr": 32, "cidrNotation": f"{address}/32"}

    def _create_device(self, inputs: Document) -> tuple[str, Document]:
        self._project(inputs)
        boot = _PXE.fullmatch(inputs.get("ipxeScriptUrl", ""))
        if inputs["operatingSystem"] != "custom_ipxe" or not boot:
            raise Refusal("the server would not boot Talos from the Image Factory")
        if boot[1] not in self.fleet.schematics:
            raise Refusal(f"the Image Factory has no schematic {boot[1]}")
        offset = 2 * next(self._numbers) + 1
        public, private = (
            IPv4Interface((IPv4Address(start) + offset, 31))
            for start in ("198.18.0.0", "10.67.0.0")
        )
        cards = Card("enp65s0f0", "02:00:00:00:00:01"), Card("enp65s0f1", "02:00:00:00:00:02")
        drives = tuple(Drive(f"/dev/sd{letter}") for letter in "abcd")
        parts = Hardware(cards, drives, {"bond0": [public, private]})
        machine = Machine(inputs["hostname"], str(public.ip), parts, Image(boot[2], boot[1]))
        first_boot = Configuration(inputs.get("userData", ""))
        stranger = flows.Flow("apid", "tcp", 50000, IPv4Address("192.0.2.254"))
        exposed = "open to anyone" if flows.allows(first_boot, stranger) else "closed to strangers"
        identity = str(uuid4())
        with self.steps.run("machine", machine.label, f"{boot[2]} {boot[1]} {exposed}"):
            self.devices[identity] = machine
            self.fleet.add(machine)
        networks = [
            {
                "address": str(interface.ip),
                "gateway": str(interface.network[0]),
                "family": 4,
                "cidr": 31,
                "public": interface is public,
            }
            for interface in (public, private)
        ]
        return identity, {
            "accessPublicIpv4": str(public.ip),
            "accessPrivateIpv4": str(private.ip),
            "networks": networks,
            "rootPassword": secret(uuid4().hex),
        }

    def _delete_device(self, identity: str, props: Document) -> None:
        with self.steps.run("release-machine", props["hostname"]):
            if machine := self.devices.pop(identity, None):
                self.fleet.discard(machine)

    def _open_session(self, inputs: Document) -> tuple[str, Document]:
        device = inputs["deviceId"]
        if device not in self.devices:
            raise Refusal(f"POST /devices/{device}/bgp/sessions: 422 BGP is not enabled")
        identity, name = str(uuid4()), self.devices[device].label
        with self.steps.run("bgp-session", name):
            self.sessions[identity] = device
        self.steps.later("bgp-neighbors", name, lambda: self.with_neighbors.add(device), 0.2)
        return identity, {"status": "unknown"}

    def _neighbors(self, given: Document) -> Document:
        """Like the real provider, reports success even if the list is still empty."""
        neighbor = {
            "addressFamily": 4,
            "customerAs": _OWN_ASN,
            "peerAs": _PEER_ASN,
            "peerIps": list(_PEERS),
            "multihop": True,
            "md5Enabled": False,
            "md5Password": "",
        }
        ipv6 = neighbor | {"addressFamily": 6, "peerIps": ["fc00::e", "fc00::f"]}
        return {
            "bgpNeighbors": [ipv6, neighbor] if given["deviceId"] in self.with_neighbors else []
        }

    def defects(self, machine: Machine) -> Iterator[str]:
        installer = Image.of_installer(machine.config.get("machine.install.image"))
        schematic = self.fleet.schematics.get(installer.schematic or "")
        arguments = dig(schematic, "customization.extraKernelArgs", ())
        if "talos.platform=equinixMetal" not in arguments:
            yield "once installed it no longer knows that it is on Equinix, and bonds no cards"
        if not any(
            argument.startswith(("console=ttyS1", "console=ttyAMA0")) for argument in arguments
        ):
            yield "it writes nothing to the serial console"

    def holds(self, machine: Machine, address: str) -> bool:
        vip = {"ip": address, "equinixMetal": {"apiToken": self.secrets[TOKEN]}}
        interfaces = machine.config.get("machine.network.interfaces", ())
        return address in self.blocks.values() and any(
            interface.get("vip") == vip for interface in interfaces
        )

    def bgp_problems(
        self, machine: Machine, local_asn: int, peer: str, asn: int, ttl: int
    ) -> Iterator[str]:
        gateway = str(machine.hardware.platform_links["bond0"][1].network[0])
        if machine not in (self.devices.get(device) for device in self.sessions.values()):
            yield "it has no BGP session"
        if peer not in _PEERS or (local_asn, asn) != (_OWN_ASN, _PEER_ASN) or ttl < 2:
            yield f"{peer} does not expect this session"
        route = {"destination": f"{peer}/32", "gateway": gateway}
        if route not in machine.network.links["bond0"].routes:
            yield f"it has no route to {peer} through its private gateway"

    def leftovers(self) -> list[str]:
        return [
            *(f"server {machine.label}" for machine in self.devices.values()),
            *(f"address {address}" for address in self.blocks.values()),
        ]
