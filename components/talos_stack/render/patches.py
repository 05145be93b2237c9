"""What the stack generates: from settings to Talos patches of one concern each."""

from collections.abc import Iterator

from talos_stack.common.documents import Document, talos_document, without_empty
from talos_stack.references import Pending
from talos_stack.render import firewall
from talos_stack.settings.addresses import KUBEPRISM_PORT, NO_LOAD_BALANCERS
from talos_stack.settings.dns import API_HOST
from talos_stack.settings.pools import Node
from talos_stack.settings.stack import StackSettings

# What the contract v1.14 adds to v1.13, apart from the form.
_DEFAULTS_OF_1_14 = (
    talos_document("VolumeConfig", name="EPHEMERAL", mount={"secure": True}),
    talos_document("FilesystemTrimConfig", interval="168h0m0s"),
    talos_document("SecurityProfileConfig", workloadIsolation=True),
)


def for_role(stack: StackSettings, role: str) -> list[Document]:
    """What all nodes of a role share."""
    cluster = stack.cluster
    network = without_empty(
        podSubnets=[str(cidr) for cidr in stack.pod_cidr],
        serviceSubnets=[str(cidr) for cidr in stack.service_cidr],
        dnsDomain=cluster.dns_domain,
        cni={"name": stack.cni} if stack.cni in ("none", "custom") else None,
    )
    return [
        {"machine": {"features": {"kubePrism": {"enabled": True, "port": KUBEPRISM_PORT}}}},
        {"cluster": {"network": network}},
        *([{"machine": {"certSANs": list(cluster.cert_sans)}}] if cluster.cert_sans else ()),
        # With the domain in the search path, its wildcard would answer pods' outside lookups.
        talos_document("ResolverConfig", searchDomains={"disableDefault": True}),
        *(_control_plane(stack) if role == "controlplane" else ()),
        *(firewall.documents(firewall.rules(stack, role)) if cluster.firewall.enabled else ()),
        *(_DEFAULTS_OF_1_14 if cluster.has_documents else ()),
        *_encryption(stack),
        *_mirrors(stack),
        *(patch for need in stack.needs.values() for patch in need.talos_patches),
    ]


def for_node(stack: StackSettings, node: Node) -> list[Document]:
    """What one node adds to its role's configuration."""
    name = f"{stack.host_of(node)}.{stack.domain}" if stack.dns else None
    return [
        talos_document("HostnameConfig", auto="off", hostname=node.hostname),
        *([{"machine": {"certSANs": [name]}}] if name else ()),
        *for_nameless(stack, node),
    ]


def for_nameless(stack: StackSettings, node: Node) -> list[Document]:
    """Like `for_node`, for a node that takes its name from its platform."""
    disk = stack.install_disk(node)
    install = without_empty(
        image=stack.image_of(node).installer,
        disk=disk and disk.path,
        diskSelector=disk and disk.selector,
    )
    return [
        {"machine": {"install": install}},
        *_ephemeral_size(node),
        *_own_addresses(stack, node),
        *_labels_and_taints(node),
        *(patch for need in stack.needs.values() for patch in need.node_patches(node)),
        *stack.site.patches(node, stack.address_plan),
    ]


def _control_plane(stack: StackSettings) -> Iterator[Document]:
    names = [*([f"{API_HOST}.{stack.domain}"] if stack.dns else ()), *stack.cluster.cert_sans]
    if names:
        yield {"cluster": {"apiServer": {"certSANs": list(dict.fromkeys(names))}}}
    for need in stack.needs.values():
        yield from need.control_plane_patches
    if stack.control_planes_run_workloads:
        yield {"cluster": {"allowSchedulingOnControlPlanes": True}}
        yield {"machine": {"nodeLabels": {NO_LOAD_BALANCERS: {"$patch": "delete"}}}}


def _ephemeral_size(node: Node) -> Iterator[Document]:
    if size := node.disks.ephemeral_size:
        yield talos_document("VolumeConfig", name="EPHEMERAL", provisioning={"maxSize": size})


def _own_addresses(stack: StackSettings, node: Node) -> Iterator[Document]:
    """Chooses which of its addresses a node advertises to the others."""
    subnets = {network.version: str(network) for network in stack.site.subnets(node)}
    if not subnets:
        return
    # The API address moves between nodes, so no node may take it for its own.
    floating = stack.site.floating_api_address()
    excluded = [Pending("!", floating, "/32")] if floating else []
    # Where the settings name no IPv6 subnet, any address that the router hands out will do.
    families = [subnets.get(network.version, "::/0") for network in stack.service_cidr]
    yield {"machine": {"kubelet": {"nodeIP": {"validSubnets": [*families, *excluded]}}}}
    if node.is_control_plane:
        yield {"cluster": {"etcd": {"advertisedSubnets": [subnets[4], *excluded]}}}


def _labels_and_taints(node: Node) -> Iterator[Document]:
    if node.labels:
        yield {"machine": {"nodeLabels": node.labels}}
    if taints := node.pool.taints:
        # `nodeTaints` would fail, since Kubernetes lets a node set taints only as it registers.
        at_start = {"registerWithTaints": [taint._asdict() for taint in taints]}
        yield {"machine": {"kubelet": {"extraConfig": at_start}}}


def _encryption(stack: StackSettings) -> Iterator[Document]:
    if encryption := stack.cluster.encryption:
        for volume in ("STATE", "EPHEMERAL"):
            yield talos_document("VolumeConfig", name=volume, encryption=encryption)


def _mirrors(stack: StackSettings) -> Iterator[Document]:
    for registry, urls in stack.cluster.registry_mirrors.items():
        # Talos appends `/v2` unless told that the URL has it, as Harbor's projects do.
        endpoints = [
            without_empty(url=url, overridePath="/v2/" in f"{url}/" or None) for url in urls
        ]
        yield talos_document("RegistryMirrorConfig", name=registry, endpoints=endpoints)
