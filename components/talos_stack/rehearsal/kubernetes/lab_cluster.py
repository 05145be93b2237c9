"""The Kubernetes cluster as a whole: who reaches it, and what it takes to run anything in it."""

from collections.abc import Callable
from urllib.parse import urlsplit

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, served_kinds
from talos_stack.rehearsal.kubernetes import operators
from talos_stack.rehearsal.kubernetes.catalogue import TALOS_API_ACCESS
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane
from talos_stack.rehearsal.kubernetes.kubelets import Kubelets
from talos_stack.rehearsal.kubernetes.references import references
from talos_stack.rehearsal.kubernetes.releases import Release, Releases
from talos_stack.rehearsal.kubernetes.storage import Storage
from talos_stack.rehearsal.kubernetes.upgrade import upgrade_kubernetes
from talos_stack.rehearsal.network.proxy import Route
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.rehearsal.talos.machine import Machine

WORKLOADS = ("Deployment", "DaemonSet", "StatefulSet", "Job", "CronJob")
_TIMED_OUT = "timed out waiting for the condition"


class LabCluster:
    kubelets_type = Kubelets

    def __init__(
        self,
        fleet: Fleet,
        control_plane: ControlPlane,
        releases: Releases,
        fronts_api: Callable[[str, int], bool],
        holds: Callable[[Machine, str], bool],
    ) -> None:
        self.fleet, self.control_plane, self.releases = fleet, control_plane, releases
        self.kubelets = self.kubelets_type(fleet, control_plane, self.has_cni)
        self.objects: dict[Ref, Document] = {}
        """What the stack applied through the provider."""
        self.complaints: list[str] = []
        """What the lab would have refused, had a real plugin asked it."""
        self._fronts_api, self._holds = fronts_api, holds
        self._has_foreign_cni = False
        self._at_snapshots: dict[
            int, tuple[dict[tuple[str, str], Release], dict[Ref, Document]]
        ] = {}
        """What the lab itself knew of the cluster when each snapshot was taken."""
        self._founder: Configuration | None = None
        self.storage = Storage(fleet, control_plane, releases)
        self.kubelets.chores += [self.storage.tick, self._offer_talos_api]
        fleet.on_change = self._report
        fleet.on_bootstrap, fleet.on_snapshot = self._start, self._remember
        fleet.on_api_server = control_plane.take_trust
        fleet.on_arguments = control_plane.take_login
        fleet.crash_of = lambda pod: pod.crash(releases.workspace)

    @property
    def api(self) -> KubernetesApi:
        return self.control_plane.api

    def every(self, api_version: str, kind: str) -> list[Document]:
        return self.api.every(Ref(api_version, kind))

    def route(self, host: str, port: int) -> Route | None:
        is_fronted = self._fronts_api(host, port)
        if not is_fronted and port != (self._founder.api_port if self._founder else 6443):
            return None
        self.fleet.screen(host, port)
        if reason := self._unreachable(host, is_fronted):
            raise Refusal(reason)
        # A firewall stops only new connections, and a load balancer has an address of its own.
        if not is_fronted and all(map(self._shuts_admin_out, self._serving(host, is_fronted))):
            raise Refusal(f"the firewall of {host} blocks {self.fleet.admin_address}")
        return Route(
            self.control_plane.port, is_open=lambda: not self._unreachable(host, is_fronted)
        )

    def has_cni(self) -> bool:
        built_in = self._founder and self._founder.get("cluster.network.cni.name") != "none"
        return bool(built_in or self._has_foreign_cni or self.releases.of_chart("cilium"))

    def play_network_installer(self) -> None:
        """With `cni: none`, the network comes only once pods need it, or after `up`."""
        if self.fleet.pod_network() == "none" and not self._has_foreign_cni:
            self._has_foreign_cni = True
            self.kubelets.report()

    def install(self, release: Release) -> None:
        self.play_network_installer()
        with self.fleet.steps.run("release", release.name, release.version):
            if self.api.get(Ref("v1", "Namespace", release.namespace)) is None:
                raise Refusal(f'namespaces "{release.namespace}" not found')
            if release.chart_name == "cilium":
                self._check_cilium(release.values)
            elif not self.has_cni():
                raise Refusal(f"{_TIMED_OUT}: no pod of {release.name} starts with no pod network")
            elif self._awaits_cloud_controller() and not release.known.is_cloud_controller:
                raise Refusal(f"{_TIMED_OUT}: every node waits for a cloud controller")
            self._check_references(release.values, release.namespace, release.name)
            self.releases.install(release)
            for document in release.objects:
                self.operate(document)
        self._report()

    def uninstall(self, release: Release) -> None:
        with self.fleet.steps.run("uninstall", release.name):
            for crd in release.known.schemaless_crds():
                kind = served_kinds(crd)[0]
                if kind.kind in release.known.finalizes and (left := self.every(*kind[:2])):
                    raise Refusal(f"{Ref.of(left[0])} would hang on its finalizer with no operator")
            confirmed = dig(release.values, "defaultSettings.deletingConfirmationFlag")
            if release.chart_name == "longhorn" and not confirmed:
                raise Refusal("job longhorn-uninstall failed: deleting-confirmation-flag is false")
            self.releases.uninstall(release)

    def apply(self, document: Document, manager: str, force: bool = False) -> None:
        ref = Ref.of(document)
        if ref.kind in WORKLOADS:
            self.play_network_installer()
        with self.fleet.steps.run("object", str(ref)):
            if ref.kind in WORKLOADS and not self.has_cni():
                raise Refusal(f"{_TIMED_OUT}: no pod of {ref} starts with no pod network")
            self._check_references(document, ref.namespace, str(ref))
            self.api.apply(document, manager, force)
            self.objects[ref] = document
            self.operate(document)

    def operate(self, document: Document) -> None:
        for made in operators.made_for(document, self.api.get):
            if self.api.get(Ref("v1", "Namespace", Ref.of(made).namespace)):
                self.api.apply(made, "operator")
        if status := operators.status_for(document):
            self.control_plane.set_status(Ref.of(document), status)

    def delete(self, document: Document) -> None:
        ref = Ref.of(document)
        with self.fleet.steps.run("uninstall", str(ref)):
            for gone in (document, *operators.made_for(document, self.api.get)):
                self.api.delete(Ref.of(gone))
            self.objects.pop(ref, None)

    def upgrade_kubernetes(self, arguments: list[str]) -> None:
        client = self.releases.workspace.talosctl_series
        upgrade_kubernetes(self.fleet, self.control_plane, arguments, client)

    def _awaits_cloud_controller(self) -> bool:
        is_external = self._founder and self._founder.get("cluster.externalCloudProvider.enabled")
        installed = list(self.releases.installed.values())
        return bool(is_external) and not any(
            release.known.is_cloud_controller for release in installed
        )

    def _report(self) -> None:
        self.kubelets.report()
        self.storage.tick()

    def _offer_talos_api(self) -> None:
        feature = "machine.features.kubernetesTalosAPIAccess.enabled"
        if any(
            machine.works and machine.config.get(feature) for machine in list(self.fleet.machines)
        ):
            (definition,) = TALOS_API_ACCESS.schemaless_crds()
            if self.api.get(Ref.of(definition)) is None:
                self.api.apply(definition, "talos")

    def _check_references(self, content: Document, namespace: str, owner: str) -> None:
        for reference in references(content, namespace):
            if reference.is_needed_at_start and (problem := reference.problem(self.api)):
                raise Refusal(f"{owner} {problem}")

    def _check_cilium(self, values: Document) -> None:
        dialled = values.get("k8sServiceHost"), int(values.get("k8sServicePort", 0))
        for machine in self.fleet.machines:
            if not machine.works:
                continue
            listening = machine.config.get("machine.features.kubePrism.port")
            if dialled[0] in (None, "localhost", "127.0.0.1") and dialled[1] != listening:
                raise Refusal(f"Cilium dials port {dialled[1]}, and KubePrism is on {listening}")
            forwarded = machine.config.get("machine.features.hostDNS.forwardKubeDNSToHost")
            if forwarded and dig(values, "bpf.masquerade"):
                raise Refusal("with bpf.masquerade, CoreDNS cannot reach Talos's host resolver")
        if dig(values, "gatewayAPI.enabled"):
            self.api.check_serves([Ref("gateway.networking.k8s.io/v1", "GatewayClass")])

    def _shuts_admin_out(self, machine: Machine) -> bool:
        return any(flow.port == machine.config.api_port for flow in self.fleet.lockouts(machine))

    def _holders(self, host: str, is_fronted: bool) -> list[Machine]:
        members = (member.machine for member in self.fleet.etcd.up)
        return [
            machine
            for machine in members
            if is_fronted or host in machine.addresses or self._holds(machine, host)
        ]

    def _serving(self, host: str, is_fronted: bool) -> list[Machine]:
        """The holders whose API server runs. Talos moves a VIP when its API server stops."""
        return [machine for machine in self._holders(host, is_fronted) if machine.serves_kubernetes]

    def _unreachable(self, host: str, is_fronted: bool) -> str | None:
        if not self.fleet.etcd.has_quorum:
            return f"nothing answers at {host}: etcd has no quorum"
        if not self._holders(host, is_fronted):
            return f"no control plane holds {host}"
        if not self._serving(host, is_fronted):
            return f"no kube-apiserver runs at {host}"
        return None if self.control_plane.is_up else "kube-apiserver has not started"

    def _remember(self, snapshot: bytes) -> None:
        self._at_snapshots[hash(snapshot)] = dict(self.releases.installed), dict(self.objects)

    def _start(self, machine: Machine, snapshot: bytes | None) -> None:
        founder = self._founder = machine.config
        endpoint = urlsplit(founder.get("cluster.controlPlane.endpoint"))
        host, port = endpoint.hostname or "", endpoint.port or 443
        if port != founder.api_port and not self._fronts_api(host, port):
            raise Refusal(f"the cluster endpoint is not on port {founder.api_port}")
        others = [other for other in self.fleet.machines if other.is_control_plane]
        addresses = [address for holder in (machine, *others) for address in holder.addresses]
        self.control_plane.stop()
        self.kubelets.forget()
        if snapshot is None:
            self.kubelets.start_afresh()
        installed, objects = self._at_snapshots.get(
            hash(snapshot), (self.releases.installed, self.objects)
        )
        self.releases.installed, self.objects = (
            (dict(installed), dict(objects)) if snapshot else ({}, {})
        )

        def start() -> None:
            self.control_plane.start(founder, addresses, snapshot)
            self.kubelets.forget(Ref.of(node).name for node in self.every("v1", "Node"))
            self.kubelets.report()

        self.fleet.steps.later("api", machine.label, start)
