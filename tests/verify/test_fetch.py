"""A URL is asked for at a given address, and its certificate is held against its name."""

import threading
from contextlib import contextmanager
from http.server import HTTPServer

import pytest

from talos_stack.addons.checks import Failed, Unreachable
from talos_stack.cli.verify.live_cluster import fetch
from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.rehearsal.network.web import Raw, handler_for
from talos_stack.rehearsal.workspace import free_port

HOST = "app.example.com"
TRUSTED, STRANGER = KeyPair.new_authority("trusted"), KeyPair.new_authority("stranger")


@pytest.fixture(autouse=True)
def trust(tmp_path, monkeypatch):
    (tmp_path / "ca").write_bytes(TRUSTED.certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))


@contextmanager
def serving(pair):
    services = {HOST: lambda _: (302, Raw(b"", {"Location": "/login"}))}
    with HTTPServer(("127.0.0.1", 0), handler_for(services)) as server:
        server.socket = pair.server_context().wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"https://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(("authority", "any_issuer"), [(TRUSTED, False), (STRANGER, True)])
def test_the_page_and_the_certificates_end_are_returned(authority, any_issuer):
    pair = authority.issue(HOST, hosts=[HOST])
    with serving(pair) as url:
        page = fetch(url, "127.0.0.1", any_issuer)
    assert (page.status, page.location) == (302, "/login")
    assert page.certificate_expires == pair.parsed.not_valid_after_utc


@pytest.mark.parametrize(
    ("pair", "any_issuer", "reason"),
    [
        (STRANGER.issue(HOST, hosts=[HOST]), False, "unable to get local issuer certificate"),
        (TRUSTED.issue("x", hosts=["other.example.com"]), False, "Hostname mismatch"),
        (STRANGER.issue("x", hosts=["other.example.com"]), True, "Hostname mismatch"),
        (TRUSTED.issue(HOST, hosts=[HOST], days=0), False, "certificate has expired"),
        (STRANGER.issue(HOST, hosts=[HOST], days=0), True, "certificate has expired"),
    ],
)
def test_a_certificate_that_is_not_valid_is_named(pair, any_issuer, reason):
    with serving(pair) as url, pytest.raises(Failed, match=f"127.0.0.1 is not valid: {reason}"):
        fetch(url, "127.0.0.1", any_issuer)


def test_a_closed_port_is_unreachable():
    with pytest.raises(Unreachable, match=r"Nothing answers at 127\.0\.0\.1 \(.*refused"):
        fetch(f"https://{HOST}:{free_port()}", "127.0.0.1")
