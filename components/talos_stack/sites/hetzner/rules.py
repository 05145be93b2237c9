"""What Hetzner would refuse, or could not do."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Network
from typing import cast

from talos_stack.settings.addresses import INGRESS
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.hetzner.controllers import VOLUMES
from talos_stack.sites.hetzner.pools import architecture_of, autoscaled
from talos_stack.sites.hetzner.settings import HetznerSettings

_MOST_IN_NETWORK = 100


def _network_problems(stack: StackSettings) -> Iterator[Problem]:
    site = cast(HetznerSettings, stack.site)
    private = map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"))
    if site.subnet.prefixlen > 24 or not any(map(site.subnet.subnet_of, private)):
        fix = "use a private range of /24 or wider, as in 10.0.0.0/16."
        yield Problem("site.subnet", site.subnet, "is not a range that Hetzner takes", fix)
    most = len(stack.nodes) + sum(pool.max or 0 for pool in autoscaled(stack).values())
    if most > _MOST_IN_NETWORK:
        what = f"may have {most} servers, and a Hetzner network holds {_MOST_IN_NETWORK}"
        yield Problem("pools", NO_VALUE, what, "use fewer and larger ones.", warning=True)


def _machine_problems(stack: StackSettings) -> Iterator[Problem]:
    site = cast(HetznerSettings, stack.site)
    for architecture, plan in site.seed_plans.items():
        if architecture_of(plan) != architecture:
            what = f"is not an {architecture} plan"
            yield Problem(f"site.seedPlans.{architecture}", plan, what, "Arm plans start with cax.")
    first_of: dict[str, Node] = {}
    for name, pool in autoscaled(stack).items():
        node = pool.anyone(name)
        first = first_of.setdefault(architecture_of(pool.plan), node)
        if stack.image_of(first).schematic_id != stack.image_of(node).schematic_id:
            what = f"differs from that of pools.{first.pool_name}, whose snapshot it would share"
            yield Problem(f"pools.{name}.image", NO_VALUE, what, "give both the same image.")
        elif stack.talos_of(first) != stack.talos_of(node):
            what = f"differs from that of pools.{first.pool_name}, whose snapshot it would share"
            fix = "give both the same version."
            yield Problem(f"pools.{name}.talosVersion", stack.talos_of(node), what, fix)
        if node.image.installer:
            what = "would never run, since the autoscaler starts servers from a snapshot"
            yield Problem(f"pools.{name}.image.installer", NO_VALUE, what, "remove it.")
    if not re.fullmatch(r"[a-z0-9-]+", stack.name):
        what = "cannot be a part of the names of Hetzner's servers"
        yield Problem(
            "cluster.name", stack.name, what, "use lower-case letters, digits and hyphens."
        )
    for node in stack.nodes:
        if len(f"{stack.name}-{node.name}") > 63:
            what = "is over 63 characters with the cluster's name in front"
            yield Problem(node.key, node.name, what, "shorten one of the two.")
        for use, disk in node.disks.uses():
            if (use, disk.path) != ("install", "/dev/sda"):
                what = "is not there: a Hetzner server has only /dev/sda, for Talos"
                fix = f"remove it. The StorageClass {VOLUMES} needs no disk."
                if use in node.disks.volumes:
                    fix += " For a part of /dev/sda, write `{partition: 100GiB}`."
                yield Problem(node.disk_key(use), disk, what, fix)


def _load_balancer_conflicts(stack: StackSettings) -> Iterator[Problem]:
    site = cast(HetznerSettings, stack.site)
    # An announcer with any pool would strip the balancer's address from its Service.
    others = [purpose for purpose in stack.address_plan.services if purpose != INGRESS]
    if site.load_balancer and (others or "metallb" in stack.addons):
        rival = f"the reserved address `{others[0]}`" if others else "addons.metallb"
        what = f"cannot work beside {rival}"
        yield Problem("site.loadBalancer", site.load_balancer, what, "use floating IPs.")


RULES = (_network_problems, _machine_problems, _load_balancer_conflicts)
