"""What the nodes' configurations have that a setting can say."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from pydantic import TypeAdapter, ValidationError

from talos_stack.cli.configurations.links import Attachment, virtual_addresses
from talos_stack.cli.configurations.original import Original, version_in
from talos_stack.cli.stack_writing.installers import image_setting
from talos_stack.cli.stack_writing.pools import ImportedNode, one_or_many
from talos_stack.cli.stack_writing.reading import refusal
from talos_stack.common.documents import Document, dig, is_on, without_empty
from talos_stack.render.merging import documents_of, mappings_of
from talos_stack.settings.addresses import API_PORT, NO_LOAD_BALANCERS
from talos_stack.settings.capabilities import NEWEST_KUBERNETES, NEWEST_TALOS, Capabilities
from talos_stack.settings.cluster_settings import ClusterSettings
from talos_stack.settings.pools import LabelKey, LabelValue
from talos_stack.settings.problems import NO_VALUE
from talos_stack.settings.rules.nodes import is_reserved_label
from talos_stack.settings.schematics import schematic_id

_LABEL = TypeAdapter(tuple[LabelKey, LabelValue])
_KEYS = {"nodeID": "nodeId", "tpm": "tpm"}


def cluster_of(nodes: Sequence[Original], talos: str | None) -> Document:
    first = _control_planes(nodes)[0]
    talos = talos or _most_common(node.talos for node in _control_planes(nodes))
    if not talos:
        what, fix = "has no Talos version in its tag", "add `--talos-version vX.Y.Z`."
        raise refusal(f"{first.source}: machine.install.image", NO_VALUE, what, fix)
    kubernetes = _most_common(version_in(node.get("machine.kubelet.image")) for node in nodes)
    domain = first.get("cluster.network.dnsDomain")
    switches = (f"cluster.allowSchedulingOn{role}" for role in ("ControlPlanes", "Masters"))
    return without_empty(
        name=str(first.get("cluster.clusterName")),
        talosVersion=talos,
        kubernetesVersion=kubernetes,
        talosContract="v1.14" if first.has_kind("KubeClusterConfig") else None,
        allowUntested=_series(talos) > NEWEST_TALOS
        or _series(kubernetes) > NEWEST_KUBERNETES
        or None,
        podCidr=one_or_many(first.get("cluster.network.podSubnets", ["10.244.0.0/16"])),
        serviceCidr=one_or_many(first.get("cluster.network.serviceSubnets", ["10.96.0.0/12"])),
        dnsDomain=None if domain == "cluster.local" else domain,
        cni=str(first.get("cluster.network.cni.name", "flannel")),
        certSans=_shared_names(nodes),
        diskEncryption=_if_shared(nodes, _encryption),
        registryMirrors=_if_shared(nodes, _mirrors),
        controlPlanesRunWorkloads=any(is_on(first.get(switch)) for switch in switches),
        firewall=False,
    )


def site_of(nodes: Sequence[Original]) -> Document:
    control_planes = _control_planes(nodes)
    endpoint = str(control_planes[0].get("cluster.controlPlane.endpoint"))
    vips = set.intersection(*(virtual_addresses(node.outline) for node in control_planes))
    vip = next((vip for vip in vips if f"//{vip}:" in endpoint or len(vips) == 1), None)
    return without_empty(
        nameservers=_if_shared(nodes, _resolvers),
        timeServers=_if_shared(nodes, lambda node: node.get("TimeSyncConfig.ntp.servers")),
        apiAddress=vip,
        endpoint=None if endpoint == f"https://{vip}:{API_PORT}" else endpoint,
    )


def node_of(
    node: Original, attachment: Attachment, talos: str | None, disks: Mapping[str, str]
) -> ImportedNode:
    """`talos` is the cluster's version, or None if that is to hold for every node."""
    size = node.outline.get("VolumeConfig/EPHEMERAL", {}).get("provisioning", {}).get("maxSize")
    is_plain_size = re.fullmatch(r"[1-9]\d+[GT]i?B", str(size))
    settings = without_empty(
        name=node.name.lower(),
        address=one_or_many(attachment.addresses),
        image=_image(node),
        interface=attachment.interface,
        disks=without_empty(
            install=disks.get(node.name) or _install_disk(node),
            ephemeralSize=size if is_plain_size else None,
        ),
        labels=_labels(node),
    )
    has_own_talos = talos and not node.is_control_plane and node.talos != talos
    return ImportedNode(
        "controlplane" if node.is_control_plane else "worker",
        _taints(node),
        list(attachment.subnets),
        list(attachment.gateways),
        settings,
        [],
        node.talos if has_own_talos else None,
    )


def _control_planes(nodes: Sequence[Original]) -> list[Original]:
    if control_planes := [node for node in nodes if node.is_control_plane]:
        return control_planes
    names = [node.name for node in nodes]
    raise refusal("nodes", names, "has no control plane", "add a control plane's configuration.")


def _most_common(values: Iterable[str | None]) -> str | None:
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)


def _series(version: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version or "")[:2]))


def _if_shared(nodes: Sequence[Original], read: Callable[[Original], Any]) -> Any:
    first, *others = map(read, nodes)
    return first if all(other == first for other in others) else None


def _shared_names(nodes: Sequence[Original]) -> list[str]:
    """The names with which every certificate's list starts."""
    lists = [node.get("machine.certSANs", ()) for node in nodes]
    lists += [node.get("cluster.apiServer.certSANs", ()) for node in _control_planes(nodes)]
    alike = takewhile(lambda names: len(set(names)) == 1, zip(*lists, strict=False))
    names = [str(same[0]) for same in alike]
    return names if len(set(names)) == len(names) and _is_valid(certSans=names) else []


def _resolvers(node: Original) -> list[str] | None:
    servers = mappings_of(node.get("ResolverConfig.nameservers"))
    addresses = [str(server.get("address")) for server in servers]
    are_plain = all(server.keys() == {"address"} for server in servers)
    return addresses if are_plain and not any(at.startswith("127.") for at in addresses) else None


def _encryption(node: Original) -> str | None:
    volumes = (f"VolumeConfig/{name}" for name in ("STATE", "EPHEMERAL"))
    state, ephemeral = (dig(node.outline, (title, "encryption")) for title in volumes)
    for key, setting in _KEYS.items():
        if state == ephemeral == {"provider": "luks2", "keys": [{"slot": "0", key: {}}]}:
            return setting
    return None


def _mirrors(node: Original) -> Document | None:
    mirrors = {
        str(mirror["name"]): [str(endpoint.get("url")) for endpoint in mirror["endpoints"]]
        for mirror in documents_of(node.outline, "RegistryMirrorConfig").values()
        if mirror.get("endpoints")
    }
    return mirrors if _is_valid(registryMirrors=mirrors) else None


def _is_valid(**settings: object) -> bool:
    """Whether the cluster's settings take these values. Any other stays a patch."""
    versions = {"talosVersion": "v1.0.0", "kubernetesVersion": "v1.0.0"}
    try:
        ClusterSettings.model_validate(versions | settings)
    except ValidationError:
        return False
    return True


def _image(node: Original) -> Document:
    untagged = re.sub(r":[^/]*$", "", str(node.get("machine.install.image", "")).partition("@")[0])
    image = image_setting(untagged) if untagged else {}
    # An upgrade changes what runs, and leaves the configuration's image as it was.
    running = node.facts.get("schematic")
    if running and running not in untagged:
        image = {**image, "schematic": running}
        image.pop("installer", None)
    elif running == "" and "installer" not in image:
        image = {"installer": "ghcr.io/siderolabs/installer"}
    if image.get("schematic") == schematic_id({}):
        del image["schematic"]
    return image


def _install_disk(node: Original) -> Any:
    if selector := node.get("machine.install.diskSelector"):
        if "name" not in selector:
            return {key: str(value) for key, value in selector.items()}
    elif not node.get("UnattendedInstallConfig.provisioning") and node.get("machine.install.disk"):
        return str(node.get("machine.install.disk"))
    if path := node.facts.get("systemDisk"):
        return path
    fix = f"add `--install-disk {node.name}=/dev/DISK`, with the disk that Talos is installed on."
    raise refusal(node.source, NO_VALUE, "names no install disk that a setting can name", fix)


def _labels(node: Original) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, value in node.get("machine.nodeLabels", {}).items():
        # In a stack file, Pulumi would take `{secure: ...}` for an encrypted value.
        is_special = key in (NO_LOAD_BALANCERS, "secure")
        if not is_special and (node.is_control_plane or not is_reserved_label(key)):
            try:
                labels |= dict([_LABEL.validate_python((key, str(value or "")))])
            except ValidationError:
                continue
    return labels


def _taints(node: Original) -> list[str]:
    taints = mappings_of(node.get("machine.kubelet.extraConfig.registerWithTaints"))
    if taints and all(taint.keys() == {"key", "value", "effect"} for taint in taints):
        return ["{key}={value}:{effect}".format(**taint).replace("=:", ":") for taint in taints]
    if not has_refused_taints(node):
        return []
    # Kubernetes refuses these. A pool's taints are set as a node registers.
    later = {key: str(rest).lstrip(":") for key, rest in node.get("machine.nodeTaints", {}).items()}
    return [f"{key}{'=' if ':' in rest else ':'}{rest}" for key, rest in later.items()]


def has_refused_taints(node: Original) -> bool:
    major, minor = _series(node.talos) or NEWEST_TALOS
    return not (node.is_control_plane or Capabilities((major, minor)).registers_with_its_taints)
