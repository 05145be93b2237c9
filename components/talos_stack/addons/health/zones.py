"""Whether the stack's own name server answers for its zones."""

from collections.abc import Collection

from talos_stack.addons.checks import Failed, RunningCluster, Unreachable, counted, fail_on
from talos_stack.addons.health.urls import how_addresses_arrive
from talos_stack.settings.stack import StackSettings


def are_served(
    stack: StackSettings, purpose: str, zones: Collection[str], cluster: RunningCluster
) -> str:
    address = cluster.address(purpose)
    try:
        # A server with no zones must still answer, if only with a refusal.
        answers = {zone: cluster.ask_dns(address, zone, "SOA") for zone in zones or [stack.domain]}
    except Unreachable as error:
        raise Failed(f"{error} {how_addresses_arrive(stack)}") from None
    fail_on(
        (f"The server at {address} has no zone {zone}" for zone in zones if not answers[zone]),
        "It may have been deleted through the API. Restarting the pod writes it again.",
    )
    return f"It answers at {address} by UDP and TCP, for {counted(len(zones), 'zone')}."
