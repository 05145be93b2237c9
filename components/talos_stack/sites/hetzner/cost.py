"""What a month of the stack costs on Hetzner, before and after a run."""

from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation

import httpx2

from talos_stack.common.documents import Document, dig
from talos_stack.lifecycle.history import History
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.hetzner.pools import architecture_of, autoscaled, pool_of
from talos_stack.sites.hetzner.settings import HetznerSettings

# Hetzner's library has no call for this, and its retries would hold up a preview for a minute.
_PRICES = "https://api.hetzner.cloud/v1/pricing"
# A snapshot's size is known only once it is made. Talos's image is smaller than this.
_SNAPSHOT_GB = 1


@dataclass
class _Order:
    servers: list[tuple[str, int, int]] = field(default_factory=list)
    """Each plan, with the fewest and the most servers that have it."""
    balancers: list[str] = field(default_factory=list)
    floating_ips: int = 0
    snapshots: int = 0


def monthly_cost(stack: StackSettings, history: History, token: str) -> str:
    site = stack.site
    assert isinstance(site, HetznerSettings)
    try:
        answer = httpx2.get(_PRICES, headers={"Authorization": f"Bearer {token}"}, timeout=10)
        if not answer.is_success:
            return f"unknown, since Hetzner answered {answer.status_code} for its prices."
        prices = answer.json()["pricing"]
        orders = _recorded(history), _wanted(stack, site)
        before, after = (_total(order, prices, site.location) for order in orders)
        return f"{before} -> {after} {prices['currency']}/month, without VAT."
    except httpx2.HTTPError:
        return "unknown, since Hetzner's API does not answer."
    except (LookupError, TypeError, ValueError, InvalidOperation):
        return f"unknown, since Hetzner has no price in {site.location} for a part of the stack."


def _wanted(stack: StackSettings, site: HetznerSettings) -> _Order:
    pools, addresses = autoscaled(stack).values(), stack.address_plan
    seeded = {architecture_of(pool.plan) for pool in pools} - site.snapshots.keys()
    plans = [*(pool_of(node).plan for node in stack.nodes), *map(site.seed_plan, seeded)]
    balancers = [
        str(site.load_balancer) for use in addresses.purposes if use in addresses.delegated
    ]
    return _Order(
        [(plan, 1, 1) for plan in plans]
        + [(pool.plan, pool.min or 0, pool.max or 0) for pool in pools],
        balancers,
        len(addresses.purposes) - len(balancers),
        len(seeded),
    )


def _recorded(history: History) -> _Order:
    def every(kind: str) -> dict[str, Document]:
        return history.every(f"hcloud:index/{kind[0].lower()}{kind[1:]}:{kind}")

    # A server's own outputs keep the type that it was made with, until the next refresh.
    plans = [
        node.plan if (node := history.record.node(name)) else server["serverType"]
        for name, server in every("Server").items()
    ]
    groups = dig(history.releases, ("kube-system/cluster-autoscaler", "values"), {})
    return _Order(
        [(plan, 1, 1) for plan in plans]
        + [
            (group["instanceType"], int(group["minSize"]), int(group["maxSize"]))
            for group in groups.get("autoscalingGroups", ())
        ],
        [balancer["loadBalancerType"] for balancer in every("LoadBalancer").values()],
        len(every("FloatingIp")),
        len(every("Snapshot")),
    )


def _total(order: _Order, prices: Document, location: str) -> str:
    def price(section: str, name: str) -> Decimal:
        offers = {entry.get("name") or entry["type"]: entry["prices"] for entry in prices[section]}
        by_location = {offer["location"]: offer["price_monthly"] for offer in offers[name]}
        return Decimal(by_location[location]["net"])

    fixed = sum(price("load_balancer_types", kind) for kind in order.balancers)
    fixed += order.floating_ips * price("floating_ips", "ipv4")
    fixed += order.snapshots * _SNAPSHOT_GB * Decimal(prices["image"]["price_per_gb_month"]["net"])
    least = most = fixed
    for plan, fewest, greatest in order.servers:
        each = price("server_types", plan) + price("primary_ips", "ipv4")
        least, most = least + fewest * each, most + greatest * each
    return f"{least:.2f}" if least == most else f"{least:.2f} to {most:.2f}"
