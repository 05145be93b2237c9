"""From the older form to Talos 1.14's documents. A test compares them with `talosctl` 1.14's.

The sections move in groups. A group that has a field which no document can hold stays in the older
form, which Talos 1.14 takes too.
"""

import copy
from collections.abc import Collection, Iterator
from typing import NamedTuple

from talos_stack.common.documents import (
    Document,
    dig,
    is_on,
    leaves,
    merge,
    nest,
    take,
    talos_document,
    texts_in,
    without_empty,
)
from talos_stack.render.merging import Outline, documents_of, merged, outline_of
from talos_stack.settings.forms import twins
from talos_stack.settings.forms.install_disk import as_expression
from talos_stack.settings.forms.twins import CONTROL_PLANE_ROLE, TWINS, in_pem

_API_SERVER = (
    *("KubeAdmissionControlConfig", "KubeAuditPolicyConfig", "KubeAuthenticationConfig"),
    *("KubeAuthorizerConfig", "KubeAPIServerConfig"),
)
_GROUPS = (
    ("KubeNodeConfig", "KubeletConfig", "KubeCredentialProviderConfig"),
    ("KubeNetworkConfig", "KubeFlannelCNIConfig"),
    _API_SERVER,
)
_OF_CONTROL_PLANES = (
    *_API_SERVER,
    *("KubeAggregatorCAConfig", "KubeEtcdEncryptionConfig", "KubeServiceAccountConfig"),
    *("KubeControllerManagerConfig", "KubeSchedulerConfig", "KubeProxyConfig"),
    *("KubeCoreDNSConfig", "KubeFlannelCNIConfig", "KubeTalosAPIAccessConfig"),
)
# Talos refuses these arguments beside KubeAPIServerConfig.
_OLDER_ARGUMENTS = ("anonymous-auth", "oidc-", "authentication-config", "authorization-")
_OLDER_RESOLVER = ("nameservers", "searchDomains", "disableSearchDomain")


class NewerForm(NamedTuple):
    outline: Outline
    obstacles: dict[str, str]
    """For each kind that the older form is kept for, a field that no document can hold."""


def in_newer_form(outline: Outline, kinds: Collection[str]) -> NewerForm:
    """Moves into documents what these kinds replace, and what has to move with it."""
    is_worker = dig(outline, "machine.type") == "worker"
    possible = [kind for kind in TWINS if not (is_worker and kind in _OF_CONTROL_PLANES)]
    groups = dict.fromkeys(
        tuple(member for member in _group_of(kind) if member in possible)
        for kind in possible
        if kind in kinds
    )
    obstacles: dict[str, str] = {}
    for group in groups:
        moved, obstacle = _moved(outline, group)
        if obstacle and group[0] == "KubeNodeConfig":
            # The node's document can do without the kubelet's, though not the other way round.
            outline, group = _moved(outline, group[:1])[0], group[1:]
        if obstacle:
            obstacles |= dict.fromkeys(group, obstacle)
        else:
            outline = moved
    return NewerForm(outline, obstacles)


def _group_of(kind: str) -> tuple[str, ...]:
    return next((group for group in _GROUPS if kind in group), (kind,))


def _moved(before: Outline, group: tuple[str, ...]) -> tuple[Outline, str | None]:
    """The outline with the group's fields in documents, and a field that is left behind."""
    outline = before | {key: merge(before.get(key, {})) for key in ("machine", "cluster")}
    for kind in group:
        if switch := twins.SWITCHES.get(kind):
            is_off = not is_on(take(outline, switch))
            if is_off and not documents_of(outline, kind):
                take(outline, twins.REPLACED[kind])
                continue
        fields = merge(*_twin_fields(outline, kind))
        for document in _documents(outline, kind, fields, before):
            ((title, ours),) = outline_of(document).items()
            # The stack's documents come first, since authorizers are asked in their order.
            given = documents_of(outline, kind)
            rest = {key: value for key, value in outline.items() if key not in given}
            earlier = {key: value for key, value in given.items() if key not in before}
            outline = rest | earlier | {title: {}} | given | {title: merged(ours, given.get(title))}
    sections = (twins.REPLACED[kind] for kind in group if kind in twins.REPLACED)
    left = (
        ".".join(map(str, (section, *path)))
        for section in sections
        for path, _ in leaves(dig(outline, section, {}))
    )
    obstacle = next(left, None) or _obstacle_in(before, group)
    for section in (twins.REPLACED[kind] for kind in group if kind in twins.REPLACED):
        take(outline, section)
    return outline, obstacle


def _twin_fields(outline: Outline, kind: str) -> Iterator[Document]:
    for field, twin in TWINS[kind].items():
        if (value := take(outline, twin.older)) not in (None, "", {}, []):
            yield nest(field.split("."), twin.to_newer(value))


def _obstacle_in(outline: Outline, group: tuple[str, ...]) -> str | None:
    if "KubeAPIServerConfig" in group:
        names = dig(outline, field := "cluster.apiServer.extraArgs", ())
        return next(
            (f"{field}.{name}" for name in names if name.startswith(_OLDER_ARGUMENTS)), None
        )
    if "KubeProxyConfig" in group and "KubeProxyConfig" not in outline:
        # With that document kube-proxy reads a file, and then ignores most of its arguments.
        return "cluster.proxy.extraArgs" if dig(outline, "cluster.proxy.extraArgs") else None
    if "ResolverConfig" in group:
        fields = (f"machine.network.{name}" for name in _OLDER_RESOLVER)
        return next((field for field in fields if dig(outline, field) is not None), None)
    return None


def _documents(outline: Outline, kind: str, fields: Document, before: Outline) -> list[Document]:
    """A kind's documents. It takes from the outline what has another shape in the older form."""
    is_control_plane = dig(outline, "machine.type") != "worker"
    match kind:
        case "DiscoveryServiceConfig":
            if is_on(dig(outline, field := "cluster.discovery.registries.kubernetes.disabled")):
                take(outline, field)
            is_on_before = is_on(dig(before, twins.SWITCHES[kind]))
            default = {"name": "default", "endpoint": twins.PUBLIC_DISCOVERY}
            fields = default | fields if is_on_before else {}
        case "UnattendedInstallConfig":
            _take_if_on(outline, "machine.install.grubUseUKICmdline")
            disk = {
                key: take(outline, f"machine.install.{key}") for key in ("disk", "diskSelector")
            }
            if any(disk.values()):
                selector = {"diskSelector": {"match": as_expression(disk)}}
                fields = merge(fields, {"provisioning": selector})
        case "KubeNodeConfig":
            switches = [f"cluster.allowSchedulingOn{role}" for role in ("ControlPlanes", "Masters")]
            runs_workloads = True in [is_on(take(outline, switch)) for switch in switches]
            role = {"labels": {CONTROL_PLANE_ROLE: ""}}
            role |= {} if runs_workloads else {"taints": {CONTROL_PLANE_ROLE: "NoSchedule"}}
            return [talos_document(kind, **merge(role if is_control_plane else {}, fields))]
        case "KubeletConfig":
            _take_if_on(outline, "machine.kubelet.disableManifestsDirectory")
        case "KubeNetworkConfig" if not is_control_plane:
            take(outline, "cluster.network.cni")
        case "KubeFlannelCNIConfig":
            if (name := dig(outline, "cluster.network.cni.name", "flannel")) != "custom":
                take(outline, "cluster.network.cni.name")
            options = take(outline, "cluster.network.cni.flannel") or {}
            fields = twins.FLANNEL_BACKEND | options if name == "flannel" else {}
        case "KubeAPIServerCAConfig":
            accepted = [in_pem(ca["crt"]) for ca in take(outline, "cluster.acceptedCAs") or ()]
            if "key" not in fields.get("issuingCA", {"key": ""}):
                accepted.insert(0, fields.pop("issuingCA")["cert"])
            fields |= without_empty(acceptedCAs=accepted)
        case "KubeAdmissionControlConfig":
            plugins = take(outline, "cluster.apiServer.admissionControl") or ()
            return [talos_document(kind, **plugin) for plugin in plugins]
        case "KubeAuthenticationConfig" if kind not in outline:
            fields = {"configuration": copy.deepcopy(twins.AUTHENTICATION)}
        case "KubeAuthorizerConfig":
            given = {document.get("type") for document in documents_of(outline, kind).values()}
            usual = twins.AUTHORIZERS.items()
            return [
                talos_document(kind, name=name, type=of) for name, of in usual if of not in given
            ]
        case "KubeAPIServerConfig":
            take(outline, "cluster.apiServer.disablePodSecurityPolicy")
        case "KubeEtcdEncryptionConfig":
            secret = take(outline, "cluster.secretboxEncryptionSecret")
            if secret and secret not in texts_in(outline.get(kind)):
                fields = {"config": twins.default_encryption(secret)}
        case "KubeServiceAccountConfig" if fields:
            endpoints = ("cluster.controlPlane.endpoint", "KubeClusterConfig.endpoint")
            issuer = next(filter(None, (dig(before, field) for field in endpoints)))
            fields = merge(fields, {"issuer": {"issuerURL": issuer}})
        case "KubeCoreDNSConfig":
            fields = {"enabled": True} | fields
    return [talos_document(kind, **fields)] if fields else []


def _take_if_on(outline: Outline, field: str) -> None:
    if is_on(dig(outline, field)):
        take(outline, field)
