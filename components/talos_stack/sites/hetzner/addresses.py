"""The two kinds of address that Hetzner gives, each as the source of a `FloatingIp`."""

from collections.abc import Sequence
from dataclasses import dataclass

import pulumi
import pulumi_hcloud as hcloud

from talos_stack.sites.hetzner.providers import BalancerProtection


@dataclass(frozen=True)
class HetznerFloatingIp:
    location: str
    name: str | None = None
    """Its name in the project. The default is the name of the `FloatingIp`."""
    protect: bool = True
    after: Sequence[pulumi.Resource] = ()

    def reserve(self, name: str, opts: pulumi.ResourceOptions) -> pulumi.Output[str]:
        # Talos moves the address from server to server.
        not_ours = ["serverId", "homeLocation", "name"]
        keep = pulumi.ResourceOptions(
            ignore_changes=not_ours, protect=self.protect, depends_on=self.after
        )
        return hcloud.FloatingIp(
            name,
            name=self.name or name,
            type="ipv4",
            home_location=self.location,
            opts=opts.merge(keep),
        ).ip_address


@dataclass(frozen=True)
class HetznerLoadBalancer:
    """We own the load balancer and so its address. The cloud controller configures it."""

    location: str
    type: str
    token: pulumi.Input[str]
    name: str | None = None
    protect: bool = True
    after: Sequence[pulumi.Resource] = ()

    def reserve(self, name: str, opts: pulumi.ResourceOptions) -> pulumi.Output[str]:
        not_ours = ["deleteProtection", "labels", "location", "name", "targets"]
        keep = pulumi.ResourceOptions(
            ignore_changes=not_ours, protect=self.protect, depends_on=self.after
        )
        balancer = hcloud.LoadBalancer(
            name,
            name=self.name or name,
            load_balancer_type=self.type,
            location=self.location,
            opts=opts.merge(keep),
        )
        token = pulumi.Output.secret(self.token)
        BalancerProtection(name, {"name": name, "balancer": balancer.id, "token": token}, opts)
        return balancer.ipv4
