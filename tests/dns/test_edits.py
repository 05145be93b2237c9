"""Edits of `dns` under the real engine, against two real PowerDNS servers."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx2
import pytest

from support import powerdns
from talos_stack.common.documents import dump
from talos_stack.dns.powerdns import PowerDnsApi
from talos_stack.dns.updates import Zone
from talos_stack.rehearsal.plugins.host import PluginHost
from talos_stack.rehearsal.plugins.random import random_plugin

pytestmark = pytest.mark.long

FIRST, SECOND = "Zmlyc3Qtc2VjcmV0LWZpcnN0LXNlY3JldA==", "c2Vjb25kLXNlY3JldC1zZWNvbmQtc2VjcmV0"
PROGRAM = """
import json, os, pulumi
from talos_stack.runtime.dns_records import Dns
from talos_stack.runtime.history import history_of_this_stack
from talos_stack.settings.registry import DNS_PROVIDERS
from talos_stack.runtime.secrets import StackSecrets

dns, secrets, hosts = json.loads(os.environ["WANTED"])
settings = dns and DNS_PROVIDERS[dns["provider"]].model_validate(dns)
pulumi.export("started", True)
history = history_of_this_stack().of_cluster("edits", prefix="dns-")
made = Dns(settings, StackSecrets(secrets), history.every, pulumi.ResourceOptions())
for host, address in hosts.items() if dns else ():
    made.record(host, address)
"""
HOSTS = {"k8s": "192.0.2.1", "node1": "192.0.2.2"}
FEWER = {"k8s": "192.0.2.1"}


class Server:
    def __init__(self, url, port):
        self.url, self.port, self.api = url, port, PowerDnsApi(url, "api-key")

    def dns(self, domain, **more):
        place = {"apiUrl": self.url, "server": f"localhost:{self.port}", "domain": domain}
        return {"provider": "powerdns", "nameservers": ["ns.example.net"], **place, **more}

    def _get(self, path):
        url = f"{self.url}/api/v1/servers/localhost/{path}"
        return httpx2.get(url, headers={"X-API-Key": "api-key"}, trust_env=False).json()

    def contents(self):
        zones = [self._get(f"zones/{zone['id']}") for zone in self._get("zones")]
        rrsets = [rrset for zone in zones for rrset in zone["rrsets"] if rrset["type"] != "NS"]
        keys = {f"key {key['name']}" for key in self._get("tsigkeys")}
        return keys | {f"{rrset['type']} {rrset['name']}" for rrset in rrsets}


def made(domain, hosts, key=None):
    names = [f"{host}.{domain}." for host in hosts]
    records = {entry for name in names for entry in (f"A {name}", f"TXT _talos-stack.{name}")}
    return {f"SOA {domain}.", f"key {key or f'talos-stack.{domain}'}", *records}


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    powerdns.require()
    environment = os.environ | {
        "PULUMI_BACKEND_URL": f"file://{tmp_path}",
        "PULUMI_CONFIG_PASSPHRASE": "passphrase",
        "PULUMI_HOME": str(tmp_path / "home"),
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }
    runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
    (tmp_path / "Pulumi.yaml").write_text(dump({"name": "edits", "runtime": runtime}))
    (tmp_path / "__main__.py").write_text(PROGRAM)

    def run(command, dns=None, hosts=HOSTS, fails=False, **secrets):
        wanted = json.dumps([dns, {"pdnsApiKey": "api-key", **secrets}, hosts])
        done = subprocess.run(
            ["pulumi", *command.split(), "--non-interactive"],
            cwd=tmp_path,
            env=environment | {"WANTED": wanted},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert bool(done.returncode) == fails, done.stdout
        assert not any(secret in done.stdout for secret in (FIRST, SECOND, "api-key"))
        return done.stdout

    with ExitStack() as running:
        running.enter_context(closing(PluginHost({"random": random_plugin}, tmp_path / "home")))
        servers = []
        for folder in (tmp_path / "old", tmp_path / "new"):
            folder.mkdir()
            powerdns.new_database(folder)
            flags = "--dnsupdate=yes", "--allow-dnsupdate-from="
            servers.append(
                Server(*running.enter_context(powerdns.running(folder, "api-key", *flags)))
            )
        run("stack init test")
        yield SimpleNamespace(run=run, old=servers[0], new=servers[1])


def test_edits_within_powerdns_converge_and_can_be_taken_back(world):
    run, old, new = world.run, world.old, world.new
    run("up -y", old.dns("a.example"))
    assert old.contents() == made("a.example", HOSTS)

    # The zone and the key have moved by the time that the records fail.
    typo = old.dns("b.example", server="localhost:1")
    assert "does not answer on TCP port 1" in run("up -y", typo, fails=True)
    run("up -y", old.dns("a.example"))
    assert old.contents() == made("a.example", HOSTS)

    run("up -y", old.dns("b.example"), FEWER, tsigSecret=FIRST)
    assert old.contents() == made("b.example", FEWER)

    same_server = old.dns("b.example", apiUrl=old.url.replace("127.0.0.1", "localhost"))
    run("up -y", same_server, tsigSecret=FIRST)
    assert old.contents() == made("b.example", HOSTS)

    run("up -y", new.dns("b.example"), FEWER, tsigSecret=SECOND)
    assert (old.contents(), new.contents()) == (set(), made("b.example", FEWER))

    run("up -y", None)
    assert new.contents() == set()
    assert "api-key" not in run("stack export")


def test_a_move_to_rfc2136_and_back_deletes_nothing_of_the_users(world):
    run, old, new = world.run, world.old, world.new
    new.api.put_zone("a.example", ["ns.example.net"], "the user")
    new.api.put_key("a.example", "own", "hmac-sha256", FIRST, ours=False)
    Zone("a.example", "127.0.0.1", new.port, "own", "hmac-sha256", FIRST, "the user").put(
        "mail.a.example", "192.0.2.25", 300
    )
    users = new.contents()
    run("up -y", old.dns("a.example"))

    updated = {"provider": "rfc2136", "domain": "a.example", "tsigKeyName": "own"}
    updated["server"] = f"localhost:{new.port}"
    run("up -y", updated, tsigSecret=FIRST)
    assert (old.contents(), new.contents()) == (set(), users | made("a.example", HOSTS, "own"))

    new.api.put_key("a.example", "own", "hmac-sha256", SECOND, ours=True)
    run("up -y --refresh", updated, FEWER, tsigSecret=SECOND)
    assert new.contents() == users | made("a.example", FEWER, "own")

    shared = new.dns("a.example", createZone=False, tsigKeyName="own")
    run("up -y", shared, tsigSecret=SECOND)
    run("preview --expect-no-changes", shared, tsigSecret=SECOND)
    run("destroy -y")
    assert new.contents() == users
