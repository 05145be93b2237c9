"""A whole add-on: its settings, its needs, its pin and what it installs."""

import json
from collections.abc import Iterator

from pydantic import Field

from talos_stack import Chart, ChartAddon, Install, Needs, StackSettings
from talos_stack.addons.checks import Check, Failed, RunningCluster
from talos_stack.addons.install import GeneratedSecret, Secrets
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.needs import Endpoint


class Podinfo(ChartAddon):
    """A greeting at `hello.`, to see that a cluster serves."""

    chart = Chart("oci://ghcr.io/stefanprodan/charts/podinfo", "6.9.2")

    greeting: str = Field(default="Hello", max_length=80)
    """What the page says."""

    def needs(self, stack: StackSettings) -> Needs:
        page = Endpoint("podinfo", "hello", ServiceRef("podinfo", "podinfo"), 9898)
        return Needs(namespaces={"podinfo": "baseline"}, endpoints=(page,))

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        yield Check("greeting", self._greets)

    def _greets(self, cluster: RunningCluster) -> str:
        page = cluster.run("wget -qO- http://podinfo.podinfo:9898")
        if json.loads(page)["message"] != self.greeting:
            raise Failed(
                "The page has another greeting. The release may have been changed by hand."
            )
        return "A pod gets the greeting."

    def install(self, stack: StackSettings) -> Install:
        secrets = Secrets({"podinfo/signing": {"key": GeneratedSecret()}})
        key = {"secretKeyRef": {"name": "signing", "key": "key"}}
        values = {
            "ui": {"message": self.greeting},
            "extraEnvs": [{"name": "PODINFO_JWT_SECRET", "valueFrom": key}],
            "podAnnotations": secrets.checksum,
        }
        return Install(self.release("podinfo", values, after=[secrets]))
