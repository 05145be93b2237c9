"""The faults that running add-ons show, held here in what the stack renders."""

import pytest

from support.graph import Graph
from support.stacks import GONE, OTHER_NETWORK, PODINFO, hetzner, homelab, problems, settings
from talos_stack.addons.install import Release
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref
from talos_stack.render.platform import PlatformRendering

FLUX = {"repository": "https://git.example.com/fleet"}
COREDNS = {"chart": "oci://ghcr.io/coredns/charts/coredns", "version": "1.45.0"}
NO_GATEWAY = {"cluster.cni": "flannel"} | dict.fromkeys(
    ("site.loadBalancerRange", "site.addresses", "site.bgp"), GONE
)


def objects(sections):
    return {str(Ref.of(found)): found for found in PlatformRendering(settings(sections)).objects()}


def values(sections, name):
    steps = PlatformRendering(settings(sections)).steps
    return next(step.values for step in steps if isinstance(step, Release) and step.name == name)


@pytest.mark.parametrize("setting", [{}, {"substitute": True}])
def test_flux_substitutes_only_when_it_is_asked_to(setting):
    made = objects(homelab({"addons.flux": FLUX | setting}))
    assert ("postBuild" in made["Kustomization flux-system/flux-system"]["spec"]) == bool(setting)
    assert "DOMAIN" in made["ConfigMap flux-system/cluster-settings"]["data"]


@pytest.mark.parametrize(("changes", "has_crds"), [({}, True), (NO_GATEWAY, False)])
def test_cert_manager_looks_for_the_gateway_api_only_where_that_is_installed(changes, has_crds):
    assert values(homelab(changes), "cert-manager")["config"]["gatewayAPI"]["enabled"] == has_crds


def test_with_manual_dns_a_challenge_from_any_namespace_finds_an_encrypted_listener():
    made = objects(hetzner())
    (solver,) = made["ClusterIssuer letsencrypt"]["spec"]["acme"]["solvers"]
    assert "sectionName" not in solver["http01"]["gatewayHTTPRoute"]["parentRefs"][0]
    (open_to_all,) = (
        listener
        for listener in made["Gateway gateway/public"]["spec"]["listeners"]
        if listener["allowedRoutes"]["namespaces"]["from"] == "All" and "hostname" not in listener
    )
    assert f"Certificate gateway/{open_to_all['tls']['certificateRefs'][0]['name']}" in made


def test_with_flannel_the_metadata_policy_only_denies_and_its_enforcer_can_read_it():
    sections = hetzner(OTHER_NETWORK)
    made, graph = objects(sections), Graph(sections)
    assert [name for name in made if name.startswith("NetworkPolicy")] == []
    (rule,) = made["ClusterNetworkPolicy deny-metadata"]["spec"]["egress"]
    assert (rule["action"], rule["to"]) == ("Deny", [{"networks": ["169.254.169.254/32"]}])
    (enforcer,) = dig(
        made["DaemonSet kube-system/kube-network-policies"], "spec.template.spec.containers"
    )
    assert enforcer["image"].endswith("-npa-v1alpha2")
    assert "clusternetworkpolicies" in str(made["ClusterRole kube-network-policies"])
    assert "Bundle network-policy-api" in graph.before("ClusterNetworkPolicy deny-metadata")


@pytest.mark.parametrize("release", [COREDNS, PODINFO | {"foundation": True}])
def test_a_release_that_serves_dns_comes_between_the_pod_network_and_the_rest(release):
    graph = Graph(hetzner({"releases.dns": release}))
    before = graph.before("Release dns")
    assert {"Release cilium", "Release hcloud-cloud-controller-manager"} <= before
    for later in ("cert-manager", "hcloud-csi", "podinfo"):
        assert "Release dns" in graph.before(f"Release {later}")


def test_a_foundation_cannot_wait_for_what_waits_for_it():
    def first_problem(**more):
        return problems(hetzner({"releases.core": COREDNS | {"foundation": True} | more}))[0]

    assert "would wait for its address before anything" in first_problem(address=True)
    cycle = first_problem(dependsOn="certManager")
    assert cycle.startswith("error: releases.core.dependsOn = core -> certManager -> core: is a")
    assert problems(hetzner({"releases.dns": COREDNS | {"dependsOn": "certManager"}})) == []
