"""The lab's cluster, with real kubelets and all of the control plane's real programs."""

from contextlib import suppress
from ipaddress import ip_network

from support.real_nodes import coredns, world
from support.real_nodes.node import Node
from talos_stack.common.documents import dig
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal import tools
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane, kubeconfig
from talos_stack.rehearsal.kubernetes.kubelets import Kubelets, at_registration
from talos_stack.rehearsal.kubernetes.lab_cluster import LabCluster

_STAND_IN_FLAGS = ("--disable-admission-plugins", "--endpoint-reconciler-type", "--watch-cache")


class WholeControlPlane(ControlPlane):
    """It answers at the stack's API address, calls webhooks, and schedules pods."""

    def start(self, configuration, addresses, snapshot):
        self.configuration, self.makes_pods = configuration, True
        services = ip_network(configuration.get("cluster.network.serviceSubnets")[0])
        names = [str(services[1]), "kubernetes.default.svc"]
        super().start(configuration, [world.API, *addresses, *names], snapshot)
        if not configuration.get("cluster.coreDNS.disabled"):
            for document in coredns.objects(configuration):
                self.api.apply(document, "talos")

    def _serve_api(self, login):
        self.port = self.configuration.api_port
        client = self.configuration.kubernetes_trust.issuer.issue("api", "system:masters")
        (file := self._folder / "kubelet-client").write_bytes(client.certificate + client.key)
        self._flags = [flag for flag in self._flags if not flag.startswith(_STAND_IN_FLAGS)]
        self._flags += [
            *("--bind-address=0.0.0.0", f"--secure-port={self.port}"),
            *(f"--kubelet-client-certificate={file}", f"--kubelet-client-key={file}"),
            "--kubelet-preferred-address-types=InternalIP",
            # It runs on no node, so it reaches a webhook's pod and not its Service.
            "--enable-aggregator-routing",
        ]
        super()._serve_api(login)

    def _start_controllers(self):
        configuration, serve = self.configuration, self._workspace.serve
        authority = self._folder / "root-ca"
        authority.write_bytes(configuration.kubernetes_trust.issuer.certificate)
        alone = f"--kubeconfig={self.kubeconfig_file}", "--leader-elect=false", "--secure-port=0"
        controllers = (
            "--allocate-node-cidrs",
            f"--cluster-cidr={configuration.get('cluster.network.podSubnets')[0]}",
            f"--root-ca-file={authority}",
            f"--service-account-private-key-file={self._folder / 'service-account-key-file'}",
            f"--flex-volume-plugin-dir={self._folder / 'volume-plugins'}",
        )
        self._servers.append(serve("kube-controller-manager", *alone, *controllers))
        self._servers.append(serve(tools.install() / "kube-scheduler", *alone))


class RealKubelets(Kubelets):
    """Starts and stops a node with its machine, and does for it what Talos would."""

    def __init__(self, *arguments):
        self.nodes = {}
        super().__init__(*arguments)

    def report(self):
        with self._lock, suppress(StackError):
            is_open = not self._fleet.steps.closed.is_set()
            running = {
                candidate.name: candidate
                for candidate in list(self._fleet.machines)
                if candidate.reports and is_open
            }
            for name, node in list(self.nodes.items()):
                if name not in running or running[name].kubelet_run != node.kubelet_run:
                    self.nodes.pop(name).stop()
            for machine in running.values() if self._control_plane.is_up else ():
                self._tell(machine)

    def _tell(self, machine):
        plane = self._control_plane
        if machine.name not in self.nodes:
            resolvers = machine.config.of_kind("ResolverConfig")
            nameservers = [
                server["address"] for resolver in resolvers for server in resolver["nameservers"]
            ]
            given = nameservers, at_registration(machine)["taints"], kubeconfig(plane.configuration)
            self.nodes[machine.name] = Node(machine, plane._workspace, *given)
        node = self.nodes[machine.name]
        node.run_static_pods(machine.running_pods.values())
        node.run_own_pods(machine.config.get("machine.pods", ()))
        if registered := plane.api.get(Ref("v1", "Node", machine.name)):
            if pod_cidr := dig(registered, "spec.podCIDR"):
                node.join_pod_network(pod_cidr)
            labelled = self._node(machine) | {"spec": {}, "status": {}}
            if self._told.get(machine.name) != (labelled, registered["metadata"]["uid"]):
                plane.api.apply(labelled, "talos")
                self._told[machine.name] = labelled, registered["metadata"]["uid"]

    def _beat(self, since):
        """The real ones renew their own leases."""

    def _end_pods(self):
        """And they end their own pods."""


class RealCluster(LabCluster):
    kubelets_type = RealKubelets

    def __init__(self, fleet, *arguments):
        super().__init__(fleet, *arguments)
        fleet.has_emptied_etcd = self._has_emptied_etcd

    def _has_emptied_etcd(self, machine):
        """The pod really runs here, on a folder that stands for etcd's."""
        folder = self.kubelets.nodes[machine.name].etcd_folder
        return not any(folder.iterdir()) and folder.stat().st_mode & 0o777 == 0

    def has_cni(self):
        return True
