"""The lab's machines, and what the calls of the Talos API do to them."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address
from uuid import uuid4

from talos_stack.documents import Document
from talos_stack.rehearsal.steps import Refusal, Steps
from talos_stack.rehearsal.talos import flows
from talos_stack.rehearsal.talos.configuration import Configuration, Image
from talos_stack.rehearsal.talos.kinds import refuse_newer
from talos_stack.rehearsal.talos.machine import Machine, Stage
from talos_stack.rehearsal.talos.membership import Membership
from talos_stack.settings.cluster import KUBERNETES_SUPPORT
from talos_stack.settings.values import Version

# Long enough for a caller that does not wait to run into a node that is down.
_SHORTEST_BOOT = 0.3


class Fleet:
    def __init__(self, steps: Steps, admin_address: IPv4Address) -> None:
        self.steps = steps
        self.admin_address = admin_address
        self.machines: list[Machine] = []
        self.etcd = Membership()
        self.schematics: dict[str, Document] = {}
        """What the Image Factory has been sent, by ID."""
        self.site_defects: Callable[[Machine], Iterable[str]] = lambda _: ()
        self.far_peers: Callable[[Machine], Iterable[flows.Peer]] = lambda _: ()
        """Nodes in other subnets than the machine's own."""
        self.pod_network: Callable[[], str] = lambda: "none"
        """The one that the stack installs, where Talos is told to install none."""
        self.look_around: Callable[[], None] = lambda: None
        self.on_change: Callable[[], None] = lambda: None
        self.on_bootstrap: Callable[[Machine, bytes | None], None] = lambda *_: None
        self._lock = threading.RLock()
        self._last_count = ""

    def at(self, address: str) -> Machine | None:
        return next((one for one in list(self.machines) if address in one.addresses), None)

    def labelled(self, label: str) -> Machine:
        for machine in self.machines:
            if machine.label == label:
                return machine
        raise Refusal(f"the lab has no machine {label}", "NOT_FOUND")

    def answering_at(self, address: str) -> Machine:
        self.look_around()
        machine = self.at(address)
        if machine is None:
            raise Refusal(f"no machine answers at {address}", "UNAVAILABLE")
        if machine.stage in (Stage.OFF, Stage.BOOTING):
            raise Refusal(f"{machine.label} {machine.stage.value}", "UNAVAILABLE")
        if machine.cut_off:
            raise Refusal(f"{machine.label} is cut off: {machine.defects[0]}", "UNAVAILABLE")
        return machine

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Makes a change, lets etcd react, and records how many of its members are up."""
        with self._lock:
            yield
            self.etcd.admit(self.machines)
            count = f"{len(self.etcd.up)}/{len(self.etcd.members)}"
            if self.etcd.members and count != self._last_count:
                self._last_count = count
                self.steps.record("etcd", ", ".join(one.name for one in self.etcd.up), count)
        self.on_change()

    def add(self, machine: Machine) -> None:
        with self.changing():
            self.machines.append(machine)

    def discard(self, machine: Machine) -> None:
        with self.changing():
            machine.stage = Stage.OFF
            self.machines.remove(machine)

    def configure(self, machine: Machine, configuration: Configuration, mode: str = "auto") -> None:
        refuse_newer(configuration.documents, machine.image.series)
        first = machine.configuration is None
        reboots = not first and configuration.needs_reboot_from(machine.config)
        if reboots and mode == "no_reboot":
            raise Refusal(
                "this config change can't be applied in immediate mode", "INVALID_ARGUMENT"
            )
        if mode == "staged" and first:
            raise Refusal("a node in maintenance mode cannot stage", "INVALID_ARGUMENT")
        if not first and configuration.kubernetes_version != machine.config.kubernetes_version:
            self.steps.record("unsafe", machine.label, "a configuration changed its Kubernetes")
        step = self.steps.run("configure", machine.label, "first" if first else mode)
        with step, self.changing():
            if mode == "staged":
                machine.staged = configuration
                return
            self._take(machine, configuration)
            machine.reconfigured_at = 0 if first else self.steps.now()
            if first:
                self._install(machine)
            elif reboots or mode == "reboot":
                self._boot(machine, "reboot")

    def bootstrap(self, machine: Machine, snapshot: bytes | None = None) -> None:
        if not machine.is_control_plane:
            raise Refusal("bootstrap is only available on control plane nodes", "UNIMPLEMENTED")
        if not machine.works:
            raise Refusal("bootstrap is not available yet", "FAILED_PRECONDITION")
        if machine.etcd_id:
            raise Refusal("etcd data directory is not empty", "ALREADY_EXISTS")
        detail = "from a snapshot" if snapshot else ""
        with self.steps.run("bootstrap", machine.label, detail), self.changing():
            if any(other.etcd_id for other in self.machines):
                self.steps.record("defect", machine.label, "it started a second etcd cluster")
            self.etcd.found(machine)
            self.on_bootstrap(machine, snapshot)

    def pull(self, machine: Machine, installer: str) -> Image:
        image = Image.of_installer(installer, machine.image.version)
        if image.schematic and not image.repository and image.schematic not in self.schematics:
            raise Refusal(f'error validating installer image "{installer}": not found')
        return image

    def install_for_next_boot(self, machine: Machine, installer: str) -> None:
        """The upgrade of Talos 1.13, which leaves the reboot to the client and checks no etcd."""
        image = self.pull(machine, installer)
        with self.steps.run("upgrade", machine.label, image.version):
            machine.next_image = image

    def upgrade(self, machine: Machine, installer: str, check_etcd: bool) -> None:
        image = self.pull(machine, installer)
        if check_etcd and machine.is_control_plane:
            if len(self.etcd.members) == 2:
                raise Refusal("etcd member count(2) is insufficient to maintain quorum")
            if len(self.etcd.up) < len(self.etcd.members):
                raise Refusal("all members must be healthy to perform an upgrade")
        with self.steps.run("upgrade", machine.label, image.version), self.changing():
            self._boot(machine, "reboot", image)

    def upgrade_kubernetes(self, target: str) -> None:
        nodes, wanted = [one for one in self.machines if one.configuration], Version.parse(target)
        lowest = min(Version.parse(one.config.kubernetes_version) for one in nodes)
        if wanted.minor - lowest.minor not in (0, 1):
            raise Refusal(f"unsupported upgrade path {lowest} to {wanted}")
        for machine in nodes:
            oldest, newest = KUBERNETES_SUPPORT[Version.parse(machine.image.version).series]
            if not machine.works or not oldest <= wanted.series <= newest:
                raise Refusal(f"{machine.label} cannot run Kubernetes {wanted}")
        for machine in sorted(nodes, key=lambda one: not one.is_control_plane):
            with self.steps.run("upgrade-k8s", machine.label, str(wanted)), self.changing():
                text = re.sub(r"(/kube[\w-]+):v[\d.]+", rf"\1:{wanted}", machine.config.text)
                machine.configuration = Configuration(text)

    def rebuild(self, machine: Machine) -> None:
        with self.changing():
            self.wipe(machine, ["STATE", "EPHEMERAL"])
            machine.is_installed = False
            self._boot(machine, "reboot")

    def reboot(self, machine: Machine) -> None:
        with self.changing():
            self._boot(machine, "reboot")

    def switch_off(self, machine: Machine) -> None:
        with self.changing():
            machine.stage = Stage.OFF

    def leave_etcd(self, machine: Machine) -> None:
        member = self.etcd.member_on(machine)
        with self.steps.run("leave-etcd", machine.label), self.changing():
            self.etcd.remove(member.id)
            machine.etcd_id, machine.may_join_etcd = None, False

    def remove_member(self, member_id: int) -> None:
        name = getattr(self.etcd.members.get(member_id), "name", "")
        with self.steps.run("leave-etcd", name, "removed by another member"), self.changing():
            self.etcd.remove(member_id)

    def reset(self, machine: Machine, wipe: Iterable[str], graceful: bool, reboot: bool) -> None:
        wipe = sorted(wipe) or ["EPHEMERAL", "STATE", "every disk"]
        if graceful and machine.etcd_id:
            self.leave_etcd(machine)
        with self.steps.run("reset", machine.label, ", ".join(wipe)), self.changing():
            self.wipe(machine, wipe)
            machine.stage = Stage.OFF
            if reboot:
                self._boot(machine, "reboot")

    def wipe(self, machine: Machine, partitions: Iterable[str]) -> None:
        if "EPHEMERAL" in partitions:
            machine.etcd_id = None
        if "STATE" in partitions:
            machine.configuration = machine.staged = None
            machine.defects, machine.cut_off = [], False

    def _install(self, machine: Machine) -> None:
        image = machine.image
        if not machine.is_installed:
            try:
                image = self.pull(machine, machine.config.get("machine.install.image", ""))
            except Refusal as refusal:
                machine.defects.append(str(refusal))
                self.steps.record("defect", machine.label, str(refusal))
        machine.system_disk = machine.hardware.install_disk(machine.config)
        machine.is_installed = True
        self._boot(machine, "install", image)

    def _needed_flows(self, machine: Machine) -> Iterator[flows.Flow]:
        own = [flows.Peer(one, True) for one in machine.node_addresses[:1]]
        network = machine.config.get("cluster.network.cni.name", "flannel")
        tunnel = flows.TUNNELS.get(self.pod_network() if network == "none" else network)
        peers = *own, *self.far_peers(machine)
        return flows.needed(machine.config, self.admin_address, peers, tunnel)

    def _take(self, machine: Machine, configuration: Configuration) -> None:
        misfits = list(machine.hardware.misfits(configuration, machine.image.series))
        machine.configuration, machine.staged = configuration, None
        if not machine.node_addresses:
            misfits.append("none of its addresses lies in the kubelet's subnets")
        needed = dict.fromkeys(self._needed_flows(machine))
        blocked = [flow for flow in needed if not flows.allows(configuration, flow)]
        locked_out = any(
            (flow.port, flow.source) == (50000, self.admin_address) for flow in blocked
        )
        machine.cut_off = bool(misfits) or locked_out
        machine.defects = [
            *misfits,
            *(f"its firewall blocks {flow}" for flow in blocked),
            *self.site_defects(machine),
        ]
        for defect in machine.defects:
            self.steps.record("defect", machine.label, defect)
        for warning in configuration.warnings:
            self.steps.record("warning", machine.label, warning)
        for kind in configuration.unchecked:
            self.steps.record("unchecked", machine.label, kind)

    def _boot(self, machine: Machine, step: str, image: Image | None = None) -> None:
        def come_up() -> None:
            with self.changing():
                if machine.stage is not Stage.BOOTING:
                    return
                if machine.staged:
                    self._take(machine, machine.staged)
                machine.image = image or machine.next_image or machine.image
                machine.next_image = None
                machine.boot_id, machine.may_join_etcd = str(uuid4()), True
                machine.stage = Stage.RUNNING if machine.configuration else Stage.MAINTENANCE

        machine.stage = Stage.BOOTING
        self.steps.record("down", machine.label)
        self.steps.later(step, machine.label, come_up, _SHORTEST_BOOT)
