"""What is particular to Hetzner, short of the engine."""

import shutil
import subprocess
from collections import Counter

import pytest

from support.graph import Graph
from support.stacks import GONE, hetzner, problems
from talos_stack.sites.hetzner.rescue import script

SCALED = {"role": "worker", "plan": "cax21", "min": 0, "max": 4}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"site.location": "fsn"}, "is not one of the choices. Fix: did you mean `fsn1`?"),
        ({"site.snapshots.amd64": 1}, "is not one of the choices. Fix: use one of: x86, arm."),
        ({"site.seedPlans.arm": "cpx11"}, "site.seedPlans.arm = cpx11: is not an arm plan"),
        ({"addons.ceph": {}}, "needs disks, and this site has none"),
        ({"addons.longhorn": {}}, "give three nodes `disks: {longhorn: {partition: 100GiB}}`"),
        ({"site.subnet": "198.18.0.0/16"}, "is not a range that Hetzner takes"),
        ({"pools.more": SCALED | {"min": 5}}, "pools.more.min = 5: is above max (4)"),
        ({"pools.workers.max": 4}, "pools.workers.min: is missing. Fix: give both min and max."),
        ({"pools.more": SCALED | {"count": 1}}, "belongs only on a worker pool with no nodes"),
        ({"pools.workers.disks.ceph": "/dev/sdb"}, "a Hetzner server has only /dev/sda"),
        (
            {"site.loadBalancer": True, "addons.powerdns": {}},
            "site.loadBalancer = lb11: cannot work beside the reserved address `dns`",
        ),
        ({"addons.tunneld.public": True}, "cannot get the wildcard certificate"),
    ],
)
def test_a_mistake_is_named(changes, message):
    (told,) = problems(hetzner(changes))
    assert message in told


def test_storage_needs_no_disk():
    assert problems(hetzner({"addons.authentik": {}})) == []


def test_no_placement_group_is_overfull():
    servers = Graph(hetzner({"pools.workers.count": 25})).of_kind("Server")
    sizes = Counter(server.inputs["placementGroupId"] for server in servers)
    assert sorted(sizes.values()) == [3, 5, 5, 5, 5, 5]


def test_a_ready_snapshot_needs_no_rescue():
    graph = Graph(hetzner({"site.snapshots.x86": 123, "pools.workers.plan": "CAX21"}))
    assert graph["Server cp1"].inputs["image"] == "123"
    assert "rescue" not in graph["Server cp1"].inputs
    assert sorted(command.name for command in graph.of_kind("Command")) == [
        "workers-1",
        "workers-2",
    ]
    assert "/hcloud-arm64.raw.xz" in graph["Command workers-1"].inputs["stdin"]


def test_manual_dns_gets_a_certificate_for_each_host_by_http():
    graph = Graph(hetzner())
    (solver,) = graph["ClusterIssuer letsencrypt"].inputs["spec"]["acme"]["solvers"]
    assert list(solver) == ["http01"]
    # The other is self-signed, for the listener that lets any namespace's challenge through.
    fallback = graph["Certificate gateway/any-other-host"]
    (certificate,) = (found for found in graph.of_kind("Certificate") if found is not fallback)
    assert certificate.inputs["spec"]["dnsNames"] == ["podinfo.cloud.example.com"]


def test_two_stacks_share_no_name_in_a_project():
    def names(cluster):
        made = Graph(hetzner({"cluster.name": cluster, "releases": GONE})).resources.values()
        return {
            resource.inputs.get("name")
            for resource in made
            if resource.request.type.startswith("hcloud:")
        }

    assert names("staging") & names("production") == {None}


@pytest.mark.parametrize(
    ("hostname", "partitions", "message"),
    [
        ("test-cp1", "", "not in Hetzner's rescue system"),
        ("rescue", "EFI\nEPHEMERAL", "Talos has already run from this disk"),
        ("rescue", "", ""),
    ],
)
def test_the_script_writes_only_a_fresh_disk(tmp_path, hostname, partitions, message):
    """Every program that it calls is a stand-in that notes its name, but for grep."""
    bodies = dict.fromkeys(
        ("curl", "blkdiscard", "xz", "dd", "systemd-run"), 'echo "${0##*/}" >> calls'
    )
    for name, body in (
        bodies | {"hostname": f"echo {hostname}", "lsblk": f"echo '{partitions}'"}
    ).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "grep").symlink_to(shutil.which("grep"))
    (tmp_path / "calls").touch()
    done = subprocess.run(
        [shutil.which("bash"), "-s"],
        input=script("https://factory.example/a b", "reboot"),
        cwd=tmp_path,
        env={"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, message in done.stderr) == (1 if message else 0, True)
    assert sorted((tmp_path / "calls").read_text().split()) == ([] if message else sorted(bodies))
