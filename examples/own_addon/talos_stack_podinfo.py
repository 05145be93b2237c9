"""A whole add-on: its settings, its needs, its pin and what it installs."""

from pydantic import Field

from talos_stack import Chart, ChartAddon, Install, Needs, StackSettings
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

    def install(self, stack: StackSettings) -> Install:
        secrets = Secrets({"podinfo/signing": {"key": GeneratedSecret()}})
        key = {"secretKeyRef": {"name": "signing", "key": "key"}}
        values = {
            "ui": {"message": self.greeting},
            "extraEnvs": [{"name": "PODINFO_JWT_SECRET", "valueFrom": key}],
            "podAnnotations": secrets.checksum,
        }
        return Install(self.release("podinfo", values, after=[secrets]))
