"""The private Gateway, whole host names and the Cloudflare Tunnel, as they are rendered."""

import json
from base64 import b64encode

import pytest
import yaml

from support.graph import Graph
from support.stacks import (
    GONE,
    OTHER_NETWORK,
    PODINFO,
    hetzner,
    homelab,
    namespaced,
    problems,
    settings,
    sharing_io,
)
from talos_stack.common.manifests import Ref
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.reading import StackConfig, secret_problems

PRIVATE = {"addons.gateway.private": True}
CLOUDFLARE = {"dns": {"domain": "example.com", "provider": "cloudflare"}}
TUNNEL = CLOUDFLARE | {"addons.cloudflareTunnel": {}}
TUNNEL_ID = "f70ff985-a4ef-4643-bbbc-4a0ed4fc8415"
TOKEN = b64encode(json.dumps({"a": "0", "s": "AAAA", "t": TUNNEL_ID}).encode()).decode()


def exposing(*hosts, **more):
    expose = [{"host": host, "service": "web", **more} for host in hosts]
    return {"releases": {"web": PODINFO | {"expose": expose}}}


def objects(sections):
    return {
        str(Ref.of(document)): document
        for document in PlatformRendering(settings(sections)).objects()
    }


def parents(made):
    return {
        route["spec"]["hostnames"][0]: route["spec"]["parentRefs"][0]["name"]
        for route in made.values()
        if route["kind"] == "HTTPRoute" and "hostnames" in route["spec"]
    }


def tunnel_rules(changes):
    config = objects(homelab(TUNNEL | changes))["ConfigMap cloudflare-tunnel/cloudflared"]
    return yaml.safe_load(config["data"]["config.yaml"])["ingress"]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (homelab(exposing("a", gateway="private")), "Fix: add `gateway: {private: true}`"),
        (homelab(exposing("a", gateway="privat")), "did you mean `private`?"),
        (homelab(exposing("example.com")), "end a whole name with a dot: `example.com.`"),
        (homelab(exposing("@")), "host = @: is not a host. Fix: write the whole name"),
        (homelab(exposing("*.example.com.")), "is not a domain name"),
        (homelab(exposing("com.")), "host = com.: is not a whole name"),
        (homelab(exposing("a", "a.lab.example.com.")), "already used by releases.web"),
        (homelab(exposing("k8s.lab.example.com.")), "already used by the API"),
        (homelab(exposing(*(f"a{n}.example." for n in range(63)))), "room for 62 whole names"),
        (homelab({"addons.gateway": False}), "addons.gateway = false: cannot be turned off"),
        (
            homelab(PRIVATE | {"site.loadBalancerRange": "203.0.113.240-203.0.113.241"}),
            "private-ingress: is missing. Fix: set it to a free address, such as 203.0.113.241",
        ),
        (
            hetzner(PRIVATE | {"site.loadBalancer": True}),
            "cannot work beside the reserved address `private-ingress`. Fix: use floating IPs.",
        ),
        (homelab({"addons.cloudflareTunnel": {}}), "dns.provider = rfc2136: cannot point a name"),
        (homelab(TUNNEL | {"addons.tunneld.allowedCidrs": "10.0.0.0/8"}), "carries no WireGuard"),
        (
            homelab(
                TUNNEL | {"site.loadBalancerRange": GONE, "site.bgp": GONE, "site.addresses": GONE}
            ),
            "addons.cloudflareTunnel: leads to the Gateway, and the stack has none",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_mistake_is_one_error(sections, message):
    (told,) = problems(sections)
    assert told.startswith("error: ")
    assert message in told


def test_an_open_private_gateway_is_refused_even_with_no_firewall():
    told = problems(sharing_io(PRIVATE | {"cluster.firewall": False, "cluster.adminCidrs": GONE}))
    assert any(
        problem.startswith("error: cluster.adminCidrs: has no IPv4 range") for problem in told
    )


def test_dashboards_move_to_the_private_gateway_and_their_records_follow():
    sections = sharing_io(PRIVATE | {"addons.kubePrometheusStack": {}, "addons.tunneld": GONE})
    private = {host for host, name in parents(objects(sections)).items() if name == "private"}
    assert private == {f"{host}.sharing.io" for host in ("longhorn", "ceph", "grafana")}
    records = settings(sections).records
    assert {
        f"{name}.sharing.io" for name in records if records[name] == "private-ingress"
    } == private
    assert set(parents(objects(sharing_io())).values()) == {"public"}


def test_a_hosted_site_limits_the_private_gateway_and_a_home_does_not():
    limit = {
        "loadBalancerSourceRanges": ["198.51.100.0/24"],
        "allocateLoadBalancerNodePorts": False,
    }
    both = PRIVATE | {"cluster.adminCidrs": ["198.51.100.0/24", "2001:db8::/32"]}
    cilium, istio = objects(sharing_io(both)), objects(hetzner(both | OTHER_NETWORK))
    assert cilium["CiliumGatewayClassConfig gateway/admins-only"]["spec"] == {"service": limit}
    assert cilium["Gateway gateway/private"]["spec"]["gatewayClassName"] == "cilium-admins-only"
    assert cilium["Gateway gateway/public"]["spec"]["gatewayClassName"] == "cilium"
    overlay = istio["ConfigMap gateway/admins-only"]["data"]["service"]
    assert yaml.safe_load(overlay) == {"spec": limit}
    assert objects(homelab(both))["Gateway gateway/private"]["spec"]["gatewayClassName"] == "cilium"


def test_a_private_host_that_cannot_be_proven_is_self_signed_and_the_user_is_told():
    sections = hetzner(PRIVATE | exposing("inside", gateway="private"))
    (told,) = problems(sections)
    assert told.startswith("warning: addons.gateway.private = true: gives inside.cloud.example.com")
    issuer = objects(sections)["Certificate gateway/inside-tls"]["spec"]["issuerRef"]
    assert objects(sections)[f"ClusterIssuer {issuer['name']}"]["spec"] == {"selfSigned": {}}


def test_a_whole_name_gets_a_record_in_the_zone_and_a_line_outside_it():
    hosts = "web", "example.com.", "Shop.example.org.", "notexample.com.", "a.web.lab.example.com."
    graph = Graph(homelab({"dns.zone": "example.com"} | exposing(*hosts)))
    written = {record.inputs["name"] for record in graph.of_kind("DnsRecord")}
    outside = ["shop.example.org", "notexample.com"]
    # The record below `web` hides it from the wildcard.
    assert {"example.com", "a.web.lab.example.com", "web.lab.example.com"} <= written
    assert graph.cluster.outputs["dnsRecords"].keys() - written == set(outside)
    assert graph.cluster.outputs["urls"]["web-example-com"] == "https://example.com"

    by_dns, by_http = graph["ClusterIssuer letsencrypt"].inputs["spec"]["acme"]["solvers"]
    assert (list(by_dns), by_http["selector"]) == (["dns01"], {"dnsNames": outside})
    assert graph["Certificate gateway/example.com-tls"].inputs["spec"]["dnsNames"] == [
        "example.com"
    ]


def test_the_tunnel_takes_the_public_records_and_leaves_the_others():
    hosts = exposing("example.com.", "inside")
    sections = homelab(TUNNEL | PRIVATE | hosts | {"releases.web.expose.1.gateway": "private"})
    graph = Graph(sections, secrets={"cloudflareTunnelToken": TOKEN})
    records = {record.inputs["name"]: record for record in graph.of_kind("DnsRecord")}
    aliases = {name for name, record in records.items() if record.inputs.get("type") == "CNAME"}
    assert aliases == {"*.example.com", "example.com"}
    assert records["example.com"].inputs["address"] == f"{TUNNEL_ID}.cfargotunnel.com"
    assert "address" not in records["example.com"].secret_inputs
    assert records["inside.example.com"].inputs["address"] == "203.0.113.243"
    holders = [
        label for label, resource in graph.resources.items() if TOKEN in str(resource.inputs)
    ]
    assert holders == ["Secret cloudflare-tunnel/cloudflared"]


def test_the_tunnel_checks_the_gateways_certificate_wherever_one_is_trusted():
    def checks(changes):
        rules = tunnel_rules(exposing("web", "example.org.") | changes)
        assert rules.pop() == {"service": "http_status:404"}
        return {rule["hostname"]: "noTLSVerify" not in rule["originRequest"] for rule in rules}

    assert checks({}) == {"example.org": False, "*.example.com": True}
    assert not any(checks({"addons.certManager.staging": True}).values())
    assert checks({"dns.provider": "manual"}) == {"web.example.com": False, "example.org": False}


def test_the_tunnel_speaks_plain_http_to_a_gateway_with_no_certificates():
    rule, _ = tunnel_rules(OTHER_NETWORK | {"addons.certManager": GONE})
    assert rule == {"hostname": "*.example.com", "service": "http://public-istio.gateway.svc:80"}


def test_a_host_too_deep_for_cloudflares_free_certificate_is_named():
    hosts = exposing("web", "example.com.", "www.example.com.")
    deep = {"dns.domain": "home.example.com", "dns.zone": "example.com"}
    (told,) = problems(homelab(TUNNEL | deep | hosts))
    assert told.startswith("warning: addons.cloudflareTunnel: serves web.home.example.com, and")
    assert problems(homelab(TUNNEL | exposing("web"))) == []


@pytest.mark.parametrize("token", ["hunter2", TOKEN[:-8], "W10=", "e30=", f"--token {TOKEN}"])
def test_a_token_that_names_no_tunnel_is_refused_and_not_shown(token):
    given = namespaced({"cloudflareTunnelToken": token, "cloudflareApiToken": "x"})
    config = StackConfig("test", {}, frozenset(given))
    (problem,) = secret_problems(config, settings(homelab(TUNNEL)), given)
    assert "cloudflareTunnelToken: is not what `cloudflared tunnel token NAME`" in str(problem)
    assert token not in str(problem)
