"""Our DNS clients against a real PowerDNS, and the lab's stand-in held to the same answers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count

import dns.query
import dns.tsig
import dns.update
import pytest

from support import powerdns
from talos_stack.common.errors import StackError
from talos_stack.dns.ownership import ForeignRecord
from talos_stack.dns.powerdns import PowerDnsApi
from talos_stack.dns.updates import Zone
from talos_stack.rehearsal.dns.powerdns import PowerDnsStandIn
from talos_stack.rehearsal.dns.updates import UpdateServer
from talos_stack.rehearsal.dns.zones import Zones
from talos_stack.rehearsal.network.web import Web
from talos_stack.rehearsal.steps import Steps

SECRET = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3I="
NUMBERS = count()
BOTH = {"A": "192.0.2.1", "AAAA": "2001:db8::1"}


@pytest.fixture(scope="module", params=["PowerDNS", "stand-in"])
def server(request, tmp_path_factory):
    if request.param == "PowerDNS":
        folder = tmp_path_factory.mktemp("pdns")
        powerdns.require()
        powerdns.new_database(folder)
        with powerdns.running(
            folder, "api-key", "--dnsupdate=yes", "--allow-dnsupdate-from="
        ) as found:
            yield found
    else:
        zones, steps = Zones(), Steps()
        with closing(Web()) as web, closing(UpdateServer(zones, steps)) as updates:
            url = f"http://127.0.0.1:{web.port}"
            web.serve(url, PowerDnsStandIn(zones, "api-key", steps))
            yield url, updates.port


@dataclass
class Prepared:
    api: PowerDnsApi
    zone: Zone

    def name(self, host):
        return f"{host}.{self.zone.name}"

    def by_hand(self, action, host, *record, signed=True):
        key = dns.tsig.Key(self.zone.key_name, SECRET) if signed else None
        update = dns.update.UpdateMessage(self.zone.name, keyring=key)
        getattr(update, action)(host, *record)
        return dns.query.tcp(update, "127.0.0.1", 5, self.zone.port).rcode().name


@pytest.fixture
def ours(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url, port = server
    api, name = PowerDnsApi(url, "api-key"), f"zone{next(NUMBERS)}.example"
    api.put_zone(name, ["ns1.example.net"], "us")
    api.put_key(name, f"key_{name}", "hmac-sha256", SECRET, ours=False)
    return Prepared(api, Zone(name, "127.0.0.1", port, f"key_{name}", "hmac-sha256", SECRET, "us"))


@pytest.mark.parametrize("host", ["k8s", "*", "*.try"])
def test_a_record_is_written_changed_and_deleted(ours, host):
    name = ours.name(host)
    ours.zone.put(name, "192.0.2.1", 300)
    ours.zone.put(name, "192.0.2.2", 60)
    assert ours.zone.read(name) == (["192.0.2.2"], 60)
    ours.zone.delete(name, "192.0.2.2")
    assert ours.zone.read(name) is None
    assert ours.api.delete_zone(ours.zone.name, "us") == []


@pytest.mark.parametrize(("first", "second"), [("A", "AAAA"), ("AAAA", "A")])
def test_each_of_a_names_two_records_outlives_the_other(ours, first, second):
    name = ours.name("k8s")
    for kind in (first, second):
        ours.zone.put(name, BOTH[kind], 300)
    ours.zone.delete(name, BOTH[first])
    assert ours.zone.read(name, first) is None
    assert ours.zone.read(name, second) == ([BOTH[second]], 300)
    ours.zone.delete(name, BOTH[second])
    assert ours.api.delete_zone(ours.zone.name, "us") == []


def test_both_records_replace_an_alias_at_once(ours):
    name = ours.name("k8s")
    ours.by_hand("add", "k8s", 300, "CNAME", "elsewhere.example.")
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda address: ours.zone.put(name, address, 300, overwrite=True), BOTH.values()
            )
        )
        assert {kind: ours.zone.read(name, kind)[0][0] for kind in BOTH} == BOTH
        list(pool.map(lambda address: ours.zone.delete(name, address), BOTH.values()))
    assert ours.api.delete_zone(ours.zone.name, "us") == []


def test_our_a_record_gives_no_right_to_someone_elses_aaaa_record(ours):
    name = ours.name("k8s")
    ours.by_hand("add", "k8s", 300, "AAAA", "2001:db8::9")
    ours.zone.put(name, BOTH["A"], 300)
    with pytest.raises(ForeignRecord, match="did not create it"):
        ours.zone.put(name, BOTH["AAAA"], 300)


def test_the_wildcard_does_not_hide_a_deleted_record(ours):
    ours.zone.put(ours.name("*"), "192.0.2.1", 300)
    ours.zone.put(ours.name("k8s"), "192.0.2.1", 300)
    assert ours.by_hand("delete", "k8s", "A") == "NOERROR"
    assert ours.zone.read(ours.name("k8s")) is None


@pytest.mark.parametrize("record", [("A", "192.0.2.9"), ("CNAME", "elsewhere.example.")])
def test_someone_elses_record_is_taken_only_when_asked(ours, record):
    name = ours.name("k8s")
    ours.by_hand("add", "k8s", 300, *record)
    with pytest.raises(ForeignRecord, match=f"{name} exists, and this stack did not create it"):
        ours.zone.put(name, "192.0.2.1", 300)
    ours.zone.put(name, "192.0.2.1", 300, overwrite=True)
    assert ours.zone.read(name) == (["192.0.2.1"], 300)


def test_another_stack_can_neither_change_nor_delete_our_record(ours):
    name, other = ours.name("k8s"), replace(ours.zone, owner="them")
    ours.zone.put(name, "192.0.2.1", 300)
    with pytest.raises(ForeignRecord, match="did not create it"):
        other.put(name, "192.0.2.2", 300)
    other.delete(name, "192.0.2.1")
    assert ours.zone.read(name) == (["192.0.2.1"], 300)


def test_a_zone_with_other_records_is_kept(ours):
    ours.by_hand("add", "mail", 300, "A", "192.0.2.25")
    assert ours.api.delete_zone(ours.zone.name, "us") == [f"{ours.name('mail')}. A"]
    assert ours.api.nameservers(ours.zone.name, "us") == ["ns1.example.net"]


def test_someone_elses_zone_and_key_are_left_alone(ours):
    with pytest.raises(StackError, match="exists in PowerDNS, and this stack did not create it"):
        ours.api.put_zone(ours.zone.name, ["ns.example.org"], "them")
    with pytest.raises(StackError, match=r"Choose another name with dns\.tsigKeyName"):
        ours.api.put_key(ours.zone.name, ours.zone.key_name, "hmac-sha256", "b3RoZXI=", ours=False)
    ours.api.delete_zone(ours.zone.name, "them")
    assert ours.api.nameservers(ours.zone.name, "us") == ["ns1.example.net"]


def test_only_the_key_may_update_the_zone(ours):
    assert ours.by_hand("add", "x", 300, "A", "192.0.2.9", signed=False) == "REFUSED"
    with pytest.raises(
        StackError, match=r"refused an update of the zone .* tsigSecret is that key's"
    ):
        replace(ours.zone, secret="d3Jvbmc=").put(ours.name("k8s"), "192.0.2.1", 300)
    ours.api.delete_key(ours.zone.name, ours.zone.key_name)
    assert not ours.api.key_works(ours.zone.name, ours.zone.key_name, SECRET)
    assert ours.by_hand("add", "x", 300, "A", "192.0.2.9", signed=False) == "REFUSED"


def test_a_wrong_api_key_is_named(ours):
    with pytest.raises(StackError, match="refused the secret pdnsApiKey"):
        replace(ours.api, api_key="wrong").put_zone("other.example", ["ns1.example.net"], "us")


def test_a_shared_zones_writers_with_no_key_keep_their_access(ours, capsys):
    api, zone = ours.api, ours.zone
    api.delete_key(zone.name, zone.key_name)
    api._set_metadata(zone.name, "ALLOW-DNSUPDATE-FROM", ["0.0.0.0/0"])
    api.put_key(zone.name, zone.key_name, "hmac-sha256", SECRET, ours=False, shared=True)
    assert "takes updates with no key from 0.0.0.0/0" in capsys.readouterr().err
    assert ours.by_hand("add", "theirs", 300, "A", "192.0.2.9", signed=False) == "NOERROR"
    zone.put(ours.name("k8s"), "192.0.2.1", 300)
    assert api.key_works(zone.name, zone.key_name, SECRET, shared=True)
    api.delete_key(zone.name, zone.key_name)
    assert ours.by_hand("add", "later", 300, "A", "192.0.2.9", signed=False) == "NOERROR"


def test_a_shared_zone_with_keys_gains_ours_and_stays_closed_to_others(ours):
    second = replace(ours.zone, key_name=f"second.{ours.zone.name}")
    ours.api.put_key(second.name, second.key_name, "hmac-sha256", SECRET, ours=False, shared=True)
    second.put(ours.name("k8s"), "192.0.2.1", 300)
    assert ours.by_hand("add", "a", 300, "A", "192.0.2.9") == "NOERROR"
    assert ours.by_hand("add", "b", 300, "A", "192.0.2.9", signed=False) == "REFUSED"


def test_writers_that_the_whole_server_allows_keep_their_access(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    powerdns.require()
    powerdns.new_database(tmp_path)
    flags = "--dnsupdate=yes", "--allow-dnsupdate-from=127.0.0.0/8"
    with powerdns.running(tmp_path, "api-key", *flags) as (url, port):
        zone = Zone("shared.example", "127.0.0.1", port, "key", "hmac-sha256", SECRET, "us")
        ours = Prepared(PowerDnsApi(url, "api-key"), zone)
        ours.api.put_zone(zone.name, ["ns1.example.net"], "them")
        ours.api.put_key(zone.name, "key", "hmac-sha256", SECRET, ours=False, shared=True)
        zone.put(ours.name("k8s"), "192.0.2.1", 300)
        assert ours.by_hand("add", "theirs", 300, "A", "192.0.2.9", signed=False) == "NOERROR"
