"""A pool of Hetzner's servers."""

from typing import TYPE_CHECKING, Annotated, Literal, cast

from pydantic import Field

from talos_stack.settings.pools import MOST_NODES, HostedPool, Node
from talos_stack.settings.values import LOWER_CASE, Whole, matching

if TYPE_CHECKING:
    from talos_stack.settings.stack import StackSettings

Architecture = Literal["x86", "arm"]
Plan = Annotated[str, matching(r"[a-z]+\d+", "is not a plan", "write it as in cpx32."), LOWER_CASE]


def architecture_of(plan: str) -> Architecture:
    return "arm" if plan.startswith("cax") else "x86"


class HetznerPool(HostedPool):
    plan: Plan = Field(examples=["cpx32"])
    """The server type. Those that start with `cax` are Arm."""
    min: Whole | None = Field(default=None, ge=0, le=MOST_NODES)
    """With `max`, instead of `nodes` or `count`: the fewest workers that the autoscaler keeps."""
    max: Whole | None = Field(default=None, ge=0, le=MOST_NODES)
    """The most workers that it makes."""


def pool_of(node: Node) -> HetznerPool:
    return cast(HetznerPool, node.pool)


def autoscaled(stack: "StackSettings") -> dict[str, HetznerPool]:
    pools = cast(dict[str, HetznerPool], stack.pools)
    return {name: pool for name, pool in pools.items() if pool.max is not None}
