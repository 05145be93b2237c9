"""The whole cluster, from top to bottom. Order is the dependency graph and nothing else."""

from itertools import chain

import pulumi

from talos_stack import sites
from talos_stack.addons.platform import Platform, Surroundings
from talos_stack.dns.records import Dns
from talos_stack.documents import present
from talos_stack.preflight import preflight
from talos_stack.roster.cluster import TalosCluster, TalosClusterSettings
from talos_stack.roster.history import History
from talos_stack.safeguard import DataGuard, Safeguard, lost_data
from talos_stack.secrets import Secrets
from talos_stack.settings.stack import StackSettings
from talos_stack.talos.image import ImageFactory
from talos_stack.talos.rendering import Rendering
from talos_stack.talos.resolver import Resolver


class Cluster(pulumi.ComponentResource):
    """Addresses, machines, DNS, Talos and the platform of one stack."""

    def __init__(
        self, stack: StackSettings, secrets: Secrets, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        rendering, history = Rendering(stack), History.of_this_stack()
        refusals = chain(
            lost_data(stack, history.dynamic("DataGuard")),
            sites.site_of(stack).refusals(stack, history),
        )
        checked = preflight(rendering, history, refusals)

        super().__init__("talos-stack:index:Cluster", "cluster", None, opts)
        child = pulumi.ResourceOptions(parent=self)

        guard = DataGuard(stack, child)
        factory = ImageFactory(child)
        self.site = sites.site_of(stack)(stack, secrets, factory, history, child)
        self.addresses = self.site.addresses
        self.machines = {node.name: self.site.machine(node) for node in stack.nodes}

        self.dns = Dns(stack.dns, secrets, child)
        if stack.dns:
            self._name_everything(stack)

        self.talos = TalosCluster(
            "talos",
            TalosClusterSettings(
                rendering,
                history,
                factory,
                Resolver(self.addresses, secrets),
                self.machines,
                checked,
                self.site.server_deleter,
            ),
            child.merge(pulumi.ResourceOptions(depends_on=[guard])),
        )

        self.platform = Platform(
            Surroundings(stack, secrets, self.addresses, self.site, self.dns, self.talos, history),
            child,
        )

        Safeguard(stack, [self.site, self.dns, self.talos, self.platform], child)
        self.register_outputs({})

    def _name_everything(self, stack: StackSettings) -> None:
        for host, purpose in stack.records.items():
            self.dns.record(host, self.addresses[purpose])
        for node in stack.nodes:
            self.dns.record(stack.host_of(node), self.machines[node.name].address)
            if address := stack.site.ipv6_address(node):
                self.dns.record(stack.host_of(node), address, "AAAA")

    def export(self) -> None:
        """Publish the stack outputs."""
        outputs = {
            "kubeconfig": self.talos.kubeconfig,
            "talosconfig": self.talos.talosconfig,
            "credentials": pulumi.Output.secret(
                self.platform.credentials | {"backupKey": self.talos.backup_key.identity}
            ),
            "apiEndpoint": self.talos.endpoint,
            "nodes": {name: machine.address for name, machine in self.machines.items()},
            "addresses": self.addresses,
            "urls": self.platform.urls,
            "dnsRecords": self.dns.records,
            **present(dnsRecordsIpv6=self.dns.ipv6_records),
            **self.site.outputs,
        }
        for name, value in outputs.items():
            pulumi.export(name, value)
