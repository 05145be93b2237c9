"""The providers' steps in the order that the engine calls them, with faults in between."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from talos_stack.common.errors import StackError
from talos_stack.dns import cloudflare
from talos_stack.rehearsal.dns.cloudflare import CloudflareStandIn
from talos_stack.rehearsal.dns.powerdns import PowerDnsStandIn
from talos_stack.rehearsal.dns.updates import UpdateServer
from talos_stack.rehearsal.dns.zones import Zone, Zones
from talos_stack.rehearsal.network.web import Web
from talos_stack.rehearsal.steps import Fault, Steps
from talos_stack.runtime import dns_run
from talos_stack.runtime.dns_providers import RecordProvider, UpdateKeyProvider, ZoneProvider

ZONES, KEYS, RECORDS = ZoneProvider(), UpdateKeyProvider(), RecordProvider()
SECRET, ROTATED = "Zmlyc3Q=", "c2Vjb25k"
EMPTY_ZONE = {"SOA a.example.", "NS a.example."}
K8S = {"name": "k8s.a.example", "host": "k8s", "address": "192.0.2.1", "zone": "a.example"}
K8S |= {"ttl": 300, "overwrite": False, "owner": "us"}
OTHER = {"name": "other.a.example", "host": "other"}


@pytest.fixture
def ours(monkeypatch):
    """A zone, a key and a record that an earlier run has made."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(dns_run, "_wanted", [])
    zones, steps = Zones(), Steps()
    with closing(Web()) as web, closing(UpdateServer(zones, steps)) as updates:
        api = {"apiUrl": f"http://127.0.0.1:{web.port}", "apiKey": "api-key"}
        web.serve(api["apiUrl"], PowerDnsStandIn(zones, "api-key", steps))
        zone = api | {"name": "a.example", "nameservers": ["ns.example.net"], "owner": "us"}
        signed = {"zone": "a.example", "algorithm": "hmac-sha256", "secret": SECRET}
        key = api | signed | {"name": "key", "isSecretGiven": False}
        server = {"provider": "rfc2136", "server": "127.0.0.1", "port": updates.port}
        plain = K8S | signed | server | {"keyName": "key"}
        yield SimpleNamespace(
            zone=ZONES.create(zone).outs,
            key=KEYS.create(key).outs,
            record=RECORDS.create(plain | api).outs,
            plain=plain,
            zones=zones,
            steps=steps,
        )


def test_a_record_goes_although_its_key_was_rotated_by_a_run_that_then_failed(ours):
    KEYS.update("", ours.key, ours.key | {"secret": ROTATED})
    RECORDS.delete("", ours.record)
    assert ours.zones.contents() == {*EMPTY_ZONE, "TSIG key key."}


def test_the_api_deletes_no_record_of_another_owner(ours):
    KEYS.delete("", ours.key)
    RECORDS.delete("", ours.record | {"owner": "them"})
    assert "A k8s.a.example." in ours.zones.contents()


def test_a_rotated_api_key_deletes_what_the_old_one_made(ours):
    RECORDS.check({}, ours.record | OTHER)
    KEYS.delete("", ours.key | {"apiKey": "revoked"})
    RECORDS.delete("", ours.record | {"apiKey": "revoked"})
    assert ours.zones.contents() == EMPTY_ZONE


def test_a_stack_that_drops_powerdns_deletes_with_the_configurations_key(ours, monkeypatch):
    monkeypatch.setattr(dns_run, "configured", {"pdnsApiKey": "api-key"})
    revoked = {"apiKey": "revoked"}
    KEYS.delete("", ours.key | revoked)
    RECORDS.delete("", ours.record | revoked)
    ZONES.delete("", ours.zone | revoked)
    assert ours.zones.contents() == set()


def test_a_rotated_token_deletes_what_the_old_one_made(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(dns_run, "_wanted", [])
    with closing(Web()) as web:
        server = CloudflareStandIn("a.example", Zone(), "old", Steps())
        web.serve(url := f"http://127.0.0.1:{web.port}", server)
        monkeypatch.setattr(cloudflare, "_URL", f"{url}/client/v4")
        record = RECORDS.create(K8S | {"provider": "cloudflare", "secret": "old"}).outs
        server.token = "new"
        with pytest.raises(
            StackError, match=r"Cannot delete the record k8s.* set the new one with"
        ):
            RECORDS.delete("", record)
        RECORDS.check({}, record | OTHER | {"secret": "new"})
        RECORDS.delete("", record)
        assert server.records == {}


def test_a_record_stays_that_the_stack_now_has_under_another_host(ours):
    renamed = ours.record | {"host": "k8s.a.example."}
    RECORDS.check({}, renamed)
    RECORDS.create(renamed)
    RECORDS.delete("", ours.record)
    assert "A k8s.a.example." in ours.zones.contents()


def test_a_new_server_that_does_not_answer_costs_no_record(ours):
    RECORDS.check({}, ours.record | {"port": 1})
    with pytest.raises(StackError, match="does not answer on TCP port 1"):
        RECORDS.delete("", ours.record)
    assert "A k8s.a.example." in ours.zones.contents()


def test_an_old_server_that_is_gone_does_not_stop_the_move(ours, capsys):
    RECORDS.check({}, ours.record)
    gone = {"apiUrl": "http://127.0.0.1:1"}
    RECORDS.delete("", ours.record | gone | {"port": 1})
    KEYS.delete("", ours.key | gone)
    ZONES.delete("", ours.zone | gone)
    assert capsys.readouterr().err.count("may be left where the stack's DNS was before") == 3


def test_a_key_and_zone_that_the_user_takes_over_with_rfc2136_stay(ours, capsys):
    before = ours.zones.contents()
    RECORDS.check({}, ours.plain)
    KEYS.delete("", ours.key)
    ZONES.delete("", ours.zone)
    assert (ours.zones.contents(), capsys.readouterr().err) == (before, "")


@pytest.mark.parametrize("after", [False, True], ids=["refused", "answer lost"])
@pytest.mark.parametrize(
    ("subject", "step"),
    [
        (None, lambda ours: RECORDS.create(ours.record | OTHER)),
        (None, lambda ours: RECORDS.update("", ours.record, ours.record | {"ttl": 60})),
        (None, lambda ours: RECORDS.delete("", ours.record)),
        (None, lambda ours: ZONES.create(ours.zone | {"name": "b.example"})),
        (None, lambda ours: KEYS.create(ours.key | {"name": "second"})),
        ("tsigkeys/key.", lambda ours: KEYS.update("", ours.key, ours.key | {"secret": ROTATED})),
        ("tsigkeys/key.", lambda ours: KEYS.delete("", ours.key)),
    ],
)
def test_a_step_that_fails_leaves_what_the_state_records(ours, subject, step, after):
    before = repr(sorted(ours.zones.by_name["a.example."].records.items()))
    contents = ours.zones.contents()
    for kind in ("dns-zone", "dns-record"):
        ours.steps.fail(Fault(kind, subject, after, times=1))
    with pytest.raises(StackError, match=r"SERVFAIL|the lab was told to fail here"):
        step(ours)
    assert repr(sorted(ours.zones.by_name["a.example."].records.items())) == before
    assert ours.zones.contents() == contents
    assert KEYS.read("", ours.key).outs["mayUpdate"]


def test_a_refresh_with_a_revoked_secret_counts_as_drift(ours, capsys):
    record = ours.record | {"secret": ROTATED, "served": ["192.0.2.1"]}
    assert RECORDS.diff("", RECORDS.read("", record).outs, record).changes
    assert "could not read k8s.a.example" in capsys.readouterr().err
