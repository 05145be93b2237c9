"""The lab's machines, and what the calls of the Talos API do to them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import IPv4Address
from uuid import uuid4

from talos_stack.common.documents import Document
from talos_stack.rehearsal.certificates import Trust
from talos_stack.rehearsal.steps import Refusal, Steps
from talos_stack.rehearsal.talos import flows, releases, static_pods
from talos_stack.rehearsal.talos.configuration import Configuration, Image
from talos_stack.rehearsal.talos.kinds import refuse_newer
from talos_stack.rehearsal.talos.machine import Machine, Stage
from talos_stack.rehearsal.talos.membership import Membership
from talos_stack.rehearsal.talos.own_pods import empties_etcd

# Long enough for a caller that does not wait to run into a node that is down.
_SHORTEST_BOOT = 0.3
# Long enough for a caller that does not wait to find the old pods still ready, or none yet.
_SHORTEST_POD_RESTART = 1.5
TRY_SECONDS = 60
_WHOLE_DISK = ("EPHEMERAL", "STATE", "the system")


class Fleet:
    def __init__(self, steps: Steps, admin_address: IPv4Address) -> None:
        self.steps = steps
        self.admin_address = admin_address
        """Where every connection from the lab's commands comes from."""
        self.machines: list[Machine] = []
        self.etcd = Membership()
        self.schematics: dict[str, Document] = {}
        """What the Image Factory has been sent, by ID."""
        self.kubeconfig_days = 365
        self.missing_images: set[str] = set()
        """The installers, or their tags, that no registry has."""
        self.crash_of: Callable[[static_pods.StaticPod], str | None] = lambda _: None
        self.site_defects: Callable[[Machine], Iterable[str]] = lambda _: ()
        self.far_peers: Callable[[Machine], Iterable[flows.Peer]] = lambda _: ()
        """Nodes in other subnets than the machine's own."""
        self.pod_network: Callable[[], str] = lambda: "none"
        """The pod network that the stack installs, if Talos is told to install none."""
        self.look_around: Callable[[], None] = lambda: None
        self.screen: Callable[[str, int], None] = lambda *_: None
        self.on_change: Callable[[], None] = lambda: None
        self.on_bootstrap: Callable[[Machine, bytes | None], None] = lambda *_: None
        self.has_emptied_etcd: Callable[[Machine], bool] = lambda _: True
        """Whether a pod that would empty etcd's folder has run."""
        self.on_snapshot: Callable[[bytes], None] = lambda _: None
        self.on_api_server: Callable[[Trust], None] = lambda _: None
        """Called with the new CAs whenever a kube-apiserver restarts with different ones."""
        self.on_arguments: Callable[[Configuration], None] = lambda _: None
        self._lock = threading.RLock()
        self._last_count = ""

    def at(self, address: str) -> Machine | None:
        return next(
            (machine for machine in list(self.machines) if address in machine.addresses), None
        )

    def labelled(self, label: str) -> Machine:
        for machine in self.machines:
            if machine.label == label:
                return machine
        raise Refusal(f"the lab has no machine {label}", "NOT_FOUND")

    def answering_at(self, address: str) -> Machine:
        """The machine that takes a new connection from the administrator."""
        self.screen(address, 50000)
        machine = self.running_at(address)
        if blocked := next((flow for flow in self.lockouts(machine) if flow.name == "apid"), None):
            raise Refusal(f"{machine.label}'s firewall blocks {blocked}", "UNAVAILABLE")
        return machine

    def lockouts(self, machine: Machine) -> list[flows.Flow]:
        """The administrator's traffic that the node's firewall blocks. The node still works."""
        if (configuration := machine.configuration) is None:
            return []
        wanted = flows.of_admin(configuration, self.admin_address)
        return [flow for flow in wanted if not flows.allows(configuration, flow)]

    def running_at(self, address: str) -> Machine:
        """The machine as another node reaches it."""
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
            earlier = set(self.etcd.members)
            self.etcd.admit(self.machines)
            for member in self.etcd.up:
                self._render_pods(member.machine, has_just_joined=member.id not in earlier)
            self._renew_certificates()
            count = f"{len(self.etcd.up)}/{len(self.etcd.members)}"
            if self.etcd.members and count != self._last_count:
                self._last_count = count
                self.steps.record("etcd", ", ".join(member.name for member in self.etcd.up), count)
        self.on_change()

    def add(self, machine: Machine) -> None:
        with self.changing():
            self.machines.append(machine)

    def discard(self, machine: Machine) -> None:
        with self.changing():
            machine.stage = Stage.OFF
            self.machines.remove(machine)

    def mode_for(self, machine: Machine, configuration: Configuration, asked: str) -> str:
        refuse_newer(configuration.documents, series := machine.image.series)
        return releases.mode_taken(asked, series, machine.configuration, configuration)

    def configure(
        self,
        machine: Machine,
        configuration: Configuration,
        asked: str = "auto",
        try_seconds: float = TRY_SECONDS,
    ) -> None:
        old = machine.configuration
        mode = self.mode_for(machine, configuration, asked.replace("_", "-"))
        if old and configuration.kubernetes_version != old.kubernetes_version:
            self.steps.record("unsafe", machine.label, "a configuration changed its Kubernetes")
        with self.steps.run("configure", machine.label, mode if old else "first"), self.changing():
            machine.cancel_rollback()
            if old and mode == "try":
                self._roll_back_later(machine, old, try_seconds)
            else:
                machine.persistent, machine.has_saved_since_boot = configuration, True
            if mode in ("try", "no-reboot"):
                self._activate(machine, configuration)
            if (
                mode in ("try", "no-reboot")
                and machine.runs_kubelet
                and empties_etcd(configuration)
            ):
                self.steps.later("clear-etcd", machine.label, partial(self._empty_etcd, machine))
            if mode != "staged":
                machine.reconfigured_at = self.steps.now() if old else 0
            if old is None:
                self._install(machine)
            elif mode == "reboot":
                self._boot(machine, "reboot")

    def patch_and_wait(self, machine: Machine, configuration: Configuration) -> None:
        """Applies a configuration as `upgrade-k8s` does, overwriting any that was staged."""
        with self.changing():
            machine.cancel_rollback()
            machine.configuration = machine.persistent = configuration
            machine.has_saved_since_boot = True
        with self.changing():
            self._start_pods(machine)

    def bootstrap(self, machine: Machine, snapshot: bytes | None = None) -> None:
        if not machine.is_control_plane:
            raise Refusal("bootstrap is only available on control plane nodes", "UNIMPLEMENTED")
        if not machine.works:
            raise Refusal("bootstrap is not available yet", "FAILED_PRECONDITION")
        if machine.etcd_id:
            raise Refusal("etcd data directory is not empty", "ALREADY_EXISTS")
        detail = "from a snapshot" if snapshot else ""
        with self.steps.run("bootstrap", machine.label, detail), self.changing():
            if any(other.etcd_id and other.stage is not Stage.OFF for other in self.machines):
                self.steps.record("defect", machine.label, "it started a second etcd cluster")
            self.etcd.found(machine)
            self.on_bootstrap(machine, snapshot)

    def pull(self, machine: Machine, installer: str) -> Image:
        image = Image.of_installer(installer, machine.image.version)
        is_public = image.schematic and not image.repository
        is_unsent = is_public and image.schematic not in self.schematics
        if is_unsent or self.missing_images & {installer, installer.rpartition(":")[2]}:
            raise Refusal(f'error validating installer image "{installer}": not found')
        return image

    def install_for_next_boot(self, machine: Machine, installer: str) -> None:
        """The upgrade of Talos 1.13, which leaves the reboot to the client and checks no etcd."""
        releases.check_upgrade(machine.image, image := self.pull(machine, installer))
        with self.steps.run("upgrade", machine.label, image.version):
            machine.next_image = image

    def upgrade(self, machine: Machine, installer: str, check_etcd: bool) -> None:
        releases.check_upgrade(machine.image, image := self.pull(machine, installer))
        if check_etcd and machine.is_control_plane:
            if len(self.etcd.members) == 2:
                raise Refusal("etcd member count(2) is insufficient to maintain quorum")
            if len(self.etcd.up) < len(self.etcd.members):
                raise Refusal("all members must be healthy to perform an upgrade")
        with self.steps.run("upgrade", machine.label, image.version), self.changing():
            self._boot(machine, "reboot", image)

    def rebuild(self, machine: Machine, keeps_data_disks: bool = True) -> None:
        with self.changing():
            for drive in () if keeps_data_disks else machine.hardware.drives:
                machine.volumes.wipe((), drive)
            self.wipe(machine, _WHOLE_DISK)
            self._boot(machine, "reboot")

    def reboot(self, machine: Machine) -> None:
        with self.changing():
            self._boot(machine, "reboot")

    def restart_kubelet(self, machine: Machine) -> None:
        with self.steps.run("kubelet", machine.label), self.changing():
            machine.kubelet_restarts += 1
            machine.reconfigured_at = self.steps.now()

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
        wipe = sorted(wipe) or _WHOLE_DISK
        if graceful and machine.etcd_id:
            self.leave_etcd(machine)
        with self.steps.run("reset", machine.label, ", ".join(wipe)), self.changing():
            self.wipe(machine, wipe)
            machine.stage = Stage.OFF
            if reboot:
                self._boot(machine, "reboot")

    def wipe(self, machine: Machine, partitions: Iterable[str]) -> None:
        holds_etcd = "ETCD" if "ETCD" in machine.volumes.partitions else "EPHEMERAL"
        machine.volumes.wipe(
            partitions, machine.system_disk if "the system" in partitions else None
        )
        if holds_etcd not in machine.volumes.partitions:
            machine.etcd_id = None
        if "EPHEMERAL" in partitions:
            machine.pki.kubelet_issuer = None
        if "STATE" in partitions:
            machine.cancel_rollback()
            machine.configuration = machine.persistent = None
            machine.defects, machine.cut_off = [], False
        if "the system" in partitions:
            machine.is_installed, machine.system_disk = False, None

    def _empty_etcd(self, machine: Machine) -> None:
        while not (self.has_emptied_etcd(machine) or self.steps.closed.wait(_SHORTEST_BOOT)):
            continue
        with self.changing():
            if machine.stage is Stage.RUNNING and empties_etcd(machine.config):
                machine.etcd_id, machine.may_join_etcd = None, False

    def _install(self, machine: Machine) -> None:
        image = machine.image
        if not machine.is_installed:
            try:
                image = self.pull(machine, machine.config.get("machine.install.image", ""))
            except Refusal as refusal:
                machine.defects.append(str(refusal))
                self.steps.record("defect", machine.label, str(refusal))
        # A system that is installed stays where it is, whatever disk the configuration names.
        if not (machine.is_installed and machine.system_disk):
            machine.system_disk = machine.hardware.install_disk(machine.config)
        machine.is_installed = machine.is_installed or machine.system_disk is not None
        machine.provision()
        self._boot(machine, "install", image)

    def _needed_flows(self, machine: Machine) -> Iterator[flows.Flow]:
        own = [flows.Peer(address, True) for address in machine.node_addresses[:1]]
        network = machine.config.get("cluster.network.cni.name", "flannel")
        tunnel = flows.TUNNELS.get(self.pod_network() if network == "none" else network)
        peers = *own, *self.far_peers(machine)
        return flows.needed(machine.config, peers, tunnel)

    def _activate(self, machine: Machine, configuration: Configuration) -> None:
        misfits = list(machine.hardware.misfits(configuration, machine.image.series))
        machine.configuration = configuration
        machine.provision()
        if not machine.node_addresses:
            misfits.append("none of its addresses lies in the kubelet's subnets")
        needed = dict.fromkeys(self._needed_flows(machine))
        blocked = [flow for flow in needed if not flows.allows(configuration, flow)]
        machine.cut_off = bool(misfits)
        machine.defects = [
            *misfits,
            *(f"its firewall blocks {flow}" for flow in blocked),
            *self.site_defects(machine),
        ]
        for defect in machine.defects:
            self.steps.record("defect", machine.label, defect)
        for flow in self.lockouts(machine):
            self.steps.record("defect", machine.label, f"its firewall blocks {flow}")
        for warning in configuration.warnings:
            self.steps.record("warning", machine.label, warning)
        for kind in configuration.unchecked:
            self.steps.record("unchecked", machine.label, kind)

    def _renew_certificates(self) -> None:
        running = [
            machine
            for machine in self.machines
            if machine.stage is Stage.RUNNING and machine.configuration
        ]
        trustds = [machine.config.talos_trust for machine in running if machine.is_control_plane]
        servers = [machine.pki.api_server for machine in running if machine.serves_kubernetes]
        for machine in running:
            machine.pki.renew_apid(machine.config, trustds)
            machine.pki.renew_kubelet(machine.config.kubernetes_trust, [*filter(None, servers)])

    def _roll_back_later(self, machine: Machine, old: Configuration, seconds: float) -> None:
        def roll_back() -> None:
            with self.changing():
                if machine.rollback is timer and not self.steps.closed.is_set():
                    machine.rollback, machine.reconfigured_at = None, self.steps.now()
                    self._activate(machine, old)
                    self.steps.record("rollback", machine.label)

        timer = machine.rollback = threading.Timer(seconds, roll_back)
        timer.daemon = True
        timer.start()

    def _render_pods(self, machine: Machine, has_just_joined: bool) -> None:
        def restart() -> None:
            with self.changing():
                self._start_pods(machine)

        before = machine.rendered_pods
        machine.rendered_pods = static_pods.rendered(machine.config, before)
        if not (before or has_just_joined):
            self._start_pods(machine)
        elif machine.rendered_pods != before:
            self.steps.later("static-pods", machine.label, restart, _SHORTEST_POD_RESTART)

    def _start_pods(self, machine: Machine) -> None:
        pods = machine.rendered_pods
        machine.crashes = {name: why for name, pod in pods.items() if (why := self.crash_of(pod))}
        if pods and (trust := machine.config.kubernetes_trust) != machine.pki.api_server:
            self.on_api_server(trust)
            machine.pki.api_server = trust
        if pods and not machine.crashes:
            self.on_arguments(machine.config)
        machine.running_pods = pods
        for name, reason in machine.crashes.items():
            self.steps.record("defect", machine.label, f"{name} does not start: {reason}")

    def _boot(self, machine: Machine, step: str, image: Image | None = None) -> None:
        def come_up() -> None:
            with self.changing():
                if machine.stage is not Stage.BOOTING:
                    return
                machine.image = image or machine.next_image or machine.image
                machine.next_image = None
                if machine.persistent and machine.persistent is not machine.configuration:
                    self._activate(machine, machine.persistent)
                machine.booted_with, machine.has_saved_since_boot = machine.persistent, False
                machine.boot_id, machine.may_join_etcd = str(uuid4()), True
                machine.stage = Stage.RUNNING if machine.configuration else Stage.MAINTENANCE

        machine.stage, machine.pki.apid = Stage.BOOTING, None
        machine.cancel_rollback()
        machine.rendered_pods, machine.running_pods, machine.crashes = {}, {}, {}
        self.steps.record("down", machine.label)
        self.steps.later(step, machine.label, come_up, _SHORTEST_BOOT)
