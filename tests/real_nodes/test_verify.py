"""`verify`'s own checks, on real kubelets with no add-on."""

import signal
import subprocess
from contextlib import contextmanager

import pytest

from support.labs import until
from support.real_nodes import coredns, stand_ins
from support.real_nodes.lab import NO_ADDRESSES, RealNodesLab, three_nodes
from support.real_nodes.world import OUTSIDE, WEB, run
from talos_stack.cli.verify.scratch import EXPIRES, LABEL
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref, manifest

pytestmark = pytest.mark.real_nodes
BETWEEN_PODS = "ip saddr 10.244.0.0/16 ip daddr 10.244.0.0/16"
VOLUME = Ref("v1", "PersistentVolume")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with RealNodesLab(tmp_path_factory.mktemp("nodes"), three_nodes(NO_ADDRESSES)) as lab:
        lab.up()
        lab.kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=2m")
        yield lab


@contextmanager
def applied(lab, *documents):
    for document in documents:
        lab.cluster.api.apply(document, "test")
    yield
    for document in documents:
        lab.cluster.api.delete(Ref.of(document))


@contextmanager
def router_drops(match):
    chain = f"chain forward {{ type filter hook forward priority 0; {match} drop; }}"
    run("nft", "-f", "-", input=f"table ip harm {{\n{chain}\n}}")
    yield
    run("nft", "delete", "table", "ip", "harm")


def storage_class(name, provisioner=stand_ins.PROVISIONER, **fields):
    return manifest(
        Ref("storage.k8s.io/v1", "StorageClass", name), provisioner=provisioner, **fields
    )


def leftovers(lab):
    namespaces = lab.cluster.api.list(Ref("v1", "Namespace"), labelSelector=LABEL)
    return [str(Ref.of(found)) for found in (*namespaces, *lab.cluster.api.list(VOLUME))]


def test_a_healthy_cluster_passes_and_nothing_is_left(lab):
    with applied(lab, storage_class("plain"), storage_class("kept", reclaimPolicy="Retain")):
        results = lab.verify()
    assert {name: outcome for name, (outcome, _) in results.items()} == dict.fromkeys(
        [
            *("nodes", "workloads", "pods", "traffic between nodes", "Service"),
            *("cluster DNS", "outside DNS", "volume of kept", "volume of plain"),
        ],
        "passed",
    )
    assert (
        results["traffic between nodes"][1] == "Full-size packets pass both ways between 3 nodes."
    )
    assert leftovers(lab) == []


def test_lost_large_packets_and_broken_volumes_are_named_and_a_free_volume_is_left_alone(lab):
    spec = {"capacity": {"storage": "5Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec |= {"storageClassName": "shared", "hostPath": {"path": "/var/precious"}}
    free = manifest(VOLUME._replace(name="precious"), spec=spec)
    classes = (
        storage_class("shared"),
        storage_class("read-only", parameters={"mode": "555"}),
        storage_class("orphan", "example.com/gone"),
    )
    with router_drops(f"{BETWEEN_PODS} meta length > 1400"), applied(lab, free, *classes):
        results = lab.verify("--timeout=25")
        assert dig(lab.cluster.api.get(Ref.of(free)), "status.phase") == "Available"
    assert "MTU is probably larger than the link" in results["traffic between nodes"][1]
    assert results["pods"][0] == results["cluster DNS"][0] == "passed"
    assert "Permission denied" in results["volume of read-only"][1]
    assert "No volume was made" in results["volume of orphan"][1]
    assert "example.com/gone" in results["volume of orphan"][1]
    assert results["volume of shared"] == (
        "skipped",
        "A claim could take the free PersistentVolume precious, which may hold data.",
    )


def test_a_cut_between_two_nodes_and_an_unknown_outside_name_are_named(lab):
    source, other = (lab.node(name)["spec"]["podCIDR"] for name in ("cp1", "cp3"))
    with router_drops(f"ip saddr {source} ip daddr {other}"):
        failures = lab.failures("--timeout=20", f"--outside-name=nothing.{OUTSIDE}")
    assert failures["traffic between nodes"].startswith(
        "Pods cannot connect from cp1 to cp3, cp3 to cp1. A firewall may block"
    )
    assert f"cp1, cp2, cp3 cannot look up nothing.{OUTSIDE}." in failures["outside DNS"]


def test_dead_cluster_dns_is_named_with_the_pod_that_cannot_start(lab):
    def coredns_runs(image):
        lab.kubectl("-n", "kube-system", "set", "image", "deployment/coredns", f"coredns={image}")

    image = lab.cluster.api.get(coredns.DEPLOYMENT)["spec"]["template"]["spec"]["containers"][0]
    lab.cluster.api.patch(
        coredns.DEPLOYMENT, {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}}
    )
    coredns_runs("example.invalid/missing:1")
    until(lambda: "missing" in lab.kubectl("-n", "kube-system", "get", "pods", "-o", "yaml"))
    failures = lab.failures("--timeout=20")
    coredns_runs(image["image"])
    lab.kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=2m")
    assert set(failures) == {"workloads", "cluster DNS", "outside DNS"}
    assert "kube-system/kube-dns has no ready pod" in failures["cluster DNS"]
    assert "Deployment kube-system/coredns has 0 of 1 pods ready" in failures["workloads"]
    assert "example.invalid/missing:1" in failures["workloads"]


def test_a_wildcard_in_the_search_path_is_named(lab):
    lab.world.add_record("lab.example.com", "*.lab.example.com", WEB)
    resolver = lab.workspace.root / "nodes/cp2/resolv.conf"
    before = resolver.read_text()
    resolver.write_text(f"{before}search lab.example.com\n")
    failures = lab.failures("--timeout=15")
    resolver.write_text(before)
    assert list(failures) == ["outside DNS"]
    assert failures["outside DNS"].startswith(
        f"Pods on cp2 get the wrong address for {OUTSIDE}, since a wildcard record in their search "
        "domain lab.example.com answers first."
    )


@pytest.mark.parametrize(
    "interruption", [signal.SIGINT, signal.SIGTERM], ids=lambda interruption: interruption.name
)
def test_an_interrupted_run_leaves_nothing_and_takes_along_what_a_killed_one_left(
    lab, interruption
):
    marks = {"labels": {LABEL: "true"}, "annotations": {EXPIRES: "2020-01-01T00:00:00+00:00"}}
    lab.cluster.api.apply(manifest(Ref("v1", "Namespace", "of-a-killed-run"), **marks), "test")
    classes = storage_class("kept", reclaimPolicy="Retain"), storage_class("slow", "example.com/x")
    with applied(lab, *classes), lab.start_verify(stderr=subprocess.STDOUT) as process:
        until(lambda: lab.cluster.api.list(VOLUME))
        process.send_signal(interruption)
        said = process.stdout.read()
    assert process.returncode != 0
    assert "Traceback" not in said
    assert leftovers(lab) == []
