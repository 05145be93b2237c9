"""The lab's buckets answer the product's client as a real S3 server does."""

import os
from contextlib import closing
from types import SimpleNamespace

import pytest

from support.s3 import S3
from support.stacks import settings, sharing_io
from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.cli.operations.bucket import Bucket
from talos_stack.common.errors import StackError
from talos_stack.rehearsal.buckets import Buckets
from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.rehearsal.network.proxy import Proxy, Route
from talos_stack.rehearsal.steps import Fault, Steps

KEYS = {"backupAccessKeyId": "tester", "backupSecretAccessKey": "tester-secret"}
ETCD = {"bucket": "backups", "endpoint": "http://s3.example.com:8333"}
VOLUMES = {"bucket": "volumes", "endpoint": "https://s3.example.com", "region": "eu-1"}
STACK = sharing_io({"addons.etcdBackup": ETCD, "addons.longhorn.backup": VOLUMES})


@pytest.fixture
def lab(monkeypatch, tmp_path):
    stack, authority, steps = settings(STACK), KeyPair.new_authority("test"), Steps()
    buckets = Buckets(lambda: stack, lambda key: KEYS[key.partition(":")[2]], authority, steps)

    def client(given=ETCD, **keys):
        live = SimpleNamespace(settings=stack, secret=(KEYS | keys).get)
        return Bucket(EtcdBackup.model_validate(given | {"prefix": "test"}), live)

    (tmp_path / "ca.pem").write_bytes(authority.certificate)
    with closing(buckets), closing(Proxy(lambda _: None)) as proxy:
        proxy.routers.append(buckets.route)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, proxy.url)
        yield SimpleNamespace(buckets=buckets, proxy=proxy, steps=steps, client=client)


def assert_is_s3(client):
    # This many bytes go up in parts.
    name, content = "test-2026-01-02T03:04:05+01:00.snap.age", os.urandom(6 << 20)
    for other in ("notes.txt", "below/other.snap.age"):
        client().put(other, b"x")
    assert client().put(name, content) == f"s3://backups/test/{name}"
    assert [found for _, found in client().snapshots()] == [name]
    assert client().get(name) == content
    with pytest.raises(StackError, match=r"answers NoSuchKey .* Check the snapshot's name"):
        client().get("other.age")
    with pytest.raises(StackError, match=r"answers NoSuchBucket .* Create it"):
        client(ETCD | {"bucket": "others"}).snapshots()
    with pytest.raises(StackError, match=r"answers InvalidAccessKeyId .* Set backupAccessKeyId"):
        client(backupAccessKeyId="other").snapshots()
    with pytest.raises(StackError, match="answers SignatureDoesNotMatch"):
        client(backupSecretAccessKey="other").snapshots()


def test_the_labs_bucket(lab):
    assert_is_s3(lab.client)


@pytest.mark.long
def test_a_real_server(lab):
    with closing(S3("backups")) as server:
        lab.proxy.routers[:] = [lambda *_: Route(server.port)]
        assert_is_s3(lab.client)


def test_longhorns_bucket_has_its_own_region_pages_and_faults(lab):
    for number in range(1001):
        lab.buckets.write(f"volumes/test/{number}.age", b"")
    assert len(lab.client(VOLUMES).snapshots()) == 1001
    with pytest.raises(StackError, match=r"Correct addons\.etcdBackup\.region"):
        lab.client(VOLUMES | {"region": "us-east-1"}).snapshots()
    lab.steps.fail(Fault("bucket", "volumes"))
    assert not lab.buckets.is_reachable("volumes")
    assert lab.client().snapshots() == []
    with pytest.raises(StackError, match="answers ServiceUnavailable"):
        lab.client(VOLUMES).snapshots()


def test_a_server_that_the_stack_does_not_name_is_out_of_reach(lab):
    with pytest.raises(StackError, match=r"is out of reach \(.*\)\. Check addons.etcdBackup.endp"):
        lab.client(ETCD | {"endpoint": "https://other.example.com"}).snapshots()
