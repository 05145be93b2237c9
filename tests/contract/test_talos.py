"""What this program relies on Talos to do. Nothing here may look inside the lab."""

import re
from pathlib import Path

import pytest

from support.stacks import GONE
from talos_stack.clients.kubernetes.api import KubernetesApi, Refused
from talos_stack.clients.kubernetes.nodes import Nodes
from talos_stack.clients.talos import offline
from talos_stack.clients.talos.diagnosis import diagnose
from talos_stack.clients.talos.errors import CallFailed
from talos_stack.clients.talos.inventory import Inventory
from talos_stack.clients.talos.talosctl import Talosctl, attempt
from talos_stack.common.documents import dig, dump, load_all, talos_document
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.plugins import talos_secrets

PODS = {"kube-apiserver", "kube-controller-manager", "kube-scheduler"}
LABEL = {"machine": {"nodeLabels": {"contract": "kept"}}}
NEEDS_A_REBOOT = {"cluster": {"etcd": {"extraArgs": {"quota-backend-bytes": "4294967296"}}}}
ONLY_STRANGERS = talos_document(
    "NetworkRuleConfig",
    name="only-strangers",
    portSelector={"ports": [50000], "protocol": "tcp"},
    ingress=[{"subnet": "203.0.113.0/24"}],
)
# These have no test of their own, since the program calls them in the tests of its journey.
IN_THE_JOURNEY = {
    *("reboot", "upgrade", "upgrade_kubernetes", "recover", "snapshot", "leave_etcd"),
    *("forfeit_leadership", "run", "wipe", "restart_kubelet"),
}


def patched(cluster, *patches):
    live = cluster.talosctl.configuration(cluster.first).active
    return offline.assemble(live, [dump(patch) for patch in patches])


def live(cluster, path):
    return dig(load_all(cluster.talosctl.configuration(cluster.first).active)[0], path)


def node_names(cluster):
    with cluster.kubernetes() as api:
        return sorted(Nodes(api).every())


def test_every_call_of_the_client_is_made_here():
    calls = {name for name, member in vars(Talosctl).items() if callable(member) and name[0] != "_"}
    made = set(re.findall(r"talosctl\.(\w+)", Path(__file__).read_text()))
    assert calls - made == IN_THE_JOURNEY - made


def test_a_first_up_sets_links_address_and_firewall_and_starts_etcd(cluster):
    talosctl, address, lab = cluster.talosctl, cluster.first, cluster.lab
    assert str(talosctl.version(address)) == lab.setting("cluster.talosVersion")
    assert (talosctl.hostname(address), node_names(cluster)) == ("cp1", ["cp1"])
    card = cluster.entries[0]["interface"]["name"]
    addresses = talosctl.get(address, "addresses").values()
    assert (card, address) in [
        (assigned["linkName"], assigned["address"].split("/")[0]) for assigned in addresses
    ]
    assert (
        lab.outputs()["apiEndpoint"] == f"https://{lab.setting('site.apiAddress') or address}:6443"
    )
    assert "kind: NetworkDefaultActionConfig" in talosctl.configuration(address).active
    lab.succeeds("preview", "--expect-no-changes")


def test_a_running_node_answers_every_question(cluster):
    talosctl, address = cluster.talosctl, cluster.first
    assert talosctl.answers(address)
    passed_on = talosctl.get_from_many(address, [address], "machineconfig")
    assert passed_on == {address: talosctl.get(address, "machineconfig")}
    assert not talosctl.in_maintenance(address)
    assert re.fullmatch(r"[0-9a-f-]{36}", talosctl.boot_id(address))
    assert re.fullmatch(r"([0-9a-f]{64})?", talosctl.schematic(address))
    (member,) = talosctl.etcd_members(address)
    assert member[1:] == ("cp1", address, False)
    assert talosctl.leads_etcd(address)
    assert talosctl.etcd_state(address) == "Running"
    assert talosctl.holds_etcd_data(address)
    assert talosctl.system_partitions(address) == ["STATE", "EPHEMERAL"]
    versions = talosctl.static_pod_versions(address)
    assert versions.keys() == PODS
    assert all(
        "talos.dev/config-version" in pod_annotations for pod_annotations in versions.values()
    )
    with KubernetesApi(talosctl.kubeconfig(address)) as api:
        cluster.until("the pods", lambda: not Nodes(api).unready(["cp1"]))
        for name, annotations in versions.items():
            Nodes(api).check_static_pod(f"{name}-cp1", annotations)
    assert Inventory.ask(address, talosctl).system_disk == cluster.entries[0]["disks"]["install"]
    cluster.until("a healthy node", lambda: diagnose(talosctl, address).is_well)


def test_a_second_bootstrap_changes_nothing(cluster):
    before = cluster.talosctl.etcd_members(cluster.first)
    with pytest.raises(CallFailed, match="AlreadyExists"):
        cluster.talosctl.run(cluster.first, "bootstrap")
    cluster.talosctl.bootstrap(cluster.first)
    assert cluster.talosctl.etcd_members(cluster.first) == before


def test_a_client_of_another_cluster_is_refused(cluster):
    with pytest.raises(CallFailed, match="unknown authority"):
        Talosctl(offline.talosconfig(offline.throw_away_secrets())).version(cluster.first)


def test_a_dry_run_changes_nothing_and_its_refusal_shows_no_key(cluster):
    talosctl, address = cluster.talosctl, cluster.first
    talosctl.validate(address, patched(cluster, LABEL))
    assert live(cluster, "machine.nodeLabels.contract") is None
    with pytest.raises(CallFailed, match="not/a/label") as refused:
        talosctl.validate(
            address, patched(cluster, {"machine": {"nodeLabels": {"not/a/label": ""}}})
        )
    assert live(cluster, "machine.token") not in str(refused.value)


def test_a_trial_is_rolled_back_and_a_staged_configuration_waits(cluster):
    talosctl, address = cluster.talosctl, cluster.first
    before, labelled = talosctl.configuration(address).active, patched(cluster, LABEL)
    talosctl.configure(address, labelled, "try", "--timeout=8s")
    assert live(cluster, "machine.nodeLabels.contract") == "kept"
    cluster.until("the rollback", lambda: live(cluster, "machine.nodeLabels.contract") is None)

    talosctl.configure(address, labelled, "staged")
    staged = talosctl.configuration(address)
    talosctl.configure(address, before, "no-reboot")
    assert ("contract: kept" in staged.active, "contract: kept" in staged.saved) == (False, True)
    assert "contract: kept" not in talosctl.configuration(address).saved


def test_an_image_that_does_not_exist_is_not_pulled(cluster):
    version = cluster.lab.setting("cluster.talosVersion")
    with pytest.raises(CallFailed, match=r"not found|failed to (pull|resolve)|did not answer"):
        cluster.talosctl.pull(cluster.first, f"factory.talos.dev/installer/{'0' * 64}:{version}")


def test_a_live_change_needs_no_reboot(cluster):
    before = cluster.talosctl.boot_id(cluster.first)
    assert "cp1: change machine.nodeLabels.contract" in cluster.up(cluster.patches(LABEL))
    with cluster.kubernetes() as api:
        path = "metadata.labels.contract"
        cluster.until("the label", lambda: dig(Nodes(api).get("cp1"), path) == "kept")
    assert cluster.talosctl.boot_id(cluster.first) == before


def test_etcds_arguments_take_a_reboot(cluster):
    before = cluster.talosctl.boot_id(cluster.first)
    assert "reboot" in cluster.up(cluster.patches(NEEDS_A_REBOOT))
    assert cluster.talosctl.boot_id(cluster.first) != before
    assert live(cluster, "cluster.etcd.extraArgs") == NEEDS_A_REBOOT["cluster"]["etcd"]["extraArgs"]


def test_a_bad_api_server_flag_is_named_and_can_be_taken_back(cluster):
    lab, crash = cluster.lab, "cp1: the container kube-apiserver has exited"
    bad = cluster.patches({"cluster": {"apiServer": {"extraArgs": {"made-up": "1"}}}})
    lab.edit(bad | {"cluster.nodeTimeout": max(8, lab.options.node_timeout // 10)})
    assert re.search(f"{crash}.*unknown flag: --made-up", lab.fails("up"))
    code, status = lab.told("status")
    assert (code, crash in status) == (1, True)

    lab.project.file.write_text(cluster.base)
    cluster.up()
    assert cluster.until("a healthy cluster", lambda: "All is well" in lab.told("status")[1])


def test_a_lock_out_is_rolled_back(cluster):
    lab = cluster.lab
    # Not by `adminCidrs`, since the tests may run in the nodes' subnet, which is always let in.
    lab.edit(cluster.patches(ONLY_STRANGERS) | {"cluster.firewall": False})
    lab.edit({"cluster.nodeTimeout": max(8, lab.options.node_timeout // 10)})
    assert "and has rolled it back" in lab.fails("up")
    assert "203.0.113.0/24" not in cluster.talosctl.configuration(cluster.first).active


def test_a_worker_comes_is_rebuilt_and_goes(cluster):
    entry = cluster.needs_machines(2)[1]
    address, pool = entry["address"], {"role": "worker", "nodes": [entry | {"name": "w1"}]}
    cluster.up({"pools.workers": pool})
    assert node_names(cluster) == ["cp1", "w1"]
    talosctl = cluster.talosctl
    with pytest.raises(CallFailed, match="only available on control plane"):
        talosctl.kubeconfig(address)

    configuration = talosctl.configuration(address).active
    talosctl.reset(address)
    cluster.await_blank(address)
    assert not talosctl.answers(address)
    assert diagnose(talosctl, address).stage == "maintenance"
    blank = Inventory.ask(address)
    assert blank.version == cluster.lab.setting("cluster.talosVersion")
    assert entry["interface"]["name"] in [card.name for card in blank.cards]
    assert blank.system_disk in {disk.path for disk in blank.disks} & {entry["disks"]["install"]}
    talosctl.install(address, configuration)
    cluster.until("w1 to answer", lambda: attempt(talosctl.hostname, address) == "w1")

    cluster.up({"pools.workers": GONE})
    assert node_names(cluster) == ["cp1"]
    cluster.await_blank(address)


def test_control_planes_come_one_at_a_time_and_go(cluster):
    entries = cluster.needs_machines(3)
    nodes = [entry | {"name": f"cp{number}"} for number, entry in enumerate(entries, 1)]
    for count in (2, 3):
        cluster.up({"pools.control.nodes": nodes[:count]})
        with cluster.kubernetes() as api:
            assert api.get(Ref("v1", "Pod", f"kube-apiserver-cp{count}", "kube-system"))
    talosctl = cluster.talosctl
    members = {member.name: member for member in talosctl.etcd_members(cluster.first)}
    assert {name: member.is_learner for name, member in members.items()} == dict.fromkeys(
        members, False
    )
    assert sum(talosctl.leads_etcd(control_plane["address"]) for control_plane in nodes) == 1

    talosctl.remove_member(cluster.first, members["cp3"])
    assert sorted(member.name for member in talosctl.etcd_members(cluster.first)) == ["cp1", "cp2"]
    cluster.up({"pools.control.nodes": nodes[:1]})
    assert [member.name for member in talosctl.etcd_members(cluster.first)] == ["cp1"]
    for node in nodes[1:]:
        cluster.await_blank(node["address"])


@pytest.mark.parametrize(
    ("key", "field", "variable"),
    [
        ("cluster.talosVersion", "osImage", "UPGRADE_TALOS"),
        ("cluster.kubernetesVersion", "kubeletVersion", "UPGRADE_KUBERNETES"),
    ],
)
def test_an_upgrade_reaches_the_node(cluster, key, field, variable):
    if key not in cluster.upgrades:
        pytest.skip(f"needs {variable}, a version whose images the machines can pull")
    version = cluster.upgrades[key]
    cluster.up({key: version})
    cluster.base = cluster.lab.project.file.read_text()
    with cluster.kubernetes() as api:
        assert version in dig(Nodes(api).get("cp1"), ("status", "nodeInfo", field))


def test_a_backup_is_restored(cluster, tmp_path):
    before, after = (Ref("v1", "ConfigMap", name, "default") for name in ("before", "after"))
    lab = cluster.lab
    with cluster.kubernetes() as api:
        api.apply(manifest(before), "contract")
        assert lab.told("backup", "--to", tmp_path / "etcd.snap.age")[0] == 0
        api.apply(manifest(after), "contract")
    code, output = lab.told("restore", "--yes", tmp_path / "etcd.snap.age")
    assert code == 0, output
    with cluster.kubernetes() as api:
        assert (api.get(before) is not None, api.get(after)) == (True, None)


def test_a_rotation_revokes_the_old_clients(cluster):
    lab, address = cluster.lab, cluster.first
    old, before = lab.outputs(), cluster.talosctl.boot_id(address)
    cluster.up({"cluster.caGeneration": 2})
    cluster.base, new = lab.project.file.read_text(), lab.outputs()
    assert cluster.talosctl.boot_id(address) == before
    assert node_names(cluster) == ["cp1"]

    # The old clients are given the new servers' authorities, so that it is the servers that refuse.
    stale, fresh = (load_all(outputs["talosconfig"])[0] for outputs in (old, new))
    stale["contexts"]["test"]["ca"] = fresh["contexts"]["test"]["ca"]
    with pytest.raises(CallFailed, match="code = Unavailable"):
        Talosctl(dump(stale)).version(address)
    stale, fresh = (load_all(outputs["kubeconfig"])[0] for outputs in (old, new))
    with (
        KubernetesApi(dump(stale | {"clusters": fresh["clusters"]})) as api,
        pytest.raises(Refused, match="Unauthorized"),
    ):
        Nodes(api).every()


def test_a_running_cluster_is_taken_over(cluster):
    lab, before = cluster.lab, cluster.talosctl.boot_id(cluster.first)
    bundle = talos_secrets.to_file(cluster.keys())
    (lab.project.folder / "secrets.yaml").write_text(dump(bundle))
    lab.pulumi("stack", "rm", "--yes", "--force", "--preserve-config")
    lab.pulumi("stack", "init", lab.stack_name)
    assert "new cluster" not in cluster.up({"cluster.importSecrets": "secrets.yaml"})
    assert cluster.talosctl.boot_id(cluster.first) == before
    assert node_names(cluster) == ["cp1"]


def test_destroy_leaves_the_machine_in_maintenance_mode(cluster):
    talosctl = cluster.talosctl
    cluster.destroy()
    assert talosctl.in_maintenance(cluster.first)
    assert not talosctl.answers(cluster.first)
