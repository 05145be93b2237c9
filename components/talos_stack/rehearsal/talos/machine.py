"""One machine, and what it would know about itself."""

import re
from dataclasses import dataclass, field
from enum import Enum
from ipaddress import ip_address, ip_network
from threading import Timer
from typing import Any
from uuid import uuid4

from talos_stack.rehearsal.certificates import Trust
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Configuration, Image
from talos_stack.rehearsal.talos.devices import Drive
from talos_stack.rehearsal.talos.hardware import Hardware
from talos_stack.rehearsal.talos.links import Address, Interface, Network
from talos_stack.rehearsal.talos.pki import Pki
from talos_stack.rehearsal.talos.static_pods import API_SERVER, StaticPod
from talos_stack.rehearsal.talos.volumes import Volumes

# Talos accepts a change to these at any time from 1.14, and to etcd's on every version.
_READ_AT_BOOT = ("cluster.etcd", "machine.disks", "machine.env", "machine.files")


class Stage(Enum):
    OFF = "is switched off"
    BOOTING = "is booting"
    MAINTENANCE = "is in maintenance mode"
    RUNNING = "is running"


@dataclass(eq=False)
class Machine:
    label: str
    """The owner's name for the machine. The host name comes from the configuration."""
    boot_address: str
    hardware: Hardware
    image: Image
    stage: Stage = Stage.MAINTENANCE
    configuration: Configuration | None = None
    """The active configuration."""
    persistent: Configuration | None = None
    """The configuration that the machine would boot with."""
    booted_with: Configuration | None = None
    has_saved_since_boot: bool = False
    """Talos shows the persistent configuration only if one was saved since the boot."""
    rollback: Timer | None = None
    """The timer that runs while a configuration is being tried."""
    is_installed: bool = False
    """Talos installs nothing over a system that is on the disk."""
    next_image: Image | None = None
    boot_id: str = field(default_factory=lambda: str(uuid4()))
    kubelet_restarts: int = 0
    defects: list[str] = field(default_factory=list)
    """Why its configuration keeps it from working."""
    cut_off: bool = False
    """Whether those defects also keep its Talos API from answering."""
    etcd_id: int | None = None
    """The etcd member whose data it holds."""
    may_join_etcd: bool = True
    reconfigured_at: float = 0
    system_disk: Drive | None = None
    volumes: Volumes = field(default_factory=Volumes)
    rendered_pods: dict[str, StaticPod] = field(default_factory=dict)
    running_pods: dict[str, StaticPod] = field(default_factory=dict)
    """The pods that the kubelet runs. They follow `rendered_pods` after a short delay."""
    crashes: dict[str, str] = field(default_factory=dict)
    """Why some of those pods do not start."""
    unfit_versions: set[str] = field(default_factory=set)
    """The versions of Talos under which its kubelet does not start."""
    annotates_schematic: bool = True
    pki: Pki = field(default_factory=Pki)
    _network: tuple[object, Network] | None = None

    @property
    def config(self) -> Configuration:
        assert self.configuration, f"{self.label} has no configuration"
        return self.configuration

    @property
    def hostname(self) -> str:
        """The first label of the host name, which is the machine's name in etcd."""
        return self.full_name.partition(".")[0]

    @property
    def name(self) -> str:
        """The machine's name in Kubernetes."""
        in_full = self.configuration and self.config.get("machine.kubelet.registerWithFQDN")
        name = (self.full_name if in_full else self.hostname).lower().replace("_", "-")
        return re.sub(r"[^a-z0-9.-]", "", name).strip("-.")

    @property
    def full_name(self) -> str:
        return (self.configuration and self.configuration.hostname) or self.label

    @property
    def is_control_plane(self) -> bool:
        return bool(self.configuration and self.configuration.is_control_plane)

    @property
    def works(self) -> bool:
        return self.stage is Stage.RUNNING and not self.defects

    @property
    def runs_kubelet(self) -> bool:
        return self.works and self.image.version not in self.unfit_versions

    @property
    def kubelet_run(self) -> tuple[str, int]:
        """A value that changes each time the kubelet starts."""
        return self.boot_id, self.kubelet_restarts

    @property
    def apid_trust(self) -> Trust:
        if self.pki.apid is None:
            raise Refusal(f"{self.label} has no certificate from trustd yet")
        return self.pki.apid

    @property
    def reports(self) -> bool:
        """Whether the API hears from its kubelet."""
        return self.runs_kubelet and not self.pki.is_kubelet_shut_out

    @property
    def serves_kubernetes(self) -> bool:
        has_started = API_SERVER in self.running_pods and API_SERVER not in self.crashes
        return self.runs_kubelet and has_started

    def in_effect(self, setting: str) -> Any:
        """The value of a setting that is in effect, even if a newer one has been accepted."""
        at_boot = any(f"{setting}.".startswith(f"{section}.") for section in _READ_AT_BOOT)
        return ((at_boot and self.booted_with) or self.config).get(setting)

    def provision(self) -> Volumes:
        """Provisions the volumes, as Talos does whenever the configuration or disks change."""
        if (configuration := self.configuration) and (system := self.system_disk):
            self.volumes.provision(configuration, self.hardware.drives, system, self.boot_id)
        return self.volumes

    def cancel_rollback(self) -> None:
        if timer := self.rollback:
            timer.cancel()
        self.rollback = None

    @property
    def network(self) -> Network:
        """The network is cached, since every connection looks up its machine by address."""
        hardware, configuration, image = causes = self.hardware, self.configuration, self.image
        if (cached := self._network) is None or cached[0] != causes:
            cached = self._network = causes, hardware.network(configuration, image.series)
        return cached[1]

    @property
    def interfaces(self) -> list[Interface]:
        return self.network.addresses

    @property
    def addresses(self) -> list[str]:
        return self.network.address_texts or [self.boot_address]

    def addresses_within(self, setting: str) -> list[Address]:
        """The addresses that a list of subnets in its configuration picks, the lowest first."""
        subnets = self.config.get(setting, [])
        if all(subnet.startswith("!") for subnet in subnets):
            subnets = ["0.0.0.0/0", "::/0", *subnets]
        own = sorted(
            map(ip_address, self.addresses), key=lambda address: (address.version, address)
        )
        picked: list[Address] = []
        for subnet in subnets:
            inside = [
                address
                for address in own
                if address in ip_network(subnet.lstrip("!"), strict=False)
            ]
            if subnet.startswith("!"):
                picked = [address for address in picked if address not in inside]
            else:
                picked += inside
        return picked

    @property
    def node_addresses(self) -> list[Address]:
        """The kubelet's addresses: at most one of each family."""
        picked = self.addresses_within("machine.kubelet.nodeIP.validSubnets")
        families = dict.fromkeys(address.version for address in picked)
        return [
            next(address for address in picked if address.version == family) for family in families
        ]
