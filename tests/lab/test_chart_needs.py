"""The lab finds by itself what a chart's values call for, where the nodes were not told of it."""

from ipaddress import ip_address

import pytest

from support.configurations import configure
from support.labs import DrivenLab, until
from support.stacks import UPSTREAM_IF_THERE, single_node
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.audits import addresses, charts
from talos_stack.rehearsal.kubernetes.releases import Release
from talos_stack.rehearsal.steps import Refusal

NODE = ip_address("192.0.2.12")
WIREGUARD = {"encryption": {"enabled": True, "type": "wireguard"}}
SERVING = {"gatewayAPI": {"enabled": True}, "kubeProxyReplacement": True}


def release(chart, values):
    return Release(chart, "kube-system", chart, "1.0.0", None, values)


@pytest.fixture(scope="module")
def plain_node():
    return configure(single_node({"addons": {}}), "cp1")


@pytest.mark.parametrize(
    ("chart", "values", "blocked"),
    [
        ("cilium", WIREGUARD, "Cilium's WireGuard (udp/51871 from 192.0.2.12)"),
        ("cilium", {"encryption": {"enabled": True}}, "Cilium's IPsec (esp from 192.0.2.12)"),
        (
            "cilium",
            {"tunnelProtocol": "geneve"},
            "the pod network's tunnel (udp/6081 from 192.0.2.12)",
        ),
        (
            "cilium",
            {"prometheus": {"enabled": True}},
            "Cilium's prometheus (tcp/9962 from 10.244.0.2)",
        ),
        ("metallb", {}, "MetalLB's memberlist (udp/7946 from 192.0.2.12)"),
        ("kube-prometheus-stack", {}, "the node exporter (tcp/9100 from 10.244.0.2)"),
        (
            "rook-ceph-cluster",
            {"cephClusterSpec": {"network": {"provider": "host"}}},
            "Ceph's monitors (tcp/3300 from 192.0.2.12)",
        ),
    ],
)
def test_a_closed_port_is_found(plain_node, chart, values, blocked):
    found = list(charts.closed_ports(release(chart, values), plain_node, NODE))
    assert f"its firewall blocks {blocked}" in found


def test_missing_modules_and_huge_pages_are_found(plain_node):
    longhorn = release("longhorn", {"defaultSettings": {"v2DataEngine": True}})
    assert list(charts.kernel_lacks(longhorn, plain_node)) == [
        "longhorn needs the kernel module nvme_tcp",
        "longhorn needs the kernel module vfio_pci",
        "longhorn needs 1024 huge pages",
    ]


def test_a_gateway_with_routes_needs_a_controller():
    gateway = {"spec": {"gatewayClassName": "cilium"}}
    off = release("cilium", SERVING | {"gatewayAPI": {"enabled": False}})
    fault = "has routes and no controller at its address: Cilium's gatewayAPI.enabled is off"
    assert charts.gateway_fault(gateway, off, None, has_routes=True) == fault
    assert charts.gateway_fault(gateway, off, None, has_routes=False) is None
    assert charts.gateway_fault(gateway, release("cilium", SERVING), None, has_routes=True) is None


def test_a_load_balancer_must_send_the_header_that_is_expected():
    infrastructure = {"annotations": {"load-balancer.hetzner.cloud/name": "ingress"}}
    gateway = {"spec": {"gatewayClassName": "cilium", "infrastructure": infrastructure}}
    expecting = SERVING | {"gatewayAPI": {"enabled": True, "enableProxyProtocol": True}}
    fault = charts.gateway_fault(gateway, release("cilium", expecting), None, has_routes=False)
    assert fault == "and its load balancer disagree about the PROXY protocol"


@pytest.mark.long
def test_a_stack_with_values_comes_up_and_the_lab_misses_what_is_taken_away(tmp_path):
    monitored = {"prometheus": {"enabled": True, "serviceMonitor": {"enabled": True}}}
    addons = {
        "cilium": {"values": WIREGUARD | monitored | {"tunnelProtocol": "geneve"}},
        "certManager": {},
        "kubePrometheusStack": {"values": {"grafana": {"service": {"port": 3000}}}},
        "metricsServer": {"values": {"args": ["--v=2"]}},
    }
    with DrivenLab(tmp_path, single_node({"addons": addons}), upstream=UPSTREAM_IF_THERE) as lab:
        lab.succeeds("up")
        assert lab.problems() == []
        releases = lab.cluster.releases
        assert releases.of_chart("metrics-server").values["args"] == [
            "--kubelet-insecure-tls",
            "--v=2",
        ]

        cilium = releases.of_chart("cilium")
        cilium.values |= {"tunnelPort": 6082, "l7Proxy": False}
        assert list(charts.unmet_needs(lab, {})) == [
            "cp1: its firewall blocks the pod network's tunnel (udp/6082 from 192.0.2.11)"
        ]
        (fault,) = charts.unserved_gateways(lab, {})
        assert fault.endswith("Cilium's l7Proxy is off")
        cilium.values["enableLBIPAM"] = False
        assert "would stay <pending>" in next(addresses.problems(lab, lab.outputs()))

        crd = Ref(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "podmonitors.monitoring.coreos.com",
        )
        lab.cluster.api.delete(crd)
        until(lambda: lab.cluster.api.get(crd) is None)
        with pytest.raises(Refusal, match='no matches for kind "PodMonitor"'):
            releases.install(release("flux2", {"prometheus": {"podMonitor": {"create": True}}}))
