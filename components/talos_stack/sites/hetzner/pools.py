"""A pool of Hetzner's servers."""

from collections.abc import Iterator
from typing import Annotated, Literal, cast

from pydantic import Field

from talos_stack.settings.layout import Layout
from talos_stack.settings.pools import MOST_NODES, HostedPool, Node
from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.values import LOWER_CASE, Whole, matching

LABEL = "talos-stack"
Architecture = Literal["x86", "arm"]
Plan = Annotated[str, matching(r"[a-z]+\d+", "is not a plan", "write it as in cpx32."), LOWER_CASE]


def architecture_of(plan: str) -> Architecture:
    return "arm" if plan.startswith("cax") else "x86"


class HetznerPool(HostedPool):
    plan: Plan = Field(examples=["cpx32"])
    """The server type. Those that start with `cax` are Arm. An edit resizes the servers."""
    min: Whole | None = Field(default=None, ge=0, le=MOST_NODES)
    """With `max`, instead of `nodes` or `count`: the fewest workers that the autoscaler keeps."""
    max: Whole | None = Field(default=None, ge=0, le=MOST_NODES)
    """The most workers that the autoscaler makes."""

    @property
    def is_autoscaled(self) -> bool:
        return self.max is not None

    def problems(self, key: str) -> Iterator[Problem]:
        yield from super().problems(key)
        if (self.min is None) != (self.max is None):
            missing = f"{key}.{'min' if self.min is None else 'max'}"
            yield Problem(missing, NO_VALUE, "is missing", "give both min and max.")
        elif self.min is None or self.max is None:
            return
        elif self.min > self.max:
            yield Problem(f"{key}.min", self.min, f"is above max ({self.max})", "lower it.")
        elif self.role != "worker" or self.nodes or self.count is not None:
            what = "belongs only on a worker pool with no nodes and no count"
            yield Problem(f"{key}.max", self.max, what, "make it a pool of its own.")


def pool_of(node: Node) -> HetznerPool:
    return cast(HetznerPool, node.pool)


def autoscaled(stack: Layout) -> dict[str, HetznerPool]:
    pools = cast(dict[str, HetznerPool], stack.pools)
    return {name: pool for name, pool in pools.items() if pool.is_autoscaled}


def node_groups(stack: Layout) -> dict[str, str]:
    """The autoscaler's name for each of its pools."""
    return {pool: f"{stack.name}-{pool}" for pool in autoscaled(stack)}


def stack_selector(cluster: str) -> str:
    """Selects what the stack itself has made."""
    return f"{LABEL}={cluster}"


def group_selector(group: str) -> str:
    """Selects the servers that the autoscaler has made for one of its groups."""
    return f"hcloud/node-group={group}"
