"""From a stack's rendering to the state that the roster is to reach."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from talos_stack.addons.storage import ReplicatedStorage
from talos_stack.common.documents import dump, without_empty
from talos_stack.lifecycle.state import ClusterState, NodeState, Store
from talos_stack.render.nodes import NodeRendering, Rendering


def wanted_state(rendering: Rendering) -> ClusterState:
    """Builds the wanted state. Only the user's own machines have their addresses in it."""
    stack, cluster = rendering.stack, rendering.stack.cluster
    stores = {
        key: Store(addon.copies(stack), addon.replicas is not None, addon.destroy_data)
        for key, addon in stack.platform.items()
        if isinstance(addon, ReplicatedStorage)
    }
    versions = f"{cluster.talos_contract} {cluster.kubernetes_version}"
    shared = {name: f"{versions} {dump(*role.patches)}" for name, role in rendering.roles.items()}
    entries = {key: addon.node_entries(stack) for key, addon in stack.platform.items()}
    workloads = {node.name for node in stack.workload_nodes}
    return ClusterState(
        stack.name,
        cluster.talos_version,
        cluster.kubernetes_version,
        tuple(
            _node(rendered, shared[rendered.role.name], name in workloads, list(stores), entries)
            for name, rendered in rendering.nodes.items()
        ),
        cluster.talos_contract,
        fixed={
            "cluster.name": stack.name,
            "cluster.diskEncryption": cluster.disk_encryption,
            "cluster.cni": stack.cni,
            "site.provider": stack.site.provider,
            **{key: str(network) for key, network in stack.cluster_ranges.items()},
            **stack.site.fixed(stack),
        },
        stores=stores,
        single_copy_stores=tuple(
            key for key, addon in stack.platform.items() if addon.keeps_single_copies
        ),
        admin_cidrs=tuple(map(str, cluster.admin_cidrs)),
        autoscaled=tuple(f"{stack.name}-{pool}-" for pool in rendering.nameless_pools),
        timeout=cluster.node_timeout,
        resets_machines=stack.site.keeps_machines,
        is_adopting=cluster.import_secrets is not None,
        allows_downgrade=cluster.allow_downgrade,
        ca_generation=cluster.ca_generation,
    )


def _node(
    rendered: NodeRendering,
    shared: str,
    runs_workloads: bool,
    stores: list[str],
    entries: Mapping[str, Mapping[str, Mapping[str, Any]]],
) -> NodeState:
    stack, node = rendered.stack, rendered.node
    disks = node.disks.model_copy(update={"install": stack.install_disk(node)})
    used = [(use, disk) for use, disk in disks.uses() if use == "install" or use in stack.platform]
    partitions = {use: size for use, size in disks.partitions.items() if use in stack.platform}
    address, boot_address = stack.site.addresses_of(node)
    # The text is canonical: keys are sorted, and references appear by name.
    configuration = json.dumps([shared, rendered.patches], sort_keys=True)
    return NodeState(
        node.name,
        node.pool.role,
        address,
        boot_address="" if boot_address == address else boot_address,
        pool=node.pool_name,
        max_unavailable=node.pool.max_unavailable,
        installer=stack.image_of(node).installer,
        digest=hashlib.sha256(configuration.encode()).hexdigest()[:16],
        taints=tuple(f"{taint.key}={taint.value}:{taint.effect}" for taint in node.pool.taints),
        runs_workloads=runs_workloads,
        stores=tuple(store for store in stores if getattr(disks, store)),
        store_entries={
            store: nodes[node.name] for store, nodes in entries.items() if node.name in nodes
        },
        fixed={"disks.install": str(disks.install), "role": node.pool.role}
        | stack.site.hardware(node),
        volumes=tuple(use for use in disks.volumes if use in stack.platform),
        sizes=without_empty(ephemeralSize=disks.ephemeral_size, **partitions),
        talos=None if stack.talos_of(node) == stack.cluster.talos_version else stack.talos_of(node),
        cards=tuple(stack.site.cards(node)),
        disks=tuple((use, disk.selector or {"path": str(disk)}) for use, disk in used)
        if stack.site.has_data_disks
        else (),
    )
