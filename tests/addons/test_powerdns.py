"""The real PowerDNS, with the arguments and the zones that we generate."""

import json
import subprocess
import sys
from contextlib import contextmanager

import dns.message
import dns.query
import httpx2

from support import powerdns
from support.stacks import settings, sharing_io
from talos_stack.addons.powerdns.addon import arguments, seed_files

TEXT = 'say "hi" \\ ' + "x" * 300
RECORDS = [
    {"name": "www", "type": "A", "content": ["192.0.2.1", "192.0.2.2"]},
    {"name": "@", "type": "MX", "content": "10 mail.a.example."},
    {"name": "note.a.example", "type": "TXT", "content": TEXT},
]


@contextmanager
def serving(folder, records):
    powerdns.require()
    stack = settings(sharing_io({"addons.powerdns.zones": {"a.example": {"records": records}}}))
    for name, text in seed_files(stack.addons.powerdns, stack).items():
        (folder / name).write_text(text)
    seed = [sys.executable, "-IS", "seed.py", "pdns.sqlite3", powerdns.SCHEMA, "zones.json"]
    subprocess.run(seed, cwd=folder, check=True)
    with powerdns.running(folder, "key", *arguments(stack)) as (url, port):

        def ask(name, kind, over=dns.query.udp):
            answer = over(dns.message.make_query(name, kind), "127.0.0.1", 5, port).answer
            return sorted(answer[0]) if answer else []

        yield f"{url}/api/v1/servers/localhost/zones/a.example.", ask


def test_zones_follow_the_settings_and_keep_what_the_api_added(tmp_path):
    with serving(tmp_path, RECORDS) as (zone, ask):
        for over in (dns.query.udp, dns.query.tcp):
            assert list(map(str, ask("www.a.example", "A", over))) == ["192.0.2.1", "192.0.2.2"]
        assert str(ask("a.example", "MX")[0]) == "10 mail.a.example."
        assert str(ask("a.example", "NS")[0]) == "ns.sharing.io."
        assert b"".join(ask("note.a.example", "TXT", dns.query.tcp)[0].strings) == TEXT.encode()
        serial = ask("a.example", "SOA")[0].serial

        added = {"name": "api.a.example.", "type": "A", "ttl": 60, "changetype": "REPLACE"}
        body = json.dumps({"rrsets": [added | {"records": [{"content": "192.0.2.9"}]}]})
        with httpx2.Client(trust_env=False) as client:
            assert client.patch(zone, content=body).status_code == 401
            assert client.patch(zone, content=body, headers={"X-API-Key": "key"}).is_success

    with serving(tmp_path, RECORDS[1:]) as (_, ask):
        assert ask("www.a.example", "A") == []
        assert str(ask("api.a.example", "A")[0]) == "192.0.2.9"
        assert ask("a.example", "SOA")[0].serial == serial + 1
