"""The whole cluster. Only the dependency graph decides the order of its resources."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, overload

import pulumi

from talos_stack.common.documents import without_empty
from talos_stack.common.errors import StackError
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.packing import packed
from talos_stack.lifecycle.stack_plan import COST
from talos_stack.platform import Platform
from talos_stack.render.platform import PlatformRendering
from talos_stack.runtime.component import Component
from talos_stack.runtime.dns_records import Dns
from talos_stack.runtime.history import history_of_this_stack, is_mocked
from talos_stack.runtime.image_factory import ImageFactory
from talos_stack.runtime.machine import Machine
from talos_stack.runtime.parallelism import warn_of_a_queue
from talos_stack.runtime.preflight import UNPROTECTED, preflight, secret_texts
from talos_stack.runtime.receipt import Receipt
from talos_stack.runtime.resolver import Resolver
from talos_stack.runtime.safeguard import DataGuard, Safeguard
from talos_stack.runtime.secrets import Secrets
from talos_stack.runtime.spec import ClusterSpec
from talos_stack.settings.networks import is_dns_name
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.base import Site, check_given, site_of
from talos_stack.talos_cluster import TalosCluster, TalosClusterSettings

Options = pulumi.ResourceOptions | None
Machines = Mapping[str, Machine] | None


class Cluster(Component):
    """Addresses, machines, DNS, Talos and the platform of one stack."""

    @overload
    def __init__(
        self, name: str, settings: ClusterSpec, opts: Options = None, *, machines: Machines = None
    ) -> None: ...

    @overload
    def __init__(
        self,
        stack: StackSettings,
        secrets: Secrets,
        opts: Options = None,
        *,
        machines: Machines = None,
    ) -> None:
        """For a program with one cluster. Its resources' names get no prefix."""

    def __init__(self, *arguments: Any, machines: Machines = None, **named: Any) -> None:
        is_named = "name" in named or any(isinstance(argument, str) for argument in arguments)
        name, prefix, spec, opts = (_named if is_named else _nameless)(*arguments, **named)
        secrets, stack = spec.secrets, spec.stack.with_secrets(spec.secrets)

        # Everything that can refuse the run does so before the first resource exists.
        check_given(stack, machines or {})
        site, platform = site_of(stack), PlatformRendering(stack)
        history = history_of_this_stack().of_cluster(stack.name, prefix)
        checked = preflight(spec, history, platform)
        warn_of_a_queue(stack, history)
        _attend_to(site, stack, history, secrets)

        super().__init__("talos-stack:index:Cluster", name, opts, history.prefix)
        guard = DataGuard(
            stack,
            checked.attempts,
            checked.plan.dns_secrets,
            self.after(),
            is_frozen=checked.only_unprotects,
            source=_source(spec),
        )
        factory = ImageFactory(self.after())

        self.site = site(stack, secrets, factory, history, self.after())
        self.addresses = self.site.addresses
        self.machines = self.site.machines(machines or {})

        self.dns = Dns(stack.dns, secrets, history.every, self.after())
        if stack.dns:
            self._add_dns_records(stack, Resolver(self.addresses, secrets))

        self.talos = TalosCluster(
            self.part("talos"),
            TalosClusterSettings(spec, self.machines, self.addresses),
            self.after(guard),
            checked=checked,
            factory=factory,
            server_deleter=self.site.server_deleter,
        )

        facts = {**self.site.facts(), **self.dns.facts, **self.talos.facts()}
        everything: list[pulumi.Resource] = [self.site, self.dns, self.talos]
        if checked.stops_below_the_platform:
            Safeguard(stack, self.talos.way_to_reset, everything, self.after())
            raise pulumi.RunError(UNPROTECTED)
        resolver = Resolver(self.addresses, secrets, facts)
        self.platform = Platform(platform, self.talos, resolver, checked, self.after())

        reached = checked.receipt | {"kubeconfig": self.talos.kubeconfig}
        if stack.written is not None:
            # The program may export the outputs under any name, or not at all.
            reached["outputs"] = pulumi.Output.secret(self.outputs)
        receipt = Receipt(reached, [self.platform], self.after())
        everything += self.platform, receipt
        Safeguard(stack, self.talos.way_to_reset, everything, self.after())
        self.register_outputs({"apiEndpoint": self.talos.endpoint, "urls": self.platform.urls})

    def _add_dns_records(self, stack: StackSettings, resolver: Resolver) -> None:
        for host, purpose in stack.records.items():
            if alias := stack.aliases.get(purpose):
                # The alias may be derived from a secret, but a DNS record is public anyway.
                self.dns.record(host, pulumi.Output.unsecret(resolver.resolve(alias)), "CNAME")
            else:
                self.dns.record(host, self.addresses[purpose])
        for node in stack.nodes if stack.dns and stack.dns.node_records else ():
            # A node that is given by a DNS name has a record already.
            if is_dns_name(stack.site.addresses_of(node)[0]):
                continue
            self.dns.record(stack.host_of(node), self.machines[node.name].address)
            if address := stack.site.ipv6_address(node):
                self.dns.record(stack.host_of(node), address, "AAAA")

    @property
    def outputs(self) -> dict[str, Any]:
        credentials = self.platform.credentials | {"backupKey": self.talos.backup_key.identity}
        return {
            "kubeconfig": self.talos.kubeconfig,
            "talosconfig": self.talos.talosconfig,
            "credentials": pulumi.Output.secret(credentials),
            "apiEndpoint": self.talos.endpoint,
            "nodes": {name: machine.address for name, machine in self.machines.items()},
            "addresses": self.addresses,
            "urls": self.platform.urls,
            "dnsRecords": self.dns.records,
            **without_empty(dnsRecordsIpv6=self.dns.ipv6_records),
            **self.site.outputs,
            **self.platform.outputs,
        }

    def export(self) -> None:
        """Publish `outputs` as the stack's own, where the command line looks for them."""
        for name, value in self.outputs.items():
            pulumi.export(name, value)


def _attend_to(site: type[Site], stack: StackSettings, history: History, secrets: Secrets) -> None:
    """A preview tells the site's cost, and a run closes what a killed `admit` has left open."""
    if is_mocked():
        return
    # A secret that is an Output is not known yet, so the last run's stands in for it.
    texts = defaultdict(str, secret_texts(ClusterSpec(stack, secrets), history))
    if pulumi.runtime.is_dry_run():
        if cost := site.cost(stack, history, texts.__getitem__):
            pulumi.log.info(f"{COST} {cost}")
    elif history.roster and (admissions := site.admissions(stack, texts.__getitem__)):
        try:
            admissions.sweep()
        except StackError as error:
            pulumi.log.warn(f"Cannot look for rules that `talos-stack admit` has left: {error}")


def _source(spec: ClusterSpec) -> pulumi.Output[str] | None:
    """What the commands read in place of a stack file and its configuration."""
    if (sections := spec.stack.written) is None:
        return None
    secrets = pulumi.Output.secret(dict(spec.secrets))
    return secrets.apply(lambda values: packed({"sections": sections, "secrets": values}))


_Arguments = tuple[str, str, ClusterSpec, Options]


def _named(name: str, settings: ClusterSpec, opts: Options = None) -> _Arguments:
    return name, f"{name}-", settings, opts


def _nameless(stack: StackSettings, secrets: Secrets, opts: Options = None) -> _Arguments:
    return "cluster", "", ClusterSpec(stack, secrets), opts
