"""How two whole configurations differ, and what it takes for each difference to have its effect.

A difference names its field and never its values, which may be secrets.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import yaml

from talos_stack.common.documents import Document, dig, load_all, take, talos_document
from talos_stack.common.yaml_parsing import compose_all
from talos_stack.references import MACHINE_ANNOTATION
from talos_stack.render.merging import Outline, outline_of_all
from talos_stack.settings.capabilities import Capabilities
from talos_stack.settings.forms.older import whole_in_older_form

_NETWORK = "machine.network"
_NETWORK_KINDS = re.compile(
    r"(Link|LinkAlias|DummyLink|Bond|Bridge|VLAN|VRF|Veth|Wireguard|DHCPv[46]|Ethernet|Resolver"
    r"|Layer2VIP|HCloudVIP|BlackholeRoute|RoutingRule|BGPInstance|KubeSpan|Hostname|StaticHost"
    r"|NetworkRule|NetworkDefaultAction)Config"
)
# Talos accepts these at once, and reads them only as it boots.
_READ_AT_BOOT = re.compile(
    r"cluster\.etcd\.(?!(advertised|listen)Subnets)|machine\.registries\.config\..*\.auth"
    r"|RegistryAuthConfig|EnvironmentConfig|SecurityProfileConfig"
    # The kernel takes this at once, but the kubelet counts huge pages only as it starts.
    r"|machine\.sysctls\.vm\.nr_hugepages"
)
_MODULES = re.compile(r"machine\.kernel|KernelModuleConfig")
_KUBERNETES_IMAGE = re.compile(
    r"(machine\.kubelet|cluster\.(apiServer|controllerManager|proxy|scheduler))\.image"
)
# These take effect later. A reboot either does not help or is not worth it.
_DELAYED = {
    r"cluster\.(inline|extra)Manifests|Kube(Inline|External)ManifestConfig": (
        "creates new objects now, and changes existing ones only at the next Kubernetes upgrade"
    ),
    r"cluster\.etcd\.(advertised|listen)Subnets": "takes effect at the node's next reboot",
    r"VolumeConfig/(STATE|EPHEMERAL)\.provisioning": "takes effect only once the node is wiped",
}
# A running cluster cannot change these fields. Each maps to the setting behind it.
_UNCHANGEABLE = {
    r"cluster\.clusterName": "cluster.name",
    r"cluster\.controlPlane\.endpoint": "the API's endpoint",
    r"cluster\.network\.podSubnets": "cluster.podCidr",
    r"cluster\.network\.serviceSubnets": "cluster.serviceCidr",
    r"cluster\.network\.dnsDomain": "cluster.dnsDomain",
    r"machine\.type": "the role",
    r"pod network": "cluster.cni",
    r"encryption of": "cluster.diskEncryption",
}


@dataclass(frozen=True, order=True)
class Difference:
    field: str
    verb: Literal["added", "extended", "changed", "removed"] = "changed"

    @property
    def is_network(self) -> bool:
        """Whether the change could cut the node off from the network."""
        return bool(self.field.startswith(_NETWORK) or _NETWORK_KINDS.match(self.field))

    @property
    def is_inert(self) -> bool:
        """Whether the change has no effect on a node that is already installed."""
        return self.field.startswith(("machine.install.", "UnattendedInstallConfig"))

    @property
    def is_kubernetes_image(self) -> bool:
        return bool(_KUBERNETES_IMAGE.fullmatch(self.field))

    @property
    def moves_the_api(self) -> bool:
        return self.field == "cluster.controlPlane.endpoint"

    @property
    def names_another_machine(self) -> bool:
        is_the_mark = self.field == f"machine.nodeAnnotations.{MACHINE_ANNOTATION}"
        return is_the_mark and self.verb == "changed"

    @property
    def closes_to_workloads(self) -> bool:
        return self.field == "cluster.allowSchedulingOnControlPlanes" and self.verb != "added"

    @property
    def delay(self) -> str | None:
        return next(
            (when for pattern, when in _DELAYED.items() if re.match(pattern, self.field)), None
        )

    @property
    def unchangeable_setting(self) -> str | None:
        return next(
            (key for pattern, key in _UNCHANGEABLE.items() if re.match(pattern, self.field)), None
        )

    def needs_reboot(self, talos: Capabilities) -> bool:
        if _MODULES.match(self.field):
            # Talos loads a new module, and never unloads one.
            return self.verb in ("changed", "removed")
        is_fixed = self.field.startswith("machine.") and not talos.applies_live(self.field)
        return is_fixed or bool(_READ_AT_BOOT.match(self.field))

    def __str__(self) -> str:
        return self.field if self.verb in ("changed", "extended") else f"{self.field} ({self.verb})"


def differences(live: str, wanted: str) -> tuple[Difference, ...]:
    """Each field has its name in the older form, whichever form the configurations have."""
    before, after = comparable(load_all(live), load_all(wanted))
    return tuple(sorted(_differences_between(_tree(before), _tree(after), "")))


def normalised(documents: list[Document]) -> Outline:
    """A whole configuration in the older form, with one spelling of the role and the host name."""
    outline = outline_of_all(whole_in_older_form(documents))
    if dig(outline, "machine.type") == "init":
        outline["machine"]["type"] = "controlplane"
    named = take(outline, f"{_NETWORK}.hostname") or dig(outline, "HostnameConfig.hostname")
    if named:
        outline["HostnameConfig"] = talos_document("HostnameConfig", auto="off", hostname=named)
    return outline


def comparable(first: list[Document], second: list[Document]) -> tuple[Outline, Outline]:
    """Two whole configurations in the older form, without what only one form can tell."""
    left, right = normalised(first), normalised(second)
    has_documents = any(each.get("kind") == "KubeNetworkConfig" for each in (*first, *second))
    for outline in (left, right):
        if has_documents and dig(outline, "machine.type") == "worker":
            # In the newer form, only control planes are told of the pod network.
            take(outline, "cluster.network.cni")
    return left, right


def _tree(tree: Outline) -> Outline:
    """The outline, plus keys for the pod network and encryption, which have several spellings."""
    for section, key in (("ResolverConfig.searchDomains", "domains"), (_NETWORK, "searchDomains")):
        if dig(tree, f"{section}.{key}") == []:
            # Unlike any other empty list, this one has a meaning.
            dig(tree, section)[key] = "none"
    if dig(tree, "machine.install.diskSelector"):
        take(tree, "machine.install.disk")
    tree["pod network"] = dig(tree, "cluster.network.cni.name", "flannel") == "flannel"
    for volume in ("STATE", "EPHEMERAL"):
        newer = dig(tree, (f"VolumeConfig/{volume}", "encryption"))
        older = dig(tree, f"machine.systemDiskEncryption.{volume.lower()}")
        tree[f"encryption of {volume}"] = bool(newer or older)
    return tree


def _differences_between(before: Any, after: Any, field: str) -> Iterator[Difference]:
    if before == after or (before in (None, [], {}) and after in (None, [], {})):
        return
    is_document = (
        isinstance(before or after, dict) and "." not in field and "kind" in (before or after)
    )
    is_whole = is_document and not (before and after) and not field.startswith("VolumeConfig")
    are_mappings = isinstance(before or {}, dict) and isinstance(after or {}, dict)
    if are_mappings and (before or after) and not is_whole:
        for key in {*(before or ()), *(after or ())}:
            inner = f"{field}.{key}" if field else key
            yield from _differences_between(dig(before, [key]), dig(after, [key]), inner)
    elif before in (None, [], {}) or after in (None, [], {}):
        yield Difference(field, "added" if before in (None, [], {}) else "removed")
    elif (
        isinstance(before, list)
        and isinstance(after, list)
        and all(item in after for item in before)
    ):
        yield Difference(field, "extended")
    else:
        yield Difference(field)


def with_network_of(live: str, wanted: str) -> str:
    """The live configuration with only its network changed, which Talos can try with no reboot."""

    def entry(node: yaml.Node, key: str) -> list[tuple[yaml.Node, yaml.Node]]:
        return [pair for pair in node.value if pair[0].value == key]

    def is_network(document: yaml.Node) -> bool:
        return any(_NETWORK_KINDS.fullmatch(kind.value) for _, kind in entry(document, "kind"))

    def mappings(text: str) -> list[yaml.MappingNode]:
        # YAML nodes keep every scalar as Talos wrote it.
        nodes = compose_all(text)
        return [node for node in nodes if isinstance(node, yaml.MappingNode)]

    def machine(documents: list[yaml.MappingNode]) -> yaml.Node:
        return next(section for document in documents for _, section in entry(document, "machine"))

    before, after = mappings(live), mappings(wanted)
    old, new = machine(before), machine(after)
    old.value = [pair for pair in old.value if pair[0].value != "network"] + entry(new, "network")
    # The host's resolver is set either here or in the ResolverConfig, which comes from `wanted`.
    if any(entry(document, "hostDNS") for document in (*before, *after)):
        moved = [pair for _, now in entry(new, "features") for pair in entry(now, "hostDNS")]
        for _, features in entry(old, "features"):
            features.value = [pair for pair in features.value if pair[0].value != "hostDNS"] + moved
    documents = [
        *(document for document in before if not is_network(document)),
        *filter(is_network, after),
    ]
    return str(yaml.serialize_all(documents, Dumper=yaml.CSafeDumper))
