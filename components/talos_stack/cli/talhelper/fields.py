"""The fields of a talconfig that have no setting, as patches."""

from collections.abc import Iterator, Mapping
from typing import Any

from talos_stack.cli.stack_writing.marks import is_secret
from talos_stack.cli.stack_writing.patch import Patch
from talos_stack.cli.talhelper.project import Project
from talos_stack.cli.talhelper.talconfig import Talconfig, TalconfigNode
from talos_stack.cli.talhelper.user_patches import rendered
from talos_stack.common.documents import Document, is_on, nest, talos_document, without_empty


def shared_cert_sans(config: Talconfig, nodes: list[TalconfigNode]) -> list[str]:
    """The names that the API server and every machine have, as `cluster.certSans` gives them."""
    return [
        name
        for name in dict.fromkeys(config.additional_api_server_cert_sans)
        if not is_secret(name) and all(name in _machine_sans(config, node) for node in nodes)
    ]


def template_fields(project: Project, node: TalconfigNode, installer: str) -> dict[str, Any]:
    config = project.config
    return {
        ".MachineConfig.MachineType": "controlplane" if node.control_plane else "worker",
        ".MachineConfig.MachineCertSANs": _machine_sans(config, node),
        ".MachineConfig.MachineInstall.InstallImage": installer,
        ".MachineConfig.MachineInstall.InstallDisk": node.install_disk,
        ".MachineConfig.MachineNetwork.NetworkHostname": node.hostname,
        ".ClusterConfig.ClusterName": config.cluster_name,
        ".ClusterConfig.ControlPlane.Endpoint": config.endpoint,
        ".ClusterConfig.ClusterNetwork.DNSDomain": config.domain or "cluster.local",
        ".ClusterConfig.ClusterNetwork.PodSubnet": config.cluster_pod_nets or ["10.244.0.0/16"],
        ".ClusterConfig.ClusterNetwork.ServiceSubnet": config.cluster_svc_nets or ["10.96.0.0/12"],
    }


def rendered_values(
    project: Project, values: Mapping[str, str | None], fields: Mapping[str, Any], key: str
) -> dict[str, str]:
    results = {
        name: rendered(project, value or "", fields, f"{key}.{name}")
        for name, value in values.items()
    }
    return {name: value for name, value in results.items() if value is not None}


def patches(
    project: Project, node: TalconfigNode, fields: Mapping[str, Any], shared_sans: list[str]
) -> Iterator[Patch]:
    config = project.config
    api_sans = config.additional_api_server_cert_sans if node.control_plane else []
    values = {
        "cert-sans": ("machine.certSANs", _others(_machine_sans(config, node), shared_sans)),
        "api-cert-sans": ("cluster.apiServer.certSANs", _others(api_sans, shared_sans)),
        "pod-network": ("cluster.network.cni", config.cni_config),
        "inline-manifests": (
            "cluster.inlineManifests",
            _with_contents(project, config.inline_manifests, "inlineManifests", "contents"),
        ),
        "annotations": (
            "machine.nodeAnnotations",
            rendered_values(project, node.node_annotations, fields, "nodeAnnotations"),
        ),
        "taints": ("machine.nodeTaints", node.node_taints),
        "disks": ("machine.disks", node.machine_disks),
        "kernel-modules": ("machine.kernel.modules", node.kernel_modules),
        "machine-files": (
            "machine.files",
            _with_contents(project, node.machine_files, "machineFiles", "content"),
        ),
    }
    for name, (path, value) in values.items():
        if value:
            yield Patch.of(name, nest(path.split("."), value))
    if firewall := node.ingress_firewall:
        default = talos_document("NetworkDefaultActionConfig", ingress=firewall.default_action)
        yield Patch.of("firewall", default, *_documents("NetworkRuleConfig", firewall.rules))
    for name, kind, items in (
        ("extension-services", "ExtensionServiceConfig", node.extension_services),
        ("volumes", "VolumeConfig", node.volumes),
        ("user-volumes", "UserVolumeConfig", node.user_volumes),
    ):
        if items:
            yield Patch.of(name, *_documents(kind, items))


def report_unused(project: Project, node: TalconfigNode) -> None:
    spec, factory = node.machine_spec, project.config.image_factory
    boot = "`check` prints the URL of each boot image, which has the installer's schematic."
    unused = [
        ("imageSchematic", node.image_schematic, boot),
        ("machineSpec.bootMethod", spec.boot_method, boot),
        ("machineSpec.imageSuffix", spec.image_suffix, boot),
        ("machineSpec.useUKI", spec.use_uki, boot),
        ("imageFactory.ISOURLTmpl", factory.iso_url_tmpl, boot),
        ("imageFactory.protocol", factory.protocol, "only the installer's name is kept."),
        ("imageFactory.schematicEndpoint", factory.schematic_endpoint, "IDs are computed here."),
        ("noSchematicValidate", node.no_schematic_validate, "`check` judges the extensions."),
        ("filenameTmpl", node.filename_tmpl, "`render` names each file after its node."),
        ("ignoreHostname", node.ignore_hostname, "each node gets its `name` as its host name."),
    ]
    for key, value, why in unused:
        if value:
            project.leave_out(key, why)


def _machine_sans(config: Talconfig, node: TalconfigNode) -> list[str]:
    return config.additional_machine_cert_sans + node.cert_sans


def _others(names: list[str], shared: list[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name not in shared]


def _documents(kind: str, items: list[Document]) -> list[Document]:
    return [{"apiVersion": "v1alpha1", "kind": kind} | without_empty(**item) for item in items]


def _with_contents(project: Project, items: list[Document], key: str, field: str) -> list[Document]:
    resolved = []
    for item in map(dict, items):
        substitute = not is_on(item.pop("skipEnvsubst", None))
        content = project.content(str(item.get(field) or ""), key, substitute)
        resolved.append(item | {field: content})
    return resolved
