"""What a chart needs of each node, from the values that Helm was given and upstream's rules.

It shares no table with the add-ons, so that it finds what they overlook.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from talos_stack.common.documents import Document, dig, mappings_in


class Listening(NamedTuple):
    name: str
    protocol: str
    port: int
    from_pods: bool = False
    """True if a pod connects to the port, and False if another node does."""


def _port(values: Document, path: str, default: int) -> int:
    return int(float(str(dig(values, path) or default).rpartition(":")[2]))


def _cilium(values: Document) -> Iterator[Listening]:
    is_geneve = values.get("tunnelProtocol") == "geneve"
    if values.get("routingMode") != "native" or dig(values, "egressGateway.enabled"):
        port = _port(values, "tunnelPort", 6081 if is_geneve else 8472)
        yield Listening("the pod network's tunnel", "udp", port)
    if dig(values, "healthChecking", True):
        yield Listening("Cilium's health checks", "tcp", 4240)
    if dig(values, "encryption.enabled"):
        is_wireguard = dig(values, "encryption.type") == "wireguard"
        if is_wireguard:
            yield Listening("Cilium's WireGuard", "udp", 51871)
        elif dig(values, "encryption.type", "ipsec") == "ipsec":
            yield Listening("Cilium's IPsec", "esp", 0)
    if dig(values, "hubble.relay.enabled"):
        yield Listening("Hubble", "tcp", _port(values, "hubble.listenAddress", 4244), True)
    if dig(values, "authentication.mutual.spire.enabled"):
        port = _port(values, "authentication.mutual.port", 4250)
        yield Listening("Cilium's mutual authentication", "tcp", port)
    usual = {"prometheus": 9962, "operator.prometheus": 9963, "envoy.prometheus": 9964}
    for section, port in (usual | {"hubble.metrics": 9965}).items():
        # The operator and Envoy serve metrics by default, which matters only if they are scraped.
        is_scraped = dig(values, f"{section}.serviceMonitor.enabled")
        is_served = dig(values, f"{section}.enabled", is_scraped and port in (9963, 9964))
        is_in_pod = port == 9963 and not dig(values, "operator.hostNetwork", True)
        if is_served and not is_in_pod:
            number = _port(values, f"{section}.port", port)
            yield Listening(f"Cilium's {section}", "tcp", number, True)


def _metallb(values: Document) -> Iterator[Listening]:
    if dig(values, "speaker.enabled", True) and dig(values, "speaker.memberlist.enabled", True):
        port = _port(values, "speaker.memberlist.mlBindPort", 7946)
        yield from (
            Listening("MetalLB's memberlist", protocol, port) for protocol in ("tcp", "udp")
        )
    if any(dig(values, f"prometheus.{kind}Monitor.enabled") for kind in ("service", "pod")):
        port = _port(values, "prometheus.metricsPort", 9120)
        yield Listening("the metrics of MetalLB's speaker", "tcp", port, True)
    if dig(values, "frrk8s.enabled", True):
        yield Listening("the webhook of frr-k8s", "tcp", 19443)


def _prometheus(values: Document) -> Iterator[Listening]:
    exporter = values.get("prometheus-node-exporter") or {}
    if dig(values, "nodeExporter.enabled", True) and dig(exporter, "hostNetwork", True):
        yield Listening("the node exporter", "tcp", _port(exporter, "service.port", 9100), True)
    for part, port in {"Etcd": 2381, "ControllerManager": 10257, "Scheduler": 10259}.items():
        if dig(values, f"kube{part}.enabled", True):
            number = _port(values, f"kube{part}.service.targetPort", port)
            yield Listening(f"the metrics of kube{part}", "tcp", number, True)


def _ceph(values: Document) -> Iterator[Listening]:
    network = dig(values, "cephClusterSpec.network", {})
    if network.get("provider") == "host" or network.get("hostNetwork"):
        # The volume drivers dial from the nodes, and Rook's operator from its pod.
        for from_pods in (False, True):
            yield Listening("Ceph's monitors", "tcp", 3300, from_pods)
            yield from (Listening("Ceph's daemons", "tcp", end, from_pods) for end in (6800, 7568))


def _metrics_server(values: Document) -> Iterator[Listening]:
    if dig(values, "hostNetwork.enabled"):
        yield Listening("metrics-server", "tcp", _port(values, "containerPort", 10250))


LISTENERS: dict[str, Callable[[Document], Iterator[Listening]]] = {
    "cilium": _cilium,
    "kube-prometheus-stack": _prometheus,
    "metallb": _metallb,
    "metrics-server": _metrics_server,
    "rook-ceph-cluster": _ceph,
}


def kernel_needs(chart: str, values: Document) -> tuple[tuple[str, ...], int]:
    """The kernel modules and the number of 2 MiB huge pages that a chart needs on its nodes."""
    if chart == "rook-ceph-cluster":
        uses_nbd = any(mapping.get("mounter") == "rbd-nbd" for mapping in mappings_in(values))
        return ("nbd",) if uses_nbd else (), 0
    settings = dig(values, "defaultSettings", {})
    if chart != "longhorn" or _v2_setting(settings, "v2DataEngine", "false") != "true":
        return (), 0
    has_pages = _v2_setting(settings, "dataEngineHugepageEnabled", "true") == "true"
    megabytes = int(float(_v2_setting(settings, "dataEngineMemorySize", "2048")))
    return ("nvme_tcp", "vfio_pci"), megabytes // 2 if has_pages else 0


def _v2_setting(settings: Document, name: str, default: str) -> str:
    value: Any = dig(settings, name, default)
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value).get("v2", default)
    return str(value).lower()
