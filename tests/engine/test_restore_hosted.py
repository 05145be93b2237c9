"""`talos-stack restore` where servers, and even addresses and networks, have been deleted."""

import pytest

from support.disasters import SNAPSHOT, assert_is_back, back_up, kill_restore_at, lose, restore
from support.labs import DrivenLab
from support.stacks import equinix, hetzner
from talos_stack.common.documents import load_all
from talos_stack.common.manifests import Ref, manifest

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with DrivenLab(tmp_path_factory.mktemp("lab"), hetzner({"pools.workers.count": 1})) as lab:
        lab.up(None, "--skip-preview")
        yield lab


@pytest.fixture
def lab(running):
    back_up(running)
    return running


def delete(lab, *kinds):
    for kind in kinds:
        for identity in lab.site.cloud.of(kind):
            lab.site.cloud.remove(identity)


def assert_nodes_name_their_servers(lab):
    servers = lab.site.cloud.of("server")
    wanted = {server["machine"].name: f"hcloud://{key}" for key, server in servers.items()}
    nodes = lab.cluster.every("v1", "Node")
    assert {node["metadata"]["name"]: node["spec"]["providerID"] for node in nodes} == wanted


def test_every_server_is_deleted(lab):
    before = lab.outputs()
    lose(lab)
    said = restore(lab)
    assert "- Make the Server cp1, cp2, cp3, workers-1." in said
    assert "is lost for good" not in said
    assert_is_back(lab)
    assert_nodes_name_their_servers(lab)
    assert set(before["nodes"].values()).isdisjoint(lab.outputs()["nodes"].values())
    assert lab.outputs()["addresses"] == before["addresses"]


def test_up_orders_the_servers_and_names_the_restore_that_then_works(lab):
    lose(lab)
    assert "or run `talos-stack restore`" in lab.fails("up", "--refresh")
    restore(lab)
    assert lab.happened("machine") == []
    assert_is_back(lab)
    assert_nodes_name_their_servers(lab)


def test_a_node_that_names_an_earlier_server_is_a_fault_that_up_repairs(lab):
    api, node = lab.cluster.api, Ref("v1", "Node", "workers-1")
    with lab.cluster.kubelets._lock:
        was = api.get(node)
        api.delete(node)
        stale = manifest(node, spec={"providerID": "hcloud://1"}, status=was["status"])
        api.request("POST", api.path(Ref("v1", "Node")), stale)
    code, said = lab.told("status")
    assert code == 1
    assert "workers-1: restart the kubelet, and replace the Node" in said
    lab.succeeds("up", "--refresh")
    assert lab.told("status")[0] == 0
    assert_nodes_name_their_servers(lab)


@pytest.mark.parametrize("step", ["machine", "write-image"])
def test_it_is_killed_while_a_server_is_made_and_run_again(lab, step):
    lose(lab, "cp1", "cp2")
    kill_restore_at(lab, step)
    assert "which a run that was killed has left half made" in restore(lab)
    assert_is_back(lab)
    assert_nodes_name_their_servers(lab)


def test_the_addresses_are_deleted_and_a_server_is_left(lab):
    lose(lab, "cp1", "cp2")
    delete(lab, "floating IP")
    restore(lab)
    assert_is_back(lab)


def test_the_addresses_and_the_network_are_deleted_too(lab):
    before = lab.outputs()["addresses"]
    lose(lab, "cp1", "cp2", "cp3")
    for kind in ("subnet", "network", "floating IP"):
        for identity in lab.site.cloud.of(kind):
            del lab.site.cloud.things[identity]
    code, said = lab.told("restore", "--yes", SNAPSHOT)
    assert (code, lab.touched()) == (1, [])
    assert "The private network is gone, and with it the addresses of workers-1 in it." in said

    lose(lab)
    said = restore(lab)
    assert f"The api address {before['api']} is lost for good." in said
    assert f"The ingress address {before['ingress']} is lost for good." in said
    assert_is_back(lab)
    after = lab.outputs()
    server = load_all(after["kubeconfig"])[0]["clusters"][0]["cluster"]["server"]
    assert server == f"https://{after['addresses']['api']}:6443"
    assert set(before.values()).isdisjoint(after["addresses"].values())


def test_every_server_on_equinix_is_deleted(tmp_path):
    with DrivenLab(tmp_path, equinix()) as lab:
        lab.up(None, "--skip-preview")
        back_up(lab)
        lose(lab)
        assert "- Make the Device " in restore(lab)
        assert_is_back(lab)
