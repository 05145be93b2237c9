"""A whole stack file, and what follows from it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, get_args

from pydantic import Field

from talos_stack.documents import Document, dig, is_on
from talos_stack.settings.addons import Addons
from talos_stack.settings.addons.base import Addon, Endpoint, Needs, PodSecurity
from talos_stack.settings.addons.network import Cilium, Gateway, MetadataShield
from talos_stack.settings.addons.runtimes import Gvisor
from talos_stack.settings.addons.storage import LONGHORN_EXTENSIONS, holders
from talos_stack.settings.addresses import API, INGRESS, AddressPlan
from talos_stack.settings.base import Secret, Settings, Unreadable
from talos_stack.settings.cluster import ClusterSettings
from talos_stack.settings.disks import Disk
from talos_stack.settings.dns import API_HOST, DnsSettings
from talos_stack.settings.images import Image, ImageSettings, schematic_in
from talos_stack.settings.networks import DualStack, NetworkPair
from talos_stack.settings.patch_secrets import secrets_in
from talos_stack.settings.pools import Node, Pool
from talos_stack.settings.problems import Problem
from talos_stack.settings.releases import PREFIX, Release, ReleaseEntry
from talos_stack.settings.schematics import schematic, schematic_id
from talos_stack.settings.sites.base import SiteSettings
from talos_stack.settings.values import Name

NAMESPACE = "talos-stack"


class StackSettings(Settings):
    cluster: ClusterSettings
    """What every node has in common."""
    site: SiteSettings
    """Where the machines come from."""
    pools: dict[Name, Pool]
    """The nodes, in named groups."""
    dns: DnsSettings | None = None
    """The cluster's domain, and who serves it. Host names and certificates need it."""
    addons: Addons = Field(default_factory=Addons)
    """The platform."""
    releases: dict[Name, ReleaseEntry] = Field(default_factory=dict)
    """Any other Helm chart, by the release's name."""

    @property
    def name(self) -> str:
        assert self.cluster.name, "reading a stack fills in its name"
        return self.cluster.name

    @cached_property
    def nodes(self) -> list[Node]:
        return [
            replace(node, registers_with_fqdn=True) if self._uses_fqdn(node) else node
            for name, pool in self.pools.items()
            for node in pool.nodes_of(name)
        ]

    @property
    def members(self) -> list[Node]:
        """The name that `nodes` had in release 0.1.0."""
        return self.nodes

    def _uses_fqdn(self, node: Node) -> bool:
        with suppress(Unreadable):
            path = "machine.kubelet.registerWithFQDN"
            return "." in node.hostname and is_on(self.patched_value(node, path))
        return False

    @cached_property
    def nodes_and_pools(self) -> list[Node]:
        """Every node, and one that stands for each pool whose nodes something else makes."""
        nameless = self.site.nameless_pools(self)
        return [*self.nodes, *(self.pools[name].anyone(name) for name in nameless)]

    def patches_of(self, node: Node) -> list[Document]:
        """The user's patches for a node, in the order in which they are applied."""
        every = (*self.cluster.patches, *node.pool.patches, *node.entry.patches)
        return [patch.document for patch in every]

    def patched_value(self, node: Node, path: str) -> Any:
        """What the last of the user's patches that has this field sets it to."""
        values = (dig(patch, path) for patch in reversed(self.patches_of(node)))
        return next((value for value in values if value is not None), None)

    def image_of(self, node: Node) -> Image:
        own, arch = node.entry.image.model_fields_set, self.site.architecture(node)
        owner = node.key if own else node.pool_name
        if owner not in self._images:
            self._images[owner] = self._image(node.image, arch)
        return self._images[owner]

    @cached_property
    def _images(self) -> dict[str, Image]:
        return {}

    def _image(self, wanted: ImageSettings, arch: str | None) -> Image:
        arguments = (*self.site.kernel_args(self), *self.cluster.kernel_args, *wanted.kernel_args)
        overlay = wanted.overlay.in_schematic if wanted.overlay else None
        given = wanted.schematic or schematic_in(wanted.installer or "")
        given = given or schematic((*self.extensions, *wanted.extensions), arguments, overlay)
        platform = self.site.platform or wanted.platform
        return Image(
            self.cluster.talos_version,
            given if isinstance(given, str) else schematic_id(given),
            None if isinstance(given, str) else given,
            arch or wanted.arch or ("arm64" if overlay or dig(given, "overlay") else "amd64"),
            None if platform == "metal" else platform,
            wanted.secure_boot,
            wanted.installer,
        )

    @property
    def domain(self) -> str:
        assert self.dns, "the checks refuse whatever needs a domain where there is none"
        return self.dns.domain

    @property
    def own_dns_domain(self) -> str | None:
        """The cluster's domain, where it is not the one that charts assume."""
        return None if self.cluster.dns_domain == "cluster.local" else self.cluster.dns_domain

    @property
    def issues_wildcards(self) -> bool:
        return bool(self.dns and self.dns.issues_wildcards)

    @property
    def cni(self) -> str:
        return self.cluster.cni or ("flannel" if self.addons.flannel else "cilium")

    @property
    def has_gateway(self) -> bool:
        has_proxy = self.cni == "cilium" or self.addons.istio or self.addons.flannel
        return bool(has_proxy and self.site.has_service_addresses)

    @cached_property
    def control_planes(self) -> list[Node]:
        return [node for node in self.nodes if node.is_control_plane]

    @cached_property
    def control_planes_run_workloads(self) -> bool:
        chosen = self.cluster.control_planes_run_workloads
        workers = (node for node in self.nodes if not node.is_control_plane)
        return all(one.pool.repels_pods for one in workers) if chosen is None else chosen

    @cached_property
    def workload_nodes(self) -> list[Node]:
        everywhere = self.control_planes_run_workloads
        return [node for node in self.nodes if everywhere or not node.is_control_plane]

    def install_disk(self, node: Node) -> Disk | None:
        return node.disks.install or self.site.default_install_disk

    @property
    def pod_cidr(self) -> NetworkPair:
        return self.cluster.pod_cidr or DualStack(self.site.default_pod_cidr)

    @property
    def service_cidr(self) -> NetworkPair:
        return self.cluster.service_cidr or DualStack(self.site.default_service_cidr)

    @property
    def cluster_ranges(self) -> dict[str, NetworkPair]:
        ranges = {}
        with suppress(Unreadable):
            ranges["cluster.podCidr"] = self.pod_cidr
        with suppress(Unreadable):
            ranges["cluster.serviceCidr"] = self.service_cidr
        return ranges

    @cached_property
    def platform(self) -> dict[str, Addon]:
        """Every add-on and release that is installed, by its key."""
        named = {key: getattr(self.addons, name) for key, name in Addons.fields_by_key().items()}
        if self.cni == "cilium":
            named["cilium"] = self.addons.cilium or Cilium()
        elif not self.has_gateway and "gateway_api" not in self.addons.model_fields_set:
            # Whoever installs the network may bring CRDs of their own.
            named["gatewayApi"] = self.addons.gateway_api if self.addons.istio else None
        named["gateway"] = Gateway() if self.has_gateway else None
        platform = {key: addon for key, addon in named.items() if addon}
        for addon in list(platform.values()):
            platform |= {key: one for key, one in addon.brings(self).items() if key not in platform}
        own = (name for node in self.nodes for name in node.image.extensions)
        if "gvisor" in self.cluster.extensions or "gvisor" in own:
            platform["gvisor"] = Gvisor()
        if self.site.metadata_addresses:
            platform["metadataShield"] = MetadataShield()
        releases = {
            PREFIX + name: Release.model_construct(name=name, entry=entry)
            for name, entry in self.releases.items()
        }
        return platform | self.site.addons(self) | releases

    @cached_property
    def needs(self) -> dict[str, Needs]:
        return {key: addon.needs(self) for key, addon in self.platform.items()}

    @cached_property
    def install_order(self) -> dict[str, list[str]]:
        """Each add-on with those that come before it."""
        foundation = [key for key, need in self.needs.items() if need.foundation]
        storage = self.storage_classes.get(self.default_storage_class or "")
        before = {}
        for key, need in self.needs.items():
            wanted = [
                *(() if need.foundation else foundation),
                *need.after,
                *self.platform[key].brings(self),
                storage if need.volumes else None,
            ]
            before[key] = [one for one in dict.fromkeys(wanted) if one and one in self.needs]
        return {key: before[key] for key in TopologicalSorter(before).static_order()}

    @cached_property
    def namespaces(self) -> dict[str, PodSecurity]:
        """Each with the strictest level that admits everything in it."""
        asked: dict[str, list[PodSecurity]] = {}
        for need in self.needs.values():
            for name, level in need.namespaces.items():
                asked.setdefault(name, []).extend([level] if level else [])
        return {
            name: max(levels or ["baseline"], key=get_args(PodSecurity).index)
            for name, levels in asked.items()
        }

    @cached_property
    def storage_classes(self) -> dict[str, str]:
        """Each with the add-on that makes it."""
        return {name: key for key, one in self.platform.items() for name in one.storage_classes}

    @property
    def default_storage_class(self) -> str | None:
        return self.cluster.default_storage_class or next(iter(self.storage_classes), None)

    @cached_property
    def extensions(self) -> list[str]:
        needed = (name for need in self.needs.values() for name in need.extensions)
        # Nodes change before a chart goes, and Longhorn cannot uninstall itself without these.
        kept = LONGHORN_EXTENSIONS if holders(self, "longhorn") else ()
        return sorted({*self.cluster.extensions, *needed, *kept})

    @cached_property
    def endpoints(self) -> dict[str, Endpoint]:
        """What the Gateway serves, by name."""
        if not (self.dns and self.has_gateway):
            return {}
        protect = self.addons.authentik.protect if self.addons.authentik else ()
        return {
            one.name: replace(one, protected=one.protected or one.name in protect)
            for need in self.needs.values()
            for one in need.endpoints
            if one.login != "none" or one.name in protect
        }

    @cached_property
    def records(self) -> dict[str, str]:
        """Each host that is not a node, with the purpose of its address."""
        own = {host: use for need in self.needs.values() for host, use in need.records.items()}
        hosts = {API_HOST: API, "*": INGRESS, **own}
        return {host: use for host, use in hosts.items() if use in self.address_plan.purposes}

    def host_of(self, node: Node) -> str:
        """The node's name in the stack's domain."""
        inside = node.hostname.removesuffix(f".{self.domain}")
        return node.short_name if inside == node.hostname else inside

    def url_of(self, endpoint: Endpoint) -> str:
        scheme = "https" if self.addons.cert_manager else "http"
        return f"{scheme}://{endpoint.host}.{self.domain}"

    @cached_property
    def address_plan(self) -> AddressPlan:
        wanted = [need.addresses for need in self.needs.values()]
        services = {key: ref for each in wanted for key, ref in each.items()}
        return self.site.address_plan(self, services)

    def secrets(self) -> dict[str, Secret]:
        """The secrets that the stack reads, by their full configuration keys."""
        found: list[Secret] = []
        with suppress(Unreadable):
            found += secrets_in([patch.document for patch in self.cluster.patches])
        with suppress(Unreadable):
            for pool in self.pools.values():
                patches = (*pool.patches, *(one for entry in pool.nodes for one in entry.patches))
                found += secrets_in([patch.document for patch in patches])
        with suppress(Unreadable):
            found += self.site.secrets()
        with suppress(Unreadable):
            found += self.dns.secrets() if self.dns else ()
        with suppress(Unreadable):
            for addon in self.platform.values():
                with suppress(Unreadable):
                    found += addon.needs(self).secrets
        required = {secret.key for secret in found if secret.required}
        return {full_key(one.key): replace(one, required=one.key in required) for one in found}


Check = Callable[[StackSettings], Iterable[Problem]]


def full_key(key: str) -> str:
    return key if ":" in key else f"{NAMESPACE}:{key}"


def short_key(key: str) -> str:
    return key.removeprefix(f"{NAMESPACE}:")
