"""Rules for the values of all add-ons. A rule for a single chart belongs beside its add-on."""

from collections.abc import Iterator

from talos_stack.settings.addresses import API_PORT, KUBEPRISM_PORT
from talos_stack.settings.needs import FLANNEL_TUNNEL
from talos_stack.settings.problems import Problem
from talos_stack.settings.rules.base import Rule
from talos_stack.settings.stack import StackSettings

_NODES_OWN_PORTS = {
    ("tcp", 2379): "etcd",
    ("tcp", 2380): "etcd",
    ("tcp", API_PORT): "the Kubernetes API",
    ("tcp", KUBEPRISM_PORT): "KubePrism",
    ("tcp", 10250): "the kubelet",
    ("tcp", 50000): "Talos's API",
    ("tcp", 50001): "Talos's trustd",
}


def _shared_ports(stack: StackSettings) -> Iterator[Problem]:
    rules = [port for need in stack.needs.values() for port in need.ports]
    rules += [FLANNEL_TUNNEL] if stack.cni == "flannel" else []
    owners: dict[tuple[str, int | str], str] = {
        (rule.protocol, number): f"what the firewall's rule `{rule.name}` is for"
        for rule in rules
        for number in set(rule.numbers) - {number for _, number in rule.settings}
        if rule.source == "cluster"
    }
    owners.update(_NODES_OWN_PORTS.items())
    public = {
        (rule.protocol, number): rule.name
        for rule in rules
        for number in rule.numbers
        if rule.source == "anyone"
    }
    for rule in rules:
        for setting, number in rule.settings:
            port = rule.protocol, number
            if (owner := owners.setdefault(port, setting)) != setting:
                what = f"is a port of the nodes' own network that is taken by {owner}"
                yield Problem(setting, number, what, "give each its own port.")
            elif rule.source == "cluster" and port in public:
                what = f"is a port that the firewall's rule `{public[port]}` opens to anyone"
                yield Problem(setting, number, what, "use another port.", warning=True)


def _moved_releases(stack: StackSettings) -> Iterator[Problem]:
    for key, settings in stack.given_values.items():
        for setting, values in settings.items():
            namespace = values.get("namespaceOverride")
            if namespace and "." not in key and namespace not in [*stack.needs[key].namespaces]:
                what = "moves the add-on out of the namespace that the stack prepares for it"
                yield Problem(f"{setting}.namespaceOverride", namespace, what, "remove it.")


VALUE_RULES: tuple[Rule, ...] = (_shared_ports, _moved_releases)
