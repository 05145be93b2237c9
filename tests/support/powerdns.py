"""A real PowerDNS on loopback."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2
import pytest

from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.rehearsal.workspace import free_port

SERVER = Path("/usr/sbin/pdns_server")
SCHEMA = Path("/usr/share/pdns-backend-sqlite3/schema/schema.sqlite3.sql")


def require():
    if not (SERVER.exists() and SCHEMA.exists()):
        pytest.skip("needs Debian's pdns-server and pdns-backend-sqlite3")


def new_database(folder):
    with closing(sqlite3.connect(folder / "pdns.sqlite3")) as database:
        database.executescript(SCHEMA.read_text())


@contextmanager
def running(folder, api_key, *settings):
    """Yields the API's URL and the DNS port."""
    require()
    port, web = free_port(), free_port()
    local = [
        *("--no-config", "--launch=gsqlite3", f"--gsqlite3-database={folder / 'pdns.sqlite3'}"),
        *("--local-address=127.0.0.1", f"--local-port={port}", "--socket-dir=."),
        *("--api=yes", f"--api-key={api_key}", f"--webserver-port={web}"),
        *("--webserver-address=127.0.0.1", "--security-poll-suffix=", "--disable-syslog"),
    ]
    url = f"http://127.0.0.1:{web}"

    def answers():
        try:
            httpx2.get(url, trust_env=False)
        except httpx2.TransportError:
            raise NotYet((folder / "log").read_text()) from None

    with (folder / "log").open("w") as log:
        server = subprocess.Popen([SERVER, *settings, *local], cwd=folder, stderr=log)
    try:
        wait_for("PowerDNS", answers, 30)
        yield url, port
    finally:
        server.kill()
        server.wait()
