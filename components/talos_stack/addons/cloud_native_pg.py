"""CloudNativePG, and a database that only its application can reach."""

from collections.abc import Mapping

from talos_stack.addons.base import ChartAddon
from talos_stack.addons.install import Install
from talos_stack.addons.workloads import awaited, in_namespace, network_policy, spread
from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Chart
from talos_stack.settings.stack import StackSettings

NAMESPACE = "cnpg-system"
_POSTGRES, _STATUS = {"port": 5432}, {"port": 8000}


class CloudNativePg(ChartAddon):
    """The PostgreSQL operator. It comes with `authentik`."""

    chart = Chart("cloudnative-pg", "0.29.0", "https://cloudnative-pg.github.io/charts")

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(namespaces={NAMESPACE: "restricted"})

    def install(self, stack: StackSettings) -> Install:
        return Install(self.release(NAMESPACE))


def database(stack: StackSettings, name: str, namespace: str, owner: str, size: str) -> Document:
    """The operator adds the Secret `NAME-app` and the Service `NAME-rw`."""
    instances = spread(stack, most=3)
    spec = {
        "instances": instances,
        # A lone instance's budget would block every drain.
        "enablePDB": instances > 1,
        "bootstrap": {"initdb": {"database": owner, "owner": owner}},
        "storage": {"size": size},
    }
    ref = Ref("postgresql.cnpg.io/v1", "Cluster", name, namespace)
    return manifest(ref, annotations=awaited("Ready", stack.cluster.node_timeout), spec=spec)


def only_for(name: str, namespace: str, application: Mapping[str, str]) -> Document:
    instances = {"cnpg.io/cluster": name}
    own = [{"podSelector": {"matchLabels": instances}}, in_namespace(NAMESPACE)]
    rules = [
        {"from": [{"podSelector": {"matchLabels": application}}], "ports": [_POSTGRES]},
        {"from": own, "ports": [_POSTGRES, _STATUS]},
    ]
    return network_policy(name, namespace, instances, ingress=rules)
