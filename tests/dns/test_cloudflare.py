"""Our Cloudflare client against the lab's stand-in."""

from contextlib import closing
from dataclasses import replace

import pytest

from talos_stack.common.errors import StackError
from talos_stack.dns import cloudflare
from talos_stack.dns.ownership import ForeignRecord
from talos_stack.rehearsal.dns.cloudflare import CloudflareStandIn
from talos_stack.rehearsal.dns.zones import Zone
from talos_stack.rehearsal.network.web import Web
from talos_stack.rehearsal.steps import Steps

OURS = cloudflare.CloudflareZone("a.example", "token", "us")
NAME = "*.a.example"


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with closing(Web()) as web:
        url = f"http://127.0.0.1:{web.port}"
        web.serve(url, CloudflareStandIn("a.example", Zone(), "token", Steps()))
        monkeypatch.setattr(cloudflare, "_URL", f"{url}/client/v4")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield


def test_a_record_is_written_changed_and_deleted():
    for address in ("192.0.2.1", "192.0.2.1", "192.0.2.2"):
        OURS.put(NAME, address, 60)
    assert OURS.read(NAME) == (["192.0.2.2"], 60)
    OURS.delete(NAME, "192.0.2.2")
    assert OURS.read(NAME) is None


@pytest.mark.parametrize(("first", "second"), [("A", "AAAA"), ("AAAA", "A")])
def test_each_of_a_names_two_records_outlives_the_other(first, second):
    both = {"A": "192.0.2.1", "AAAA": "2001:db8::1"}
    for kind in (first, second):
        OURS.put(NAME, both[kind], 60)
    OURS.delete(NAME, both[first])
    assert (OURS.read(NAME, first), OURS.read(NAME, second)) == (None, ([both[second]], 60))


def test_a_record_that_is_deleted_meanwhile_is_no_error(monkeypatch):
    OURS.put(NAME, "192.0.2.1", 60)
    seen = OURS._records(NAME, "A")
    OURS.delete(NAME, "192.0.2.1")
    with monkeypatch.context() as stale:
        stale.setattr(cloudflare.CloudflareZone, "_records", lambda *_: seen)
        replace(OURS, owner="them").put(NAME, "2001:db8::1", 60, overwrite=True)
    assert replace(OURS, owner="them").read(NAME, "AAAA") == (["2001:db8::1"], 60)


def test_someone_elses_record_is_taken_only_when_asked():
    theirs = replace(OURS, owner="them")
    theirs.put(NAME, "192.0.2.9", 60)
    with pytest.raises(ForeignRecord, match="exists, and this stack did not create it"):
        OURS.put(NAME, "192.0.2.1", 60)
    OURS.delete(NAME, "192.0.2.9")
    assert theirs.read(NAME) == (["192.0.2.9"], 60)
    OURS.put(NAME, "192.0.2.1", 60, overwrite=True)
    assert (theirs.read(NAME), OURS.read(NAME)) == (None, (["192.0.2.1"], 60))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"token": "x"}, "needs Zone:Read and DNS:Edit"), ({"name": "b.example"}, "Set dns.zone")],
)
def test_a_wrong_token_or_zone_is_named(wrong, message):
    with pytest.raises(StackError, match=message):
        replace(OURS, **wrong).put(NAME, "192.0.2.1", 60)


def test_a_tunnels_record_is_proxied_and_gives_way_to_no_foreign_address():
    tunnel = "id.cfargotunnel.com"
    replace(OURS, owner="them").put(NAME, "2001:db8::1", 60)
    with pytest.raises(ForeignRecord, match="exists, and this stack did not create it"):
        OURS.put(NAME, tunnel, 1)
    OURS.put(NAME, tunnel, 1, overwrite=True)
    assert OURS.read(NAME, "CNAME") == ([tunnel], 1)

    (record,) = OURS._records(NAME, "CNAME")
    assert record["proxied"]
    OURS._call("PUT", f"{OURS._path}/{record['id']}", json=record | {"proxied": False})
    assert OURS.read(NAME, "CNAME") == (["not proxied"], 1)
    OURS.delete(NAME, tunnel)
    assert OURS._records(NAME, "CNAME") == []
