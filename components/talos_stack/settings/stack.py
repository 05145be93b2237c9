"""A whole stack file, and what follows from it."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from graphlib import TopologicalSorter
from typing import Any, ClassVar, Literal, TypeVar, cast, get_args

from pydantic import Field
from pydantic.alias_generators import to_snake

from talos_stack.common.documents import Document, dig
from talos_stack.references import Computed
from talos_stack.settings.addresses import API, INGRESS, PRIVATE_INGRESS, AddressPlan
from talos_stack.settings.base import Secret, Settings, if_valid, while_valid
from talos_stack.settings.cluster_settings import DEFAULT_CNI
from talos_stack.settings.disks import Disk
from talos_stack.settings.dns import API_HOST, DnsSettings
from talos_stack.settings.images import TalosImage, schematic_in
from talos_stack.settings.layout import Layout
from talos_stack.settings.named_secrets import secrets_in
from talos_stack.settings.needs import Endpoint, Needs, PodSecurity
from talos_stack.settings.networks import DualStack, NetworkPair
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import Problem
from talos_stack.settings.registry import ADDONS, ENTRIES
from talos_stack.settings.schematics import schematic, schematic_id
from talos_stack.settings.site import SiteSettings
from talos_stack.settings.values import Name
from talos_stack.settings.versions import WorksWith

NAMESPACE = "talos-stack"
Service = Literal["podNetwork", "gatewayProxy", "certificates", "storage"]
Kind = TypeVar("Kind", bound="AddonSettings")


class AddonSettings(Settings):
    """What the rest of a stack must know of an add-on. `talos_stack.Addon` adds `install`."""

    provides: ClassVar[tuple[Service, ...]] = ()
    has_settings: ClassVar[bool] = True
    """If False, the add-on has no key under `addons`, and only `is_implied` turns it on."""
    works_with: ClassVar[tuple[WorksWith, ...]] = ()
    """The versions of Kubernetes, Talos and other add-ons that it needs."""

    @classmethod
    def is_implied(cls, stack: "StackSettings") -> bool:
        """Whether the stack gets it even if the user does not name it."""
        return False

    @classmethod
    def lasting_extensions(cls, stack: "StackSettings") -> tuple[str, ...]:
        """System extensions that the nodes must keep after the add-on has left the stack file."""
        return ()

    @classmethod
    def stack_problems(cls, stack: "StackSettings") -> Iterator[Problem]:
        """Rules that hold in every stack, whether it has this add-on or not."""
        yield from ()

    @property
    def installed_version(self) -> str | None:
        return None

    @property
    def storage_classes(self) -> tuple[str, ...]:
        """The StorageClasses that the add-on offers as the default."""
        return ()

    @property
    def kept_data(self) -> str | None:
        """The data that removing the add-on would lose, unless the user has accepted the loss."""
        return None

    @property
    def keeps_single_copies(self) -> bool:
        """Whether a node's disk may hold the only copy of data that the user has not given up."""
        return False

    def node_entries(self, stack: "StackSettings") -> Mapping[str, Mapping[str, Any]]:
        """Each node's entry in a storage add-on's own list of nodes and their disks."""
        return {}

    def brings(self, stack: "StackSettings") -> tuple[str, ...]:
        """Add-ons that are installed before this one, whether the user names them or not."""
        return ()

    def needs(self, stack: "StackSettings") -> Needs:
        return Needs()

    def problems(self, stack: "StackSettings") -> Iterator[Problem]:
        yield from ()


class Entry(Settings):
    """Something of the user's own to install, under a name of their choice."""

    @abstractmethod
    def as_addon(self, name: str) -> AddonSettings: ...


class Addons(Settings):
    """An add-on is on when it is named, even with no value, and off with `false`."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            key: {} if value is None or value is True or value == "" else value
            for key, value in data.items()
            if not (value is False and key in cls.fields_by_key())
        }

    def named(self, key: str) -> AddonSettings | None:
        return cast(AddonSettings | None, getattr(self, to_snake(key), None))

    def __contains__(self, key: str) -> bool:
        return self.named(key) is not None


class StackSettings(Layout):
    site: SiteSettings
    """Where the machines come from."""
    dns: DnsSettings | None = None
    """The cluster's domain, and who serves it. Host names and certificates need it."""
    addons: Addons = Field(default_factory=Addons)
    """The platform."""
    releases: dict[Name, Entry] = Field(default_factory=dict)
    """Any other Helm chart, by the release's name."""
    manifests: dict[Name, Entry] = Field(default_factory=dict)
    """Files of Kubernetes objects, under a name of your choice."""

    def image_of(self, node: Node) -> TalosImage:
        own, arch = node.entry.image.model_fields_set, self.site.architecture(node)
        owner = node.key if own else node.pool_name
        if owner not in self._images:
            self._images[owner] = self._image(node, arch)
        return self._images[owner]

    @cached_property
    def _images(self) -> dict[str, TalosImage]:
        return {}

    def _image(self, node: Node, arch: str | None) -> TalosImage:
        wanted = node.image
        arguments = (*self.site.kernel_args(self), *self.cluster.kernel_args, *wanted.kernel_args)
        overlay = wanted.overlay.in_schematic if wanted.overlay else None
        given = wanted.schematic or schematic_in(wanted.installer or "")
        given = given or schematic((*self.extensions, *wanted.extensions), arguments, overlay)
        platform = self.site.platform or wanted.platform
        return TalosImage(
            self.talos_of(node),
            given if isinstance(given, str) else schematic_id(given),
            None if isinstance(given, str) else given,
            arch or wanted.arch or ("arm64" if overlay or dig(given, "overlay") else "amd64"),
            None if platform == "metal" else platform,
            wanted.secure_boot,
            wanted.installer,
        )

    @property
    def domain(self) -> str:
        assert self.dns, "the rules refuse whatever needs a domain where there is none"
        return self.dns.domain

    @property
    def own_dns_domain(self) -> str | None:
        """The cluster's domain, where it is not the one that charts assume."""
        return None if self.cluster.dns_domain == "cluster.local" else self.cluster.dns_domain

    @property
    def issues_wildcards(self) -> bool:
        return bool(self.dns and self.dns.issues_wildcards)

    @cached_property
    def cni(self) -> str:
        named = [key for key in providers_of("podNetwork") if key in self.addons]
        return self.cluster.cni or [DEFAULT_CNI, *named][-1]

    def has(self, service: Service) -> bool:
        keys = providers_of(service)
        return any(key in self.addons or ADDONS[key].is_implied(self) for key in keys)

    @cached_property
    def has_gateway(self) -> bool:
        return self.has("gatewayProxy") and self.site.has_service_addresses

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
        ranges = {
            "cluster.podCidr": if_valid(lambda: self.pod_cidr),
            "cluster.serviceCidr": if_valid(lambda: self.service_cidr),
        }
        return {key: network for key, network in ranges.items() if network}

    @cached_property
    def platform(self) -> dict[str, AddonSettings]:
        """Every add-on, release and manifest that is installed, by its key."""
        wanted = {
            key: kind for key, kind in ADDONS.items() if key in self.addons or kind.is_implied(self)
        }
        platform = {
            key: self.addons.named(key) or kind()
            for key, kind in wanted.items()
            if kind.has_settings
        }
        brought = [key for addon in platform.values() for key in addon.brings(self)]
        unnamed = (*(["gateway"] if self.has_gateway else ()), *brought, *wanted)
        platform |= {key: ADDONS[key]() for key in unnamed if key not in platform}
        entries = {
            f"{section}.{name}": entry.as_addon(name)
            for section in ENTRIES
            for name, entry in getattr(self, section).items()
        }
        return platform | dict(cast(Mapping[str, AddonSettings], self.site.addons(self))) | entries

    def setting_of(self, key: str) -> str:
        """The stack file's key for a part of the platform, including the site's own add-ons."""
        return setting_of(key) if key in ADDONS or "." in key else f"site.{key}"

    @cached_property
    def given_values(self) -> dict[str, dict[str, Document]]:
        """The user's Helm values for each add-on and release, by the setting that holds them."""
        named = {key: addon for key in ADDONS if (addon := self.addons.named(key))}
        releases = {f"releases.{name}": entry for name, entry in self.releases.items()}
        return {
            key: {
                f"{self.setting_of(key)}.{setting}": values
                for setting, field in owner.fields_by_key().items()
                if field.endswith("values") and field != "secret_values"
                if isinstance(values := vars(owner).get(field), dict) and values
            }
            for key, owner in {**named, **self.site.addons(self), **releases}.items()
        }

    def addon(self, kind: type[Kind]) -> Kind | None:
        """The settings of an add-on, where the stack has it."""
        return next((addon for addon in self.platform.values() if isinstance(addon, kind)), None)

    @cached_property
    def needs(self) -> dict[str, Needs]:
        return {key: addon.needs(self) for key, addon in self.platform.items()}

    @cached_property
    def install_order(self) -> dict[str, list[str]]:
        """Each add-on with the add-ons that are installed before it."""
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
            before[key] = [dep for dep in dict.fromkeys(wanted) if dep and dep in self.needs]
        return {key: before[key] for key in TopologicalSorter(before).static_order()}

    @cached_property
    def handed_over(self) -> set[str]:
        return {key for need in self.needs.values() for key in need.takes_over}

    @cached_property
    def namespaces(self) -> dict[str, PodSecurity]:
        """Each namespace with the strictest Pod Security level that admits everything in it."""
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
        """Each StorageClass with the add-on that makes it."""
        return {name: key for key, addon in self.platform.items() for name in addon.storage_classes}

    @property
    def default_storage_class(self) -> str | None:
        return self.cluster.default_storage_class or next(iter(self.storage_classes), None)

    @cached_property
    def extensions(self) -> list[str]:
        needed = (name for need in self.needs.values() for name in need.extensions)
        lasting = (name for kind in ADDONS.values() for name in kind.lasting_extensions(self))
        return sorted({*self.cluster.extensions, *needed, *lasting})

    @cached_property
    def endpoints(self) -> dict[str, Endpoint]:
        """What the Gateway serves, by name."""
        if not (self.dns and self.has_gateway):
            return {}
        protect = {name for need in self.needs.values() for name in need.protects}
        has_private = PRIVATE_INGRESS in self.address_plan.services
        return {
            endpoint.name: replace(
                endpoint,
                protected=endpoint.protected or not protect.isdisjoint(endpoint.names),
                private=has_private and (endpoint.private or endpoint.login == "none"),
            )
            for need in self.needs.values()
            for endpoint in need.endpoints
            if endpoint.login != "none" or not protect.isdisjoint(endpoint.names)
        }

    @cached_property
    def records(self) -> dict[str, str]:
        """Each host that is not a node, with the purpose of its address."""
        own = {host: use for need in self.needs.values() for host, use in need.records.items()}
        hosts = {API_HOST: API, "*": INGRESS, **own}
        served = {endpoint.host: endpoint.purpose for endpoint in self.endpoints.values()}
        hosts |= {host: use for host, use in served.items() if use != INGRESS or host[-1] == "."}
        # A wildcard does not answer for a name that has records below it.
        names = [self.name_of(host) for host in hosts] if served else []
        for host, use in served.items():
            if any(name.endswith(f".{self.name_of(host)}") for name in names):
                hosts.setdefault(host, use)
        return {host: use for host, use in hosts.items() if use in self.address_plan.purposes}

    @cached_property
    def aliases(self) -> dict[str, Computed]:
        """Purposes whose records point at a name and not at their address."""
        return {use: name for need in self.needs.values() for use, name in need.aliases.items()}

    def name_of(self, host: str) -> str:
        """The host's whole name, with no final dot."""
        assert self.dns, "the rules refuse whatever needs a domain where there is none"
        return self.dns.name_of(host)

    def host_of(self, node: Node) -> str:
        """The node's name in the stack's domain."""
        inside = node.hostname.removesuffix(f".{self.domain}")
        return node.short_name if inside == node.hostname else inside

    def url_of(self, endpoint: Endpoint) -> str:
        scheme = "https" if self.has("certificates") else "http"
        return f"{scheme}://{self.name_of(endpoint.host)}"

    @cached_property
    def address_plan(self) -> AddressPlan:
        wanted = [need.addresses for need in self.needs.values()]
        services = {key: ref for addresses in wanted for key, ref in addresses.items()}
        return self.site.address_plan(self, services)

    def secrets(self) -> dict[str, Secret]:
        """The secrets that the stack reads, by their full configuration keys."""
        sources: list[Callable[[], Iterable[Secret]]] = [
            lambda: secrets_in([patch.document for patch in self.cluster.patches]),
            self._secrets_of_pools,
            lambda: self.site.secrets(),
            lambda: self.dns.secrets() if self.dns else (),
            *(partial(self._secrets_of, key) for key in while_valid(lambda: self.platform)),
        ]
        used = [secret for source in sources for secret in while_valid(source)]
        required = {secret.key for secret in used if secret.required}
        return {
            full_key(secret.key): replace(secret, required=secret.key in required)
            for secret in used
        }

    def _secrets_of_pools(self) -> Iterator[Secret]:
        for pool in self.pools.values():
            patches = (*pool.patches, *(patch for entry in pool.nodes for patch in entry.patches))
            yield from secrets_in([patch.document for patch in patches])

    def _secrets_of(self, key: str) -> Iterable[Secret]:
        addon = self.platform[key]
        return *secrets_in(vars(addon), setting_of(key)), *addon.needs(self).secrets


def providers_of(service: Service) -> list[str]:
    return [key for key, kind in ADDONS.items() if service in kind.provides]


def setting_of(key: str) -> str:
    """The stack file's key for a part of the platform."""
    return key if "." in key else f"addons.{key}"


def full_key(key: str) -> str:
    return key if ":" in key else f"{NAMESPACE}:{key}"


def short_key(key: str) -> str:
    return key.removeprefix(f"{NAMESPACE}:")
