"""The whole stack: its cluster, site and pools, with patches still as values."""

import os
from pathlib import Path

from talos_stack.cli.stack_writing import pools
from talos_stack.cli.stack_writing.pools import one_or_many
from talos_stack.cli.stack_writing.reading import refusal
from talos_stack.cli.talhelper import fields
from talos_stack.cli.talhelper.derived import Derived
from talos_stack.cli.talhelper.nodes import NodeImport, Shared, runs_workloads
from talos_stack.cli.talhelper.project import Project
from talos_stack.common.documents import Document, without_empty
from talos_stack.settings.cluster_settings import CONTRACTS

# The last that talhelper knows. A running cluster keeps its contract.
_NEWEST_CONTRACT = "v1.13"


def sections(project: Project, folder: Path) -> dict[str, Document]:
    config = project.config
    contract = _contract(project)
    groups = {True: config.control_plane, False: config.worker}
    given = [node.in_group(groups[node.control_plane]) for node in config.nodes]
    sans = fields.shared_cert_sans(config, given)
    imports = [
        NodeImport(project, node, f"nodes[{index}]", sans) for index, node in enumerate(given)
    ]
    control_planes = [importer for importer in imports if importer.node.control_plane]
    if not control_planes:
        names = [node.hostname for node in given]
        raise refusal("nodes", names, "has no control plane", "give one `controlPlane: true`.")

    # These values are removed from every node's patches. The first control plane's are used.
    taken = {importer: _cluster_wide(project, importer.derived) for importer in imports}
    cluster = taken[control_planes[0]]
    endpoint = cluster.pop("endpoint")
    scheduling = {importer: runs_workloads(project, importer) for importer in imports}
    vips = {importer.vip for importer in control_planes}
    # A patch's resolvers follow the node's in talhelper, and would replace those of a setting.
    is_alike = all(
        importer.node.nameservers == given[0].nameservers
        and not importer.derived.values("nameservers", "ResolverConfig")
        for importer in imports
    )
    shared = Shared(
        api_address=vips.pop() if len(vips) == 1 else None,
        nameservers=given[0].nameservers if is_alike else [],
        run_workloads=scheduling[control_planes[0]],
        is_dual_stack=isinstance(cluster.get("serviceCidr"), list),
    )
    nodes = [importer.finish(shared) for importer in imports]
    site = without_empty(
        provider="own-machines",
        **pools.shared_network(nodes),
        nameservers=shared.nameservers,
        apiAddress=shared.api_address,
        endpoint=None if endpoint == f"https://{shared.api_address}:6443" else endpoint,
    )
    secrets = project.secret_file
    cluster = without_empty(
        name=cluster.pop("name"),
        talosVersion=project.talos_version,
        kubernetesVersion="v" + config.kubernetes_version.removeprefix("v"),
        talosContract=contract,
        **cluster,
        **pools.shared_image(nodes),
        certSans=sans,
        controlPlanesRunWorkloads=shared.run_workloads,
        firewall=False,
        importSecrets=Path(os.path.relpath(secrets, folder)).as_posix() if secrets else None,
        patches=pools.shared_patches(nodes),
    )
    return {"cluster": cluster, "site": site, "pools": pools.pools(nodes)}


def _cluster_wide(project: Project, derived: Derived) -> Document:
    config = project.config
    # If `cni` has other keys, its name stays in the patches: Talos replaces `cni` as a whole.
    names = derived.values("cluster.network.cni.name")
    if all(
        cni.keys() == {"name"}
        for cni in derived.values("cluster.network.cni")
        if isinstance(cni, dict)
    ):
        derived.drop("cluster.network.cni.name")
    pods = derived.take("cluster.network.podSubnets", config.cluster_pod_nets)
    services = derived.take("cluster.network.serviceSubnets", config.cluster_svc_nets)
    domain = derived.take("cluster.network.dnsDomain", config.domain)
    return without_empty(
        name=str(derived.take("cluster.clusterName", config.cluster_name)),
        endpoint=derived.take("cluster.controlPlane.endpoint", config.endpoint),
        podCidr=one_or_many(pods or ["10.244.0.0/16"]),
        serviceCidr=one_or_many(services or ["10.96.0.0/12"]),
        dnsDomain=None if domain in ("", "cluster.local") else domain,
        cni=str(names[-1]) if names else "flannel",
    )


def _contract(project: Project) -> str:
    version = project.talos_version
    own = ".".join(version.split(".")[:2])
    if own not in CONTRACTS:
        what = "is not a series that a stack can run"
        fix = f"upgrade the cluster with talhelper to one of {', '.join(CONTRACTS)} first."
        raise refusal("talosVersion", version, what, fix)
    if CONTRACTS[own] <= CONTRACTS[_NEWEST_CONTRACT]:
        return own
    project.note(f"Talos {own} gets the configuration defaults of {_NEWEST_CONTRACT}.")
    return _NEWEST_CONTRACT
