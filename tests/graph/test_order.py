"""What waits for what, and what does not."""

import re

import grpc
import pulumi
import pytest

from support.graph import NEIGHBOR, Graph
from support.stacks import GONE, equinix, homelab
from talos_stack.common.documents import load_all


@pytest.fixture(scope="module")
def graph():
    return Graph(equinix())


def patches_of(graph, node):
    texts = graph["Roster roster"].inputs["patches"][node]
    return [document for text in texts for document in load_all(text)]


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("BgpSession node2", "Roster roster"),
        ("ReservedIpBlock api", "Roster roster"),
        ("PowerDnsZone zone", "PowerDnsKey tsig-key"),
        ("PowerDnsKey tsig-key", "DnsRecord k8s"),
        ("Device node3", "DnsRecord node3"),
        ("Intent intent", "Roster roster"),
        ("Roster roster", "kubernetes kubernetes"),
        ("Bundle gateway-api", "Release cilium"),
        ("Release cilium", "ServedKinds cilium"),
        ("ServedKinds cilium", "CiliumLoadBalancerIPPool reserved-ingress"),
        ("Release cilium", "Release cert-manager"),
        ("NamespacePatch cert-manager", "Release cert-manager"),
        ("Secret cert-manager/cert-manager-rfc2136", "ClusterIssuer letsencrypt"),
        ("Release cert-manager", "ClusterIssuer letsencrypt"),
        ("ClusterIssuer letsencrypt", "Certificate cert-manager/wildcard-tls"),
        ("CiliumLoadBalancerIPPool reserved-ingress", "Gateway gateway/public"),
    ],
)
def test_a_step_waits_for_what_it_needs(graph, first, then):
    assert first in graph.before(then)


@pytest.mark.parametrize(
    ("first", "other"),
    [
        ("Device node1", "Device node2"),
        ("DnsRecord node1", "Roster roster"),
        ("DnsRecord k8s", "Roster roster"),
        ("ReservedIpBlock api", "Device node1"),
    ],
)
def test_independent_steps_run_side_by_side(graph, first, other):
    assert first not in graph.before(other)
    assert other not in graph.before(first)


def test_the_safeguard_comes_after_everything(graph):
    others = set(graph.resources) - {"Safeguard deletion-protection"}
    assert others - graph.before("Safeguard deletion-protection") == set()


def test_what_cannot_be_made_again_is_protected(graph):
    assert {label for label, resource in graph.resources.items() if resource.request.protect} == {
        "Secrets secrets",
        "ReservedIpBlock api",
        "ReservedIpBlock ingress",
        "Roster roster",
        "BackupKey backup-key",
        "Intent intent",
        "Safeguard deletion-protection",
    }


def test_a_worker_takes_at_most_four_resources(graph):
    workers = {"role": "worker", "plan": "c3.small.x86"}
    few, more = (Graph(equinix({"pools.workers": workers | {"count": count}})) for count in (1, 3))
    assert more.count - few.count <= 2 * 4
    assert len(more.calls) - len(few.calls) == 2


def test_removing_a_node_changes_no_other():
    before, after = Graph(homelab()), Graph(homelab({"pools.workers.nodes.0": GONE}))
    assert set(before.resources) - set(after.resources) == {"DnsRecord w1"}
    changed = {
        label
        for label, resource in after.resources.items()
        if resource.inputs != before[label].inputs
    }
    assert changed == {"Roster roster", "Intent intent", "Safeguard deletion-protection"}


def test_boot_image_and_installer_share_a_version_and_a_schematic(graph):
    boot = graph["Device node1"].inputs["ipxeScriptUrl"]
    identity = re.fullmatch(
        r"https://pxe\.factory\.talos\.dev/pxe/(\w{64})/v1\.13\.9/equinixMetal-amd64", boot
    )[1]
    assert "Schematic" in {label.split()[0] for label in graph.before("Device node1")}
    assert f"factory.talos.dev/installer/{identity}:v1.13.9" in str(patches_of(graph, "node1"))
    assert graph["Secrets secrets"].inputs["talosVersion"] == "v1.12"
    (schematic,) = graph.of_kind("Schematic")
    arguments = load_all(schematic.inputs["schematic"])[0]["customization"]["extraKernelArgs"]
    assert arguments == ["console=ttyS1,115200n8", "talos.platform=equinixMetal"]


def test_the_endpoint_is_a_url_of_the_address_that_the_vip_holds(graph):
    (bond,) = next(
        patch["machine"]["network"]["interfaces"]
        for patch in patches_of(graph, "node1")
        if "network" in patch.get("machine", {})
    )
    assert (
        graph.base()["cluster"]["controlPlane"]["endpoint"] == f"https://{bond['vip']['ip']}:6443"
    )
    assert bond["interface"] == "bond0"
    assert [route["network"] for route in bond["routes"]] == [
        "169.254.255.1/32",
        "169.254.255.2/32",
    ]
    assert all(route["gateway"].startswith("10.0.") for route in bond["routes"])
    assert "patches" in graph["Roster roster"].secret_inputs


def test_an_empty_neighbor_list_is_asked_for_again_and_then_named():
    asked = []
    empty = {"getDeviceBgpNeighbors": lambda: asked.append(1) or {"bgpNeighbors": []}}
    sections = equinix({"cluster.nodeTimeout": 1, "pools.control.nodes": ["node1"]})
    message = "Waited 1 s for the BGP neighbors of node1: Equinix lists none"
    with pytest.raises(pulumi.RunError, match=message):
        Graph(sections, answers=empty)
    assert len(asked) > 1


def test_a_node_with_other_peers_than_the_first_stops_the_run():
    systems = iter((65530, 65530, 65531))

    def answer():
        return {"bgpNeighbors": [NEIGHBOR | {"peerAs": next(systems)}]}

    with pytest.raises(pulumi.RunError, match="Equinix gave the nodes different BGP peers"):
        Graph(equinix(), answers={"getDeviceBgpNeighbors": answer})


def test_the_state_is_read_again_if_the_engine_was_writing_it():
    asked = []

    class HalfWritten(grpc.RpcError):
        def code(self):
            return grpc.StatusCode.UNKNOWN

        def details(self):
            return "failed to load checkpoint: EOF"

    def read():
        asked.append(1)
        if len(asked) == 1:
            raise HalfWritten
        return {"outputs": {}}

    assert Graph(homelab(), answers={"readStackResourceOutputs": read}).of_kind("Roster")
    assert len(asked) == 2


def test_a_project_without_bgp_is_named():
    with pytest.raises(pulumi.RunError, match="the project does not have BGP enabled"):
        Graph(equinix(), answers={"getProject": lambda: {"bgpConfigs": []}})


def test_cilium_dials_the_port_that_kubeprism_listens_on(graph):
    features = graph.base()["machine"]["features"]
    assert graph.values("cilium")["k8sServicePort"] == features["kubePrism"]["port"]


def test_namespaces_are_patched_to_the_level_that_they_need(graph):
    levels = {
        patch.name: patch.inputs["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
        for patch in graph.of_kind("NamespacePatch")
    }
    assert levels == {
        "kube-system": "privileged",
        "cert-manager": "restricted",
        "gateway": "restricted",
        "reflector": "restricted",
    }
    assert graph.of_kind("Namespace") == []
    assert graph["Release cilium"].inputs["namespace"] == "kube-system"


def test_the_users_values_and_version_come_last():
    cilium = {"version": "1.20.4", "values": {"operator": {"replicas": 1}}}
    release = Graph(homelab({"addons.cilium": cilium}))["Release cilium"].inputs
    assert release["version"] == "1.20.4"
    assert release["values"]["operator"] == {"rollOutPods": True, "replicas": 1}


def test_staging_has_an_issuer_of_its_own():
    graph = Graph(homelab({"addons.certManager.staging": True}))
    assert "staging" in graph["ClusterIssuer letsencrypt-staging"].inputs["spec"]["acme"]["server"]
    certificate = graph["Certificate cert-manager/wildcard-tls"].inputs["spec"]
    assert certificate["issuerRef"]["name"] == "letsencrypt-staging"
    assert "*.lab.example.com" in certificate["dnsNames"]


def test_a_given_secret_overrides_the_generated_one():
    graph = Graph(equinix(), secrets={"tsigSecret": "bWluZQ=="})
    secret = graph["Secret cert-manager/cert-manager-rfc2136"]
    assert (
        secret.inputs["stringData"]["key"]
        == graph["PowerDnsKey tsig-key"].inputs["secret"]
        == "bWluZQ=="
    )
    assert "stringData" in secret.secret_inputs
