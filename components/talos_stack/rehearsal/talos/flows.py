"""A node's firewall, checked against the traffic that a cluster needs.

`talosctl validate` passes a firewall that blocks everything.
"""

from collections.abc import Iterable, Iterator
from ipaddress import ip_network
from typing import NamedTuple

from talos_stack.common.documents import Document
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.talos.links import Address

TUNNELS = {"flannel": 4789}
"""The UDP port of each pod network that Talos installs. Those of charts are in `listeners.py`."""


class Flow(NamedTuple):
    name: str
    protocol: str
    port: int
    source: Address

    def __str__(self) -> str:
        port = f"/{self.port}" if self.port else ""
        return f"{self.name} ({self.protocol}{port} from {self.source})"


class Peer(NamedTuple):
    address: Address
    is_control_plane: bool


def of_admin(configuration: Configuration, admin: Address) -> Iterator[Flow]:
    yield Flow("apid", "tcp", 50000, admin)
    if configuration.is_control_plane:
        yield Flow("the Kubernetes API", "tcp", configuration.api_port, admin)


def needed(
    configuration: Configuration, peers: Iterable[Peer], tunnel: int | None
) -> Iterator[Flow]:
    """The traffic that the node needs in order to work."""
    clients = [ip_network(configuration.get("cluster.network.podSubnets")[0], False)[2]]
    for peer, is_control_plane in peers:
        clients.append(peer)
        yield Flow("apid", "tcp", 50000, peer)
        yield Flow("the kubelet", "tcp", 10250, peer)
        if tunnel:
            yield Flow("the pod network's tunnel", "udp", tunnel, peer)
        if configuration.is_control_plane:
            yield Flow("trustd", "tcp", 50001, peer)
        if configuration.is_control_plane and is_control_plane:
            yield Flow("etcd", "tcp", 2379, peer)
            yield Flow("etcd", "tcp", 2380, peer)
    for client in clients if configuration.is_control_plane else ():
        yield Flow("the Kubernetes API", "tcp", configuration.api_port, client)


def allows(configuration: Configuration, flow: Flow) -> bool:
    rules = [rule for rule in configuration.of_kind("NetworkRuleConfig") if _selects(rule, flow)]
    defaults = configuration.of_kind("NetworkDefaultActionConfig")
    if any(default["ingress"] == "block" for default in defaults):
        return any(_admits(rule, flow) for rule in rules)
    return all(_admits(rule, flow) for rule in rules)


def _selects(rule: Document, flow: Flow) -> bool:
    ranges = (str(ports).split("-") for ports in rule["portSelector"]["ports"])
    in_range = any(int(ends[0]) <= flow.port <= int(ends[-1]) for ends in ranges)
    return in_range and rule["portSelector"]["protocol"] == flow.protocol


def _admits(rule: Document, flow: Flow) -> bool:
    return any(
        flow.source in ip_network(source["subnet"], strict=False)
        and not (source.get("except") and flow.source in ip_network(source["except"], False))
        for source in rule["ingress"]
    )
