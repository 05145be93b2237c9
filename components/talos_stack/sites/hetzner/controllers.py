"""Hetzner's cloud controller and volume driver, which the site itself installs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol, cast

from talos_stack.addons import proxy_protocol
from talos_stack.addons.base import ChartAddon
from talos_stack.addons.chart_values import Expected, entries_of, is_true
from talos_stack.addons.install import Install, Secrets
from talos_stack.addons.storage import rival_default
from talos_stack.common.namespaces import SYSTEM
from talos_stack.references import fact, secret_of
from talos_stack.settings.needs import Needs, Port
from talos_stack.settings.pins import Chart
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings

TOKEN = "hcloud:token"
VOLUMES = "hcloud-volumes"
# The name and the keys that Hetzner's charts look for.
SECRET = "hcloud"
CREDENTIALS = Secrets(
    {f"{SYSTEM}/{SECRET}": {"token": secret_of(TOKEN), "network": fact("hetzner.network", "1")}}
)
"""The cloud controller installs this Secret. The volume driver and the autoscaler read it too."""


class _SiteSettings(Protocol):
    location: str
    load_balancer: str | None


class Controller(ChartAddon):
    def needs(self, stack: StackSettings) -> Needs:
        return Needs(namespaces={SYSTEM: "privileged"})

    @staticmethod
    def site(stack: StackSettings) -> _SiteSettings:
        return cast(_SiteSettings, stack.site)


class CloudController(Controller):
    """Hetzner's cloud controller. Until it runs, each node's taint keeps other pods away."""

    chart = Chart("hcloud-cloud-controller-manager", "1.35.0", "https://charts.hetzner.cloud")

    def needs(self, stack: StackSettings) -> Needs:
        # A load balancer reaches the node ports over the private network.
        balanced = (Port("node-ports", "tcp", ("30000-32767",)),)
        return replace(
            super().needs(stack),
            ports=balanced if self.site(stack).load_balancer else (),
            foundation=True,
            after=("cilium", "flannel", "prometheusCrds"),
            talos_patches=({"cluster": {"externalCloudProvider": {"enabled": True}}},),
        )

    @property
    def makes_routes(self) -> bool:
        given = self.chart_values("site.cloudController")
        return given.is_on("env.HCLOUD_NETWORK_ROUTES_ENABLED.value")

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        yield from self.chart_values("site.cloudController").departures(self._expected(stack))

    def _expected(self, stack: StackSettings) -> Iterator[Expected]:
        yield Expected("networking.enabled", True, "hides the private network from the controller")
        if not self.site(stack).load_balancer:
            return
        variable = "env.HCLOUD_LOAD_BALANCERS_{}.value".format
        yield Expected(variable("ENABLED"), True, "leaves site.loadBalancer with no targets")
        if not proxy_protocol.switch(stack):
            harm = "has the load balancer send a PROXY header that the Gateway does not expect"
            fix = "turn the protocol on in the values of Cilium or Istio instead."
            yield Expected(variable("USES_PROXYPROTOCOL"), False, harm, fix)

    def install(self, stack: StackSettings) -> Install:
        site = self.site(stack)
        environment = {
            # Pods talk through a tunnel.
            "HCLOUD_NETWORK_ROUTES_ENABLED": "false",
            # Otherwise the controller orders a load balancer for each Service on a floating IP.
            "HCLOUD_LOAD_BALANCERS_ENABLED": "true" if site.load_balancer else "false",
            "HCLOUD_LOAD_BALANCERS_LOCATION": site.location,
            "HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP": "true",
        }
        values = {
            "networking": {"enabled": True, "clusterCIDR": str(stack.pod_cidr)},
            "env": {name: {"value": value} for name, value in environment.items()},
            "podAnnotations": CREDENTIALS.checksum,
        }
        return Install(self.release(SYSTEM, values, after=[CREDENTIALS]))


class Csi(Controller):
    """Hetzner's volumes, as the StorageClass `hcloud-volumes`."""

    chart = Chart("hcloud-csi", "2.22.1", "https://charts.hetzner.cloud")

    @property
    def storage_classes(self) -> tuple[str, ...]:
        entries = self.chart_values("site.csi", {"storageClasses": [{"name": VOLUMES}]}).entries(
            "storageClasses"
        )
        # The first class is the stack's default, so the one that the user marked goes first.
        entries.sort(key=lambda entry: not is_true(entry.get("defaultStorageClass")))
        return tuple(str(entry.get("name")) for entry in entries)

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        for entry in entries_of(self.values.get("storageClasses")):
            if "defaultStorageClass" in entry:
                name, is_default = str(entry.get("name")), is_true(entry["defaultStorageClass"])
                key = f"site.csi.values.storageClasses[{name}].defaultStorageClass"
                yield from rival_default(stack, key, name, is_default)

    def install(self, stack: StackSettings) -> Install:
        controller = {
            "hcloudVolumeDefaultLocation": self.site(stack).location,
            # With one replica, its budget would block every drain.
            "podDisruptionBudget": {"create": False},
            "podAnnotations": CREDENTIALS.checksum,
        }
        is_default = stack.default_storage_class == VOLUMES
        volumes = {"name": VOLUMES, "defaultStorageClass": is_default, "reclaimPolicy": "Delete"}
        classes = [volumes]
        if not is_default and stack.default_storage_class in self.storage_classes:
            classes.append({"name": stack.default_storage_class, "defaultStorageClass": True})
        values = {"controller": controller, "storageClasses": classes}
        return Install(self.release(SYSTEM, values))
