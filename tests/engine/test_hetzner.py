"""Hetzner with its options and Cloudflare, and day two. Tests that share a lab leave it healthy."""

import json
from base64 import b64decode
from dataclasses import replace
from ipaddress import IPv4Address
from itertools import count

import pytest

from support.labs import DrivenLab
from support.stacks import DAY_ONE, GONE, UPSTREAM_IF_THERE, hetzner
from support.waits import until
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal import audits
from talos_stack.rehearsal.steps import Fault
from talos_stack.rehearsal.talos.configuration import Configuration

pytestmark = pytest.mark.long

CONTROL, WORKERS = "pools.control.nodes", "pools.workers.nodes"
BURST = {"role": "worker", "plan": "cpx32", "min": 0, "max": 3, "labels": {"a": "b"}}
OPTIONS = {
    "addons.certManager": {},
    "site.loadBalancer": "lb11",
    "dns": {"domain": "cloud.example.com", "zone": "example.com", "provider": "cloudflare"},
    CONTROL: ["cp1"],
    "pools.workers": {"role": "worker", "plan": "cax21", "count": 1},
    "pools.burst": BURST,
}
LEAN = DAY_ONE | {"cluster.cni": "flannel", "dns": GONE, "releases": GONE}
# Several failed runs in a row, none of which a preview could foresee.
AT_ONCE = "up", "--skip-preview"
NUMBERS = count(4)


def server_of(lab, node):
    servers = lab.site.cloud.of("server").items()
    (identity,) = (key for key, server in servers if server["name"] == f"test-{node}")
    return identity


def scale_to(lab, servers):
    """The names of the autoscaler's servers, once they are ready."""
    lab.site.autoscaler.demand["test-burst"] = servers

    def ready():
        made = [server["name"] for server in lab.site.autoscaler.servers().values()]
        nodes = [lab.node(name) or {"spec": {}} for name in made]
        return sum("providerID" in node["spec"] for node in nodes) == servers and made

    return until(ready)


def test_a_failed_first_up_can_be_destroyed_whole(tmp_path):
    with DrivenLab(tmp_path, hetzner(DAY_ONE | OPTIONS)) as lab:
        for step in ("address", "network"):
            lab.steps.slow(step, 2)
        lab.steps.fail(Fault("network", "firewall", times=1))
        lab.fails(*AT_ONCE)
        assert lab.site.cloud.of("group")
        lab.destroy()
        assert lab.site.leftovers() == []
        lab.steps.slow("network", 0)
        lab.steps.fail(Fault("machine"))
        lab.fails(*AT_ONCE)
        assert lab.site.cloud.of("load balancer")
        lab.destroy()
        assert lab.site.leftovers() == []


def test_it_comes_up_after_all_that_hetzner_can_refuse_and_goes_with_nothing_left(tmp_path):
    with DrivenLab(tmp_path, hetzner(DAY_ONE | OPTIONS), upstream=UPSTREAM_IF_THERE) as lab:
        cloud = lab.site.cloud
        cloud.read_only = True
        assert "hcloud:token can only read. Fix: make a Read & Write token" in lab.fails(*AT_ONCE)
        cloud.read_only, cloud.sold_out, cloud.rate_limited = False, {"cax21"}, 1
        output = lab.fails(*AT_ONCE)
        assert "Hetzner answered 429" in output
        assert "pools.workers.plan = cax21: is sold out in fsn1. Fix: use one of cx23" in output
        assert cloud.things == {}
        cloud.sold_out, cloud.server_limit = set(), 2
        assert "server limit reached" in lab.fails(*AT_ONCE)
        cloud.server_limit = 100
        lab.steps.fail(Fault("write-image"))
        assert "the lab was told to fail here" in lab.fails(*AT_ONCE)
        lab.steps.heal()

        lab.up()
        assert lab.problems() == []
        assert all(
            event.detail.endswith("closed to strangers") for event in lab.steps.events("machine")
        )
        (balancer,) = cloud.of("load balancer").values()
        assert balancer["deleteProtection"]
        lab.succeeds("preview", "--expect-no-changes")

        scale_to(lab, 1)
        assert "pools.burst still has servers" in lab.refused({"pools.burst": GONE})
        lab.destroy()
        assert lab.problems(audits.AFTERWARDS) == []


def test_snapshots_go_without_a_write_and_a_placement_group_stays_while_it_has_a_server(tmp_path):
    names = [f"w{number}" for number in range(1, 9)]
    workers = {"role": "worker", "plan": "cpx32", "nodes": names[:6]}
    small = {CONTROL: ["cp1"], "pools.workers": workers, "site.snapshots.x86": 4711}
    with DrivenLab(tmp_path, hetzner(LEAN | small)) as lab:

        def groups_after(nodes, *flags):
            lab.up({WORKERS: nodes}, *flags)
            held = [server["needs"] for server in lab.site.cloud.of("server").values()]
            return sorted(sum(key in needs for needs in held) for key in lab.site.cloud.of("group"))

        assert groups_after(names[:6], "--skip-preview") == [1, 1, 5]
        assert groups_after(names[1:6], "--skip-preview") == [1, 1, 4]
        assert groups_after(names[1:5], "--skip-preview") == [0, 1, 4]
        assert lab.steps.events("write-image") == []

        lab.edit({"site.snapshots": GONE})
        assert groups_after([*names[1:5], "w7", "w8"]) == [1, 1, 5]
        assert sorted(lab.happened("write-image")) == ["write-image w7", "write-image w8"]
        assert set(lab.happened("down")) == {"down w7", "down w8"}
        lab.destroy()
        assert lab.problems(audits.AFTERWARDS) == []


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    changes = {
        "cluster.kubernetesVersion": "v1.34.3",
        "pools.workers": {"role": "worker", "plan": "cax21", "nodes": ["w1"]},
        "pools.burst": BURST,
    }
    with DrivenLab(tmp_path_factory.mktemp("hetzner"), hetzner(LEAN | changes)) as lab:
        lab.succeeds(*AT_ONCE)
        yield lab


def test_the_autoscaler_gets_a_valid_worker_and_a_snapshot(lab):
    secret = lab.cluster.api.get(Ref("v1", "Secret", "cluster-autoscaler-config", "kube-system"))
    config = json.loads(b64decode(secret["data"]["cluster-config"]))
    assert [config["imagesForArch"]["amd64"]] == list(lab.site.cloud.of("snapshot"))
    worker = Configuration.validated(
        config["nodeConfigs"]["test-burst"]["cloudInit"], lab.workspace
    )
    assert (worker.hostname, worker.get("machine.nodeLabels")) == (None, {"a": "b"})
    assert not worker.get("machine.ca.key")


def test_a_control_plane_is_replaced_by_name_and_an_upgrade_writes_no_disk_again(lab):
    old, *staying = lab.setting(CONTROL)
    lab.site.cloud.sold_out = {"cax21"}
    lab.up({"cluster.talosVersion": "v1.12.6", CONTROL: [*staying, f"cp{next(NUMBERS)}"]})
    lab.site.cloud.sold_out = set()
    written = {event.removeprefix("write-image ") for event in lab.happened("write-image")}
    assert written.isdisjoint([*staying, *lab.setting(WORKERS)])
    assert lab.happened("leave-etcd", "upgrade") == [
        f"leave-etcd {old}",
        *(f"upgrade {name}" for name in (*staying, *lab.setting(WORKERS))),
    ]
    lab.assert_is_healthy()


def test_servers_that_were_deleted_in_the_console_need_a_refresh(lab):
    again, (worker,) = lab.setting(CONTROL)[1], lab.setting(WORKERS)
    lab.site.cloud.remove(server_of(lab, worker))
    lab.edit({WORKERS: [f"w{next(NUMBERS)}"]})
    assert f"test-{worker} not found" in lab.fails(*AT_ONCE)

    lab.site.cloud.remove(server_of(lab, again))
    lab.steps.slow("reboot", 6)
    lab.succeeds("up", "--refresh")
    lab.steps.slow("reboot", 0)
    steps = "machine", "write-image", "leave-etcd", "install"
    assert lab.happened(*steps) == [f"{step} {again}" for step in steps]
    lab.assert_is_healthy()


def test_one_edit_lets_the_administrator_in_from_a_new_address(lab):
    lab.fleet.admin_address = IPv4Address("192.0.2.77")
    output = lab.up({"cluster.adminCidrs": ["192.0.2.77/32"]})
    assert "No control plane answers" in output
    assert lab.happened("dropped")
    assert lab.happened("down", "machine") == []
    lab.assert_is_healthy()


def test_a_kubernetes_upgrade_recycles_only_the_autoscaled_servers_that_cannot_run_it(lab):
    old, recent = scale_to(lab, 2)
    machine = lab.fleet.labelled(old)
    machine.image = replace(machine.image, version="v1.11.5")
    lab.cluster.kubelets.report()
    lab.site.cloud.rate_limited = 2
    output = lab.up({"cluster.kubernetesVersion": "v1.35.4"})
    assert f"{old}: drain and delete this outdated autoscaled server." in output
    assert len(lab.happened("rate-limited")) == 2
    order = lab.happened("release-machine", "upgrade-k8s")
    assert order[0] == f"release-machine {old.removeprefix('test-')}"
    assert f"upgrade-k8s {recent}" in order
    assert old not in scale_to(lab, 2)
    lab.assert_is_healthy()

    lab.site.autoscaler.demand.clear()
    for identity in lab.site.autoscaler.servers():
        lab.site.cloud.remove(identity)
    until(lambda: len(lab.cluster.every("v1", "Node")) == len(lab.project.settings().nodes))
