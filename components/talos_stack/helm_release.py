"""A Helm chart at a pinned version."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import pulumi
import pulumi_kubernetes as k8s

from talos_stack.common.documents import dig, merge
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.platform.plan import PlatformPlan
from talos_stack.lifecycle.platform.recorded import HELM_RELEASE, RELEASE
from talos_stack.lifecycle.platform.wanted import wanted_release
from talos_stack.runtime.adoption import Adoption
from talos_stack.runtime.cluster_resources import ChartCrds, Connection
from talos_stack.runtime.component import Component
from talos_stack.runtime.objects import Namespace, provider_of
from talos_stack.runtime.own_releases import OwnReleases, owner_named
from talos_stack.settings.needs import PodSecurity
from talos_stack.settings.pins import Chart


@dataclass(frozen=True)
class ReleaseSettings:
    chart: Chart
    namespace: str
    pod_security: PodSecurity | Literal["auto"] | None = "auto"
    """The level that its pods need. With `auto`, the namespace is `baseline` unless something else
    in it names a level, and `kube-*` is left alone. With None, something else makes it."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """Values may be Outputs."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The user's values, merged last."""
    timeout: int = 600
    """Seconds to wait for the chart's pods and hooks."""
    name: str | None = None
    """The release's name in Helm. The default is the component's name."""
    destroy_data: bool = False
    """Lets an edit delete its data. To remove the release, set this in a run before that."""


class Planned(NamedTuple):
    plan: PlatformPlan
    history: History
    connection: Connection
    edit: int = 0


class HelmRelease(Component):
    """Installs a chart, hooks included, in its namespace, and waits until its pods are ready."""

    def __init__(
        self,
        name: str,
        settings: ReleaseSettings,
        opts: pulumi.ResourceOptions | None = None,
        *,
        planned: Planned | None = None,
    ) -> None:
        """Only the platform passes `planned`, since it has planned all of its releases at once."""
        chart, values = settings.chart, merge(settings.values, settings.overrides)
        owner = owner_named(name, settings.destroy_data)
        wanted = wanted_release(owner, settings.namespace, settings.name or name, chart, values)
        provider = provider_of(opts)
        provider_name = provider.pulumi_resource_name if provider else ""
        if planned is None:
            own = OwnReleases.of_this_program()
            kubeconfig = getattr(provider, "kubeconfig", pulumi.Output.from_input(""))
            connection = Connection(kubeconfig, settings.timeout)
            planned = Planned(own.declare(wanted, provider_name), own.history, connection)

        super().__init__(HELM_RELEASE, name, opts)
        history, preparation = planned.history, planned.plan.preparations.get(wanted.path)
        recorded_as = name.removeprefix(history.prefix)
        first: list[pulumi.Resource] = [*filter(None, [self._namespace_for(settings)])]
        crds = preparation.crds if preparation else ()
        if (applied := history.dynamic("ChartCrds", recorded_as)) or crds:
            digest = dig(applied, "digest", "")
            first.append(
                ChartCrds(name, crds, planned.edit, digest, planned.connection, self.after())
            )
        adopts, adopted = (
            preparation and preparation.adopts,
            history.dynamic("Adoption", recorded_as),
        )
        if adopts or adopted:
            attempt = f"{adopts} {planned.edit}" if adopts else dig(adopted, "attempt")
            connection = replace(planned.connection, timeout=settings.timeout)
            given = values if adopts else None
            first.append(Adoption(name, wanted, given, attempt, connection, self.after(*first)))
        # A release that does not change keeps what its last upgrade had.
        recorded = history.every(RELEASE).get(recorded_as, {})
        continues = bool(adopts if preparation else recorded.get("replace")) or None
        self.release = k8s.helm.v3.Release(
            name,
            name=wanted.name,
            namespace=settings.namespace,
            chart=chart.name,
            version=chart.version,
            repository_opts={"repo": chart.repository} if chart.repository else None,
            values=values,
            # The provider does not look at a folder's files, so it would miss a change in them.
            description=replace(wanted, edit=planned.edit).description or None,
            # Given no values at all, Helm would keep those of the last revision.
            reset_values=None if values else True,
            atomic=(preparation.rolls_back if preparation else recorded.get("atomic")) or None,
            # An adopted release goes on from its last revision, whose hooks have run.
            replace=continues,
            disable_webhooks=continues,
            timeout=settings.timeout,
            max_history=10,
            # Two releases of one chart would fight over its cluster-wide objects.
            opts=self.after(*first).merge(pulumi.ResourceOptions(delete_before_replace=True)),
        )
        self.register_outputs(
            {
                "name": wanted.name,
                "namespace": wanted.namespace,
                # The next run's plan reads these.
                "destroyData": settings.destroy_data,
                "nulls": list(wanted.nulls),
                "provider": provider_name,
            }
        )

    def _namespace_for(self, settings: ReleaseSettings) -> Namespace | None:
        """Releases in one namespace share one resource."""
        name, wanted = settings.namespace, settings.pod_security
        level = None if wanted == "auto" else wanted
        if namespace := Namespace.find(name, self.after()):
            if level:
                namespace.admit(level)
            return namespace
        if wanted is None or (wanted == "auto" and name.startswith("kube-")):
            return None
        return Namespace(name, level, self.after())
