"""Whether the settings give a program's machines what they need."""

from collections.abc import Iterator
from typing import cast

from talos_stack.settings.problems import NO_VALUE, Problem
from talos_stack.settings.rules.base import for_each_node
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.own_machines.address_rules import NETWORK_RULES, firewall_without_subnet
from talos_stack.sites.program.settings import ProgramSettings


def _no_endpoint(stack: StackSettings) -> Iterator[Problem]:
    """The shared rules report this for several control planes."""
    site = cast(ProgramSettings, stack.site)
    if not site.endpoint and not site.api_address and len(stack.control_planes) == 1:
        what = "is missing, and the API's address has to outlast any machine"
        fix = "add a free address of the subnet, or name your load balancer in site.endpoint."
        yield Problem("site.apiAddress", NO_VALUE, what, fix)


RULES = (for_each_node(firewall_without_subnet), _no_endpoint, *NETWORK_RULES)
