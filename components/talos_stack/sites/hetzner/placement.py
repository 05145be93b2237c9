"""Placement groups: all control planes are spread over hosts, and so is each pool of workers."""

from collections import Counter

import pulumi
import pulumi_hcloud as hcloud

from talos_stack.runtime.component import part
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.hetzner.pools import LABEL
from talos_stack.sites.hetzner.providers import RetiredGroups

# A group holds 10 servers. The spare room is for replacements, made before old servers go.
_GROUP_SIZE = 5
# A server never moves, so a group that a shrinking pool no longer fills may still hold one.
_OUTLIVES_ITS_POOL = pulumi.ResourceOptions(retain_on_delete=True, ignore_changes=["name"])


def _group_names(stack: StackSettings) -> dict[str, str]:
    """Each node with the group that its server joins when it is made."""
    names, seen = {}, Counter[str]()
    for node in stack.nodes:
        peers = "control" if node.is_control_plane else f"pool-{node.pool_name}"
        names[node.name] = f"{peers}-{seen[peers] // _GROUP_SIZE + 1}"
        seen[peers] += 1
    return names


def place(
    stack: StackSettings, token: pulumi.Output[str], opts: pulumi.ResourceOptions
) -> dict[str, pulumi.Output[int]]:
    """Makes the groups, and returns the ID of each node's group."""
    names = _group_names(stack)
    # Named by Pulumi, so that a new one does not collide with one that was retired.
    groups = {
        name: hcloud.PlacementGroup(
            part(opts, name),
            type="spread",
            labels={LABEL: stack.name},
            opts=opts.merge(_OUTLIVES_ITS_POOL),
        ).id
        for name in dict.fromkeys(names.values())
    }
    props = {"name": stack.name, "token": token, "current": list(groups.values())}
    RetiredGroups(part(opts, "retired-groups"), props, opts)
    return {node: groups[name].apply(int) for node, name in names.items()}
