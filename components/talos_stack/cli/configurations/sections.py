"""The whole stack for a list of nodes: their settings, and patches for all the rest."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from talos_stack.cli.configurations import lifting, remainder
from talos_stack.cli.configurations.hiding import Hidden
from talos_stack.cli.configurations.links import LINK_KINDS, Attachment, attachment_of
from talos_stack.cli.configurations.original import Original, version_in
from talos_stack.cli.stack_writing import pools
from talos_stack.cli.stack_writing.pools import ImportedNode
from talos_stack.cli.stack_writing.reading import refusal
from talos_stack.clients.talos.secrets_file import FIELDS_OF_KEYS
from talos_stack.common.documents import Document, dig, is_on, merge, take, without_empty
from talos_stack.render.derived import IMAGES
from talos_stack.render.merging import FieldPath, documents_of
from talos_stack.render.nodes import NodeRendering, Rendering
from talos_stack.settings.base import if_valid
from talos_stack.settings.capabilities import Capabilities
from talos_stack.settings.problems import SettingsError
from talos_stack.settings.reading import Reading, StackConfig, read
from talos_stack.settings.rules.nodes import is_reserved_label
from talos_stack.settings.stack import full_key

# Only settings and the cluster's keys decide these.
_FIXED = (
    *FIELDS_OF_KEYS,
    *("version", "debug", "persist", "HostnameConfig", "UnattendedInstallConfig.provisioning"),
    *("machine.type", "machine.kubelet.skipNodeRegistration"),
    *("machine.install.disk", "machine.install.diskSelector", "machine.install.image"),
    *("cluster.clusterName", "cluster.controlPlane"),
    *("cluster.network.podSubnets", "cluster.network.serviceSubnets", "cluster.network.cni.name"),
)
_DOMAINS = "ResolverConfig.searchDomains.domains"
_NO_DEFAULT_DOMAIN = "ResolverConfig.searchDomains.disableDefault"


@dataclass
class Import:
    nodes: Sequence[Original]
    talos: str | None = None
    """The user's word for the Talos version, where the configurations may not tell it."""
    install_disks: Mapping[str, str] = field(default_factory=dict)
    import_secrets: str | None = None
    hidden: Hidden = field(default_factory=Hidden)

    def sections(self) -> dict[str, Document]:
        self._check_is_one_cluster()
        attachments = [attachment_of(node.outline, node.address) for node in self.nodes]
        # A node keeps its links as a patch if the settings would give them other names.
        renamed = list(map(_renames_links, self.nodes, self._rendered(attachments)))
        attachments = [
            Attachment([node.address]) if is_renamed else attachment
            for node, attachment, is_renamed in zip(self.nodes, attachments, renamed, strict=True)
        ]
        rendered = self._rendered(attachments)
        edits = {
            node.name: self._edits(node, each)
            for node, each in zip(self.nodes, rendered, strict=True)
        }
        imported = self._imported(attachments)
        for node, patches in zip(imported, remainder.patches(edits).values(), strict=True):
            node.patches = patches
        return self._grouped(imported)

    def _check_is_one_cluster(self) -> None:
        owners: dict[str, Original] = {}
        for node in self.nodes:
            if (other := owners.setdefault(node.name.lower(), node)) is not node:
                what = f"is the name of the node in {other.source} too"
                raise refusal(node.source, node.name, what, "keep one file for each node.")
            first, endpoint = self.nodes[0], "cluster.controlPlane.endpoint"
            if node.get("machine.ca.crt") != first.get("machine.ca.crt"):
                what = f"belongs to another cluster than {first.source}, with another CA"
                raise refusal(node.source, node.get(endpoint), what, "import each by itself.")

    def _imported(self, attachments: Sequence[Attachment]) -> list[ImportedNode]:
        talos = None if self.talos else lifting.cluster_of(self.nodes, None)["talosVersion"]
        return [
            lifting.node_of(node, copy.deepcopy(attachment), talos, self.install_disks)
            for node, attachment in zip(self.nodes, attachments, strict=True)
        ]

    def _grouped(self, nodes: Sequence[ImportedNode]) -> dict[str, Document]:
        cluster = lifting.cluster_of(self.nodes, self.talos) | without_empty(
            importSecrets=self.import_secrets, patches=pools.shared_patches(nodes)
        )
        site = {"provider": "own-machines", **pools.shared_network(nodes)}
        site |= lifting.site_of(self.nodes)
        return {"cluster": cluster, "site": site, "pools": pools.pools(nodes)}

    def _rendered(self, attachments: Sequence[Attachment]) -> list[NodeRendering]:
        """What the settings alone make of each node."""
        reading = reading_of(self._grouped(self._imported(attachments)))
        stack = reading.partial
        problems = if_valid(lambda: [*stack.cluster.problems()] if stack else [])
        rendering = stack and if_valid(lambda: Rendering(stack))
        if not rendering or any(not problem.warning for problem in problems or ()):
            errors = [problem for problem in reading.problems if not problem.warning]
            raise SettingsError("The stack that these nodes would make", errors)
        by_hostname = {rendered.node.hostname: rendered for rendered in rendering.nodes.values()}
        if len(by_hostname) < len(self.nodes):
            raise SettingsError("The stack that these nodes would make", reading.problems)
        return [by_hostname[node.name.lower().removesuffix(".")] for node in self.nodes]

    def _edits(self, node: Original, rendered: NodeRendering) -> list[remainder.Edit]:
        theirs, ours = merge(node.outline), merge(rendered.fitting.ours)
        fixed: set[FieldPath] = {tuple(path.split(".")) for path in _FIXED}
        kubernetes = str(rendered.stack.cluster.kubernetes_version)
        fixed |= {
            tuple(path.split(".")) for path in IMAGES if version_in(node.get(path)) != kubernetes
        }
        if not node.is_control_plane:
            labels = filter(is_reserved_label, node.get("machine.nodeLabels", ()))
            fixed |= {("machine", "nodeLabels", label) for label in labels}
        if lifting.has_refused_taints(node) and node.get("machine.nodeTaints"):
            fixed |= {
                ("machine", "nodeTaints"),
                ("machine", "kubelet", "extraConfig", "registerWithTaints"),
            }
        talos = Capabilities(rendered.stack.talos_of(rendered.node).series)
        if talos.applies_dhcp_search_domains and is_on(dig(theirs, _NO_DEFAULT_DOMAIN)):
            # The stack adds an empty list of domains, unless a patch speaks of the search path.
            if dig(theirs, _DOMAINS) == []:
                take(theirs, _DOMAINS)
            else:
                take(ours, _NO_DEFAULT_DOMAIN)
        for path in fixed:
            take(theirs, path)
        return list(remainder.edits(self.hidden.hide(theirs), ours, fixed))


def reading_of(sections: Mapping[str, Document]) -> Reading:
    return read(StackConfig("imported", {full_key(name): part for name, part in sections.items()}))


def _renames_links(node: Original, rendered: NodeRendering) -> bool:
    return not documents_of(rendered.fitting.ours, *LINK_KINDS).keys() <= node.outline.keys()
