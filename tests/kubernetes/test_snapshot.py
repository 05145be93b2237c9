"""Reading snapshots that a real etcd wrote, against what its `etcdctl` says."""

import hashlib
import json
import os
import random
import struct
import subprocess
import sys
from base64 import b64decode
from contextlib import closing
from datetime import UTC, datetime

import pytest

from talos_stack.cli.operations.snapshots import download
from talos_stack.clients.kubernetes import bolt
from talos_stack.clients.kubernetes.snapshot import Snapshot
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.rehearsal import tools
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.workspace import Workspace, free_port

PAGE = os.sysconf("SC_PAGE_SIZE")


class Etcd:
    def __init__(self):
        self.workspace = Workspace(tools.programs())
        self.url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.workspace.serve(
            *("etcd", f"--data-dir={self.workspace.folder('data')}", "--max-txn-ops=9999"),
            *(f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"),
            *(f"--listen-peer-urls={peer}", "--heartbeat-interval=10", "--election-timeout=100"),
        )
        wait_for("etcd", self._answers, 60)

    def _answers(self):
        try:
            self.run("endpoint", "health")
        except Refusal as refusal:
            raise NotYet(str(refusal)) from None

    def run(self, *arguments):
        return self.workspace.run("etcdctl", f"--endpoints={self.url}", *arguments)

    def put(self, values):
        lines = "".join(f"put /registry/{key} {value}\n" for key, value in values.items())
        command = [self.workspace.programs["etcdctl"], f"--endpoints={self.url}", "txn"]
        subprocess.run(command, input=f"\n{lines}\n\n", text=True, check=True, capture_output=True)

    def snapshot(self):
        with self.workspace.files() as folder:
            self.run("snapshot", "save", folder / "db")
            return (folder / "db").read_bytes()

    def close(self):
        self.workspace.close()


@pytest.fixture(scope="module")
def taken():
    """Snapshots of one etcd as it grows, and the keys that `etcdctl` lists at the end."""
    with closing(Etcd()) as etcd:
        found = {"empty": etcd.snapshot()}
        etcd.put({"namespaces/default": "x", "secrets/a/gone": "x", "secrets/a/back": "x"})
        etcd.run("del", "--prefix", "/registry/secrets/")
        etcd.put({"secrets/a/back": "x"})
        found["small"] = etcd.snapshot()
        etcd.put({f"example.com/things/n/{n}": "0" for n in range(5000)})
        etcd.run("del", "--prefix", "/registry/example.com/things/n/1")
        revision = json.loads(etcd.run("get", "x", "-w", "json"))["header"]["revision"]
        etcd.run("compact", "--physical", str(revision))
        etcd.put({f"example.com/things/n/{n}": f"{n}{'0' * 300}" for n in range(1, 5000, 3)})
        etcd.put({"configmaps/a/longer-than-a-page": "x" * 9 * PAGE})
        etcd.run("del", "--prefix", "/registry/example.com/things/n/2")
        listed = json.loads(etcd.run("get", "--prefix", "/registry/", "-w", "json"))["kvs"]
        live = {b64decode(kv["key"]).decode(): b64decode(kv["value"]) for kv in listed}
        return found | {"large": etcd.snapshot(), "live": live}


def sealed(database):
    return bytes(database) + hashlib.sha256(database).digest()


def test_a_deleted_key_is_gone_unless_it_was_written_again(taken):
    snapshot = Snapshot("small", taken["small"])
    assert snapshot.names("secrets") == ["a/back"]
    assert snapshot.counts == {"namespaces": 1, "secrets": 1}
    assert (snapshot.nodes, snapshot.kubernetes, snapshot.taken_at) == ([], None, None)


def test_a_large_snapshot_holds_what_etcdctl_lists(taken):
    snapshot, prefix = Snapshot("large", taken["large"]), "/registry/example.com/things/"
    things = {key: value for key, value in taken["live"].items() if key.startswith(prefix)}
    # No single page could point to as many leaves.
    assert sum(map(len, things.values())) / PAGE > PAGE / 33 / 2
    assert snapshot.names("example.com/things") == [key.removeprefix(prefix) for key in things]
    held = sorted(snapshot.custom_objects("example.com/things"))
    assert held == sorted(map(json.loads, things.values()))
    assert snapshot.counts.total() == len(taken["live"])
    revisions = [key for key, _ in bolt.entries(taken["large"], b"key")]
    assert revisions == sorted(revisions)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda whole: b"", "is not a whole etcd snapshot: its checksum does not match"),
        (lambda whole: whole[:-PAGE], "its checksum does not match"),
        (lambda whole: whole[:-32], "its checksum does not match"),
        (lambda whole: whole[:99] + b"!" + whole[100:], "its checksum does not match"),
        (lambda whole: sealed(b"x" * PAGE), "is not an etcd snapshot: it is no database of etcd's"),
        (lambda whole: sealed(whole[: 2 * PAGE]), "its database is incomplete"),
    ],
)
def test_a_damaged_file_is_refused(taken, damage, said):
    with pytest.raises(StackError, match=said):
        Snapshot("file", damage(taken["large"]))


def test_an_etcd_that_kubernetes_never_used_is_refused(taken):
    with pytest.raises(StackError, match="empty holds no Kubernetes cluster"):
        Snapshot("empty", taken["empty"])


def test_a_branch_that_leads_back_to_itself_is_refused(taken):
    database = bytearray(taken["large"][:-32])
    for start in range(0, len(database), PAGE):
        if struct.unpack_from("<QH", database, start) == (start // PAGE, 1):
            struct.pack_into("<Q", database, start + 24, start // PAGE)
    with pytest.raises(StackError, match="its database is damaged"):
        Snapshot("loop", sealed(database))


def test_a_database_that_was_damaged_before_its_checksum_gives_no_traceback(taken):
    whole, chance, refused = taken["small"][:-32], random.Random(0), set()
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(1500):
        database = bytearray(whole)
        database[chance.choice(used)] = chance.randrange(256)
        try:
            assert Snapshot("file", sealed(database)).counts["namespaces"]
        except StackError as error:
            refused.add(str(error))
    assert "file is not an etcd snapshot: one of its entries is damaged." in refused


def test_the_version_and_the_time_come_from_nodes_and_leases():
    def nested(value, *path):
        for number in reversed(path):
            value = bytes([number << 3 | 2, len(value)]) + value
        return value

    with closing(Etcd()) as etcd:
        etcd.put({"namespaces/default": "x"})
        # Field 1 as a varint: 1,700,000,000 seconds.
        values = {"leases/a/b": nested(bytes.fromhex("0880e2cfaa06"), 2, 2, 4)}
        for node, version in {"cp1": b"v1.33.10", "w1": b"v1.33.9"}.items():
            values[f"minions/{node}"] = nested(version, 2, 3, 7, 7)
        for key, value in values.items():
            command = [etcd.workspace.programs["etcdctl"], f"--endpoints={etcd.url}", "put"]
            subprocess.run([*command, f"/registry/{key}"], input=b"k8s\0" + value, check=True)
        snapshot = Snapshot("file", etcd.snapshot())
    assert (snapshot.nodes, str(snapshot.kubernetes)) == (["cp1", "w1"], "v1.33.9")
    assert snapshot.taken_at == datetime.fromtimestamp(1_700_000_000, UTC)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps it in memory")
def test_a_snapshot_that_is_being_saved_lies_on_no_disk():
    def save(file):
        # As talosctl does, in a process of its own.
        script = 'printf secret > "$0.part" && mv "$0.part" "$0"'
        subprocess.run(["sh", "-c", script, file], check=True)
        assert [str(path.readlink().readlink()) for path in file.parent.iterdir()] == [
            "/memfd:snapshot (deleted)"
        ]

    assert download(save) == b"secret"
