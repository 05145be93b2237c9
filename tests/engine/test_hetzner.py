"""Hetzner with its options, Cloudflare, and day two. The tests run in order."""

import json
from base64 import b64decode

import pytest

from support.labs import DrivenLab
from support.stacks import DAY_ONE, GONE, UPSTREAM_IF_THERE, hetzner
from support.waits import until
from talos_stack.kubernetes.manifests import Ref
from talos_stack.rehearsal import audits
from talos_stack.rehearsal.steps import Fault
from talos_stack.rehearsal.talos.configuration import Configuration

OPTIONS = {
    "addons.certManager": {},
    "site.loadBalancer": "lb11",
    "dns": {"domain": "cloud.example.com", "zone": "example.com", "provider": "cloudflare"},
    "pools.workers": {"role": "worker", "plan": "cax21", "count": 1},
    "pools.burst": {"role": "worker", "plan": "cpx32", "min": 0, "max": 3, "labels": {"a": "b"}},
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, sections = tmp_path_factory.mktemp("hetzner"), hetzner(DAY_ONE | OPTIONS)
    with DrivenLab(folder, sections, upstream=UPSTREAM_IF_THERE) as lab:
        yield lab


def test_a_failed_first_up_can_be_destroyed_whole(lab):
    for step in ("address", "network"):
        lab.steps.slow(step, 2)
    lab.steps.fail(Fault("network", "firewall", times=1))
    lab.fails("up")
    assert lab.site.cloud.of("group")
    lab.destroy()
    assert lab.site.leftovers() == []
    lab.steps.slow("network", 0)
    lab.steps.fail(Fault("machine"))
    lab.fails("up")
    assert lab.site.cloud.of("load balancer")
    lab.destroy()
    assert lab.site.leftovers() == []
    lab.steps.slow("address", 0)
    lab.steps.heal()


def test_what_hetzner_refuses_is_told_in_plain_words(lab):
    cloud = lab.site.cloud
    cloud.read_only = True
    assert "hcloud:token can only read. Fix: make a Read & Write token" in lab.fails("up")
    cloud.read_only, cloud.sold_out = False, {"cax21"}
    assert "pools.workers.plan = cax21: is sold out in fsn1. Fix: use one of cx23" in lab.fails(
        "up"
    )
    assert cloud.things == {}
    cloud.sold_out, cloud.server_limit = set(), 2
    lab.steps.fail(Fault("network", "firewall", times=1))
    lab.fails("up")
    assert "server limit reached" in lab.fails("up")
    cloud.server_limit = 100
    lab.steps.fail(Fault("write-image"))
    lab.fails("up")
    lab.steps.heal()


def test_it_comes_up_behind_its_firewall(lab):
    lab.up()
    assert lab.problems() == []
    assert all(one.detail.endswith("closed to strangers") for one in lab.steps.events("machine"))
    (balancer,) = lab.site.cloud.of("load balancer").values()
    assert balancer["deleteProtection"]
    lab.succeeds("preview", "--expect-no-changes")


def test_the_autoscaler_gets_a_valid_worker_and_a_snapshot(lab):
    secret = lab.cluster.api.get(Ref("v1", "Secret", "cluster-autoscaler-config", "kube-system"))
    config = json.loads(b64decode(secret["data"]["cluster-config"]))
    assert [config["imagesForArch"]["amd64"]] == list(lab.site.cloud.of("snapshot"))
    worker = Configuration.validated(config["nodeConfigs"]["test-burst"]["cloudInit"], lab.workshop)
    assert (worker.hostname, worker.get("machine.nodeLabels")) == (None, {"a": "b"})
    assert not worker.get("machine.ca.key")


def test_day_two_writes_no_disk_again(lab):
    lab.site.cloud.sold_out = {"cax21"}
    lab.up({"cluster.talosVersion": "v1.12.6", "pools.control.nodes": ["cp2", "cp3", "cp4"]})
    written = [one.subject for one in lab.steps.events("write-image")]
    assert len(written) == len(set(written))
    assert lab.happened("leave-etcd", "upgrade") == [
        *("leave-etcd cp1", "upgrade cp2", "upgrade cp3", "upgrade workers-1")
    ]
    assert lab.problems() == []
    lab.assert_was_safe()


def test_a_server_that_was_deleted_in_the_console_is_made_again(lab):
    cloud = lab.site.cloud
    (identity,) = (key for key, one in cloud.of("server").items() if one["name"] == "test-cp3")
    cloud.remove(identity)
    lab.steps.slow("reboot", 6)
    lab.succeeds("up", "--refresh")
    lab.steps.slow("reboot", 0)
    assert lab.happened("machine", "write-image", "leave-etcd", "install") == [
        *("machine cp3", "write-image cp3", "leave-etcd cp3", "install cp3")
    ]
    assert lab.problems() == []
    lab.assert_was_safe()


def test_such_a_server_is_forgotten_only_by_a_refresh(lab):
    cloud = lab.site.cloud
    (identity,) = (key for key, one in cloud.of("server").items() if "workers" in one["name"])
    cloud.remove(identity)
    lab.edit({"pools.workers": GONE, "cluster.controlPlanesRunWorkloads": True})
    assert "test-workers-1 not found" in lab.fails("up")
    lab.succeeds("up", "--refresh")
    assert lab.problems() == []


def test_destroy_also_deletes_what_the_autoscaler_made(lab):
    lab.site.autoscaler.demand["test-burst"] = 1
    until(lambda: lab.site.autoscaler.servers())
    assert "pools.burst still has servers" in lab.refused({"pools.burst": GONE})
    lab.destroy()
    assert lab.problems(audits.AFTERWARDS) == []


def test_a_placement_group_stays_for_as_long_as_it_holds_a_server(tmp_path):
    names = [f"w{number}" for number in range(1, 8)]
    workers = {"role": "worker", "plan": "cpx32", "nodes": names[:6]}
    small = {"pools.control.nodes": ["cp1"], "pools.workers": workers, "releases": GONE}
    with DrivenLab(tmp_path, hetzner(DAY_ONE | small)) as lab:

        def groups_after(nodes):
            lab.up({"pools.workers.nodes": nodes})
            held = [one["needs"] for one in lab.site.cloud.of("server").values()]
            return [sum(key in one for one in held) for key in lab.site.cloud.of("group")]

        assert sorted(groups_after(names[:6])) == [1, 1, 5]
        assert sorted(groups_after(names[1:6])) == [1, 1, 4]
        assert sorted(groups_after(names[1:5])) == [0, 1, 4]
        assert sorted(groups_after([*names[1:5], "w7", "w8"])) == [1, 1, 5]
        lab.destroy()
        assert lab.problems(audits.AFTERWARDS) == []
