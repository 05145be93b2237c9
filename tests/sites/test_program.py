"""The site whose machines a program makes, and the record of a stack that has no file."""

import json
from dataclasses import replace
from ipaddress import IPv4Network
from pathlib import Path

import pulumi
import pytest

from support.graph import Graph, servers_for
from support.stacks import GONE, hetzner, homelab, problems, program_site, sharing_io
from talos_stack import BootImages, Cluster, ClusterSettings, Machine, build_stack
from talos_stack.cli.operations.recorded import RecordedCluster, chosen_cluster
from talos_stack.common.errors import StackError
from talos_stack.lifecycle import stored
from talos_stack.lifecycle.history import DYNAMIC, History
from talos_stack.lifecycle.state import NodeState, Record
from talos_stack.lifecycle.wanted import wanted_state
from talos_stack.render.nodes import Rendering
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.reading import StackConfig, read
from talos_stack.settings.stack import full_key
from talos_stack.sites.program.settings import ProgramPool, ProgramSettings

SERVICES = {"site.loadBalancerRange": "192.0.2.240-192.0.2.249"}


@pytest.fixture(autouse=True)
def remote_state(monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "s3://state")


def built(sections, edit=lambda machines: machines, secrets=None):
    def program():
        spec = build_stack("east", secrets=secrets, **sections)
        Cluster("east", spec, machines=edit(servers_for(spec.stack.nodes)))

    return Graph(program=program)


def at(address):
    return lambda machines: machines | {"w1": Machine(pulumi.Output.from_input(address))}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda machines: {"cp1": machines["cp1"]}, "machines: has no machine for w1. Fix: give"),
        (lambda machines: machines | {"w9": machines["w1"]}, "has w9, which no pool names. Fix"),
        (lambda machines: machines | {"w1": "192.0.2.9"}, "is a str, and not a `Machine`. Fix"),
        (at("192.0.2.9/24"), "machines['w1'].address = 192.0.2.9/24: is not an IPv4 address. Fix"),
        (at("192.0.2.10"), "192.0.2.10: is already used by site.apiAddress. Fix"),
        (at("192.0.2.241"), "is already used by site.loadBalancerRange (192.0.2.240-192.0.2.249)"),
        (lambda machines: machines | {"w1": machines["cp1"]}, "is already used by "),
    ],
)
def test_a_wrong_machine_is_named(edit, message):
    with pytest.raises(pulumi.RunError) as refused:
        built(program_site(SERVICES, 1, 1), edit)
    assert message in str(refused.value)


def test_another_site_takes_no_machines():
    with pytest.raises(pulumi.RunError, match="own-machines: takes no `machines` from the program"):
        built(homelab({"dns": GONE, "addons": {}}))


def test_an_image_is_asked_for_by_a_nodes_name():
    def program():
        BootImages("images", build_stack("east", **program_site())).url("cp11")

    with pytest.raises(pulumi.RunError, match=r"No pool has a node cp11\. Fix: did you mean `cp1`"):
        Graph(program=program)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"site.apiAddress": GONE}, "the API's address has to outlast any machine"),
        ({"site.subnet": GONE}, "the firewall needs it to let the nodes reach each other"),
        ({"site.apiAddress": "198.51.100.10"}, "is outside site.subnet (192.0.2.0/24)"),
        ({"site.loadBalancerRange": "203.0.113.0/28"}, "and nothing routes it"),
        ({"pools.control.nodes.0": {"name": "cp1", "address": "192.0.2.11"}}, "nodes[0].address"),
    ],
)
def test_its_settings_are_checked(changes, message):
    assert any(message in problem for problem in problems(program_site(changes, 1, 0)))


def test_it_offers_what_own_machines_do():
    own = homelab()
    network = {key: value for key, value in own["site"].items() if key != "gateway"}
    changes = {"site": network | {"provider": "program"}, "dns": own["dns"], "cluster.cni": GONE}
    storage = {"addons": {"localPath": {}}, "pools.workers.disks.localPath": "/dev/sdb"}
    graph = Graph(program_site(changes | storage | {"cluster": own["cluster"]}))
    patches = {
        name: "".join(each) for name, each in graph["Roster roster"].inputs["patches"].items()
    }
    assert "Layer2VIPConfig" in patches["cp1"]
    assert "/dev/sdb" in patches["w1"]
    # A link's own document would turn off the DHCP by which the machine has its address.
    assert not any('kind: "LinkConfig' in text or "DHCPv4" in text for text in patches.values())
    assert {"CiliumBGPClusterConfig", "CiliumLoadBalancerIPPool"} <= {
        resource.kind for resource in graph.resources.values()
    }
    assert {"cp1", "w1"} <= {name.partition(".")[0] for name in graph.cluster.dns.records}


def test_a_fixed_address_waits_for_its_machine():
    def fixed(machines):
        return machines | {"w1": replace(machines["w1"], address="192.0.2.9")}

    graph = built(program_site(None, 1, 1), fixed)
    assert "Vm w1" in graph.before("Intent east-intent")


def test_a_machines_id_tells_it_from_its_successor_whatever_a_cloud_controller_calls_it():
    def node_of(facts):
        state = wanted_state(Rendering(settings_of(program_site(None, 1, 0))))
        return stored.with_machines(state, {"cp1": "192.0.2.11"}, {"cp1": facts})

    first, second = (node_of({"machineId": name, "bootAddress": "192.0.2.99"}) for name in "ab")
    (old,), (new,) = first.nodes, second.nodes
    assert (Record(first).is_new(old), Record(first).is_new(new)) == (False, True)
    assert (Record(first).may_install(old), Record(first).may_install(new)) == (False, True)
    assert not new.is_named_wrongly_by("proxmox://cluster/1011")
    assert NodeState("cp1", "worker", machine="7").is_named_wrongly_by("hcloud://6")


def settings_of(sections, secrets=()):
    values = {full_key(key): section for key, section in sections.items()}
    return read(StackConfig("east", values, frozenset(secrets), has_file=False)).settings


def assert_is_read_back(sections):
    stack = settings_of(sections)
    source = json.loads(json.dumps({"sections": stack.written, "secrets": {}}))
    again = RecordedCluster("east", "", source).settings()
    assert wanted_state(Rendering(again)) == wanted_state(Rendering(stack))
    assert repr(again.platform) == repr(stack.platform)
    assert PlatformRendering(again).stack.name == "east"


@pytest.mark.parametrize("sections", [homelab, hetzner, sharing_io, program_site])
def test_recorded_sections_give_the_same_stack(sections):
    assert_is_read_back(sections())


def test_recorded_settings_objects_give_the_same_stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("values.yaml").write_text("replicas: 3\n")
    cluster = ClusterSettings(
        talos_version="v1.13.9",
        kubernetes_version="v1.35.4",
        admin_cidrs=[IPv4Network("198.51.100.0/24")],
        patches=[{"machine": {"sysctls": {"vm.swappiness": "1"}}}],
    )
    pool = ProgramPool(
        role="controlplane", count=1, disks={"install": "/dev/sda"}, taints="a=b:NoSchedule"
    )
    for cluster_settings, pool_settings in (
        (cluster, pool),
        (cluster.model_copy(), pool.model_copy()),
    ):
        assert_is_read_back(
            {
                "cluster": cluster_settings,
                "site": ProgramSettings(subnet="192.0.2.0/24", api_address="192.0.2.10"),
                "pools": {"control": pool_settings},
                "addons": {"metricsServer": {"values": Path("values.yaml")}},
            }
        )


def test_only_a_stack_with_no_file_records_itself_and_as_secrets():
    bgp = {"localAsn": 65000, "peers": [{"address": "192.0.2.1", "asn": 65001}]}
    changes = {"site.loadBalancerRange": "203.0.113.0/28", "site.bgp": bgp, "cluster.cni": GONE}
    graph = built(program_site(changes), secrets={"bgpPassword": "hunter2"})
    guard, receipt = graph["DataGuard east-data"], graph["Receipt east-receipt"]
    assert guard.inputs["source"]["secrets"] == {"bgpPassword": "hunter2"}
    for resource, key in ((guard, "source"), (receipt, "outputs")):
        assert key in resource.secret_inputs
        assert key in resource.request.additionalSecretOutputs
    with_file = Graph(program_site())
    assert "source" not in with_file["DataGuard data"].inputs
    assert "outputs" not in with_file["Receipt receipt"].inputs


def test_one_of_several_clusters_is_chosen_by_name():
    urn = f"urn:pulumi:test::p::{DYNAMIC}DataGuard::"
    history = History({f"{urn}{name}-data": {"name": name} for name in ("east", "west")})
    assert chosen_cluster(history, "test", "west").prefix == "west-"
    with pytest.raises(StackError, match=r"has the clusters east, west\. Fix: choose one with"):
        chosen_cluster(history, "test", None)
    with pytest.raises(StackError, match=r"--cluster wesst: is not a .* did you mean `west`"):
        chosen_cluster(history, "test", "wesst")
