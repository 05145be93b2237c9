"""A Helm chart at a pinned version."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pulumi
import pulumi_kubernetes as k8s

from talos_stack.component import Component
from talos_stack.documents import merge
from talos_stack.kubernetes.objects import Namespace
from talos_stack.pins import Chart, LocalChart
from talos_stack.settings.needs import PodSecurity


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


class HelmRelease(Component):
    """Installs a chart, hooks included, in its namespace, and waits until its pods are ready."""

    def __init__(
        self, name: str, settings: ReleaseSettings, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("talos-stack:addons:HelmRelease", name, opts)
        chart, namespace = settings.chart, self._namespace_for(settings)
        child = self.after(*filter(None, [namespace]))
        self.release = k8s.helm.v3.Release(
            name,
            name=settings.name or name,
            namespace=settings.namespace,
            chart=chart.name,
            version=chart.version,
            repository_opts={"repo": chart.repository} if chart.repository else None,
            values=merge(settings.values, settings.overrides),
            # The provider does not look at a folder's files, so it would miss a change in them.
            description=f"files {chart.digest}" if isinstance(chart, LocalChart) else None,
            # Given no values at all, Helm would keep those of the last revision.
            reset_values=None if settings.values or settings.overrides else True,
            timeout=settings.timeout,
            max_history=10,
            # Two releases of one chart would fight over its cluster-wide objects.
            opts=child.merge(pulumi.ResourceOptions(delete_before_replace=True)),
        )
        self.register_outputs({"name": self.release.name, "namespace": self.release.namespace})

    def _namespace_for(self, settings: ReleaseSettings) -> Namespace | None:
        """Releases in one namespace share one resource."""
        name, wanted = settings.namespace, settings.pod_security
        level = None if wanted == "auto" else wanted
        if found := Namespace.find(name, self.after()):
            if level:
                found.admit(level)
            return found
        if wanted is None or (wanted == "auto" and name.startswith("kube-")):
            return None
        return Namespace(name, level, self.after())
