"""Everything inside the cluster, installed in the order that the add-ons declare."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from talos_stack.addons.bootstrap_secrets import BootstrapSecrets, SecretData
from talos_stack.addons.helm_release import HelmRelease, ReleaseSettings
from talos_stack.addons.routes import route
from talos_stack.dns.records import Dns
from talos_stack.documents import Document, merge
from talos_stack.kubernetes.objects import KubernetesObject, Namespace
from talos_stack.kubernetes.providers import Bundle, Connection
from talos_stack.pins import Chart
from talos_stack.roster.cluster import TalosCluster
from talos_stack.roster.history import History
from talos_stack.secrets import Generated, Secrets
from talos_stack.settings.addons.base import ChartAddon, Needs
from talos_stack.settings.addresses import PURPOSE_LABEL
from talos_stack.settings.releases import PREFIX
from talos_stack.settings.stack import StackSettings
from talos_stack.sites.base import Site


@dataclass(frozen=True)
class Surroundings:
    """What lies outside the cluster, as add-ons see it."""

    stack: StackSettings
    secrets: Secrets
    addresses: Mapping[str, pulumi.Output[str]]
    site: Site
    dns: Dns
    talos: TalosCluster
    history: History


class Platform(pulumi.ComponentResource):
    def __init__(self, outside: Surroundings, opts: pulumi.ResourceOptions) -> None:
        stack = outside.stack
        # The provider decides once whether the API is reachable. This kubeconfig waits for it.
        provider = k8s.Provider(
            "kubernetes",
            kubeconfig=outside.talos.kubeconfig,
            # Else a kubeconfig that is unknown in a preview would replace all that is installed.
            cluster_identifier=stack.name,
            enable_secret_mutable=True,
            opts=opts,
        )
        # What lives only in the cluster goes with it, so `destroy` needs no working API.
        inside = pulumi.ResourceOptions(providers=[provider], deleted_with=outside.talos.roster)
        super().__init__("talos-stack:addons:Platform", "platform", None, opts.merge(inside))
        self._inside = inside
        self.credentials: dict[str, pulumi.Input[str]] = {}
        self.urls = {name: stack.url_of(one) for name, one in stack.endpoints.items()}
        self.namespaces = {
            name: Namespace(name, level, pulumi.ResourceOptions(parent=self))
            for name, level in stack.namespaces.items()
        }

        installed: dict[str, Installation] = {}
        for key, before in stack.install_order.items():
            first = [
                *(installed[other].awaited_by(stack.needs[key]) for other in before),
                *(self.namespaces[name] for name in stack.needs[key].namespaces),
            ]
            installed[key] = Installation(key, outside, self, first)
            settings = stack.platform[key]
            import_module(settings.module).install(settings, installed[key])
        self._serve(stack, installed)
        self.register_outputs({})

    def on_top(self) -> pulumi.ResourceOptions:
        """The options for a component of another program's that goes into the finished cluster."""
        return self._inside.merge(pulumi.ResourceOptions(depends_on=[self]))

    def _serve(self, stack: StackSettings, installed: Mapping[str, "Installation"]) -> None:
        """Apart from the add-ons, so that none of them has to wait for the Gateway."""
        for key, owner in installed.items():
            for wanted in stack.needs[key].endpoints:
                if endpoint := stack.endpoints.get(wanted.name):
                    first = [owner, installed["gateway"]]
                    first += [installed["authentik"]] if endpoint.protected else []
                    for document in owner.routes or [route(stack, endpoint)]:
                        opts = pulumi.ResourceOptions(parent=self, depends_on=first)
                        KubernetesObject(document, opts)


class Installation(pulumi.ComponentResource):
    """One add-on's resources. Each waits for the add-on's namespaces and for earlier add-ons."""

    def __init__(
        self, key: str, outside: Surroundings, platform: Platform, first: list[pulumi.Resource]
    ) -> None:
        # A type of their own lets the user's releases have any name.
        kind = "UserRelease" if key.startswith(PREFIX) else "Addon"
        opts = pulumi.ResourceOptions(parent=platform, depends_on=first)
        super().__init__(f"talos-stack:addons:{kind}", key.removeprefix(PREFIX), None, opts)
        self.key = key
        self.outside = outside
        self.stack = outside.stack
        self.credentials = platform.credentials
        self.namespaces = platform.namespaces
        self.groundwork: pulumi.Resource = self
        """Set by a foundation of which pods need only a part, to that part."""
        self.routes: list[Document] = []
        """Set by an add-on whose one endpoint needs more than the plain route."""
        self.connection = Connection(outside.talos.kubeconfig, self.stack.cluster.node_timeout)
        self.register_outputs({})

    def awaited_by(self, needs: Needs) -> pulumi.Resource:
        return self if self.key in needs.after else self.groundwork

    def after(self, *first: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=first)

    def generated(self, override: str) -> Generated:
        return Generated(self.outside.secrets.get(override))

    def secrets(
        self, secrets: Mapping[str, SecretData], *first: pulumi.Resource
    ) -> BootstrapSecrets:
        return BootstrapSecrets(self.key, secrets, self.after(*first))

    def release(
        self,
        chart: Chart,
        namespace: str,
        values: Mapping[str, Any],
        user: ChartAddon,
        *first: pulumi.Resource,
        name: str | None = None,
    ) -> HelmRelease:
        """The release is named after its chart, which keeps the names of its objects short."""
        settings = ReleaseSettings(chart.at(user.version), namespace, None, values, user.values)
        return self.helm(name or chart.name.rpartition("/")[2], settings, *first)

    def helm(self, name: str, settings: ReleaseSettings, *first: pulumi.Resource) -> HelmRelease:
        before = self.outside.history.releases.get(f"{settings.namespace}/{name}", {})
        if _numbers(settings.chart.version) < _numbers(before.get("version", "")):
            pulumi.log.warn(
                f"The chart {name} is downgraded from {before['version']} to "
                f"{settings.chart.version}. Few charts can take back a newer one's CRDs or data."
            )
        return HelmRelease(name, settings, self.after(*first))

    def bundle(self, name: str, source: str, patches: Sequence[Document] = ()) -> Bundle:
        return Bundle(name, source, self.connection, self.after(), patches)

    def apply(self, document: Document, *first: pulumi.Resource) -> KubernetesObject:
        return KubernetesObject(document, self.after(*first))

    def claim(self, purpose: str) -> Document:
        """The labels and annotations with which a Service gets its reserved address."""
        key = "metallb.io/loadBalancerIPs" if self.stack.addons.metallb else "lbipam.cilium.io/ips"
        from_pool = {key: self.outside.addresses[purpose]}
        annotations = self.outside.site.service_annotations.get(purpose, from_pool)
        return {"labels": {PURPOSE_LABEL: purpose}, "annotations": annotations}

    def publish(self, service: Document, purpose: str, *first: pulumi.Resource) -> None:
        """Apply a Service as a LoadBalancer on its reserved address."""
        outward = {"metadata": self.claim(purpose), "spec": {"type": "LoadBalancer"}}
        self.apply(merge(service, outward), *first)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
