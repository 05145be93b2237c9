"""What would go wrong at Equinix."""

from collections.abc import Iterator

from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.equinix.settings import PRIVATE_NETWORK


def _ranges_in_private_network(stack: StackSettings) -> Iterator[Problem]:
    for key, network in stack.cluster_ranges.items():
        if network.v4.overlaps(PRIVATE_NETWORK):
            what = f"overlaps {PRIVATE_NETWORK}, from which Equinix picks private addresses"
            yield Problem(key, network, what, "leave it out to get a safe range.", warning=True)


RULES = (_ranges_in_private_network,)
