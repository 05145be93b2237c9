"""Connecting with a kubeconfig."""

import socketserver
import ssl
from contextlib import closing, suppress
from pathlib import Path

import pytest
import yaml

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.waiting import NotYet
from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.rehearsal.network.background import LOOPBACK, Server

AUTHORITY = KeyPair.new_authority("kubernetes")


@pytest.fixture
def url():
    """A server that answers with the name in its client's certificate."""
    context = AUTHORITY.issue("server", hosts=[LOOPBACK]).server_context([AUTHORITY.certificate])

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(ssl.SSLError), context.wrap_socket(self.request, True) as connection:
                connection.recv(65536)
                name = connection.getpeercert()["subject"][0][0][1]
                connection.sendall(f"HTTP/1.0 200 OK\r\n\r\n{name}".encode())

    with closing(Server(Handler)) as server:
        yield f"https://{LOOPBACK}:{server.port}"


def connect(url, trusted=AUTHORITY):
    def user(name):
        keys = "client-certificate-data", "client-key-data"
        return {"name": name, "user": dict(zip(keys, AUTHORITY.issue(name).encoded, strict=True))}

    names = "guest", "admin"
    cluster = {"server": url, "certificate-authority-data": trusted.encoded[0]}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [user(name) for name in names],
        "contexts": [
            {"name": name, "context": {"cluster": "test", "user": name}} for name in names
        ],
        "current-context": "admin",
    }
    return KubernetesApi(yaml.safe_dump(config), trust_env=False)


def test_it_connects_as_the_user_of_the_current_context(url):
    with connect(url) as api:
        assert api.request("GET", "/") == "admin"


def test_it_refuses_a_server_of_another_authority(url):
    stranger = KeyPair.new_authority("another")
    with connect(url, stranger) as api, pytest.raises(NotYet, match="certificate verify failed"):
        api.check_ready()


def test_the_key_lies_in_a_file_only_briefly_and_encrypted(monkeypatch):
    load, seen = ssl.SSLContext.load_cert_chain, {}

    def watch(context, file, **options):
        seen[Path(file)] = Path(file).read_text()
        load(context, file, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", watch)
    connect(f"https://{LOOPBACK}").close()
    ((file, text),) = seen.items()
    blocks = [line.strip("-") for line in text.splitlines() if "-BEGIN " in line]
    assert blocks == ["BEGIN CERTIFICATE", "BEGIN ENCRYPTED PRIVATE KEY"]
    assert not file.exists()
