"""The shape of `talconfig.yaml`. What goes to Talos unchanged is left for Talos to judge."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from talos_stack.common.documents import Document
from talos_stack.settings.explain import dotted
from talos_stack.settings.problems import NO_VALUE, Problem, SettingsError

_EXPECTED = {
    "bool": "true or false",
    "dict": "a mapping",
    "int": "a whole number",
    "list": "a list",
    "model": "a mapping",
    "string": "text",
    "too": "a list with at least one item",
}


class Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value is not None}
            if isinstance(data, dict)
            else data
        )

    def unknown_keys(self, path: str = "") -> Iterator[str]:
        yield from (path + key for key in self.model_extra or ())
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if isinstance(value, Section):
                yield from value.unknown_keys(f"{path}{field.alias}.")
            for index, item in enumerate(value if isinstance(value, list) else ()):
                if isinstance(item, Section):
                    yield from item.unknown_keys(f"{path}{field.alias}[{index}].")


class Route(Section):
    network: str = ""
    gateway: str = ""
    source: str = ""
    metric: int = 0
    mtu: int = 0


class DhcpOptions(Section):
    route_metric: int = 0
    ipv4: bool = True
    ipv6: bool = False


class Vip(Section):
    ip: str = ""


class Link(Section):
    addresses: list[str] = []
    routes: list[Route] = []
    mtu: int = 0
    dhcp: bool = False
    dhcp_options: DhcpOptions = DhcpOptions()
    vip: Vip = Vip()


class Vlan(Link):
    vlan_id: int


class Bond(Section):
    """A bond. Its many options are kept as extra keys."""

    interfaces: list[str] = []
    device_selectors: list[dict[str, str]] = []

    def unknown_keys(self, path: str = "") -> Iterator[str]:
        return iter(())


class Bridge(Section):
    interfaces: list[str] = []
    stp: Document = {}
    vlan: Document = {}


class Wireguard(Section):
    private_key: str = ""
    listen_port: int = 0
    firewall_mark: int = 0
    peers: list[Document] = []


class Device(Link):
    interface: str = ""
    device_selector: dict[str, str] | None = None
    vlans: list[Vlan] = []
    bond: Bond | None = None
    bridge: Bridge | None = None
    wireguard: Wireguard | None = None


class MachineSpec(Section):
    mode: str = "metal"
    arch: str = ""
    secureboot: bool = False
    use_uki: bool = Field(default=False, alias="useUKI")
    boot_method: str = ""
    image_suffix: str = ""


class Firewall(Section):
    default_action: str = "accept"
    rules: list[Document] = []


class Group(Section):
    """The fields that `controlPlane`, `worker` and each node may set."""

    node_labels: dict[str, str | None] | None = None
    node_annotations: dict[str, str | None] = {}
    node_taints: dict[str, str] = {}
    machine_disks: list[Document] = []
    machine_files: list[Document] = []
    disable_search_domain: bool = False
    kernel_modules: list[Document] = []
    nameservers: list[str] = []
    network_interfaces: list[Device] = []
    extra_manifests: list[str] = []
    cert_sans: list[str] = Field(default=[], alias="certSANs")
    patches: list[str] = []
    talos_image_url: str = Field(default="", alias="talosImageURL")
    no_schematic_validate: bool = False
    schematic: Document = {}
    image_schematic: Document = {}
    machine_spec: MachineSpec = MachineSpec()
    ingress_firewall: Firewall | None = None
    extension_services: list[Document] = []
    volumes: list[Document] = []
    user_volumes: list[Document] = []
    filename_tmpl: str = ""


class TalconfigNode(Group):
    hostname: str
    ip_address: str
    control_plane: bool = False
    install_disk: str = ""
    install_disk_selector: dict[str, str] = {}
    ignore_hostname: bool = False
    override_patches: bool = False
    override_extra_manifests: bool = False
    override_machine_cert_sans: bool = Field(default=False, alias="overrideMachineCertSANs")

    def in_group(self, group: Group) -> Self:
        """A node's field replaces the group's as a whole, except for the lists that are joined."""
        own = {name for name in self.model_fields_set if getattr(self, name) not in ("", False)}
        if not self.machine_spec.model_dump(exclude_defaults=True):
            own.discard("machine_spec")
        update = {name: getattr(group, name) for name in Group.model_fields.keys() - own}
        if not self.override_patches:
            update["patches"] = group.patches + self.patches
        if not self.override_extra_manifests:
            update["extra_manifests"] = self.extra_manifests + group.extra_manifests
        if not self.override_machine_cert_sans:
            update["cert_sans"] = self.cert_sans + group.cert_sans
        return self.model_copy(update=update)


class ImageFactory(Section):
    registry_url: str = Field(default="", alias="registryURL")
    schematic_endpoint: str = ""
    protocol: str = ""
    installer_url_tmpl: str = Field(default="", alias="installerURLTmpl")
    iso_url_tmpl: str = Field(default="", alias="ISOURLTmpl")


class Talconfig(Section):
    cluster_name: str
    talos_version: str = ""
    kubernetes_version: str
    endpoint: str
    domain: str = ""
    allow_scheduling_on_masters: bool = False
    allow_scheduling_on_control_planes: bool = False
    additional_machine_cert_sans: list[str] = []
    additional_api_server_cert_sans: list[str] = []
    inline_manifests: list[Document] = []
    cluster_pod_nets: list[str] = []
    cluster_svc_nets: list[str] = []
    cni_config: Document = {}
    patches: list[str] = []
    nodes: list[TalconfigNode] = Field(min_length=1)
    image_factory: ImageFactory = ImageFactory()
    control_plane: Group = Group()
    worker: Group = Group()


def validated(document: Any, source: str) -> Talconfig:
    try:
        return Talconfig.model_validate(document)
    except ValidationError as error:
        problems = [
            _problem(dotted(detail["loc"]) or source, detail["type"], detail["input"])
            for detail in error.errors()
        ]
        raise SettingsError(source, problems) from None


def _problem(key: str, kind: str, value: object) -> Problem:
    if kind == "missing":
        return Problem(key, NO_VALUE, "is missing", "add it; talhelper needs it too.")
    expected = _EXPECTED.get(kind.partition("_")[0], "what talhelper takes here")
    if ".patches[" in f".{key}" and expected == "text":
        return Problem(key, value, "is not text", 'start it with `- |-`, or write "@file".')
    return Problem(key, value, f"is not {expected}", f"write {expected}.")
