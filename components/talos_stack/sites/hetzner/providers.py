"""The dynamic resources of the Hetzner site."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING

from talos_stack.common.documents import without_empty
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import wait_for
from talos_stack.runtime.dynamic import Props, Provider, Resource
from talos_stack.sites.hetzner.pools import group_selector, stack_selector

if TYPE_CHECKING:
    from talos_stack.sites.hetzner.api import HetznerApi

_SECONDS_TO_DELETE = 300


def _api(props: Props) -> "HetznerApi":
    from talos_stack.sites.hetzner.api import HetznerApi

    return HetznerApi(props["token"])


class _WithToken(Provider):
    secret = ("token",)


class PreflightProvider(_WithToken):
    def converge(self, olds: Props | None, news: Props) -> None:
        from talos_stack.sites.hetzner.api import plan_problems

        api = _api(news)
        api.check_may_write()
        # A plan that has sold out since must not stand in the way of the servers that exist.
        existing = olds["servers"] if olds else {}
        wanted = dict(
            key_and_plan for name, key_and_plan in news["servers"].items() if name not in existing
        )
        if problems := list(plan_problems(api.plans(), wanted, news["location"])):
            raise StackError("\n".join(problems))

    def remove(self, props: Props) -> None:
        from talos_stack.sites.hetzner.admission import HetznerAdmissions

        _api(props).delete_empty_groups(stack_selector(props["name"]))
        HetznerAdmissions(props["name"], props["token"]).sweep()


class Preflight(Resource, name="HetznerPreflight", provider=PreflightProvider):
    """Checks the token and the plans before anything is ordered.

    It is therefore deleted last, and then deletes the placement groups, which Pulumi retains.
    """


def abandoned_pools(autoscaled: Props, kept: Collection[str]) -> Iterator[str]:
    for pool, group in autoscaled["groups"].items():
        if pool not in kept and _api(autoscaled).servers(group_selector(group)):
            yield (
                f"pools.{pool} still has servers that the autoscaler made. Fix: put it back "
                "with `min: 0` and `max: 0`, and take it out once they are gone."
            )


class AutoscaledProvider(_WithToken):
    def remove(self, props: Props) -> None:
        for pool, group in props["groups"].items():
            delete = partial(_api(props).delete_servers, group_selector(group))
            wait_for(f"the servers of {pool} to go", delete, _SECONDS_TO_DELETE)


class Autoscaled(Resource, name="HetznerAutoscaled", provider=AutoscaledProvider):
    """The servers that the autoscaler makes. `destroy` deletes them once it can make no more."""


class FirewallCoverProvider(_WithToken):
    """A refresh adds the output `uncovered`. No input has that name, so an update follows."""

    def converge(self, olds: Props | None, news: Props) -> None:
        api, selector = _api(news), stack_selector(news["name"])
        api.cover(int(news["firewall"]), api.uncovered(int(news["firewall"]), selector))

    def observe(self, props: Props) -> Props:
        servers = _api(props).uncovered(int(props["firewall"]), stack_selector(props["name"]))
        found = without_empty(uncovered=[server.name for server in servers])
        return {key: value for key, value in props.items() if key != "uncovered"} | found


class FirewallCover(Resource, name="HetznerFirewallCover", provider=FirewallCoverProvider):
    """Keeps the firewall on every server.

    The provider cannot, since it would take the firewall of `talos-stack admit` for drift.
    """


class BalancerProtectionProvider(_WithToken):
    replaced_by = ("balancer",)

    def converge(self, olds: Props | None, news: Props) -> None:
        _api(news).protect_balancer(news["balancer"], True)

    def remove(self, props: Props) -> None:
        _api(props).protect_balancer(props["balancer"], False)


class BalancerProtection(
    Resource, name="HetznerBalancerProtection", provider=BalancerProtectionProvider
):
    """Keeps the cloud controller from deleting a load balancer along with its Service.

    The provider can protect one too, but then cannot delete it.
    """


class RetiredGroupsProvider(_WithToken):
    def converge(self, olds: Props | None, news: Props) -> None:
        # The groups that only now leave the stack are still in the state.
        kept = {*news["current"], *(olds["current"] if olds else ())}
        _api(news).delete_empty_groups(stack_selector(news["name"]), but=kept)


class RetiredGroups(Resource, name="HetznerRetiredGroups", provider=RetiredGroupsProvider):
    """Deletes the placement groups that the stack no longer fills, once they are empty."""
