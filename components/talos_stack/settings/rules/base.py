"""A rule looks at several sections of a stack. One about a single section stands in its model."""

from collections.abc import Callable, Iterable, Iterator

from talos_stack.settings.base import while_valid
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings

Rule = Callable[[StackSettings], Iterable[Problem]]


def for_each_node(rule: Callable[[StackSettings, Node], Iterable[Problem]]) -> Rule:
    """An invalid value on one node then hides no problem of the others."""

    def for_all(stack: StackSettings) -> Iterator[Problem]:
        for node in stack.nodes:
            yield from while_valid(rule, stack, node)

    return for_all
