"""From the settings to what the roster and its intent are told."""

import hashlib
from collections.abc import Mapping

from talos_stack.documents import Document, present
from talos_stack.settings.pools import Member
from talos_stack.settings.stack import StackSettings
from talos_stack.talos import changes, kinds
from talos_stack.talos.node import Machine
from talos_stack.talos.rendering import Rendering


def intent(rendering: Rendering, machines: Mapping[str, Machine]) -> Document:
    stack = rendering.stack
    talos = [
        _settled(stack),
        [role.patches for role in rendering.roles.values()],
        [node.patches for node in rendering.nodes.values()],
    ]
    return {
        "name": stack.name,
        # A takeover that failed must leave the cluster to its owner.
        "resetMachines": stack.site.keeps_machines and not stack.cluster.import_secrets,
        "adopt": _settled(stack) if stack.cluster.import_secrets else {},
        "digest": hashlib.sha256(repr(talos).encode()).hexdigest(),
        "nodes": {
            member.name: {"role": member.pool.role, "address": machines[member.name].address}
            for member in stack.members
        },
    }


def roster(rendering: Rendering, machines: Mapping[str, Machine]) -> Document:
    stack = rendering.stack
    every = [patch for node in rendering.nodes.values() for patch in node.patches]
    return {
        **_settled(stack),
        "name": stack.name,
        "resetMachines": stack.site.keeps_machines,
        "timeout": stack.cluster.node_timeout,
        "adopting": stack.cluster.import_secrets is not None,
        "maxUnavailable": {name: pool.max_unavailable for name, pool in stack.pools.items()},
        "workloadNodes": [member.name for member in stack.workload_nodes[:2]],
        "nodes": {one.name: _node(stack, one, machines[one.name]) for one in stack.members},
        # With their references unresolved, so that a preview knows them and sees no secret.
        "roleFields": {name: changes.fields(one.patches) for name, one in rendering.roles.items()},
        "nodeFields": {name: changes.fields(one.patches) for name, one in rendering.nodes.items()},
        "incomplete": any(kinds.is_newer_than(kinds.PROVIDER_SERIES, patch) for patch in every),
    }


def _settled(stack: StackSettings) -> Document:
    cluster = stack.cluster
    return {
        "talosVersion": str(cluster.talos_version),
        "kubernetesVersion": str(cluster.kubernetes_version),
        "contract": cluster.talos_contract,
        "fixed": {
            "cluster.name": stack.name,
            "cluster.diskEncryption": cluster.disk_encryption,
            "addons.flannel": "on" if stack.cni == "flannel" else "off",
            "cluster.dnsDomain": cluster.dns_domain,
            "site.provider": stack.site.provider,
            **{key: str(network) for key, network in stack.cluster_ranges.items()},
            **stack.site.fixed(stack),
        },
    }


def _node(stack: StackSettings, member: Member, machine: Machine) -> Document:
    fixed = {"role": member.pool.role, "disks.install": str(stack.install_disk(member))}
    return present(
        role=member.pool.role,
        pool=member.pool_name,
        installer=stack.image_of(member).installer,
        machine=machine.facts.get("serverId"),
        address=machine.address,
        bootAddress=machine.boot_address or machine.address,
        taints=[f"{taint.key}={taint.value}:{taint.effect}" for taint in member.pool.taints],
        fixed=fixed | stack.site.hardware(member),
    )
