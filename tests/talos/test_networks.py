"""The networks of one's own machines, in each node's final configuration."""

from ipaddress import ip_address

import pytest

from support.configurations import configure, findings
from support.graph import Graph
from support.stacks import GONE, dual_stack, hetzner, homelab, single_node
from talos_stack.rehearsal.talos.flows import Flow, allows
from talos_stack.settings.addresses import NO_LOAD_BALANCERS

BARE = {"dns": GONE, "addons": GONE, "site.apiAddress": GONE, "site.loadBalancerRange": GONE}
BARE |= {"site.bgp": GONE, "site.addresses": GONE}


def named(config, kind):
    return {document["name"]: document for document in config.of_kind(kind)}


@pytest.mark.parametrize(
    ("changes", "endpoint"),
    [
        ({}, "https://192.0.2.11:6443"),
        ({"site.endpoint": "Kube.Example.com"}, "https://kube.example.com:6443"),
        ({"site.endpoint": "https://198.51.100.20:443/"}, "https://198.51.100.20:443"),
    ],
)
def test_the_endpoint_needs_no_spare_address(changes, endpoint):
    config = configure(single_node(BARE | changes), "cp1")
    assert config.get("cluster.controlPlane.endpoint") == endpoint
    assert config.of_kind("Layer2VIPConfig") == []


def test_someone_elses_load_balancer_gets_through_the_firewall():
    changes = {"site.endpoint": "198.51.100.20", "cluster.adminCidrs": "203.0.113.0/28"}
    config = configure(homelab(BARE | changes), "cp1")
    assert allows(config, Flow("", "tcp", 6443, ip_address("198.51.100.20")))
    assert not allows(config, Flow("", "tcp", 50000, ip_address("198.51.100.20")))


def test_plain_dhcp_is_left_to_talos_and_a_named_card_asks_for_its_own_lease():
    config = configure(homelab({"pools.workers.interface": {"dhcp": True}}), "w2")
    assert config.of_kind("LinkConfig", "DHCPv4Config", "LinkAliasConfig") == []
    config = configure(homelab({"pools.control.interface.dhcp": True}), "cp1")
    assert named(config, "DHCPv4Config").keys() == {"enp1s0"}
    assert "addresses" not in named(config, "LinkConfig")["enp1s0"]


def test_more_cards_and_vlans():
    changes = {
        "pools.control.interface": {"mac": "00-00-5E-*", "driver": "igc"},
        "pools.control.extraInterfaces": {
            "storage": {"name": "enp3s0", "mtu": 9000, "routes": {"to": "198.18.0.0/24"}},
            "iot": {"vlan": 30, "dhcp": True},
        },
        "pools.control.nodes.0.extraInterfaces.storage.address": "198.51.100.11/24",
    }
    config = configure(homelab(changes), "cp1")
    match = 'glob("00:00:5e:*", mac(link.permanent_addr)) && link.driver == "igc"'
    assert named(config, "LinkAliasConfig")["net0"]["selector"]["match"] == match
    storage = named(config, "LinkConfig")["enp3s0"]
    assert (storage["mtu"], storage["addresses"]) == (9000, [{"address": "198.51.100.11/24"}])
    assert storage["routes"] == [{"destination": "198.18.0.0/24"}]
    assert named(config, "VLANConfig")["iot"]["parent"] == "net0"
    assert named(config, "DHCPv4Config")["iot"]["routeMetric"] > 1024


def test_a_bond_takes_every_card_that_a_pattern_matches():
    config = configure(homelab({"pools.control.interface": {"bond": [{"driver": "ixgbe"}]}}), "cp1")
    (bond,) = config.get("machine.network.interfaces")
    assert bond["bond"]["deviceSelectors"] == [{"driver": "ixgbe", "physical": True}]
    assert bond["routes"] == [{"network": "0.0.0.0/0", "gateway": "192.0.2.1"}]
    assert config.of_kind("Layer2VIPConfig")[0]["link"] == bond["interface"]


def test_a_pool_on_another_subnet_reaches_the_others_and_announces_nothing():
    changes = {
        "site.bgp": GONE,
        "site.addresses": GONE,
        "site.loadBalancerRange": "192.0.2.240/29",
        "pools.far": {"role": "Worker", "subnet": "198.51.100.0/24", "gateway": "198.51.100.1"},
        "pools.far.disks.install": "/dev/sda",
        "pools.far.nodes": {"name": "far1.rack2.example.com", "address": "198.51.100.5"},
    }
    far, control = (configure(homelab(changes), name) for name in ("far1", "cp1"))
    assert far.of_kind("HostnameConfig")[0]["hostname"] == "far1.rack2.example.com"
    assert named(far, "LinkConfig")["net0"]["routes"] == [{"gateway": "198.51.100.1"}]
    assert NO_LOAD_BALANCERS in far.get("machine.nodeLabels")
    assert allows(control, Flow("", "tcp", 50001, ip_address("198.51.100.5")))


def test_dual_stack_reaches_nodes_pods_services_and_the_firewall():
    sections = dual_stack(
        {"cluster.dnsDomain": "kube.example.com", "cluster.certSans": "a.example"}
    )
    assert findings(sections) == []
    config = configure(sections, "cp1")
    link = named(config, "LinkConfig")["enp1s0"]
    assert link["addresses"][1] == {"address": "2001:db8::11/64"}
    assert link["routes"][1] == {"gateway": "fe80::1"}
    assert config.get("cluster.network.podSubnets") == ["10.244.0.0/16", "fd00:1::/56"]
    assert config.get("cluster.network.dnsDomain") == "kube.example.com"
    assert "2001:db8::/64" in config.get("machine.kubelet.nodeIP.validSubnets")
    assert "a.example" in config.get("machine.certSANs")
    assert "a.example" in config.get("cluster.apiServer.certSANs")
    assert allows(config, Flow("", "tcp", 10250, ip_address("fd00:1::5")))
    assert not allows(config, Flow("", "tcp", 10250, ip_address("2001:db8:1::5")))
    graph = Graph(sections)
    assert graph.values("cilium")["ipv6"] == {"enabled": True}
    records = {record.inputs["address"]: record.inputs for record in graph.of_kind("DnsRecord")}
    assert records["2001:db8::11"]["name"] == records["192.0.2.11"]["name"]


def test_ports_of_ones_own_open_to_their_sources_alone():
    allow = [
        {"name": "metrics", "ports": "9100, 9200-9210"},
        {"name": "game", "ports": 27015, "protocol": "UDP", "from": ["203.0.113.0/28", "admins"]},
    ]
    sections = hetzner({"cluster.firewall.allow": allow})
    config = configure(sections, "workers-1")
    assert allows(config, Flow("", "tcp", 9205, ip_address("10.244.0.9")))
    assert not allows(config, Flow("", "tcp", 9205, ip_address("198.51.100.7")))
    assert allows(config, Flow("", "udp", 27015, ip_address("203.0.113.3")))
    rules = {
        rule["description"]: rule for rule in Graph(sections)["Firewall public"].inputs["rules"]
    }
    assert rules["game"]["sourceIps"] == ["203.0.113.0/28", "198.51.100.0/24"]
    assert "metrics" not in rules


def test_a_cluster_may_have_no_firewall_and_no_pod_network():
    sections = homelab(BARE | {"cluster.firewall": False, "cluster.cni": "none"})
    sections["site"]["apiAddress"] = "192.0.2.10"
    config = configure(sections, "cp1")
    assert config.of_kind("NetworkRuleConfig", "NetworkDefaultActionConfig") == []
    assert config.get("cluster.network.cni") == {"name": "none"}
    assert not config.get("cluster.proxy.disabled")
    graph = Graph(sections)
    assert [*graph.of_kind("Release"), *graph.of_kind("Bundle"), *graph.of_kind("DnsRecord")] == []
