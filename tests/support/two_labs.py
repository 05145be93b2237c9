"""Two labs behind one engine, since a lab holds one cluster."""

from contextlib import closing, contextmanager

from support.labs import DrivenLab
from talos_stack.rehearsal.plugins.host import PluginHost
from talos_stack.rehearsal.plugins.kubernetes import KubernetesPlugin
from talos_stack.rehearsal.plugins.random import random_plugin


@contextmanager
def joined(first: DrivenLab, second: DrivenLab, network: str):
    """The first lab's engine then reaches the second lab at the addresses that start so."""

    def route(host, port):
        return second.proxy._route(host, port) if host.startswith(network) else None

    def by_node(method):
        own, other = getattr(first.talos, method), getattr(second.talos, method)
        return lambda inputs: (other if inputs["node"].startswith(network) else own)(inputs)

    class Kubernetes(KubernetesPlugin):
        def configure(self, settings):
            if f"https://{network}" in settings.get("kubeconfig", ""):
                self._cluster = second.cluster
            super().configure(settings)

    first.proxy.routers.insert(0, route)
    # There is one Image Factory.
    second.fleet.schematics = first.fleet.schematics
    for method in ("_apply", "_kubeconfig"):
        setattr(first.talos, method, by_node(method))
    plugins = {
        "kubernetes": lambda: Kubernetes(first.cluster, first.proxy.url),
        "random": random_plugin,
        "talos": first.talos,
    }
    with closing(PluginHost(plugins, first.workspace.folder("pulumi"))):
        yield
