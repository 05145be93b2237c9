"""Moving data off a node, against the stand-ins for Longhorn and Rook on a real API server."""

from functools import partial

import pytest

from support.labs import DrivenLab
from support.stacks import DAY_ONE, GONE, UPSTREAM_IF_THERE, homelab
from support.waits import finished, until
from talos_stack.clients.kubernetes import ceph, ceph_jobs, ceph_pools, ceph_scripts, longhorn
from talos_stack.clients.kubernetes.api import Refused
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.waiting import NotYet
from talos_stack.rehearsal.steps import Fault

NAMES = "w1", "w2", "w3"
CLUSTER = Ref("ceph.rook.io/v1", "CephCluster", "rook-ceph", "rook-ceph")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    changes = {
        **dict.fromkeys(("dns", "site.bgp", "site.addresses", "site.loadBalancerRange"), GONE),
        "cluster.cni": "flannel",
        "addons": {"longhorn": {}, "ceph": {}},
        "cluster.defaultStorageClass": "longhorn",
        "pools.control.nodes": [{"name": "cp1", "address": "192.0.2.11"}],
        "pools.workers.nodes": [{"name": name, "address": f"192.0.2.2{name[1]}"} for name in NAMES],
        "pools.workers.disks": {"install": "/dev/sda", "longhorn": "/dev/sdb", "ceph": "/dev/sdc"},
    }
    folder = tmp_path_factory.mktemp("storage")
    with DrivenLab(folder, homelab(DAY_ONE | changes), upstream=UPSTREAM_IF_THERE) as lab:
        lab.up()
        yield lab
        assert lab.steps.events("data-lost") == []


def longhorn_ref(kind, name):
    return Ref("longhorn.io/v1beta2", kind, name, "longhorn-system")


def volume(lab, name="example"):
    return next(
        (candidate for candidate in longhorn.volumes(lab.cluster.api) if candidate.name == name),
        None,
    )


def holders(*names):
    return [{"name": name, "devices": [{"name": "/dev/sdc"}]} for name in names]


def test_longhorn_gives_up_a_copy_only_with_a_lower_count_and_gets_it_back(lab):
    api = lab.cluster.api
    until(lambda: volume(lab).healthy_on == set(NAMES))
    for _ in range(3):
        with pytest.raises(NotYet, match="w1 still has a copy of the Longhorn volume example"):
            longhorn.evict(api, "w1", None, is_alive=True)
        lab.cluster.storage.tick()
    assert longhorn.evicting(api) == {"w1"}

    finished(lambda: longhorn.evict(api, "w1", 2, is_alive=True))
    assert (volume(lab).wanted_copies, volume(lab).nodes) == (2, {"w2", "w3"})

    longhorn.cancel_eviction(api, "w1")
    until(lambda: volume(lab).healthy_on == set(NAMES))
    assert longhorn.evicting(api) == set()


def test_a_detached_volumes_copy_on_a_dead_node_is_not_healthy_and_is_kept(lab):
    api, idle = lab.cluster.api, longhorn_ref("Volume", "idle")
    api.apply(manifest(idle, spec={"numberOfReplicas": 1}), "user")
    (node,) = until(lambda: volume(lab, "idle").healthy_on)
    lab.fleet.switch_off(lab.fleet.labelled(node))
    assert volume(lab, "idle") == longhorn.Volume("idle", 1, {node}, set(), "unknown")
    with pytest.raises(Refused, match="no other healthy replica available"):
        longhorn.evict(api, node, None, is_alive=False)
    lab.fleet.reboot(lab.fleet.labelled(node))
    longhorn.cancel_eviction(api, node)
    api.delete(idle)
    until(lambda: volume(lab).healthy_on == set(NAMES))


def test_longhorns_webhooks_refuse(lab):
    node = longhorn_ref("Node", "w2")
    with pytest.raises(Refused, match="need to disable scheduling"):
        lab.cluster.api.patch(node, {"spec": {"evictionRequested": True}})
    with pytest.raises(Refused, match="could not delete a node that Kubernetes still has"):
        lab.cluster.api.delete(node)


def test_ceph_keeps_an_osd_whose_copies_have_nowhere_to_go(lab):
    api, inside = lab.cluster.api, lab.cluster.storage.rook.ceph
    until(lambda: ceph.ask(api).health == "HEALTH_OK")
    lab.mark = lab.steps.now()
    evacuate = partial(ceph.evacuate, api, "w1", holders("w2", "w3"), 3, force=False)
    with pytest.raises(NotYet, match="Ceph has yet to move its data off w1"):
        evacuate()
    until(lambda: lab.happened("osd-out"))
    for _ in range(3):
        lab.cluster.storage.tick()
    with pytest.raises(NotYet, match="Ceph has yet to move its data off w1"):
        evacuate()
    assert ceph.ask(api).emptying == {"w1"}
    finished(lambda: ceph.cancel_evacuation(api, "w1"))
    assert all(osd.is_in and osd.has_data for osd in inside.osds.values())
    assert (ceph.ask(api).emptying, lab.happened("pool-lowered")) == (set(), [])


def test_a_small_cluster_does_not_empty_an_osd_that_is_only_out(lab):
    api, storage = lab.cluster.api, lab.cluster.storage
    inside, cluster = storage.rook.ceph, api.get(CLUSTER)
    until(lambda: ceph.ask(api).health == "HEALTH_OK")
    ((number, osd),) = ((n, osd) for n, osd in inside.osds.items() if osd.host == "w1")
    weight, pools = osd.weight, ceph_pools.larger_than(api, 2)
    ceph_pools.lower(api, pools, 2)

    def run(*lines):
        finished(lambda: ceph_jobs.run(api, cluster, "w1", "obey", *lines))

    run(*ceph_pools.lowering(2), f"ceph osd out {number}")
    for _ in range(5):
        storage.tick()
    assert osd.has_data
    # A second run must not take the weight of 0 for the one to go back to.
    run(*[*ceph_scripts.emptying([str(number)], force=False)] * 2)
    assert (osd.weight, osd.has_data) == (0, False)

    run(*ceph_scripts.refilling([str(number)]), *ceph_pools.restore(api, pools))
    assert osd.weight == weight
    until(lambda: osd.has_data and ceph.ask(api).health == "HEALTH_OK")
    ceph_jobs.clear(api, "w1")


def test_lowered_pools_are_raised_again_when_the_removal_is_taken_back(lab):
    api, inside = lab.cluster.api, lab.cluster.storage.rook.ceph
    until(lambda: ceph.ask(api).health == "HEALTH_OK")
    lab.steps.fail(Fault("copy-data"))
    with pytest.raises(NotYet, match="Ceph has yet to move its data off w2"):
        ceph.evacuate(api, "w2", holders("w1"), 1, force=False)
    until(lambda: set(inside.pools.values()) == {1})
    finished(lambda: ceph.cancel_evacuation(api, "w2"))
    lab.steps.heal()
    until(lambda: set(inside.pools.values()) == {3} and ceph.ask(api).health == "HEALTH_OK")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ceph osd retire 0", "invalid command: osd retire 0"),
        ("ceph osd purge 0 --yes-i-really-mean-it", "osd.0 is not `down`"),
        ("\n".join(ceph_scripts.checking({"0": "/dev/sdz"})), "osd.0 is no longer on /dev/sdz"),
        ("jq .", "jq: command not found"),
    ],
)
def test_a_job_that_fails_gives_its_cause(lab, line, cause):
    api = lab.cluster.api
    with pytest.raises(StackError, match=f"Ceph could not obey: .*{cause}"):
        finished(lambda: ceph_jobs.run(api, api.get(CLUSTER), "w3", "obey", line))
    assert api.list(Ref("batch/v1", "Job", "", "rook-ceph")) == []
