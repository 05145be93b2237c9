"""The resources of the Hetzner site."""

import hashlib
from collections.abc import Callable, Iterable

import pulumi
import pulumi_hcloud as hcloud

from talos_stack.common.documents import dump
from talos_stack.lifecycle.history import History
from talos_stack.runtime.machine import Machine
from talos_stack.settings.pools import Node
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.base import Admissions, Remains, Site, SiteRepair
from talos_stack.sites.hetzner.addresses import HetznerFloatingIp, HetznerLoadBalancer
from talos_stack.sites.hetzner.controllers import TOKEN
from talos_stack.sites.hetzner.cost import monthly_cost
from talos_stack.sites.hetzner.firewall import firewall_rules
from talos_stack.sites.hetzner.placement import place
from talos_stack.sites.hetzner.pools import (
    LABEL,
    Architecture,
    architecture_of,
    autoscaled,
    node_groups,
    pool_of,
)
from talos_stack.sites.hetzner.providers import (
    Autoscaled,
    FirewallCover,
    Preflight,
    abandoned_pools,
)
from talos_stack.sites.hetzner.rescue import Rescue
from talos_stack.sites.hetzner.settings import NETWORK_ZONES, SERVER_ID, HetznerSettings

# A change would replace, reboot or rescue the server. The roster refuses those that matter, and
# changes the type itself. `FirewallCover` keeps the firewall applied.
_CREATE_ONLY = [
    *("name", "serverType", "location", "image"),
    *("rescue", "sshKeys", "networks", "placementGroupId", "firewallIds"),
]


class Hetzner(Site):
    @classmethod
    def refusals(cls, stack: StackSettings, history: History) -> Iterable[str]:
        before = history.dynamic("HetznerAutoscaled", "autoscaled")
        return abandoned_pools(before, autoscaled(stack)) if before else ()

    @classmethod
    def repair(
        cls, stack: StackSettings, history: History, secret: Callable[[str], str], remains: Remains
    ) -> SiteRepair:
        from talos_stack.sites.hetzner.repair import repair  # Late, since its client loads slowly.

        return repair(stack, history, secret(TOKEN), remains)

    @classmethod
    def admissions(cls, stack: StackSettings, secret: Callable[[str], str]) -> Admissions:
        from talos_stack.sites.hetzner.admission import HetznerAdmissions

        return HetznerAdmissions(stack.name, secret(TOKEN))

    @classmethod
    def cost(cls, stack: StackSettings, history: History, secret: Callable[[str], str]) -> str:
        return monthly_cost(stack, history, secret(TOKEN))

    def prepare(self) -> None:
        assert isinstance(self.stack.site, HetznerSettings)
        self.settings, name = self.stack.site, self.stack.name
        self.token = self.secrets[TOKEN]
        if groups := node_groups(self.stack):
            function = "talos_stack.sites.hetzner.api:delete_server"
            self.server_deleter = {"function": function, "token": self.token}
        self._checked = self._preflight()
        self._child = self.after(self._checked)

        for_life = self._child.merge(
            pulumi.ResourceOptions(ignore_changes=["ipRange", "networkZone"])
        )
        ip_range = str(self.settings.subnet)
        self.network = hcloud.Network(
            self.part("private"), name=name, ip_range=ip_range, opts=for_life
        )
        self._subnet = hcloud.NetworkSubnet(
            self.part("nodes"),
            network_id=self.network.id.apply(int),
            type="cloud",
            network_zone=NETWORK_ZONES[self.settings.location],
            ip_range=ip_range,
            opts=for_life,
        )
        rules = list(firewall_rules(self.stack))
        self.firewall = hcloud.Firewall(
            self.part("public"), name=name, rules=rules, opts=self._child
        )
        cover = {"name": name, "token": self.token, "firewall": self.firewall.id}
        FirewallCover(self.part("public"), cover, self._child)
        self.rescue = Rescue(name, self._child)
        self._group_of = place(self.stack, self.token, self._child)
        props = {"name": name, "token": self.token, "groups": groups}
        self._autoscaled = Autoscaled(
            self.part("autoscaled"), props, self.after(self._subnet, self.firewall)
        )

    def address_source(self, purpose: str) -> HetznerFloatingIp | HetznerLoadBalancer:
        location, name = self.settings.location, f"{self.stack.name}-{purpose}"
        protect = self.stack.cluster.deletion_protection
        if (kind := self.settings.load_balancer) and purpose in self.stack.address_plan.delegated:
            # The controller attaches it to the subnet, which then cannot be deleted before it.
            return HetznerLoadBalancer(location, kind, self.token, name, protect, [self._subnet])
        return HetznerFloatingIp(location, name, protect, [self._checked])

    def machine(self, node: Node) -> Machine:
        plan = pool_of(node).plan
        snapshot = self.settings.snapshots.get(architecture_of(plan))
        server = self._server(node.name, plan, snapshot, self._group_of[node.name])
        identity = server.id
        # Only a server created with `rescue` boots the rescue system. Any other already runs Talos.
        before = self.history.every("hcloud:index/server:Server").get(node.name)
        if snapshot is None and (before is None or before.get("rescue")):
            written = self.rescue.write(node.name, server, self.boot_image(node))
            # Through this, the node's configuration waits for the image.
            identity = written.id.apply(lambda _: server.id)
        return Machine(server.ipv4_address, facts={SERVER_ID.name: identity})

    def facts(self) -> dict[str, pulumi.Input[str]]:
        facts: dict[str, pulumi.Input[str]] = {
            "hetzner.network": self.network.id,
            "hetzner.firewall": self.firewall.id,
            "hetzner.sshKey": self.rescue.key.id,
        }
        # The autoscaler can only start from a snapshot, so one is made where none is given.
        for kind in {architecture_of(pool.plan) for pool in autoscaled(self.stack).values()}:
            given = self.settings.snapshots.get(kind)
            facts[f"hetzner.snapshot.{kind}"] = str(given) if given else self._snapshot(kind)
        return facts

    def _seed_name(self, architecture: Architecture) -> str:
        """Names the seed server after its image, so that an upgrade makes a new one."""
        plan = self.settings.seed_plan(architecture)
        image = self.stack.image_of(self._seed_node(architecture))
        schematic = dump(image.schematic) if image.schematic else image.schematic_id
        content = f"{image.version} {schematic} {plan}"
        return f"seed-{architecture}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"

    def _seed_node(self, architecture: Architecture) -> Node:
        """A node of the pools that share this architecture's snapshot."""
        pools = autoscaled(self.stack).items()
        return next(
            pool.anyone(name) for name, pool in pools if architecture_of(pool.plan) == architecture
        )

    def _snapshot(self, architecture: Architecture) -> pulumi.Output[str]:
        name, plan = self._seed_name(architecture), self.settings.seed_plan(architecture)
        seed = self._server(name, plan, None, None)
        written = self.rescue.write(
            name, seed, self.boot_image(self._seed_node(architecture)), then="poweroff"
        )
        talos = self.stack.talos_of(self._seed_node(architecture))
        return hcloud.Snapshot(
            self.part(name),
            server_id=seed.id.apply(int),
            description=f"{self.stack.name} Talos {talos}",
            opts=self.after(written),
        ).id

    def _preflight(self) -> Preflight:
        servers = {
            node.name: [f"pools.{node.pool_name}.plan", pool_of(node).plan]
            for node in self.stack.nodes
        }
        for name, pool in autoscaled(self.stack).items():
            servers[f"{name} {pool.plan}"] = [f"pools.{name}.plan", pool.plan]
            if (kind := architecture_of(pool.plan)) not in self.settings.snapshots:
                plan = self.settings.seed_plan(kind)
                servers[self._seed_name(kind)] = [f"site.seedPlans.{kind}", plan]
        props = {"name": self.stack.name, "token": self.token, "location": self.settings.location}
        return Preflight(self.part("preflight"), props | {"servers": servers}, self.after())

    def _server(
        self, name: str, plan: str, snapshot: int | None, group: pulumi.Output[int] | None
    ) -> hcloud.Server:
        return hcloud.Server(
            self.part(name),
            name=f"{self.stack.name}-{name}",
            server_type=plan,
            location=self.settings.location,
            # Debian is never used. A server needs some image, and the rescue system overwrites it.
            image=str(snapshot or "debian-13"),
            rescue=None if snapshot else "linux64",
            ssh_keys=[self.rescue.key.id],
            firewall_ids=[self.firewall.id.apply(int)],
            placement_group_id=group,
            networks=[{"network_id": self.network.id.apply(int), "alias_ips": []}],
            labels={LABEL: self.stack.name},
            opts=self.after(self._autoscaled).merge(
                pulumi.ResourceOptions(ignore_changes=_CREATE_ONLY)
            ),
        )
