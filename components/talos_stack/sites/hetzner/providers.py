"""The dynamic resources of the Hetzner site. State names these classes, so they stay here."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING

import pulumi

from talos_stack.component import part
from talos_stack.dynamic import Props, Provider
from talos_stack.errors import StackError
from talos_stack.waiting import wait_for

if TYPE_CHECKING:
    from talos_stack.sites.hetzner.api import HetznerApi

LABEL = "talos-stack"
_SECRET = pulumi.ResourceOptions(additional_secret_outputs=["token"])
_SECONDS_TO_DELETE = 300


def _api(props: Props) -> "HetznerApi":
    from talos_stack.sites.hetzner.api import HetznerApi

    return HetznerApi(props["token"])


def _of_stack(props: Props) -> str:
    return f"{LABEL}={props['name']}"


def _in_group(group: str) -> str:
    return f"hcloud/node-group={group}"


class PreflightProvider(Provider):
    def converge(self, olds: Props | None, news: Props) -> None:
        api = _api(news)
        api.check_may_write()
        # A plan that has sold out since must not stand in the way of the servers that exist.
        existing = olds["servers"] if olds else {}
        wanted = dict(one for name, one in news["servers"].items() if name not in existing)
        if problems := list(api.plan_problems(wanted, news["location"])):
            raise StackError("\n".join(problems))

    def remove(self, props: Props) -> None:
        _api(props).delete_empty_groups(_of_stack(props))


class Preflight(pulumi.dynamic.Resource, module="talos-stack", name="HetznerPreflight"):
    """Checks the token and the plans before anything is ordered.

    It therefore goes last, and then deletes the placement groups, which outlive their resources.
    """

    def __init__(self, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(PreflightProvider(), part(opts, "preflight"), props, opts.merge(_SECRET))


def abandoned_pools(autoscaled: Props, kept: Collection[str]) -> Iterator[str]:
    for pool, group in autoscaled["groups"].items():
        if pool not in kept and _api(autoscaled).servers_labelled(_in_group(group)):
            yield (
                f"pools.{pool} still has servers that the autoscaler made. Fix: put it back "
                "with `min: 0` and `max: 0`, and take it out once they are gone."
            )


class AutoscaledProvider(Provider):
    def remove(self, props: Props) -> None:
        for pool, group in props["groups"].items():
            delete = partial(_api(props).delete_servers, _in_group(group))
            wait_for(f"the servers of {pool} to go", delete, _SECONDS_TO_DELETE)


class Autoscaled(pulumi.dynamic.Resource, module="talos-stack", name="HetznerAutoscaled"):
    """The servers that the autoscaler makes. `destroy` deletes them once it can make no more."""

    def __init__(self, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(AutoscaledProvider(), part(opts, "autoscaled"), props, opts.merge(_SECRET))


class BalancerProtectionProvider(Provider):
    replaced_by = ("balancer",)

    def converge(self, olds: Props | None, news: Props) -> None:
        _api(news).protect_balancer(news["balancer"], True)

    def remove(self, props: Props) -> None:
        _api(props).protect_balancer(props["balancer"], False)


class BalancerProtection(
    pulumi.dynamic.Resource, module="talos-stack", name="HetznerBalancerProtection"
):
    """Keeps the cloud controller from deleting a load balancer along with its Service.

    The provider can protect one too, but then cannot delete it.
    """

    def __init__(self, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(BalancerProtectionProvider(), props["name"], props, opts.merge(_SECRET))


class RetiredGroupsProvider(Provider):
    def converge(self, olds: Props | None, news: Props) -> None:
        # Those that only now leave the stack are still in the state.
        kept = {*news["current"], *(olds["current"] if olds else ())}
        _api(news).delete_empty_groups(_of_stack(news), but=kept)


class RetiredGroups(pulumi.dynamic.Resource, module="talos-stack", name="HetznerRetiredGroups"):
    """Deletes the placement groups that the stack no longer fills, once they are empty."""

    def __init__(self, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(
            RetiredGroupsProvider(), part(opts, "retired-groups"), props, opts.merge(_SECRET)
        )
