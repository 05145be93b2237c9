"""Hetzner's rescue system over real SSH, and the detour that keeps the real plugin in the lab."""

import asyncio
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from ipaddress import IPv4Address

import asyncssh
import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from pulumi.runtime.proto import provider_pb2, provider_pb2_grpc

from talos_stack.rehearsal.network.ssh import SshServer
from talos_stack.rehearsal.network.web import Web
from talos_stack.rehearsal.plugins import detour
from talos_stack.rehearsal.plugins.command import REMOTE, command_plugin
from talos_stack.rehearsal.plugins.model import revealed, secret
from talos_stack.rehearsal.sites.hetzner.cloud import Cloud
from talos_stack.rehearsal.sites.hetzner.rescue import RescueSystem
from talos_stack.rehearsal.steps import Refusal, Steps
from talos_stack.rehearsal.talos import factory
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.sites.hetzner.rescue import key_pair, script

(PRIVATE, PUBLIC), (OTHER, _) = (key_pair(b64encode(seed * 32)) for seed in (b"a", b"b"))


class Rescued:
    def __init__(self):
        self.cloud = cloud = Cloud(Fleet(Steps(), IPv4Address("198.51.100.1")), "token", "test")
        cloud.add("subnet", {"name": "nodes", "networkId": 1, "ipRange": "10.0.0.0/16"})
        order = {"name": "cp1", "serverType": "cpx32", "location": "fsn1", "image": "debian-13"}
        order |= {
            "networks": [{"networkId": 1}],
            "rescue": "linux64",
            "sshKeys": [cloud.add("SSH key", {"name": "ours", "publicKey": PUBLIC})],
        }
        self.host = cloud.create_server("cp1", order)[1]["ipv4Address"]
        self.dial = partial(RescueSystem.dial, cloud)
        self.image = f"https://factory.talos.dev/image/{factory.register(cloud.fleet, '')}/v1.13.9"

    def script(self, architecture="amd64"):
        return script(f"{self.image}/hcloud-{architecture}.raw.xz", "reboot")

    @property
    def written(self):
        return [event.subject for event in self.cloud.steps.events("write-image")]


@pytest.fixture
def server():
    return Rescued()


def over_ssh(port, stdin, key=PRIVATE):
    async def session():
        login = {"username": "root", "client_keys": [asyncssh.import_private_key(key)]}
        alone = {"known_hosts": None, "config": None, "agent_path": None}
        async with asyncssh.connect("127.0.0.1", port, **login, **alone) as connection:
            return await connection.run("bash -s", input=stdin)

    return asyncio.run(session())


def test_it_answers_once_booted_to_its_key_alone_and_no_more_once_written(server):
    def hangs_up():
        with pytest.raises((asyncssh.ConnectionLost, ConnectionResetError), match=r"lost|reset"):
            over_ssh(port, server.script())

    with closing(SshServer(server.dial)) as ssh:
        port = ssh.port_for(server.host, 22)
        for _ in range(11):
            hangs_up()
        with pytest.raises(asyncssh.PermissionDenied, match="Permission denied for user root"):
            over_ssh(port, server.script(), OTHER)
        wrong = over_ssh(port, server.script("arm64"))
        assert (wrong.exit_status, wrong.stderr) == (1, "cp1 cannot boot an image for arm64\n")
        assert server.written == []
        assert over_ssh(port, server.script()).exit_status == 0
        hangs_up()
    assert server.written == ["cp1"]


def test_the_plugins_default_patience_is_too_short(server):
    connection = {"host": server.host, "user": "root", "privateKey": PRIVATE}
    inputs = {"connection": connection, "create": "bash -s", "stdin": server.script()}
    with pytest.raises(Refusal, match=r"after 10 failed attempts: .* connection refused"):
        command_plugin(server.dial).resources[REMOTE].create(inputs)


class Echo(provider_pb2_grpc.ResourceProviderServicer):
    """In the real plugin's place, it notes where it would dial."""

    def __init__(self):
        self.dialled = []

    def Create(self, request, context):
        connection = revealed(MessageToDict(request.properties))["connection"]
        self.dialled.append((connection["host"], connection["port"]))
        return provider_pb2.CreateResponse(id="made", properties=request.properties)


@contextmanager
def serving(install):
    server = grpc.server(ThreadPoolExecutor(2))
    install(server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield port
    server.stop(None)


@pytest.fixture
def detoured(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    plugin = Echo()
    with (
        closing(Web()) as web,
        serving(partial(provider_pb2_grpc.add_ResourceProviderServicer_to_server, plugin)) as real,
        serving(lambda server: server.add_generic_rpc_handlers([detour.Detour(real)])) as port,
        grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
    ):
        monkeypatch.setattr(detour, "URL", f"http://127.0.0.1:{web.port}")
        web.serve(detour.URL, lambda request: (200, str(2000 + request.json["port"])))
        yield provider_pb2_grpc.ResourceProviderStub(channel), plugin.dialled


def creation(token=REMOTE, **more):
    connection = secret({"host": "198.18.0.1", "user": "root", "privateKey": "key", **more})
    urn = f"urn:pulumi:test::talos-stack::a:b:Site${token}::cp1"
    return provider_pb2.CreateRequest(urn=urn, properties={"connection": connection})


def test_the_plugin_dials_the_lab_and_the_state_keeps_the_servers_address(detoured):
    engine, dialled = detoured
    assert engine.Create(creation()).properties == creation().properties
    assert dialled == [("127.0.0.1", 2022)]


@pytest.mark.parametrize(
    ("call", "asked", "message"),
    [
        ("Create", creation(proxy={"host": "a.invalid"}), "connection.proxy: invalid or unknown"),
        ("Create", creation("command:local:Command"), "does not run command:local:Command"),
        (
            "Invoke",
            provider_pb2.InvokeRequest(tok="command:local:run"),
            "not run command:local:run",
        ),
    ],
    ids=["bastion", "local command", "local function"],
)
def test_what_would_leave_the_lab_never_reaches_the_plugin(detoured, call, asked, message):
    engine, dialled = detoured
    with pytest.raises(grpc.RpcError, match=message):
        getattr(engine, call)(asked)
    assert dialled == []
