"""The stack follows the user's values, or `check` names the one that it cannot follow."""

import json

import pytest

from support.chart_values import (
    CEPH,
    CILIUM,
    LONGHORN,
    METALLB,
    PROMETHEUS,
    PROTECTED,
    SPEC,
    WEB,
    WIREGUARD,
    rendered,
    stack,
)
from support.configurations import configure, findings
from support.stacks import (
    GONE,
    PODINFO,
    hetzner,
    homelab,
    problems,
    settings,
)
from talos_stack.addons.install import Bundle
from talos_stack.common.documents import dig
from talos_stack.render import firewall
from talos_stack.render.platform import PlatformRendering


def rules(changes):
    return {rule.name: rule for rule in firewall.rules(settings(stack(changes)), "controlplane")}


@pytest.mark.parametrize(
    ("changes", "name", "ports"),
    [
        ({}, "cilium-tunnel", (8472,)),
        ({PROMETHEUS: {}}, "cilium-metrics", None),
        ({f"{CILIUM}.tunnelProtocol": "geneve"}, "cilium-tunnel", (6081,)),
        ({f"{CILIUM}.tunnelPort": 8473}, "cilium-tunnel", (8473,)),
        ({f"{CILIUM}.encryption": WIREGUARD}, "cilium-wireguard", (51871,)),
        ({f"{CILIUM}.encryption.type": "wireguard"}, "cilium-wireguard", None),
        ({f"{CILIUM}.hubble.listenAddress": ":4300"}, "cilium", (4240, 4300)),
        ({f"{CILIUM}.hubble.enabled": False}, "cilium", (4240,)),
        ({f"{CILIUM}.authentication.mutual.spire.enabled": True}, "cilium", (4240, 4244, 4250)),
        ({f"{CILIUM}.envoy.prometheus.port": "9970"}, "cilium-metrics", (9963, 9970)),
        ({f"{CILIUM}.hubble.metrics.enabled": ["dns"]}, "cilium-metrics", (9963, 9964, 9965)),
        ({f"{CILIUM}.operator.prometheus.enabled": False}, "cilium-metrics", None),
        ({f"{CILIUM}.clustermesh.useAPIServer": True}, "cilium-mesh", (32379,)),
        (
            {f"{CILIUM}.ingressController": {"enabled": True, "hostNetwork": {"enabled": True}}},
            "cilium-ingress",
            (8080,),
        ),
        ({f"{METALLB}.speaker.memberlist.mlBindPort": 7947}, "metallb-udp", (7947,)),
        ({f"{METALLB}.speaker.memberlist.enabled": False}, "metallb-tcp", None),
        (
            {PROMETHEUS: {}, f"{METALLB}.prometheus.podMonitor.enabled": True},
            "metallb-metrics",
            (9120,),
        ),
        ({f"{METALLB}.speaker.frr.enabled": True}, "metallb-bfd", (3784, 3785, 4784)),
        ({f"{METALLB}.frrk8s.enabled": True}, "metallb-webhook", (19443,)),
        ({PROMETHEUS: {}}, "metrics", (2381, 9100, 10257, 10259)),
        (
            {f"{PROMETHEUS}.prometheus-node-exporter.service.port": 9101},
            "metrics",
            (2381, 9101, 10257, 10259),
        ),
        ({CEPH: {}}, "ceph", None),
        ({f"{SPEC}.network.provider": "host"}, "ceph", (3300, 6789, "6800-7568")),
        ({"addons.ceph.operatorValues.enforceHostNetwork": True}, "ceph-manager", (7000, 9283)),
        (
            {
                "addons.metricsServer.values": {
                    "hostNetwork": {"enabled": True},
                    "containerPort": 4443,
                }
            },
            "metrics-server",
            (4443,),
        ),
    ],
)
def test_the_firewall_follows_the_values(changes, name, ports):
    rule = rules(changes).get(name)
    assert (rule and rule.ports) == ports


def test_talos_takes_the_rules_for_ceph_on_its_own_network():
    network = {"provider": "host", "addressRanges": {"cluster": ["10.9.0.0/24"]}}
    configuration = configure(stack({f"{SPEC}.network": network}), "cp1")
    (rule,) = (
        found for found in configuration.of_kind("NetworkRuleConfig") if found["name"] == "ceph"
    )
    assert [source["subnet"] for source in rule["ingress"]] == [
        "192.0.2.0/24",
        "10.244.0.0/16",
        "10.9.0.0/24",
    ]


@pytest.mark.parametrize(
    ("path", "value", "others", "level", "words"),
    [
        (f"{CILIUM}.gatewayAPI.enabled", False, WEB, "error", "nothing would serve web.lab"),
        (f"{CILIUM}.gatewayAPI.enabled", None, WEB, "error", "no controller"),
        (f"{CILIUM}.gatewayAPI.enabled", False, {}, "warning", "it would serve no route"),
        (f"{CILIUM}.gatewayAPI.gatewayClass.create", "false", WEB, "error", "no controller"),
        (f"{CILIUM}.gatewayAPI.hostNetwork.enabled", True, WEB, "error", "off its address"),
        (f"{CILIUM}.gatewayAPI.externalTrafficPolicy", "Local", {}, "warning", "by ARP"),
        (f"{CILIUM}.gatewayAPI.enableProxyProtocol", True, {}, "warning", "no load balancer"),
        (f"{CILIUM}.l7Proxy", False, WEB, "error", "no controller"),
        (f"{CILIUM}.kubeProxyReplacement", False, {}, "error", "turns kube-proxy off"),
        (f"{CILIUM}.l2announcements.enabled", False, {}, "error", "by ARP"),
        (f"{CILIUM}.enableLBIPAM", False, {}, "error", "with no address"),
        (f"{CILIUM}.operator.skipCRDCreation", True, {}, "error", "without Cilium's CRDs"),
        (f"{CILIUM}.encryption.enabled", True, {}, "error", "ESP packets"),
        (f"{CILIUM}.encryption.enabled", True, {"cluster.firewall": False}, "warning", "Secret"),
        (f"{CILIUM}.hostFirewall.enabled", True, {}, "warning", "must pass both"),
        (f"{CILIUM}.clustermesh.useAPIServer", True, {}, "warning", "UDP port 8472"),
        (f"{CILIUM}.autoDirectNodeRoutes", True, {}, "error", "with a tunnel"),
        (
            f"{CILIUM}.routingMode",
            "native",
            {f"{CILIUM}.autoDirectNodeRoutes": False},
            "warning",
            "needs a route",
        ),
        (
            f"{CILIUM}.ipv4NativeRoutingCIDR",
            "10.1.0.0/16",
            {f"{CILIUM}.routingMode": "native"},
            "error",
            "does not hold",
        ),
        (f"{CILIUM}.loadBalancer.mode", "dsr", {}, "error", "Geneve dispatch"),
        (f"{CILIUM}.egressGateway.enabled", True, {}, "error", "only with bpf.masquerade"),
        (f"{CILIUM}.ipam.mode", "cluster-pool", {}, "error", "outside 10.244.0.0/16"),
        (f"{CILIUM}.ipv6.enabled", True, {}, "error", "pods' ranges"),
        (f"{CILIUM}.cni.exclusive", True, {"addons.multus": {}}, "error", "Multus"),
        (
            f"{CILIUM}.securityContext.capabilities.ciliumAgent",
            ["SYS_MODULE"],
            {},
            "error",
            "grants to no pod",
        ),
        (f"{CILIUM}.tunnelPort", "high", {}, "error", "names no port"),
        (
            f"{CILIUM}.prometheus.port",
            10250,
            {f"{CILIUM}.prometheus.enabled": True},
            "error",
            "the kubelet",
        ),
        (f"{CILIUM}.prometheus.serviceMonitor.enabled", True, {}, "error", "Prometheus's CRDs"),
        (f"{CILIUM}.prometheus.serviceMonitor.enabled", True, WEB, "warning", "Prometheus's CRDs"),
        (f"{LONGHORN}.namespaceOverride", "storage", {}, "error", "out of the namespace"),
        (f"{LONGHORN}.persistence.dataEngine", "v2", {}, "error", "v2DataEngine to true"),
        (f"{LONGHORN}.defaultSettings.v2DataEngine", True, {}, "warning", "raw block disk"),
        (f"{LONGHORN}.defaultSettings.v1DataEngine", False, {}, "error", "turns off the engine"),
        (
            f"{LONGHORN}.defaultSettings.createDefaultDiskLabeledNodes",
            False,
            {},
            "error",
            "system disk",
        ),
        (f"{LONGHORN}.defaultSettings.storageNetwork", "kube-system/san", {}, "error", "Multus"),
        (f"{LONGHORN}.persistence.defaultClassReplicaCount", 4, {}, "error", "stay degraded"),
        (f"{LONGHORN}.persistence.defaultClass", False, {}, "warning", "no default StorageClass"),
        (f"{LONGHORN}.persistence.createStorageClass", False, {}, "warning", "no StorageClass"),
        (
            f"{LONGHORN}.persistence.defaultClass",
            True,
            {CEPH: {}, "cluster.defaultStorageClass": "ceph-block"},
            "error",
            "second default",
        ),
        (f"{SPEC}.storage.useAllDevices", True, {}, "error", "take disks"),
        (f"{SPEC}.dashboard.ssl", True, PROTECTED, "error", "plain HTTP"),
        (f"{SPEC}.dashboard.enabled", False, PROTECTED, "error", "nothing to serve"),
        (f"{SPEC}.cleanupPolicy.confirmation", "yes-really-destroy-data", {}, "error", "wipe"),
        (f"{SPEC}.dataDirHostPath", "/opt/rook", {}, "error", "outside /var"),
        (f"{SPEC}.mon.count", 5, {}, "error", "more than the 3 nodes"),
        (f"{SPEC}.network.provider", "multus", {}, "error", "needs Multus"),
        (f"{CEPH}.csiDriverNamePrefix", "other", {}, "error", "no driver answers"),
        ("addons.ceph.operatorValues.crds.enabled", False, {}, "error", "Rook's CRDs"),
        ("addons.ceph.driverValues.drivers.rbd.enabled", False, {}, "error", "ceph-block with no"),
        (f"{METALLB}.speaker.enabled", False, {}, "error", "nothing that announces"),
        (f"{METALLB}.loadBalancerClass", "metallb", {}, "error", "name no class"),
        (
            f"{METALLB}.speaker.frr.enabled",
            True,
            {f"{METALLB}.frrk8s.enabled": True},
            "error",
            "beside frrk8s.enabled",
        ),
        (
            f"{METALLB}.prometheus.podMonitor.enabled",
            True,
            {"addons.prometheusCrds": {}},
            "error",
            "who Prometheus is",
        ),
        (
            f"{METALLB}.speaker.memberlist.mlBindPort",
            8472,
            {},
            "error",
            "taken by addons.cilium.values.tunnelPort",
        ),
        (f"{PROMETHEUS}.crds.enabled", False, {}, "error", "chart's CRDs"),
        (f"{PROMETHEUS}.kubeProxy.enabled", True, {}, "warning", "place of kube-proxy"),
        (f"{PROMETHEUS}.kubeScheduler.service.targetPort", 10251, {}, "error", "port, 10259"),
        (f"{PROMETHEUS}.grafana.namespaceOverride", "grafana", {}, "error", "not the namespace"),
        ("addons.csiDriverNfs.values.kubeletDir", "/data", {}, "error", "Talos's kubelet"),
    ],
)
def test_a_value_that_the_stack_cannot_follow_is_named(path, value, others, level, words):
    found = problems(stack(others | {path: value}))
    named = [text for text in found if text.startswith(f"{level}: {path}") and words in text]
    assert len(named) == 1, found


@pytest.mark.parametrize(
    "changes",
    [
        {f"{CILIUM}.routingMode": "native", f"{CILIUM}.loadBalancer.mode": "dsr"},
        {
            CILIUM: {
                "tunnelProtocol": "geneve",
                "loadBalancer": {"mode": "dsr", "dsrDispatch": "geneve"},
            }
        },
        {CILIUM: {"kubeProxyReplacement": "true", "gatewayAPI": {"enabled": True}}, **WEB},
        {f"{CILIUM}.gatewayAPI.enabled": False, "addons.istio": {}, **WEB},
        {
            f"{CILIUM}.ipam": {
                "mode": "cluster-pool",
                "operator": {"clusterPoolIPv4PodCIDRList": ["10.244.0.0/16"]},
            }
        },
        {f"{SPEC}.dashboard.ssl": True},
        {f"{PROMETHEUS}.grafana.enabled": False, "addons.certManager": GONE},
    ],
)
def test_values_that_work_raise_no_problem(changes):
    assert problems(stack(changes)) == []


def test_native_routing_gets_its_routes_on_one_link_and_is_refused_across_routers():
    native = {f"{CILIUM}.routingMode": "native"}
    values = rendered(stack(native), "releases/kube-system/cilium.yaml")
    assert (values["autoDirectNodeRoutes"], values["ipv4NativeRoutingCIDR"]) == (
        True,
        "10.244.0.0/16",
    )
    (found,) = problems(hetzner(native))
    assert found.startswith(f"error: {CILIUM}.routingMode = native: needs a route to each node's")
    (found,) = problems(hetzner(native | {f"{CILIUM}.autoDirectNodeRoutes": True}))
    assert "needs all nodes on one layer 2 network" in found


def test_bgp_cannot_be_switched_off_where_the_site_needs_it():
    (found,) = problems(homelab({f"{CILIUM}.bgpControlPlane.enabled": False}))
    assert found.startswith(f"error: {CILIUM}.bgpControlPlane.enabled = false: leaves the service")


def test_kubespan_is_content_with_legacy_routing():
    mesh = {
        "cluster.firewall": False,
        "cluster.patches": [{"machine": {"network": {"kubespan": {"enabled": True}}}}],
    }
    (found,) = findings(stack(mesh | {f"{CILIUM}.bpf.masquerade": True}))
    assert found.endswith("Fix: set bpf.hostLegacyRouting to true.")
    both = {"masquerade": True, "hostLegacyRouting": True}
    assert findings(stack(mesh | {f"{CILIUM}.bpf": both})) == []


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({f"{CILIUM}.prometheus.serviceMonitor.enabled": True}, "cilium"),
        ({"addons.certManager.values.prometheus.servicemonitor.enabled": True}, "certManager"),
        ({"addons.cloudNativePg.values.monitoring.podMonitorEnabled": True}, "cloudNativePg"),
        ({f"{CEPH}.monitoring.enabled": True}, "ceph"),
        (
            {"releases.web": PODINFO | {"values": {"serviceMonitor": {"enabled": True}}}},
            "releases.web",
        ),
    ],
)
def test_prometheus_crds_come_before_a_chart_that_uses_them(changes, key):
    whole = settings(stack(changes | {PROMETHEUS: {}}))
    assert "prometheusCrds" in whole.install_order[key]
    steps = PlatformRendering(whole).installs["prometheusCrds"].steps
    files = [step.release.url.rpartition("_")[2] for step in steps if isinstance(step, Bundle)]
    assert files == ["servicemonitors.yaml", "podmonitors.yaml", "prometheusrules.yaml"]


def test_no_crds_are_added_for_prometheus_itself():
    changes = {f"{PROMETHEUS}.grafana.serviceMonitor.enabled": True}
    assert "prometheusCrds" not in settings(stack(changes)).platform


def test_routes_follow_the_services_of_the_charts():
    values = {
        "fullnameOverride": "kps",
        "grafana": {"fullnameOverride": "boards", "service": {"port": 3000}},
        "alertmanager": {"enabled": False},
    }
    needs = settings(stack({PROMETHEUS: values, f"{SPEC}.dashboard.port": 8080})).needs
    served = [*needs["kubePrometheusStack"].endpoints, *needs["ceph"].endpoints]
    assert [(endpoint.service.name, endpoint.port) for endpoint in served] == [
        ("boards", 3000),
        ("kps-prometheus", 9090),
        ("rook-ceph-mgr-dashboard", 8080),
    ]


def test_without_grafana_there_is_no_url_and_no_password():
    whole = settings(stack({f"{PROMETHEUS}.grafana.enabled": False}))
    assert whole.endpoints == {}
    assert PlatformRendering(whole).installs["kubePrometheusStack"].credentials == {}


def test_prometheus_may_scrape_metallb_and_longhorn():
    monitor = {"serviceMonitor": {"enabled": True}}
    sections = stack(
        {PROMETHEUS: {}, f"{METALLB}.prometheus": monitor, f"{LONGHORN}.metrics": monitor}
    )
    metallb = rendered(sections, "releases/metallb-system/metallb.yaml")["prometheus"]
    assert metallb == monitor | {
        "serviceAccount": "kube-prometheus-stack-prometheus",
        "namespace": "monitoring",
    }
    policy = rendered(sections, "objects/longhorn-system/NetworkPolicy.metrics.yaml")
    assert policy["spec"]["ingress"][0]["ports"] == [{"port": 9500}]


def test_longhorns_second_engine_gets_its_modules_and_huge_pages():
    disks = json.dumps([{"path": "/dev/sdc", "diskType": "block", "allowScheduling": True}])
    engine = {"v2DataEngine": True, "dataEngineMemorySize": '{"v2":"4096"}'}
    changes = {
        LONGHORN: {"defaultSettings": engine, "persistence": {"dataEngine": "v2"}},
        "cluster.patches": [
            {"machine": {"nodeAnnotations": {"node.longhorn.io/default-disks-config": disks}}}
        ],
    }
    assert problems(stack(changes)) == []
    configuration = configure(stack(changes), "cp1")
    assert configuration.get("machine.sysctls") == {"vm.nr_hugepages": "2048"}
    assert {"name": "nvme_tcp"} in configuration.get("machine.kernel.modules")


def test_the_load_balancer_sends_the_header_that_istio_expects():
    topology = "addons.istio.values.meshConfig.defaultConfig.gatewayTopology"
    annotation = "load-balancer.hetzner.cloud/uses-proxyprotocol"
    for changes, wanted in (({topology: {"proxyProtocol": {}}}, "true"), ({topology: {}}, None)):
        sections = hetzner({"site.loadBalancer": "lb11", **changes})
        gateway = rendered(sections, "objects/gateway/Gateway.public.yaml")
        assert dig(gateway, "spec.infrastructure.annotations").get(annotation) == wanted
