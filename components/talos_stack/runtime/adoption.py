"""The step between someone else's Helm release and the provider's resource for it."""

from collections.abc import Mapping
from typing import Any

import pulumi

from talos_stack.common.documents import dump, load_all
from talos_stack.lifecycle.platform.changes import are_same
from talos_stack.lifecycle.platform.contents import Release
from talos_stack.runtime.cluster_resources import Connection, connected
from talos_stack.runtime.dynamic import Props, Provider, Resource
from talos_stack.settings.pins import Chart


class AdoptionProvider(Provider):
    ignored = ("release", "chart", "values", "kubeconfig", "timeout")
    secret = ("values", "kubeconfig")

    def converge(self, olds: Props | None, news: Props) -> Props:
        from talos_stack.clients.kubernetes import helm, helm_records

        path, (name, version, repository, files) = news["release"], news["chart"]
        values = next(iter(load_all(news["values"])), {})
        with connected(news) as api:
            last = helm_records.revisions(api, path)[-1]
            is_same_chart = last.chart_version.lstrip("vV") == version.lstrip("vV") and not files
            is_running = last is helm_records.deployed([last])
            if not (is_running and is_same_chart and are_same(last.values, values)):
                # Only an upgrade removes the objects and fields that the new values drop.
                chart = Chart(name, version, repository or None)
                helm.upgrade(api, path, chart, values, news["timeout"])
            helm_records.hand_over(api, path)
        return {"values": ""}


class Adoption(Resource, name="Adoption", provider=AdoptionProvider):
    """Upgrades a running release to the stack's chart and values, and lets the provider go on."""

    def __init__(
        self,
        name: str,
        release: Release,
        values: Mapping[str, Any] | None,
        attempt: str,
        cluster: Connection,
        opts: pulumi.ResourceOptions,
    ) -> None:
        """It acts again only for a new `attempt`, and needs `values` only then."""
        chart = release.chart
        props = {
            "name": name,
            "release": release.path,
            "attempt": attempt,
            "chart": [chart.name, chart.version, chart.repository or "", release.files],
            # The values are passed as text, since Pulumi would turn their integers into floats.
            "values": pulumi.Output.secret(values).apply(dump) if values else "",
        }
        super().__init__(name, props | cluster.props, opts)
