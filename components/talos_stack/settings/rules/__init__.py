"""Runs every rule on a stack, even if only a part of the stack is valid."""

from collections.abc import Iterator
from pkgutil import resolve_name

from talos_stack.settings.base import while_valid
from talos_stack.settings.problems import Problem
from talos_stack.settings.registry import ADDONS
from talos_stack.settings.rules.base import Rule
from talos_stack.settings.rules.images import IMAGE_RULES
from talos_stack.settings.rules.network import NETWORK_RULES
from talos_stack.settings.rules.nodes import NODE_RULES
from talos_stack.settings.rules.platform import PLATFORM_RULES
from talos_stack.settings.rules.values import VALUE_RULES
from talos_stack.settings.rules.versions import mismatched_versions, pool_versions
from talos_stack.settings.stack import StackSettings


def broken_rules(stack: StackSettings) -> list[Problem]:
    rules: list[Rule] = [
        lambda stack: stack.cluster.problems(),
        lambda stack: stack.dns.problems() if stack.dns else (),
        _pools,
        *NETWORK_RULES,
        *NODE_RULES,
        *IMAGE_RULES,
        *PLATFORM_RULES,
        *VALUE_RULES,
        pool_versions,
        mismatched_versions,
        *(rule for name in while_valid(lambda: stack.site.rules) for rule in resolve_name(name)),
        *(kind.stack_problems for kind in ADDONS.values()),
        *(addon.problems for addon in while_valid(lambda: stack.platform.values())),
    ]
    # Each problem is kept only once, since a pool's mistake is found for each of its nodes.
    return list(
        {str(problem): problem for rule in rules for problem in while_valid(rule, stack)}.values()
    )


def _pools(stack: StackSettings) -> Iterator[Problem]:
    for name, pool in stack.pools.items():
        yield from while_valid(pool.problems, f"pools.{name}")
