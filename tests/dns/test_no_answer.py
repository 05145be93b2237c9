"""A DNS server that does not answer: what a refresh records, and what leaving it takes."""

import socket
from contextlib import closing

import dns.rcode
import dns.update
import httpx2
import pytest

from talos_stack.common.errors import StackError
from talos_stack.dns import cloudflare, leaving, updates
from talos_stack.dns.powerdns import PowerDnsApi
from talos_stack.dns.rfc2136 import Rfc2136Dns
from talos_stack.rehearsal.dns.cloudflare import CloudflareStandIn
from talos_stack.rehearsal.dns.updates import UpdateServer
from talos_stack.rehearsal.dns.zones import Key, Zone, Zones
from talos_stack.rehearsal.network.web import Web
from talos_stack.rehearsal.steps import Steps
from talos_stack.runtime import dns_run
from talos_stack.runtime.dns_providers import RecordProvider, UpdateKeyProvider, ZoneProvider

RECORD = {"name": "k8s.a.example", "host": "k8s", "address": "192.0.2.1", "zone": "a.example"}
RECORD |= {"served": ["192.0.2.1"], "ttl": 300, "overwrite": False, "owner": "us"}
SIGNED = {"zone": "a.example", "algorithm": "hmac-sha256", "secret": "Zmlyc3Q="}
WEB_FAULTS = {
    "500": (500, {"error": "Internal Server Error"}),
    "502 of a proxy": (502, "<html>Bad Gateway</html>"),
    "503": (503, {"success": False, "errors": [{"code": 10000, "message": "unavailable"}]}),
    "404 of a proxy": (404, "404 page not found"),
}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(dns_run, "_wanted", [])
    monkeypatch.setattr(updates, "_TIMEOUT", 0.2)
    request = httpx2.request
    monkeypatch.setattr(
        httpx2, "request", lambda *given, **options: request(*given, **options | {"timeout": 1})
    )


@pytest.fixture
def port(request):
    """That of a server of the test's own, which has the fault."""
    if request.param in WEB_FAULTS:
        with closing(Web()) as web:
            web.serve(f"http://127.0.0.1:{web.port}", lambda _: WEB_FAULTS[request.param])
            yield web.port
    elif "SERVFAIL" in request.param:

        class Failing(UpdateServer):
            def _update(self, update):
                return dns.rcode.NOERROR if "query" in request.param else dns.rcode.SERVFAIL

            def _answer(self, wire):
                response = super()._answer(wire)
                if not isinstance(response, dns.update.UpdateMessage):
                    response.set_rcode(dns.rcode.SERVFAIL)
                return response

        zones = Zones()
        zones.keys["key."] = Key(SIGNED["algorithm"], SIGNED["secret"])
        with closing(Failing(zones, Steps())) as server:
            yield server.port
    else:
        with socket.socket() as silent:
            silent.bind(("127.0.0.1", 0))
            if request.param == "timeout":
                silent.listen(16)
            yield silent.getsockname()[1]


def updated(port):
    server = {"provider": "rfc2136", "server": "127.0.0.1", "port": port, "keyName": "key"}
    return RECORD | SIGNED | server


def zone_and_key(port):
    api = {"apiUrl": f"http://127.0.0.1:{port}", "apiKey": "api-key"}
    zone = api | {"name": "a.example", "nameservers": ["ns.example.net"], "owner": "us"}
    return zone, api | SIGNED | {"name": "key", "mayUpdate": True}


def assert_is_kept_as_drift(provider, props):
    read = provider.read("its id", props)
    assert read.id == "its id"
    assert provider.diff("", read.outs, props).changes
    assert not provider.diff("", read.outs, props).replaces


def refusals(configured=None, dns=None, **recorded):
    def of_type(kind):
        return {"it": props} if (props := recorded.get(kind.rpartition(":")[2])) else {}

    return list(leaving.refusals(dns, of_type, (configured or {}).get))


@pytest.mark.parametrize(
    "port", ["refused", "timeout", "SERVFAIL", "SERVFAIL of the query"], indirect=True
)
def test_a_refresh_keeps_a_record_of_rfc2136_and_powerdns(port, capsys):
    assert_is_kept_as_drift(RecordProvider(), updated(port))
    assert "warning: could not read k8s.a.example. The DNS server" in capsys.readouterr().err


@pytest.mark.parametrize("port", ["refused", "timeout", *WEB_FAULTS], indirect=True)
def test_a_refresh_keeps_the_zone_and_key_of_powerdns_and_a_record_of_cloudflare(port, monkeypatch):
    zone, key = zone_and_key(port)
    assert_is_kept_as_drift(ZoneProvider(), zone)
    assert_is_kept_as_drift(UpdateKeyProvider(), key)
    monkeypatch.setattr(cloudflare, "_URL", f"http://127.0.0.1:{port}/client/v4")
    assert_is_kept_as_drift(RecordProvider(), RECORD | {"provider": "cloudflare", "secret": "it"})


@pytest.mark.parametrize("port", ["500"], indirect=True)
def test_an_update_that_fails_after_such_a_refresh_does_not_empty_the_ns_records(port, monkeypatch):
    zone, sent = zone_and_key(port)[0], []
    unread, put_zone = ZoneProvider().read("", zone).outs, PowerDnsApi.put_zone

    def noting(api, name, nameservers, owner):
        sent.append(nameservers)
        put_zone(api, name, nameservers, owner)

    monkeypatch.setattr(PowerDnsApi, "put_zone", noting)
    with pytest.raises(StackError, match=r"PowerDNS refused GET .*\(500\)"):
        ZoneProvider().update("", unread, zone)
    assert sent == [["ns.example.net"]]


@pytest.mark.parametrize("port", ["refused", "502 of a proxy"], indirect=True)
def test_leaving_a_server_that_is_gone_is_refused_until_it_is_abandoned(port, monkeypatch, capsys):
    zone, _ = zone_and_key(port)
    (refusal,) = refusals(PowerDnsZone=zone)
    assert refusal.startswith("The stack no longer writes DNS, and could not delete a.example. ")
    assert "`pulumi config set --secret talos-stack:pdnsApiKey`" in refusal
    with pytest.raises(StackError, match=r"Cannot delete the zone .* TALOS_STACK_ABANDON_DNS=1"):
        ZoneProvider().delete("", zone)

    monkeypatch.setenv("TALOS_STACK_ABANDON_DNS", "1")
    assert refusals(PowerDnsZone=zone) == []
    ZoneProvider().delete("", zone)
    assert "warning: the zone a.example may be left" in capsys.readouterr().err


@pytest.mark.parametrize("port", ["refused"], indirect=True)
def test_no_server_is_asked_while_the_stack_writes_dns_or_for_a_key_of_the_users(port):
    settings = {"domain": "a.example", "server": f"localhost:{port}", "tsigKeyName": "key"}
    assert refusals(dns=Rfc2136Dns.model_validate(settings), DnsRecord=updated(port)) == []
    assert refusals(PowerDnsKey=zone_and_key(port)[1] | {"borrowed": True}) == []
    assert "does not answer on TCP port" in refusals(DnsRecord=updated(port))[0]


def test_leaving_cloudflare_takes_the_recorded_token_or_the_configurations(monkeypatch):
    with closing(Web()) as web:
        web.serve(
            url := f"http://127.0.0.1:{web.port}",
            CloudflareStandIn("a.example", Zone(), "valid", Steps()),
        )
        monkeypatch.setattr(cloudflare, "_URL", f"{url}/client/v4")
        record = RECORD | {"provider": "cloudflare", "secret": "revoked"}
        assert refusals(DnsRecord=record | {"secret": "valid"}) == []
        assert refusals({"cloudflareApiToken": "valid"}, DnsRecord=record) == []
        (refusal,) = refusals({"cloudflareApiToken": "mistyped"}, DnsRecord=record)
    assert "could not delete k8s.a.example. Cloudflare refused a request" in refusal
    assert "--secret talos-stack:cloudflareApiToken" in refusal
