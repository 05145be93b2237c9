"""The components in programs of their own."""

import json

import pulumi
import pulumi_kubernetes as k8s
import pytest

import talos_stack as ts
from support.graph import Graph
from support.stacks import OTHER_NETWORK, THE_REST, hetzner, lean, settings, sharing_io
from talos_stack.common.documents import load_all
from talos_stack.lifecycle import stored
from talos_stack.lifecycle.drift import Configurations

CHART = ts.Chart("oci://example.com/chart", "1.0.0")
LOCAL = {"cluster.allowLocalState": True}


def release(name, namespace, *level, opts=None):
    return ts.HelmRelease(name, ts.ReleaseSettings(CHART, namespace, *level), opts)


def levels(graph):
    return {
        patch.name: patch.inputs["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
        for patch in graph.of_kind("NamespacePatch")
    }


def refusal(program):
    with pytest.raises(pulumi.RunError) as raised:
        Graph(program=program)
    return " ".join(str(raised.value).split())


@pytest.mark.parametrize(
    ("asked", "level"),
    [
        ([(), ()], "baseline"),
        ([(), ("restricted",)], "restricted"),
        ([("restricted",), ("privileged",)], "privileged"),
        ([("privileged",), ("restricted",)], "privileged"),
    ],
)
def test_releases_share_a_namespace_that_admits_them_all(asked, level):
    def program():
        for name, arguments in zip("ab", asked, strict=True):
            release(name, "apps", *arguments)

    graph = Graph(program=program)
    assert levels(graph) == {"apps": level}
    assert "NamespacePatch apps" in graph.before("Release a") & graph.before("Release b")


def test_a_release_leaves_kubernetes_own_namespace_alone():
    graph = Graph(program=lambda: release("a", "kube-system") and None)
    assert (list(graph.resources), levels(graph)) == (["Release a"], {})


def test_each_cluster_has_its_own_namespace_and_secrets_under_their_old_names_too():
    def program():
        for name in ("east", "west"):
            opts = pulumi.ResourceOptions(provider=k8s.Provider(name))
            release(f"{name}-shop", "apps", opts=opts)
            data = ts.BootstrapSecretsSettings({"apps/login": {"password": ts.Generated()}})
            ts.BootstrapSecrets(name, data, opts)

    graph = Graph(program=program)
    assert levels(graph) == {"east-apps": "baseline", "west-apps": "baseline"}
    assert "NamespacePatch west-apps" in graph.before("Secret west-apps/login")
    for label in ("NamespacePatch east-apps", "RandomPassword east-apps/login/password"):
        request = graph[label].request
        aliases = [*request.aliasURNs, *(alias.spec.name for alias in request.aliases)]
        assert label.partition("east-")[2] in [alias.rpartition("::")[2] for alias in aliases]


def test_a_secret_needs_its_namespace_in_its_name():
    told = refusal(lambda: ts.BootstrapSecrets("a", {"login": {"password": "x"}}))
    assert told == "BootstrapSecrets a: `login` names no Secret. Fix: write namespace/name."


def test_each_site_has_a_source_of_floating_ips():
    def program():
        ts.FloatingIp("a", ts.EquinixReservedIp("project", "hk"))
        ts.FloatingIp("b", ts.HetznerFloatingIp("fsn1", protect=False))
        ts.FloatingIp("c", ts.HetznerLoadBalancer("fsn1", "lb11", "token", name="front"))

    graph = Graph(program=program)
    assert graph["ReservedIpBlock a"].inputs["metro"] == "hk"
    assert graph["ReservedIpBlock a"].request.protect
    assert graph["FloatingIp b"].inputs["homeLocation"] == "fsn1"
    assert not graph["FloatingIp b"].request.protect
    assert graph["LoadBalancer c"].inputs["name"] == "front"


def test_a_node_gets_a_route_to_each_bgp_neighbor():
    def program():
        gateway = pulumi.Output.from_input("10.0.0.1")
        neighbors = [ts.BgpNeighbor("169.254.255.1", gateway), ts.BgpNeighbor("fc00::e", "fe80::1")]
        machine = ts.Machine(pulumi.Output.from_input("192.0.2.1"), bgp_neighbors=neighbors)
        ts.TalosNode("a", ts.NodeSettings(machine, "version: v1alpha1", {}, [{"debug": True}]))

    routes, own = Graph(program=program)["ConfigurationApply a"].inputs["configPatches"]
    assert load_all(routes)[0]["machine"]["network"]["interfaces"] == [
        {
            "interface": "bond0",
            "routes": [
                {"network": "169.254.255.1/32", "gateway": "10.0.0.1"},
                {"network": "fc00::e/128", "gateway": "fe80::1"},
            ],
        }
    ]
    assert load_all(own) == [{"debug": True}]


AUTOSCALED = {"pools.burst": {"role": "worker", "plan": "cax21", "min": 0, "max": 3}}


@pytest.mark.parametrize(
    "sections",
    [sharing_io(OTHER_NETWORK | THE_REST), hetzner({"site.loadBalancer": True} | AUTOSCALED)],
    ids=["equinix", "hetzner"],
)
def test_every_resource_of_a_named_cluster_has_its_name_in_front(sections):
    def program():
        stack = settings(sections)
        secrets = {secret.key: pulumi.Output.secret("x") for secret in stack.secrets().values()}
        ts.Cluster("east", ts.ClusterSpec(stack, secrets))

    names = {
        resource.name
        for resource in Graph(program=program)._by_urn.values()
        if resource.kind != "Stack"
    }
    assert len(names) > 30
    assert [name for name in names if not name.startswith("east-")] == ["east"]


def test_a_program_has_two_talos_clusters():
    def program():
        for name in ("east", "west"):
            ts.TalosCluster(name, ts.TalosClusterSettings(ts.build_stack(name, **lean(LOCAL))))

    graph = Graph(program=program)
    assert {roster.name: roster.inputs["name"] for roster in graph.of_kind("Roster")} == {
        "east-roster": "east",
        "west-roster": "west",
    }
    assert [len(roster.inputs["patches"]) for roster in graph.of_kind("Roster")] == [5, 5]


def test_a_stack_that_is_built_in_python_lists_all_its_problems():
    sections = hetzner(LOCAL | {"site.location": "moon", "cluster.podCidr": "10"})
    told = refusal(lambda: ts.build_stack("east", **sections))
    assert told.startswith("The stack east has ")
    for part in ("site.location = moon", "cluster.podCidr = 10", "as `hcloud:token` in `secrets`"):
        assert part in told


def test_a_talos_cluster_refuses_what_its_plan_could_not_show():
    def program():
        machine = ts.Machine(pulumi.Output.from_input("192.0.2.11"), patches=[{"debug": True}])
        spec = ts.build_stack("east", **lean(LOCAL))
        ts.TalosCluster("east", ts.TalosClusterSettings(spec, {"cp1": machine}))

    assert refusal(program).startswith("The machine of cp1 brings patches or routes that the site")


def test_a_hosted_node_needs_its_machine():
    def program():
        spec = ts.ClusterSpec(settings(sharing_io()), {})
        ts.TalosCluster("east", ts.TalosClusterSettings(spec))

    assert refusal(program) == "The node node1 has no machine. Fix: add it to `machines`."


def own_node(name="east-w1", **fields):
    machine = ts.Machine(pulumi.Output.from_input("192.0.2.21"))
    return ts.TalosNode(name, ts.NodeSettings(machine, **fields))


def cluster_of(nodes, machines=None):
    spec = ts.build_stack("east", **lean(LOCAL))
    return ts.TalosCluster("east", ts.TalosClusterSettings(spec, machines or {}, nodes=nodes))


def test_a_talos_cluster_sends_the_configurations_of_the_nodes_that_the_program_built():
    shown = {}

    def program():
        node = own_node(patches=[{"machine": {"sysctls": {"vm.swappiness": "1"}}}])
        cluster = cluster_of({"w1": node})
        assert cluster.nodes["w1"] is node
        outputs = {name: member.configuration for name, member in cluster.nodes.items()}
        return pulumi.Output.all(**outputs).apply(shown.update)

    graph = Graph(program=program)
    roster = graph["Roster east-roster"].inputs
    sent = Configurations(roster)
    assert shown == {node.name: sent.of(node) for node in stored.state_in(roster).nodes}
    assert [name for name, text in shown.items() if "vm.swappiness" in text] == ["w1"]
    # So a preview shows the patch, and the plan knows of it.
    assert roster["nodeFields"]["w1"]["machine.sysctls.vm.swappiness"] == "1"
    assert graph.of_kind("ConfigurationApply") == []


def with_patch(patch):
    return lambda: cluster_of({"w1": own_node(patches=[patch])})


@pytest.mark.parametrize(
    ("program", "told"),
    [
        (lambda: cluster_of({"w9": own_node()}), "`nodes` names w9, which is in none of the"),
        (lambda: cluster_of(dict.fromkeys(("w1", "w2"), own_node())), "a configuration already"),
        (
            lambda: cluster_of({"w1": own_node(configuration="a", client_configuration={})}),
            "The TalosNode of w1 has a configuration already.",
        ),
        (
            lambda: cluster_of({"w1": own_node()}, {"w1": own_node("other").machine}),
            "The node w1 has one machine in `machines`, and another in its TalosNode.",
        ),
        (lambda: own_node().configuration, "The TalosNode east-w1 has no configuration yet."),
        (lambda: own_node(configuration="a"), "and no key to send it with."),
        (
            lambda: with_patch({"debug": pulumi.Output.from_input(True)})(),
            "has patches that the cluster's plan cannot read.",
        ),
        (with_patch({"machine": {"env": {"A": "${secret:a}"}}}), "with the secret `a`, which"),
        (with_patch({"machine": {"sysctl": {}}}), "TalosNode.patches[0] = machine.sysctl: is not"),
    ],
)
def test_a_mistake_in_a_node_that_the_program_built_is_named(program, told):
    assert told in refusal(program)


@pytest.mark.parametrize("patch", [{"debug": "hunter2"}, {"machine": {"misspelt": "hunter2"}}])
def test_a_patch_that_talosctl_refuses_in_a_run_is_not_quoted(patch):
    def program():
        settings = {"configuration": "version: v1alpha1", "patches": [patch], "by_roster": True}
        return own_node(**settings).configuration

    told = refusal(program)
    assert told.startswith("Cannot generate the configuration of the node east-w1: ")
    assert "hunter2" not in told


def test_an_autoscaled_pool_takes_a_kind_that_is_newer_than_the_providers_talos():
    sysctls = {"apiVersion": "v1alpha1", "kind": "SysctlConfig", "params": {"vm.swappiness": "1"}}
    changes = {"cluster.talosVersion": "v1.14.0", "pools.burst.patches": [sysctls]}
    secrets = Graph(hetzner(AUTOSCALED | changes)).of_kind("Secret")
    (text,) = filter(
        None, (secret.inputs["stringData"].get("cluster-config") for secret in secrets)
    )
    (pool,) = json.loads(text)["nodeConfigs"].values()
    assert sysctls in load_all(pool["cloudInit"])
