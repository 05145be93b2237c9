"""What the add-ons make, under Pulumi's mocks."""

import hashlib
import json
import re
import textwrap
from ipaddress import IPv4Address, IPv4Network
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.graph import Graph
from support.stacks import (
    THE_REST,
    UPSTREAM,
    needs_upstream,
    settings,
    sharing_io,
)
from talos_stack.addons import ceph, flux, longhorn, tunneld
from talos_stack.addons.authentik.blueprint import blueprint
from talos_stack.rehearsal.audits import logins
from talos_stack.rehearsal.kubernetes import authentik


@pytest.fixture(scope="module")
def graph():
    return Graph(sharing_io(THE_REST))


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("Secret cert-manager/cert-manager-pdns", "ClusterIssuer letsencrypt"),
        ("Secret authentik/authentik-env", "Release authentik"),
        ("Secret flux-system/flux-receiver", "Receiver flux-system/flux-receiver"),
        ("Secret powerdns/powerdns", "StatefulSet powerdns/powerdns"),
        ("Release reflector", "Certificate cert-manager/wildcard-tls"),
        ("Release cloudnative-pg", "Cluster authentik/authentik-db"),
        ("Release longhorn", "Cluster authentik/authentik-db"),
        ("NetworkPolicy authentik/authentik-db", "Cluster authentik/authentik-db"),
        ("Cluster authentik/authentik-db", "Release authentik"),
        ("Release authentik", "HTTPRoute authentik/longhorn"),
        ("Bundle kubevirt", "KubeVirt kubevirt/kubevirt"),
        ("Bundle cdi", "CDI cdi"),
        ("CiliumClusterwideNetworkPolicy deny-metadata", "Release flux2"),
        ("CiliumClusterwideNetworkPolicy deny-metadata", "Release podinfo"),
        ("CiliumLoadBalancerIPPool reserved-dns", "Service powerdns/powerdns"),
        ("Release cilium", "Release rook-ceph"),
        ("Release kube-prometheus-stack", "Release podinfo"),
        ("DataGuard data", "Roster roster"),
    ],
)
def test_a_step_waits_for_what_it_needs(graph, first, then):
    assert first in graph.before(then)


def test_add_ons_that_need_nothing_of_each_other_run_side_by_side(graph):
    assert {"Release longhorn", "Release cert-manager", "ServedKinds cilium"}.isdisjoint(
        graph.before("Release rook-ceph")
    )


def test_a_workload_gets_only_its_own_secrets(graph):
    keys = {secret.name: sorted(secret.inputs["stringData"]) for secret in graph.of_kind("Secret")}
    assert keys["authentik/authentik-env"] == [
        "AUTHENTIK_BOOTSTRAP_PASSWORD",
        "AUTHENTIK_BOOTSTRAP_TOKEN",
        "AUTHENTIK_SECRET_KEY",
    ]
    assert keys["powerdns/powerdns"] == ["PDNS_AUTH_API_KEY"]
    inside = [
        resource
        for resource in graph.resources.values()
        if resource.request.type.startswith("kubernetes:")
    ]
    assert "the equinix-metal:authToken" not in json.dumps([resource.inputs for resource in inside])


def test_the_wildcard_is_copied_to_named_namespaces_only(graph):
    spec = graph["Certificate cert-manager/wildcard-tls"].inputs["spec"]
    assert spec["dnsNames"] == ["sharing.io", "*.sharing.io", "*.try.sharing.io"]
    assert sorted(spec["secretTemplate"]["annotations"].values()) == [
        *["gateway,podinfo"] * 2,
        *["true"] * 2,
    ]


def test_a_secret_value_is_filled_in_and_stays_secret(graph):
    assert graph.values("podinfo")["ui"] == {"message": "the greeting"}
    assert "values" in graph["Release podinfo"].secret_inputs


def test_a_changed_setting_rolls_its_pods(graph):
    def rollers(graph):
        pod = graph["StatefulSet powerdns/powerdns"].inputs["spec"]["template"]["metadata"]
        return [pod["annotations"], graph.values("authentik")["global"]["podAnnotations"]]

    edited = Graph(
        sharing_io(THE_REST | {"addons.powerdns.zones": ["a.example"]}),
        secrets={"githubClientSecret": "another"},
    )
    assert all(old != new for old, new in zip(rollers(graph), rollers(edited), strict=True))
    assert graph.values("kube-prometheus-stack")["crds"]["upgradeJob"]["enabled"]


def test_flux_gets_the_addresses_and_a_login_that_fits():
    ssh = {"repository": "git@example.com:a/b.git", "knownHosts": "example.com ssh-ed25519 AAAA"}
    graph = Graph(sharing_io({"addons.flux": ssh}))
    source = graph["GitRepository flux-system/flux-system"].inputs["spec"]
    assert (source["url"], source["secretRef"]) == (
        "ssh://git@example.com/a/b.git",
        {"name": "flux-git"},
    )
    assert sorted(graph["Secret flux-system/flux-git"].inputs["stringData"]) == [
        "identity",
        "known_hosts",
    ]
    variables = graph["ConfigMap flux-system/cluster-settings"].inputs["data"]
    assert variables["DOMAIN"] == "sharing.io"
    assert variables["INGRESS_ADDRESS"].startswith("203.0.113.")


def test_the_webhooks_url_is_the_one_that_flux_derives():
    path = hashlib.sha256(b"tokenflux-receiverflux-system").hexdigest()
    url = flux.webhook_url(settings(sharing_io()), "token")
    assert url == f"https://flux-hook.sharing.io/hook/{path}"


def test_another_pod_network_keeps_each_known_namespace_from_the_metadata_service():
    graph = Graph(sharing_io({"cluster.cni": "none", "addons.metallb": {}, "addons.istio": {}}))
    fenced = {
        policy.name.partition("/")[0]
        for policy in graph.of_kind("NetworkPolicy")
        if "deny" in policy.name
    }
    assert fenced == {patch.name for patch in graph.of_kind("NamespacePatch")} - {"kube-system"} | {
        "default"
    }


@pytest.mark.parametrize(("nodes", "copies", "monitors"), [(1, 1, 1), (2, 2, 1), (5, 3, 3)])
def test_replicas_fit_the_number_of_nodes(nodes, copies, monitors):
    stack = settings(sharing_io({"pools.control.nodes": [f"n{n}" for n in range(nodes)]}))
    values = ceph.cluster_values(stack.addons.ceph, stack)
    assert values["cephBlockPools"][0]["spec"]["replicated"]["size"] == copies
    assert values["cephClusterSpec"]["mon"]["count"] == monitors
    persistence = longhorn.values(stack.addons.longhorn, stack)["persistence"]
    assert persistence == {"defaultClass": True, "defaultClassReplicaCount": copies}


def test_ceph_takes_exactly_its_disks():
    odd = {"name": "node3", "disks": {"ceph": [{"serial": "S1.2"}, "/dev/sdd"]}}
    stack = settings(sharing_io({"pools.control.nodes.2": odd}))
    storage = ceph.cluster_spec(stack.addons.ceph, stack)["storage"]
    assert (storage["useAllNodes"], storage["useAllDevices"]) == (False, False)
    assert storage["nodes"][0]["devices"] == [{"name": "/dev/sdc"}, {"name": "/dev/sdd"}]
    paths = ["/dev/sdd", "/dev/sdda", "/dev/disk/by-id/ata-X_S1.2", "/dev/disk/by-id/ata-X_S1x2"]
    taken = [path for path in paths if re.search(storage["nodes"][2]["devicePathFilter"], path)]
    assert taken == paths[::2]


@given(st.integers(0, 2**32 - 1), st.integers(0, 32), st.integers(0, 31))
def test_only_an_allowed_client_can_register_a_tunnel(number, prefix, bit):
    network = IPv4Network((number, prefix), strict=False)
    inside, client = IPv4Address(number), IPv4Address(number ^ (1 << bit))
    for header in (f"{client}", f"{inside}, {client}"):
        assert bool(re.match(tunneld.client_in(network), header)) == (client in network)


def entries_of_blueprint():
    stack = settings(sharing_io())
    return authentik.read(blueprint(stack, stack.addons.authentik.github, "secret"))


def verdict_of(policy, status, state, user="goauthentik.io/sources/github"):
    """Runs a policy as Authentik would. Returns its verdict, and what it asked GitHub."""
    (entry,) = (candidate for candidate in entries_of_blueprint() if candidate.get("id") == policy)
    connection, asked = SimpleNamespace(access_token="theirs"), []

    def get(url, headers, timeout):
        asked.append((url, headers["Authorization"]))
        return SimpleNamespace(status_code=status, json=lambda: {"state": state})

    stored = SimpleNamespace(objects=SimpleNamespace(get=lambda **_: connection))
    scope = {
        "__builtins__": {
            "__import__": lambda *_: SimpleNamespace(UserOAuthSourceConnection=stored)
        },
        "ak_message": str,
        "context": {"goauthentik.io/sources/connection": connection},
        "request": SimpleNamespace(user=SimpleNamespace(path=user)),
        "requests": SimpleNamespace(get=get),
    }
    exec(f"def policy():\n{textwrap.indent(entry['attrs']['expression'], ' ')}", scope)
    return scope["policy"](), asked


@pytest.mark.parametrize("policy", ["github-member", "still-a-member"])
@pytest.mark.parametrize(
    ("status", "state", "admitted"),
    [(200, "active", True), (200, "pending", False), (404, "", False)],
)
def test_only_an_active_member_gets_in(policy, status, state, admitted):
    asked = [("https://api.github.com/user/memberships/orgs/example", "Bearer theirs")]
    assert verdict_of(policy, status, state) == (admitted, asked)


def test_each_protected_url_checks_the_membership_again_but_for_local_users():
    entries = entries_of_blueprint()
    applications = {
        entry["id"] for entry in entries if entry["model"] == "authentik_core.application"
    }
    bound = [entry["identifiers"] for entry in entries if entry["model"].endswith(".policybinding")]
    guarded = {
        binding["target"].value for binding in bound if binding["policy"].value == "still-a-member"
    }
    assert guarded == applications != set()
    assert verdict_of("still-a-member", 404, "", user="users") == (True, [])


@needs_upstream
def test_the_blueprint_fits_its_schema_and_a_misspelt_field_does_not():
    stack = settings(sharing_io())
    schema = json.loads((UPSTREAM / "authentik-blueprints/schema.json").read_text())
    text = blueprint(stack, stack.addons.authentik.github, "a: !Env b\n")
    entries = authentik.read(text)
    assert list(logins.misfits(entries, schema)) == []
    assert "a: !Env b\n" in [entry["attrs"].get("consumer_secret") for entry in entries]
    (misfit,) = logins.misfits(authentik.read(text.replace("user_type", "usertype")), schema)
    assert "'usertype' was unexpected" in misfit
