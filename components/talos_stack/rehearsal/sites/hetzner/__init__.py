"""Hetzner Cloud: its API, `pulumi-hcloud`, and the rescue system behind `pulumi-command`."""

from collections.abc import Callable, Iterator
from functools import cached_property

from talos_stack.common.documents import Document, dig
from talos_stack.rehearsal.kubernetes.releases import Releases
from talos_stack.rehearsal.network.web import Service
from talos_stack.rehearsal.plugins.command import command_plugin
from talos_stack.rehearsal.plugins.model import Plugin
from talos_stack.rehearsal.sites.base import SiteStandIn
from talos_stack.rehearsal.sites.hetzner import api, plugins
from talos_stack.rehearsal.sites.hetzner.cloud import Cloud
from talos_stack.rehearsal.sites.hetzner.controllers import Autoscaler, control_nodes
from talos_stack.rehearsal.sites.hetzner.rescue import RescueSystem
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos import flows
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.sites.hetzner.controllers import TOKEN
from talos_stack.sites.hetzner.settings import HetznerSettings


class Hetzner(SiteStandIn):
    title = "Hetzner Cloud"

    @cached_property
    def cloud(self) -> Cloud:
        settings = self.stack().site
        assert isinstance(settings, HetznerSettings)
        cloud = Cloud(self.fleet, self.secrets[TOKEN], self.stack().name)
        cloud.foreign_snapshots = {
            str(snapshot): kind for kind, snapshot in settings.snapshots.items()
        }
        cloud.foreign_version = str(self.stack().cluster.talos_version)
        return cloud

    @cached_property
    def autoscaler(self) -> Autoscaler:
        return Autoscaler(self.cloud)

    def plugins(self) -> dict[str, Callable[[], Plugin]]:
        return {
            "command": lambda: command_plugin(self.dial),
            "hcloud": lambda: plugins.hcloud(self.cloud),
        }

    def services(self) -> dict[str, Service]:
        return {
            api.URL: lambda request: api.answer(self.cloud, request),
            "https://ipv4.icanhazip.com": lambda _: (200, f"{self.fleet.admin_address}\n"),
        }

    def dial(self, host: str, port: int) -> RescueSystem:
        return RescueSystem.dial(self.cloud, host, port)

    def defects(self, machine: Machine) -> Iterator[str]:
        config = machine.config
        identity, server = next(
            (key, server)
            for key, server in self.cloud.of("server").items()
            if server["machine"] is machine
        )
        if {document["name"] for document in config.of_kind("DHCPv4Config")} not in (
            set(),
            {"eth0", "eth1"},
        ):
            yield "one of its two links has no DHCP"
        if "/hcloud-installer/" not in config.get("machine.install.image"):
            yield "once upgraded it no longer knows that it is on Hetzner, and renames its links"
        node_port = flows.Flow("", "tcp", 31000, machine.interfaces[1].ip)
        if self.cloud.of("load balancer") and not flows.allows(config, node_port):
            yield "its firewall blocks the load balancer"
        provider_id = config.get("machine.kubelet.extraConfig.providerID")
        if provider_id != f"hcloud://{identity}" and machine.name != server["name"]:
            yield "the cloud controller cannot find its server"

    def lose(self, machine: Machine) -> None:
        servers = self.cloud.of("server").items()
        self.cloud.remove(next(key for key, server in servers if server["machine"] is machine))

    def screen(self, address: str, port: int) -> None:
        for server in self.cloud.of("server").values():
            machine = server["machine"]
            is_there = address == machine.boot_address or (
                machine.is_control_plane and self.holds(machine, address)
            )
            if is_there and not self.cloud.admits(server, self.fleet.admin_address, port):
                self.steps.record("dropped", machine.label, f"port {port}, by the cloud's firewall")
                raise Refusal(f"dial tcp {address}:{port}: i/o timeout", "UNAVAILABLE")

    def run_controllers(self, releases: Releases) -> None:
        if releases.of_chart("hcloud-cloud-controller-manager"):
            control_nodes(self.cloud, releases.control_plane.api)
        self.autoscaler.scale(releases)

    def unlisted_nodes(self) -> set[str]:
        return {server["name"] for server in self.autoscaler.servers().values()}

    def holds(self, machine: Machine, address: str) -> bool:
        vips = machine.config.of_kind("HCloudVIPConfig")
        is_ours = any(
            floating_ip["ipAddress"] == address
            for floating_ip in self.cloud.of("floating IP").values()
        )
        wanted = address, "eth0", self.cloud.token
        return is_ours and any(
            (vip["name"], vip["link"], vip["apiToken"]) == wanted for vip in vips
        )

    def delivers(self, address: str) -> bool:
        return any(
            machine.works and self.holds(machine, address) for machine in self.fleet.machines
        )

    def balances(self, service: Document) -> str | None:
        name = dig(service, ("metadata", "annotations", "load-balancer.hetzner.cloud/name"))
        balancers = self.cloud.of("load balancer").values()
        return next((balancer["ipv4"] for balancer in balancers if balancer["name"] == name), None)

    def leftovers(self) -> list[str]:
        return [f"{thing['kind']} {thing['name']}" for thing in self.cloud.things.values()]
