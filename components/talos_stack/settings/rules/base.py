"""Rules that span several sections of a stack. A rule for one section belongs in its model."""

from collections.abc import Callable, Iterable, Iterator

from talos_stack.settings.base import while_valid
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings

Rule = Callable[[StackSettings], Iterable[Problem]]


def for_each_node(rule: Callable[[StackSettings, Node], Iterable[Problem]]) -> Rule:
    """Runs a rule for each node, so that an invalid value on one hides no problem of the others."""

    def for_all(stack: StackSettings) -> Iterator[Problem]:
        for node in stack.nodes:
            yield from while_valid(rule, stack, node)

    return for_all
