"""Patches that `talosctl` accepts, and that then break a cluster."""

import re
from collections.abc import Iterator

from talos_stack.checks.clear_text import secrets_in_clear_text
from talos_stack.checks.findings import blame, mapping, value
from talos_stack.checks.network_hazards import NETWORK_HAZARDS
from talos_stack.clients.talos import kinds
from talos_stack.common.documents import dig, is_on, mappings_in, texts_in
from talos_stack.render.merging import documents_of, kind_of, mappings_of
from talos_stack.render.newer_form import in_newer_form
from talos_stack.render.nodes import NodeRendering
from talos_stack.settings.addresses import API_PORT
from talos_stack.settings.capabilities import NEWEST_TALOS, Capabilities
from talos_stack.settings.firewall import port_range
from talos_stack.settings.forms.twins import TWINS
from talos_stack.settings.problems import Problem, nearest
from talos_stack.settings.rules.nodes import is_reserved_label
from talos_stack.settings.stack import StackSettings

# Talos sets these arguments itself, and does not start a program that has one in `extraArgs`.
_DENIED_ARGUMENTS = {
    "machine.kubelet": "bootstrap-kubeconfig cert-dir config container-runtime-endpoint kubeconfig",
    "cluster.apiServer": """
        authorization-config client-ca-file encryption-provider-config etcd-cafile etcd-certfile
        etcd-keyfile etcd-servers kubelet-client-certificate kubelet-client-key
        proxy-client-cert-file proxy-client-key-file requestheader-client-ca-file
        service-account-key-file service-account-signing-key-file tls-cert-file tls-private-key-file
    """,
    "cluster.controllerManager": """
        authentication-kubeconfig authorization-kubeconfig cluster-signing-cert-file
        cluster-signing-key-file kubeconfig root-ca-file service-account-private-key-file
    """,
    "cluster.scheduler": "authentication-kubeconfig authorization-kubeconfig config kubeconfig",
    "cluster.etcd": """
        auto-tls cert-file client-cert-auth data-dir key-file listen-client-urls listen-peer-urls
        name peer-auto-tls peer-cert-file peer-client-cert-auth peer-key-file peer-trusted-ca-file
        trusted-ca-file
    """,
}
_HOLDING_KEYS = {"KubeAPIServerCAConfig", "KubeAggregatorCAConfig", "KubeServiceAccountConfig"}
_CREATABLE = re.compile(
    r"/*var/.*|/etc/cri/conf\.d/20-customization\.part|/etc/kubernetes/manifests/[^/]+"
)


def hazards(rendered: NodeRendering) -> Iterator[Problem]:
    for find in (*_HAZARDS, *NETWORK_HAZARDS, secrets_in_clear_text):
        yield from find(rendered)


def _unusable_kinds(rendered: NodeRendering) -> Iterator[Problem]:
    talos = rendered.stack.talos_of(rendered.node)
    for patch in rendered.given:
        title, kind = patch.field(()), patch.kind or patch.document.get("kind")
        if not kind or patch.document.get("$patch") == "delete":
            continue
        first = kinds.FIRST_SERIES.get(kind)
        may_be_new = talos.series > NEWEST_TALOS
        if not (first or may_be_new) and (meant := nearest(kind, kinds.FIRST_SERIES, cutoff=0.85)):
            fix = f"did you mean `{meant}`?"
            yield Problem(patch.where(), title, "is not a kind of Talos's", fix)
        elif first and first > talos.series:
            what = f"is a document of Talos {first[0]}.{first[1]}, and the nodes run {talos}"
            yield Problem(patch.where(), title, what, "upgrade Talos first.")


def _mixed_forms(rendered: NodeRendering) -> Iterator[Problem]:
    """A field that only a 1.14 document has, beside one that only the older form has."""
    outline = rendered.fitting.outline
    documents = documents_of(outline, *TWINS.keys() - {"ResolverConfig"})
    if not documents:
        return
    # The generator's keys stand in the outline as placeholders, which no document could take.
    checked = {kind_of(title) for title in documents} - _HOLDING_KEYS
    obstacles = in_newer_form(outline, checked).obstacles
    for title in documents:
        if obstacle := obstacles.get(kind_of(title)):
            what = f"has a field that needs this document, which Talos refuses beside {obstacle}"
            yield from blame(rendered, (title,), what, "keep one of the two.")
    if rendered.stack.cni != "flannel" and "KubeFlannelCNIConfig" in outline:
        what = f"would install Flannel, and cluster.cni is {rendered.stack.cni}"
        yield from blame(rendered, "KubeFlannelCNIConfig", what, "remove it, or set cluster.cni.")


def _what_workers_may_not_set(rendered: NodeRendering) -> Iterator[Problem]:
    if rendered.node.is_control_plane:
        return
    talos = Capabilities(rendered.stack.talos_of(rendered.node).series)
    if value(rendered, "machine.nodeTaints") and not talos.registers_with_its_taints:
        what = "is refused by Kubernetes, which lets a worker set taints only as it registers"
        yield from blame(rendered, "machine.nodeTaints", what, "use the pool's `taints`.")
    for label in filter(is_reserved_label, mapping(rendered, "machine.nodeLabels")):
        what = "is a label that Kubernetes lets no worker give itself"
        fix = "use your own prefix, or one under node.kubernetes.io/."
        yield from blame(rendered, ("machine", "nodeLabels", label), what, fix)


def _scheduling(rendered: NodeRendering) -> Iterator[Problem]:
    stack, fix = rendered.stack, "set cluster.controlPlanesRunWorkloads instead."
    for field in ("cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters"):
        allowed = value(rendered, field)
        if allowed is None or is_on(allowed) == stack.control_planes_run_workloads:
            continue
        if len(stack.nodes) == len(stack.control_planes):
            yield from blame(rendered, field, "leaves no node to run pods", "remove it.")
        else:
            what = "differs from what the stack assumes when it places replicas and addresses"
            yield from blame(rendered, field, what, fix, warning=True)


def _discovery(rendered: NodeRendering) -> Iterator[Problem]:
    what = (
        "turns the discovery service off, by which KubePrism learns of the other control planes "
        "and nodes of each other. KubeSpan and `talosctl health` depend on it too"
    )
    fix = "remove it, or run your own and name it in cluster.discovery.registries.service.endpoint."
    if documents_of(rendered.fitting.outline, "DiscoveryServiceConfig"):
        return
    if is_fatal := _api_address_refuses_nodes(rendered.stack):
        what += ". They would be left with the API's public address, which admits only adminCidrs"
    if not is_on(value(rendered, "cluster.discovery.enabled")):
        yield from blame(rendered, "cluster.discovery.enabled", what, fix, warning=not is_fatal)
    elif is_on(value(rendered, field := "cluster.discovery.registries.service.disabled")):
        what += ", and Kubernetes 1.32 and newer refuse the other registry"
        yield from blame(rendered, field, what, fix, warning=not is_fatal)


def _api_address_refuses_nodes(stack: StackSettings) -> bool:
    """Whether the site's own firewall keeps a node from the API's address on another node."""
    cluster = stack.cluster
    is_open = any(
        network.prefixlen == 0 and network.version == 4 for network in cluster.admin_cidrs
    )
    is_allowed = any(
        rule.protocol == "tcp" and API_PORT in port_range(ports)
        for rule in cluster.firewall.allow
        for ports in rule.ports
        if {"anyone", "0.0.0.0/0"} & set(map(str, rule.sources))
    )
    return (
        stack.site.has_firewall and len(stack.nodes_and_pools) > 1 and not (is_open or is_allowed)
    )


def _serving_certificates(rendered: NodeRendering) -> Iterator[Problem]:
    stack = rendered.stack
    installed = [
        *(str(getattr(entry, "chart", "")) for entry in stack.releases.values()),
        *stack.manifests,
        *(patch for node in stack.control_planes[:1] for patch in stack.patches_of(node)),
    ]
    if any(re.search("approver|talos-cloud-controller", text) for text in texts_in(installed)):
        return
    what = "needs an approver of the kubelets' certificates, or `kubectl logs` and `exec` fail"
    fix = "add a release of kubelet-csr-approver, or remove it."
    for field in ("extraArgs.rotate-server-certificates", "extraConfig.serverTLSBootstrap"):
        if is_on(value(rendered, f"machine.kubelet.{field}")):
            yield from blame(rendered, f"machine.kubelet.{field}", what, fix, warning=True)


def _cloud_provider(rendered: NodeRendering) -> Iterator[Problem]:
    field = "cluster.externalCloudProvider.enabled"
    if is_on(value(rendered, field)) and not is_on(dig(rendered.fitting.ours, field)):
        what = "keeps pods off every node until a cloud controller runs"
        yield from blame(rendered, field, what, "see that one is installed first.", warning=True)


def _denied_arguments(rendered: NodeRendering) -> Iterator[Problem]:
    for program, denied in _DENIED_ARGUMENTS.items():
        for name in sorted(mapping(rendered, f"{program}.extraArgs").keys() & set(denied.split())):
            what = "is an argument that Talos sets itself, so it would not start the program"
            yield from blame(rendered, f"{program}.extraArgs.{name}", what, "remove it.")


def _conflicting_authentication(rendered: NodeRendering) -> Iterator[Problem]:
    arguments = mapping(rendered, field := "cluster.apiServer.extraArgs")
    if "authentication-config" in arguments and any(name[:5] == "oidc-" for name in arguments):
        what = "cannot stand beside the `oidc-` arguments, so the API server would not start"
        fix = "keep one of the two. addons.authentik.kubernetes sets those arguments too."
        yield from blame(rendered, f"{field}.authentication-config", what, fix)


def _files(rendered: NodeRendering) -> Iterator[Problem]:
    for file in mappings_of(value(rendered, "machine.files")):
        path = str(file.get("path"))
        if file.get("op") == "create" and not _CREATABLE.fullmatch(path):
            what = f"creates {path} outside /var, upon which Talos does not finish booting"
            fix = "put it under /var, or use `op: overwrite` for a file that Talos has."
            yield from blame(rendered, "machine.files", what, fix)
        elif file.get("op") not in ("create", "overwrite", "append"):
            what = f"has no valid `op` for {path}, upon which Talos does not finish booting"
            yield from blame(rendered, "machine.files", what, "use create, overwrite or append.")


def _install(rendered: NodeRendering) -> Iterator[Problem]:
    if value(rendered, "machine.install.extensions"):
        fix = "list them in `image.extensions` on the pool, or in cluster.extensions."
        yield from blame(rendered, "machine.install.extensions", "no longer has any effect", fix)
    is_in_image = is_on(value(rendered, "machine.install.grubUseUKICmdline"))
    if is_in_image and value(rendered, "machine.install.extraKernelArgs"):
        what = "is refused by Talos, which takes kernel arguments from the image"
        fix = "list them in `image.kernelArgs` on the pool, or in cluster.kernelArgs."
        yield from blame(rendered, "machine.install.extraKernelArgs", what, fix)


def _volumes(rendered: NodeRendering) -> Iterator[Problem]:
    outline, image = rendered.fitting.outline, rendered.stack.image_of(rendered.node)
    ephemeral = mapping(rendered, ("VolumeConfig/EPHEMERAL", "provisioning"))
    is_moved = dig(ephemeral, "diskSelector.match", "system_disk") != "system_disk"
    if not (ephemeral.get("maxSize") or is_moved or "grow" in ephemeral):
        for title, volume in documents_of(outline, "UserVolumeConfig", "RawVolumeConfig").items():
            if dig(volume, "provisioning.diskSelector.match") == "system_disk":
                what = "may find no room, since EPHEMERAL fills the system disk"
                fix = "give the VolumeConfig EPHEMERAL a maxSize before the node is installed."
                yield from blame(rendered, (title,), what, fix, warning=True)
    if image.secure_boot or image.own_installer:
        return
    volumes = documents_of(outline, "VolumeConfig", "UserVolumeConfig")
    for field in [
        ("machine", "systemDiskEncryption"),
        *((title, "encryption") for title in volumes),
    ]:
        if any("tpm" in key for key in mappings_in(value(rendered, field))):
            fix = "set `image: {secureBoot: true}` on the pool, or use a nodeID key."
            yield from blame(rendered, field, "has a TPM key, which needs Secure Boot", fix)


_HAZARDS = (
    _unusable_kinds,
    _mixed_forms,
    _what_workers_may_not_set,
    _scheduling,
    _discovery,
    _serving_certificates,
    _cloud_provider,
    _denied_arguments,
    _conflicting_authentication,
    _files,
    _install,
    _volumes,
)
