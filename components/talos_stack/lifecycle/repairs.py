"""The part of the plan that changes unhealthy nodes."""

from collections.abc import Iterator

from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.observation import Reach
from talos_stack.lifecycle.situation import Situation


def repairs(now: Situation) -> Iterator[op.Rollout]:
    """Change unhealthy nodes first. Otherwise the gate would block the change that repairs them."""
    etcd, control_planes = now.seen.etcd, now.wanted.control_planes
    answering = [node for node in control_planes if now.reach(node) is Reach.RUNNING]
    if not etcd.has_quorum and len(answering) <= len(control_planes) / 2:
        # These are unhealthy only because quorum is lost, and no change would cure that.
        return
    for node in now.present:
        if now.reach(node) is not Reach.RUNNING or not now.is_unhealthy(node):
            continue
        is_needed = node.etcd_name in etcd.healthy and not etcd.survives_without([node.etcd_name])
        may_reboot = not (node.is_control_plane and is_needed and len(etcd.voters) > 1)
        talos, differences = now.seen.talos_of(node), now.seen.machine(node).differences
        reboots = now.needs_reboot(node, talos)
        # A configuration must not carry a new Kubernetes to a node before the upgrade does.
        is_early = now.upgrades_kubernetes and any(
            change.is_kubernetes_image for change in differences
        )
        if now.needs_image(node) and may_reboot and now.runs_unproven_image(node):
            yield op.Upgrade((node,), False, True, talos, now.wanted.talos_of(node))
        elif (
            any(not change.is_inert for change in differences)
            and (may_reboot or not reboots)
            and not is_early
        ):
            yield op.Configure((node,), False, True, differences, reboots)
