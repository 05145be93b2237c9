"""What `talosctl get` shows of a machine, with the names and fields that Talos has."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from ipaddress import ip_address
from typing import Any

import yaml

from talos_stack.common.documents import Document, dig, dump, without_empty
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.devices import Drive
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.rehearsal.talos.messages import MESSAGES
from talos_stack.rehearsal.talos.volumes import PROMOTABLE

Specs = Iterator[tuple[str, Any]]
"""Each resource's ID and spec."""

_DEFINITIONS = "ResourceDefinitions.meta.cosi.dev"
_MACHINE_CONFIGS = "MachineConfigs.config.talos.dev"
# Every Talos has its own root file system on a loop device.
_ROOT = Drive("/dev/loop0", size=74 * 10**6, bus_path="/virtual", transport="", readonly=True)
_NO_MAC = "00:00:00:00:00:00"


@dataclass(frozen=True)
class _Definition:
    namespace: str
    aliases: str
    specs: Callable[[Machine], Specs]
    columns: Mapping[str, str] = field(default_factory=dict)


class Resources:
    def __init__(self, schematics: Mapping[str, Document]) -> None:
        self._schematics = schematics
        self._definitions = {
            "AddressStatuses.net.talos.dev": _Definition(
                "network",
                "addressstatus address addresses",
                _addresses,
                {"Address": "address", "Link": "linkName"},
            ),
            "DiscoveredVolumes.block.talos.dev": _Definition(
                "runtime", "discoveredvolume", _discovered, {"PartitionLabel": "partition_label"}
            ),
            "Disks.block.talos.dev": _Definition(
                "runtime",
                "disk",
                _disks,
                {"Size": "pretty_size", "Transport": "transport", "Model": "model"},
            ),
            "ExtensionStatuses.runtime.talos.dev": _Definition(
                "runtime",
                "extensionstatus extensions",
                self._extensions,
                {"Name": "metadata.name", "Version": "metadata.version"},
            ),
            "HostnameStatuses.net.talos.dev": _Definition(
                "network", "hostnamestatus hostname", _hostname, {"Hostname": "hostname"}
            ),
            "KernelCmdlines.runtime.talos.dev": _Definition("runtime", "cmdline", _command_line),
            "LinkStatuses.net.talos.dev": _Definition(
                "network",
                "linkstatus link links",
                _links,
                {"Alias": "alias", "Kind": "kind", "Hw Addr": "hardwareAddr"},
            ),
            _MACHINE_CONFIGS: _Definition("config", "machineconfig mc", _configurations),
            "MachineStatuses.runtime.talos.dev": _Definition("runtime", "machinestatus", _stage),
            "Processors.hardware.talos.dev": _Definition("hardware", "cpu cpus", _processors),
            "RouteStatuses.net.talos.dev": _Definition(
                "network",
                "routestatus route routes",
                _routes,
                {"Destination": "dst", "Gateway": "gateway", "Link": "outLinkName"},
            ),
            "SecurityStates.talos.dev": _Definition(
                "runtime", "securitystate", _security, {"SecureBoot": "secureBoot"}
            ),
            "StaticPods.kubernetes.talos.dev": _Definition("k8s", "staticpod sp", _static_pods),
            "SystemDisks.block.talos.dev": _Definition(
                "runtime", "systemdisk", _system_disk, {"Disk": "diskID"}
            ),
            "Versions.runtime.talos.dev": _Definition(
                "runtime", "version", _version, {"Version": "version"}
            ),
            "VolumeStatuses.block.talos.dev": _Definition(
                "runtime", "volumestatus", _volumes, {"Phase": "phase", "Location": "location"}
            ),
        }

    def every(self, machine: Machine, request: Any) -> list[Document]:
        if request.type == _DEFINITIONS:
            return [
                _resource(request, name.lower(), proto_spec=_encoded(name, definition))
                for name, definition in self._definitions.items()
            ]
        if (definition := self._definitions.get(request.type)) is None:
            raise Refusal(f'resource type "{request.type}" is not supported', "PERMISSION_DENIED")
        # In maintenance mode, every caller has only the reader role.
        if request.type == _MACHINE_CONFIGS and machine.configuration is None:
            raise Refusal("not authorized", "PERMISSION_DENIED")
        specs = dict(definition.specs(machine)) if request.namespace == definition.namespace else {}
        return [_resource(request, key, yaml_spec=_as_yaml(specs[key])) for key in sorted(specs)]

    def get(self, machine: Machine, request: Any) -> Document:
        for entry in self.every(machine, request):
            if entry["resource"]["metadata"]["id"] == request.id:
                return entry
        name = f"{request.type}({request.namespace}/{request.id}@undefined)"
        raise Refusal(f"resource {name} doesn't exist", "NOT_FOUND")

    def _extensions(self, machine: Machine) -> Specs:
        if not (identity := machine.image.schematic):
            return
        schematic = self._schematics.get(identity)
        names = dig(schematic, "customization.systemExtensions.officialExtensions", ())
        versions = {name.rpartition("/")[2]: machine.image.version for name in names}
        for number, (name, version) in enumerate((versions | {"schematic": identity}).items()):
            metadata = {"name": name, "version": version, "author": "the lab", "description": ""}
            yield str(number), {"image": f"{number}.sqsh", "metadata": metadata}


def _resource(request: Any, identity: str, **spec: str | bytes) -> Document:
    metadata: Document = {"namespace": request.namespace, "type": request.type, "id": identity}
    if request.type == _MACHINE_CONFIGS:
        metadata["annotations"] = [{"key": "talos.dev/yaml-spec", "value": "1"}]
    return {"resource": {"metadata": metadata | {"version": "1", "phase": "running"}, "spec": spec}}


def _as_yaml(spec: Document | str) -> str:
    return yaml.safe_dump(spec, default_style="|") if isinstance(spec, str) else dump(spec)


def _encoded(name: str, definition: _Definition) -> bytes:
    message = MESSAGES["Definition"](
        resource_type=name,
        display_type=name.partition(".")[0].replace("Statuses", "Status*").rstrip("s").rstrip("*"),
        default_namespace=definition.namespace,
        all_aliases=[name.partition(".")[0].lower(), *definition.aliases.split()],
        columns=[{"name": key, "path": f"{{.{path}}}"} for key, path in definition.columns.items()],
    )
    return bytes(message.SerializeToString())


def _links(machine: Machine) -> Specs:
    for index, link in enumerate(machine.network.links.values(), 1):
        card = link.card.status if link.card else {}
        mac = next((layer.card.mac for layer in link.stack() if layer.card), _NO_MAC)
        is_up = card.get("link_state", True)
        kind = "loopback" if link.name == "lo" else "nohdr" if link.kind == "wireguard" else "ether"
        spec = {
            "index": index,
            "type": kind,
            "hardwareAddr": mac,
            "permanentAddr": card.get("permanent_addr", ""),
            "mtu": card.get("mtu", 1500),
            "operationalState": "up" if is_up else "down",
            "kind": link.kind,
            "linkState": is_up,
        }
        optional = {"busPath": "bus_path", "pciID": "pciid", "driver": "driver"}
        spec |= without_empty(
            alias=link.alias or None, **{key: card.get(trait) for key, trait in optional.items()}
        )
        yield link.name, spec


def _addresses(machine: Machine) -> Specs:
    loopback = {"address": "127.0.0.1/8", "linkName": "lo", "family": "inet4", "scope": "host"}
    yield "lo/127.0.0.1/8", loopback
    for link in machine.network.links.values():
        for address in link.addresses:
            spec = {"address": str(address), "linkName": link.name}
            spec |= {"family": f"inet{address.version}", "scope": "global"}
            yield f"{link.name}/{address}", spec


def _routes(machine: Machine) -> Specs:
    for link in machine.network.links.values():
        for route in (
            *({"destination": str(address.network)} for address in link.addresses),
            *link.routes,
        ):
            gateway, destination = route.get("gateway") or "", route.get("destination") or ""
            family = (
                f"inet{ip_address((gateway or destination or '0.0.0.0').split('/')[0]).version}"
            )
            destination = "" if destination.endswith("/0") else destination
            priority = 1024 if gateway else 0
            spec = {"family": family, "dst": destination, "src": "", "gateway": gateway}
            more = {"outLinkName": link.name, "table": "main", "priority": priority}
            yield f"{family}/{gateway}/{destination}/{priority}", spec | more


def _disks(machine: Machine) -> Specs:
    for drive in (_ROOT, *machine.hardware.drives):
        spec = {"dev_path": drive.path, "pretty_size": f"{drive.size / 10**9:.0f} GB"}
        fields = asdict(drive) | {"symlinks": drive.symlinks}
        del fields["path"]
        kept = {
            key: value for key, value in fields.items() if value or key in ("readonly", "cdrom")
        }
        yield drive.path.rpartition("/")[2], spec | kept


def _discovered(machine: Machine) -> Specs:
    for drive in (_ROOT, *machine.hardware.drives):
        spec = {"dev_path": drive.path, "type": "disk", "offset": 0, "size": drive.size}
        yield drive.path.rpartition("/")[2], spec
    for partition in list(machine.provision().partitions.values()):
        spec = {
            "dev_path": partition.path,
            "type": "partition",
            "parent_dev_path": partition.drive.path,
        }
        spec |= {
            "offset": partition.offset,
            "size": partition.size,
            "partition_label": partition.label,
        }
        yield partition.path.rpartition("/")[2], spec


def _volumes(machine: Machine) -> Specs:
    volumes = machine.provision()
    promoted = {label: "" for label in PROMOTABLE if label in volumes.partitions}
    yield from ((label, {"phase": "ready"}) for label in PROMOTABLE if label not in promoted)
    for label, error in (volumes.errors | promoted).items():
        if partition := volumes.partitions.get(label) or volumes.vanished.get(label):
            yield (
                label,
                {
                    "phase": "ready",
                    "location": partition.path,
                    "parentLocation": partition.drive.path,
                },
            )
        else:
            yield label, {"phase": "failed", "errorMessage": error}


def _system_disk(machine: Machine) -> Specs:
    if machine.is_installed and (drive := machine.system_disk):
        yield "system-disk", {"diskID": drive.path.rpartition("/")[2], "devPath": drive.path}


def _security(machine: Machine) -> Specs:
    yield "securitystate", {"secureBoot": machine.image.secure_boot}


def _configurations(machine: Machine) -> Specs:
    yield "v1alpha1", machine.config.text
    if machine.persistent and machine.has_saved_since_boot:
        yield "persistent", machine.persistent.text


def _hostname(machine: Machine) -> Specs:
    hostname, _, domain = machine.full_name.partition(".")
    yield "hostname", {"hostname": hostname, "domainname": domain}


def _static_pods(machine: Machine) -> Specs:
    yield from ((name, pod.manifest) for name, pod in machine.rendered_pods.items())


def _stage(machine: Machine) -> Specs:
    """A node is booting until all of its services have started."""
    has_etcd = machine.etcd_id or not machine.is_control_plane
    stage = "running" if machine.runs_kubelet and has_etcd else "booting"
    yield "machine", {"stage": stage if machine.configuration else "maintenance"}


def _version(machine: Machine) -> Specs:
    yield "version", {"version": machine.image.version}


def _command_line(machine: Machine) -> Specs:
    serial = "console=ttyAMA0 " * (machine.hardware.arch == "arm64")
    yield "cmdline", {"cmdline": f"talos.platform=metal {serial}console=tty0"}


def _processors(machine: Machine) -> Specs:
    """Talos reads the processors from SMBIOS, which a single-board computer lacks."""
    if machine.hardware.arch == "amd64":
        yield "CPU0", {"socket": "CPU0", "manufacturer": "Intel(R) Corporation"}
