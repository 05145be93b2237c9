"""The clouds' HTTP APIs, called as the real plugins would: Hetzner's through its own client."""

from contextlib import closing, contextmanager
from ipaddress import IPv4Address

import hcloud
import pytest
import requests
from hcloud.firewalls import FirewallRule
from hcloud.load_balancer_types import LoadBalancerType
from hcloud.locations import Location
from hcloud.networks import NetworkSubnet

from support.stacks import equinix, hetzner, settings
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet
from talos_stack.rehearsal.network.proxy import Proxy
from talos_stack.rehearsal.network.web import Web
from talos_stack.rehearsal.sites.base import stand_in_for
from talos_stack.rehearsal.steps import Steps
from talos_stack.rehearsal.talos import factory
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.sites.hetzner.api import HetznerApi, delete_server, plan_problems


@pytest.fixture
def serving(monkeypatch, tmp_path):
    @contextmanager
    def serve(sections):
        stack, fleet = settings(sections), Fleet(Steps(), IPv4Address("198.51.100.1"))
        site = stand_in_for(stack.site)(
            fleet, lambda: stack, dict.fromkeys(stack.secrets(), "token")
        )
        with closing(Web()) as web, closing(Proxy(print)) as proxy:
            for url, service in site.services().items():
                web.serve(url, service)
            proxy.routers.append(web.route)
            (tmp_path / "ca.pem").write_bytes(web.authority.certificate)
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
            monkeypatch.setenv("https_proxy", proxy.url)
            monkeypatch.setenv("no_proxy", "")
            yield site

    return serve


def test_hetzner(serving):
    with serving(hetzner()) as site:
        client, place = hcloud.Client("token"), Location(name="fsn1")
        network = client.networks.create("test", "10.0.0.0/16")
        subnet = NetworkSubnet("10.0.0.0/16", "cloud", "eu-central")
        network.add_subnet(subnet)
        rule = FirewallRule("in", "tcp", ["198.51.100.0/24"], "22")
        firewall = client.firewalls.create("test", [rule]).firewall
        key = client.ssh_keys.create("test", "ssh-ed25519 AAAA")
        group = client.placement_groups.create("test", "spread").placement_group
        address = client.floating_ips.create(
            "ipv4", name="test-api", home_location=place
        ).floating_ip
        balancer = client.load_balancers.create(
            "test-in", LoadBalancerType(name="lb11"), location=place
        ).load_balancer
        plan = client.server_types.get_by_name("cax21")
        image = client.images.get_by_name_and_architecture("debian-13", plan.architecture)
        options = {"ssh_keys": [key], "firewalls": [firewall], "placement_group": group}
        server = client.servers.create("test-cp1", plan, image, location=place, **options).server
        server.attach_to_network(network)
        server.enable_rescue("linux64", [key.id])
        server.reload()

        assert site.fleet.at(server.public_net.ipv4.ip).label == "cp1"
        assert server.private_net[0].ip.startswith("10.0.")
        assert server.rescue_enabled
        assert client.firewalls.get_by_id(firewall.id).rules[0].source_ips == rule.source_ips
        with pytest.raises(hcloud.APIException, match="firewall is still in use"):
            firewall.delete()
        balancer.change_type(LoadBalancerType(name="lb21"))
        balancer.change_protection(delete=True)
        assert client.load_balancers.get_by_name("test-in").load_balancer_type.name == "lb21"
        with pytest.raises(hcloud.APIException, match="load balancer deletion is protected"):
            balancer.delete()
        balancer.change_protection(delete=False)
        snapshot = server.create_image().image
        assert snapshot.type == "snapshot"
        for thing in (snapshot, server, balancer, address, group, key, firewall):
            thing.delete()
        assert client.servers.get_by_name("test-cp1") is None
        network.delete_subnet(subnet)
        network.delete()
        assert site.leftovers() == []


def test_our_calls_of_hetzner_page_and_back_off(serving, capsys):
    with serving(hetzner()) as site:
        client, api, labels = hcloud.Client("token"), HetznerApi("token"), {"stack": "test"}
        for number in range(55):
            site.cloud.add("group", {"name": f"test-{number}", "type": "spread", "labels": labels})
        kept = next(iter(site.cloud.of("group")))
        site.cloud.rate_limited = 1
        api.delete_empty_groups("stack=test", but=[kept])
        assert list(site.cloud.of("group")) == [kept]
        assert "Hetzner answered 429" in capsys.readouterr().err

        network = client.networks.create("test", "10.0.0.0/16")
        network.add_subnet(NetworkSubnet("10.0.0.0/16", "cloud", "eu-central"))
        plan = client.server_types.get_by_name("cax21")
        image = client.images.get_by_name_and_architecture("debian-13", plan.architecture)
        client.servers.create(
            "test-cp1", plan, image, location=Location(name="fsn1"), labels=labels
        )
        (server,) = api.servers("stack=test")
        site.cloud.things[str(server.id)]["deleteProtection"] = True
        with pytest.raises(StackError, match="The server test-cp1 is protected from deletion"):
            api.delete_servers("stack=test")
        site.cloud.things[str(server.id)]["deleteProtection"] = False
        delete_server("token", f"hcloud://{server.id}")
        assert api.servers("stack=test") == []
        api.protect_balancer("999999", False)


def test_our_calls_of_hetzner_name_what_stops_them(serving):
    with serving(hetzner()) as site:
        api = HetznerApi("token")
        api.check_may_write()
        site.cloud.sold_out, site.cloud.read_only = {"cax21"}, True
        (problem,) = plan_problems(api.plans(), {"a": "cax21", "b": "cx23"}, "fsn1")
        assert problem.startswith("a = cax21: is sold out in fsn1. Fix: use one of cx23")
        with pytest.raises(StackError, match=r"^hcloud:token can only read\. Fix: make a Read"):
            api.check_may_write()
        with pytest.raises(StackError, match=r"^Hetzner does not know hcloud:token\. Fix: "):
            HetznerApi("another").servers("a=b")
        with pytest.raises(NotYet, match=r"^Hetzner's API does not answer .*Bearer \[secret\]"):
            HetznerApi("pasted\nbadly").servers("a=b")


def test_equinix(serving):
    with serving(equinix()) as site:

        def call(path, method="GET", body=None):
            url, token = f"https://api.equinix.com/metal/v1/{path}", {"X-Auth-Token": "token"}
            answer = requests.request(method, url, json=body, headers=token)
            answer.raise_for_status()
            return answer.content and answer.json()

        project, schematic = f"projects/{site.project}", factory.register(site.fleet, "")
        assert call(f"{project}/bgp-config")["status"] == "enabled"
        block = call(
            f"{project}/ips", "POST", {"type": "public_ipv4", "quantity": 1, "metro": "hk"}
        )
        order = {
            "hostname": "node1",
            "plan": "c3.small.x86",
            "metro": "hk",
            "operating_system": "custom_ipxe",
            "ipxe_script_url": f"https://pxe.factory.talos.dev/pxe/{schematic}/v1.13.9/equinixMetal-amd64",
        }
        device = f"devices/{call(f'{project}/devices', 'POST', order)['id']}"
        assert [address["public"] for address in call(device)["ip_addresses"]] == [True, False]
        assert call(f"{device}/bgp/neighbors") == {"bgp_neighbors": []}
        session = call(f"{device}/bgp/sessions", "POST", {"address_family": "ipv4"})
        site.with_neighbors.add(session["device"]["id"])
        neighbor = call(f"{device}/bgp/neighbors")["bgp_neighbors"][1]
        assert (neighbor["peer_as"], neighbor["md5_enabled"]) == (65530, False)
        for path in (f"bgp/sessions/{session['id']}", device, f"ips/{block['id']}"):
            call(path, "DELETE")
        with pytest.raises(requests.HTTPError, match="404") as gone:
            call(device)
        assert "X-Request-Id" in gone.value.response.headers
        assert site.leftovers() == []
