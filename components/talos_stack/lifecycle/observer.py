"""Asks the cluster, once and in parallel. It changes nothing."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.nodes import INSTALLER, Nodes, is_ours_to_uncordon
from talos_stack.clients.talos.authorities import Rotation, Stage
from talos_stack.clients.talos.command import client_version, prefer_talosctl_of
from talos_stack.clients.talos.errors import CallFailed
from talos_stack.clients.talos.inventory import Inventory, disks_in
from talos_stack.clients.talos.talosctl import Talosctl, attempt
from talos_stack.clients.talos.volumes import Layout
from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet, in_parallel
from talos_stack.lifecycle.observation import Etcd, Kubelet, Machine, Observation, Reach
from talos_stack.lifecycle.servers import Servers
from talos_stack.lifecycle.state import ClusterState, NodeState, Record
from talos_stack.lifecycle.storage import KINDS
from talos_stack.render.differences import Difference, differences
from talos_stack.render.generator import Generator
from talos_stack.render.ingress import Ingress
from talos_stack.settings.images import schematic_in
from talos_stack.settings.values import Version

Configurations = Callable[[NodeState], str | None]
"""Gives a node's whole wanted configuration, or None where it cannot be known yet."""

_SCHEMATIC = ("metadata", "annotations", "extensions.talos.dev/schematic")


class Observer:
    def __init__(
        self,
        record: Record,
        wanted: ClusterState,
        talosctl: Talosctl | None,
        configuration: Configurations,
        rotation: Rotation | None = None,
        suspects: Collection[str] = (),
        servers: Servers | None = None,
    ) -> None:
        """`talosctl` is None until the cluster has keys, and `rotation` until it has new CAs."""
        self.record, self.wanted, self.rotation = record, wanted, rotation
        self._talosctl, self._configuration, self.servers = talosctl, configuration, servers
        prefer_talosctl_of(wanted.newest_talos)
        self._leaving = record.departures(wanted)
        self._api: KubernetesApi | None = None
        # The nodes that a refresh has found to differ. They are always asked in depth.
        self._suspects = suspects
        # The new machines that this run has found blank, and the answers not yet used in an
        # observation.
        self._were_blank: set[NodeState] = set()
        self._still_blank: dict[NodeState, Machine] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def with_record(self, record: Record) -> "Observer":
        return Observer(record, self.wanted, self._talosctl, self._configuration, self.rotation)

    def disconnect(self) -> None:
        """The next question fetches a new kubeconfig, as each stage of a rotation needs."""
        if self._api:
            self._api.close()
        self._api = None

    @property
    def api(self) -> KubernetesApi:
        """Raises `NotYet` while no control plane hands out a kubeconfig."""
        return self._api or self._connect(self._control_planes())

    def finds_blank(self, node: NodeState) -> bool:
        """Whether a new machine waits in maintenance mode. The next observation need not ask."""
        if node.boots_at != node.address:
            # Another machine may have the boot address by now, while the node runs at its own.
            return bool(self._talosctl and self._talosctl.in_maintenance(node.boots_at))
        machine = self._not_running(node)
        if machine.reach is Reach.BLANK:
            self._were_blank.add(node)
            self._still_blank[node] = machine
        return machine.reach is Reach.BLANK

    def reaches_a_control_plane(self) -> bool:
        return any(in_parallel(self._answers, self._control_planes()).values())

    def etcd(self) -> Etcd:
        return ask_etcd(self._talosctl, self._control_planes()) if self._talosctl else Etcd()

    def health(self) -> Observation:
        """etcd, Kubernetes and the storage: all that a gate looks at."""
        seen = Observation(etcd=self.etcd())
        if not seen.etcd.healthy:
            return replace(seen, api_fault="etcd is not running")
        try:
            return self._with_kubernetes(seen)
        except StackError as error:
            return replace(seen, api_fault=str(error))

    def everything(self, also: Collection[str] = ()) -> Observation:
        """Also asks each machine of which neither the record nor Kubernetes says enough."""
        seen, also = self.health(), {*also, *self._suspects}
        blank, self._still_blank = self._still_blank, {}

        def has_its_image(node: NodeState) -> bool:
            kubelet = seen.kubelet(node.name)
            return kubelet.talos == self.wanted.talos_of(node) and (
                schematic_in(node.installer) in (None, kubelet.schematic)
            )

        def has_just_joined(node: NodeState) -> bool:
            """Whether the Node is as new as the cluster, and only lacks a pod network."""
            is_first_run = self.record.state is None and not self.wanted.is_adopting
            is_plain = not (node.is_control_plane or node.has_layout or node.stores)
            return is_first_run and is_plain and node in self._were_blank and has_its_image(node)

        def is_in_doubt(node: NodeState) -> bool:
            kubelet = seen.kubelet(node.name)
            is_sick = node.is_control_plane and node.etcd_name not in seen.etcd.healthy
            is_new = self.record.is_new(node) and self.record.state is not None
            if any(store.doubts(node) for store in seen.storage):
                return True
            return bool(
                kubelet.fault or kubelet.is_drained or is_sick or is_new or not has_its_image(node)
            )

        def ask(node: NodeState) -> Machine:
            if node in blank:
                return blank[node]
            is_suspect = node.name in also or self.record.may_differ(node, self.wanted)
            if not is_suspect and has_just_joined(node):
                return Machine(Reach.RUNNING, self.wanted.talos_of(node))
            if not (is_suspect or is_in_doubt(node) or self._leaving):
                return Machine()
            is_sick = self.record.node(node.name) and seen.kubelet(node.name).fault
            return self._machine(node, bool(is_suspect or is_sick), seen)

        nodes = [node for node in self.wanted.nodes if node.address]
        machines = {node.address: machine for node, machine in in_parallel(ask, nodes).items()}
        leaving = [node for node in self._leaving if node.address not in machines]
        for node, answers in in_parallel(self._answers, leaving).items():
            machines[node.address] = Machine(Reach.RUNNING if answers else Reach.SILENT)
        if self.record.is_rotated_by(self.wanted):
            made = [node for node in seen.autoscaled(self.wanted) if node.address]
            machines |= {
                node.address: machine
                for node, machine in in_parallel(self._autoscaled, made).items()
            }
        return self._with_servers(replace(seen, machines=machines, client=client_version()))

    def _with_servers(self, seen: Observation) -> Observation:
        is_first_try = self.record.state is None and self.record.is_settled
        if not self.servers or is_first_try:
            return seen
        try:
            return replace(seen, servers=self.servers.look(self.wanted.nodes))
        except StackError as error:
            return replace(seen, site_fault=str(error))

    def _control_planes(self) -> list[NodeState]:
        every = {node.address: node for node in (*self.wanted.nodes, *self._leaving)}
        return [node for node in every.values() if node.is_control_plane and node.address]

    def _connect(self, control_planes: Sequence[NodeState]) -> KubernetesApi:
        for node in control_planes:
            if self._talosctl and (kubeconfig := attempt(self._talosctl.kubeconfig, node.address)):
                self._api = KubernetesApi(kubeconfig)
                return self._api
        raise NotYet("no control plane answers")

    def _with_kubernetes(self, seen: Observation) -> Observation:
        api = self._api or self._connect(list(seen.etcd.healthy.values()))
        nodes = Nodes(api)
        documents = nodes.every()
        faults = nodes.unready(documents, documents)
        return replace(
            seen,
            kubelets={name: _kubelet(node, faults.get(name)) for name, node in documents.items()},
            api_servers=frozenset(filter(None, map(_version_in, nodes.api_server_versions()))),
            storage=tuple(kind.ask(api, self.wanted, documents) for kind in KINDS.values()),
        )

    def _answers(self, node: NodeState) -> bool:
        return bool(self._talosctl and self._talosctl.answers(node.address))

    def _autoscaled(self, node: NodeState) -> Machine:
        if not (live := self._talosctl and attempt(self._talosctl.configuration, node.address)):
            return Machine(Reach.SILENT)
        stage = self.rotation.stage_of(live.active) if self.rotation else Stage.OLD
        return Machine(Reach.RUNNING, stage=stage)

    def _machine(self, node: NodeState, is_suspect: bool, seen: Observation) -> Machine:
        with suppress(CallFailed):
            if self._talosctl:
                return self._running(self._talosctl, node, is_suspect, seen)
        return self._not_running(node)

    def _not_running(self, node: NodeState) -> Machine:
        if self._talosctl and self.record.is_new(node) and not node.disks:
            # A hosted site has just created the machine, so its hardware needs no check.
            is_blank = self._talosctl.in_maintenance(node.boots_at)
            return Machine(Reach.BLANK if is_blank else Reach.SILENT)
        with suppress(CallFailed):
            hardware = Inventory.ask(
                node.boots_at, brief=True, partitions=node.has_layout, cards=bool(node.cards)
            )
            return Machine(Reach.BLANK, hardware=hardware)
        return Machine(Reach.SILENT)

    def _running(
        self, talosctl: Talosctl, node: NodeState, is_suspect: bool, seen: Observation
    ) -> Machine:
        machine = Machine(Reach.RUNNING, talosctl.version(node.address))
        # Talos sets the annotation some time after a boot, and not while the kubelet is down.
        kubelet, identity = seen.kubelet(node.name), schematic_in(node.installer)
        if identity and (kubelet.fault or kubelet.schematic != identity):
            machine = replace(machine, schematic=talosctl.schematic(node.address))
        if any(leaving.address == node.address for leaving in self._leaving):
            machine = replace(machine, hostname=talosctl.hostname(node.address))
        if node.has_layout:
            machine = replace(machine, layout=Layout.ask(talosctl, node.address))
        if any(map(node.disks_for, KINDS)):
            machine = replace(machine, disks=disks_in(talosctl.get(node.address, "disks")))
        wanted = self._configuration(node) if is_suspect else None
        if not (wanted or self.rotation):
            return machine
        live = talosctl.configuration(node.address)
        if self.rotation:
            machine = replace(machine, stage=self.rotation.stage_of(live.active))
            wanted = wanted and self.rotation.at(machine.stage, wanted)
        if wanted:
            is_unsaved = live.saved is not None and bool(differences(live.active, live.saved))
            machine = replace(
                machine, differences=compare(live.active, wanted), is_unsaved=is_unsaved
            )
            if machine.differences:
                machine = replace(machine, ingress=Ingress.in_text(wanted, node.is_control_plane))
        return machine


def compare(live: str, wanted: str) -> tuple[Difference, ...]:
    changes = differences(live, wanted)
    if any(change.field != "machine.install.image" for change in changes):
        # Another release of Talos may have spelt any other field in another way.
        with suppress(CallFailed):
            return differences(Generator().configuration(live, ["version: v1alpha1"]), wanted)
    return changes


def ask_etcd(talosctl: Talosctl, control_planes: Sequence[NodeState]) -> Etcd:
    def status(node: NodeState) -> bool | str:
        try:
            return talosctl.leads_etcd(node.address)
        except CallFailed as failure:
            return str(failure)

    answers = in_parallel(status, control_planes).items()
    healthy = {node.etcd_name: node for node, answer in answers if isinstance(answer, bool)}
    faults = {
        node.etcd_name: answer
        for node, answer in answers
        if isinstance(answer, str) and node.etcd_name not in healthy
    }
    leader = next((node.etcd_name for node, answer in answers if answer is True), None)
    lists = (attempt(talosctl.etcd_members, node.address) for node in healthy.values())
    members = next(filter(None, lists), [])
    return Etcd({member.name: member for member in members}, healthy, faults, leader)


def _kubelet(node: Document, fault: str | None) -> Kubelet:
    taints = dig(node, "spec.taints", ())
    addresses = dig(node, "status.addresses", ())
    public = (entry["address"] for entry in addresses if entry["type"] == "ExternalIP")
    internal = (entry["address"] for entry in addresses if entry["type"] == "InternalIP")
    return Kubelet(
        fault,
        _version_in(dig(node, "status.nodeInfo.kubeletVersion", "")),
        _version_in(dig(node, "status.nodeInfo.osImage", "")),
        dig(node, _SCHEMATIC),
        dig(node, ("metadata", "annotations", INSTALLER)),
        frozenset(
            f"{taint['key']}={taint.get('value', '')}:{taint['effect']}"
            for taint in taints
            # Kubernetes sets and lifts these by itself.
            if not taint["key"].startswith("node.kubernetes.io/")
        ),
        is_cordoned=bool(dig(node, "spec.unschedulable")),
        is_drained=is_ours_to_uncordon(node),
        provider_id=dig(node, "spec.providerID", ""),
        # The program reaches the nodes by IPv4.
        public_address=next((address for address in public if ":" not in address), ""),
        internal_address=next(internal, ""),
    )


def _version_in(text: str) -> Version | None:
    match = re.search(r"v\d+\.\d+\.\d+", text)
    return Version.parse(match[0]) if match else None
