"""The lab's nodes do as Talos's source says, asked through the real `talosctl`."""

import json
from ipaddress import IPv4Address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from support.labs import DrivenLab, until
from support.stacks import homelab
from talos_stack.common.documents import dig, dump, load_all, talos_document
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.rehearsal.kubernetes.upgrade import upgrade_kubernetes
from talos_stack.rehearsal.steps import Fault, Refusal
from talos_stack.rehearsal.talos.configuration import Configuration, Image, patched
from talos_stack.rehearsal.talos.machine import Stage

ADDRESSES = {"cp1": "192.0.2.11", "cp2": "192.0.2.12", "cp3": "192.0.2.13"}
ENV = {"machine": {"env": {"A": "1"}}}
LABEL = {"machine": {"nodeLabels": {"rack": "a"}}}
ONLY_NODES = talos_document(
    "NetworkRuleConfig",
    name="apid",
    portSelector={"ports": [50000, 6443], "protocol": "tcp"},
    ingress=[{"subnet": "192.0.2.0/25"}, {"subnet": "10.244.0.0/16"}],
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DrivenLab(tmp_path_factory.mktemp("lab"), homelab()) as lab:
        generate = "gen", "config", "test", "https://192.0.2.11:6443", "--talos-version=v1.12"
        install = "--install-disk=/dev/nvme0n1", "--kubernetes-version=1.33.5"
        lab.workspace.run("talosctl", *generate, *install, cwd=lab.workspace.root)
        lab.base = Configuration((lab.workspace.root / "controlplane.yaml").read_text())
        for name in ADDRESSES:
            lab.fleet.configure(lab.fleet.labelled(name), lab.base)
        until(lambda: lab.fleet.labelled("cp1").works)
        lab.fleet.bootstrap(lab.fleet.labelled("cp1"))
        until(lambda: lab.cluster.control_plane.is_up)
        yield lab


@pytest.fixture
def lab(cluster):
    """Three control planes of Talos 1.12, freshly booted."""
    cluster.steps.heal()
    for machine in map(cluster.fleet.labelled, ADDRESSES):
        machine.persistent, machine.next_image = cluster.base, Image("v1.12.6")
        cluster.fleet.reboot(machine)
    until(lambda: len(cluster.fleet.etcd.up) == 3)
    cluster.cluster.kubelets.report()
    cluster.mark = cluster.steps.now()
    return cluster


def talosctl(lab, *arguments, node="cp1", through=None):
    config = f"--talosconfig={lab.workspace.root / 'talosconfig'}"
    target = "-n", ADDRESSES[node], "-e", ADDRESSES[through or node]
    return lab.run("talosctl", *arguments, config, *target)


def apply(lab, patch, *flags, **where):
    text = patched(lab.base.text, [dump(patch)] if patch else [], lab.workspace)
    with lab.workspace.files(config=text) as folder:
        return talosctl(lab, "apply-config", f"--file={folder / 'config'}", *flags, **where).stderr


def get(lab, kind):
    listed = load_all(talosctl(lab, "get", kind, "-o", "yaml").stdout)
    return {item["metadata"]["id"]: item["spec"] for item in listed}


def test_what_needs_a_reboot_depends_on_the_version(lab):
    machine = lab.fleet.labelled("cp1")
    assert "can't be applied in immediate mode" in apply(lab, ENV, "--mode=no-reboot")
    assert "can't be applied in immediate mode" in apply(lab, ENV, "--mode=try")
    assert "with a reboot (skipped in dry-run)" in apply(lab, ENV, "--dry-run")
    etcd = {"cluster": {"etcd": {"extraArgs": {"a": "1"}}}}
    assert "without a reboot" in apply(lab, etcd)
    assert machine.in_effect("cluster.etcd.extraArgs") is None

    machine.image = Image("v1.14.0")
    with pytest.raises(Refusal, match="the REBOOT mode is not supported"):
        lab.fleet.configure(machine, lab.base, "reboot")
    assert "without a reboot" in apply(lab, ENV | etcd)
    assert (machine.in_effect("machine.env"), lab.happened("down")) == (None, [])
    talosctl(lab, "reboot", "--wait=false")
    until(lambda: machine.works)
    assert machine.in_effect("machine.env") == {"A": "1"}
    assert machine.in_effect("cluster.etcd.extraArgs") == {"a": "1"}


def test_a_staged_configuration_waits_for_the_boot_and_shows_only_until_then(lab):
    assert get(lab, "hostname")["hostname"] == {"hostname": "cp1", "domainname": ""}
    assert list(get(lab, "machineconfig")) == ["v1alpha1"]
    assert "Staged configuration" in apply(lab, LABEL, "--mode=staged")
    shown = get(lab, "machineconfig")
    assert ("rack: a" in shown["persistent"], "rack: a" in shown["v1alpha1"]) == (True, False)
    assert "No changes." in apply(lab, None, "--dry-run")
    talosctl(lab, "reboot", "--wait=false")
    until(lambda: lab.fleet.labelled("cp1").works)
    assert ["rack: a" in text for text in get(lab, "machineconfig").values()] == [True]


def test_a_try_rolls_back_unless_any_other_apply_ends_it(lab):
    machine = lab.fleet.labelled("cp1")
    assert "reverted back in 1s" in apply(lab, LABEL, "--mode=try", "--timeout=1s")
    until(lambda: lab.happened("rollback") == ["rollback cp1"])
    assert machine.config is lab.base

    apply(lab, LABEL, "--mode=try")
    apply(lab, LABEL, "--mode=try", "--dry-run")
    assert machine.rollback
    assert "No changes." in apply(lab, LABEL, "--mode=staged", "--dry-run")
    assert (machine.rollback, machine.persistent) == (None, lab.base)
    assert machine.config.get("machine.nodeLabels.rack") == "a"


def test_a_lock_out_refuses_the_administrator_and_not_the_other_nodes(lab):
    assert "without a reboot" in apply(lab, ONLY_NODES)
    assert "firewall blocks apid (tcp/50000 from 192.0.2.254)" in talosctl(lab, "version").stderr
    with pytest.raises(Refusal, match=r"the firewall of 192\.0\.2\.11 blocks 192\.0\.2\.254"):
        lab.cluster.route("192.0.2.11", 6443)
    assert len(lab.fleet.etcd.up) == 3
    assert talosctl(lab, "version", through="cp2").returncode == 0
    lab.tool("lab", "move", "192.0.2.99")
    assert talosctl(lab, "version").returncode == 0
    lab.fleet.admin_address = IPv4Address("192.0.2.254")


def test_an_api_server_restarts_after_the_apply_and_never_with_an_unknown_flag(lab):
    def mirror():
        pod = lab.cluster.api.get(Ref("v1", "Pod", "kube-apiserver-cp1", "kube-system"))
        version = dig(pod, ("metadata", "annotations", "talos.dev/config-version"))
        return version, dig(pod, "status.conditions", [{}])[0].get("status")

    lab.steps.fail(Fault("static-pods"))
    apply(lab, {"cluster": {"apiServer": {"extraArgs": {"made-up": "1"}}}})
    rendered = {
        name: pod["metadata"]["annotations"] for name, pod in get(lab, "staticpods").items()
    }
    assert [annotations["talos.dev/config-version"] for annotations in rendered.values()] == [
        "2",
        "1",
        "1",
    ]
    until(lambda: lab.happened("fault"))
    assert mirror() == ("1", "True")
    lab.steps.heal()
    until(lambda: mirror() == ("2", "False"))
    assert "unknown flag: --made-up" in lab.steps.events("defect")[-1].detail
    with pytest.raises(Refusal, match=r"no kube-apiserver runs at 192\.0\.2\.11"):
        lab.cluster.route("192.0.2.11", 6443)
    apply(lab, {"cluster": {"apiServer": {"extraArgs": {"event-ttl": "2h"}}}})
    until(lambda: mirror() == ("3", "True"))


def test_the_control_planes_taint_follows_its_configuration(lab):
    def taints():
        return dig(lab.cluster.api.get(Ref("v1", "Node", "cp1")), "spec.taints", [])

    assert [taint["key"] for taint in taints()] == ["node-role.kubernetes.io/control-plane"]
    apply(lab, {"cluster": {"allowSchedulingOnControlPlanes": True}})
    until(lambda: taints() == [])
    apply(lab, None)
    until(lambda: len(taints()) == 1)


def test_an_image_that_is_not_there_is_neither_pulled_nor_installed(lab):
    lab.fleet.missing_images.add("v1.12.99")
    pull = "image", "pull", "--namespace=system"
    assert "not found" in talosctl(lab, *pull, "example.com/installer:v1.12.99").stderr
    assert talosctl(lab, *pull, "example.com/installer:v1.12.7").returncode == 0
    assert lab.happened("pull") == ["pull cp1"]
    lab.fleet.labelled("cp1").image = Image("v1.14.0")
    with pytest.raises(Refusal, match=r"v1\.14\.0 is too new to downgrade to v1\.12\.7"):
        lab.fleet.upgrade(lab.fleet.labelled("cp1"), "example.com/installer:v1.12.7", True)


def test_a_member_that_left_rejoins_at_boot_and_one_that_was_removed_does_not(lab):
    machine, etcd = lab.fleet.labelled("cp3"), lab.fleet.etcd

    def is_member_after_a_boot():
        lab.fleet.reboot(machine)
        until(lambda: machine.works)
        with lab.fleet.changing():
            return len(etcd.members) == 3

    talosctl(lab, "etcd", "leave", node="cp3")
    assert (len(etcd.members), is_member_after_a_boot()) == (2, True)
    talosctl(lab, "etcd", "remove-member", f"{machine.etcd_id:x}")
    assert not is_member_after_a_boot()
    lab.fleet.reset(machine, ["EPHEMERAL"], graceful=False, reboot=True)
    until(lambda: len(etcd.up) == 3)


def test_a_reset_keeps_the_system_on_its_disk(lab):
    machine = lab.fleet.labelled("cp2")
    lab.fleet.reset(machine, ["STATE", "EPHEMERAL"], graceful=True, reboot=True)
    until(lambda: machine.stage is Stage.MAINTENANCE)
    lab.give("cp2", disks=["/dev/nvme0n1", "/dev/sdb"])
    apply(lab, {"machine": {"install": {"disk": "/dev/sdb"}}}, "--insecure", node="cp2")
    until(lambda: machine.works)
    shown = talosctl(lab, "get", "systemdisk", "-o", "json", node="cp2").stdout
    assert json.loads(shown)["spec"]["devPath"] == "/dev/nvme0n1"


def test_upgrade_k8s_asks_every_node_first_and_prunes_from_1_13(lab):
    def upgrade(client, *flags):
        upgrade_kubernetes(lab.fleet, lab.cluster.control_plane, ["--to=1.34.3", *flags], client)
        return lab.happened("unsafe")

    with pytest.raises(Refusal, match="unknown flag: --manifests-no-prune"):
        upgrade((1, 12), "--manifests-no-prune")
    assert upgrade((1, 13)) == []
    for name in ADDRESSES:
        lab.fleet.labelled(name).image = Image("v1.13.9")
    with pytest.raises(Refusal, match=r"compatibility with version v1\.13\.9 is not supported"):
        upgrade((1, 12))
    assert upgrade((1, 13), "--manifests-no-prune") == []
    assert upgrade((1, 13)) == ["unsafe upgrade-k8s"]
    lab.fleet.switch_off(lab.fleet.labelled("cp1"))
    assert "cp1 is switched off" in talosctl(lab, "upgrade-k8s", "--to", "1.34.3").stderr


def test_apid_refuses_a_client_certificate_that_is_not_marked_for_clients(lab, tmp_path):
    authority = lab.base.talos_trust.issuer
    with_use = authority.issue("", "os:admin")
    signer, key = (load_pem_private_key(pair.key, None) for pair in (authority, with_use))
    model = with_use.parsed
    unmarked = x509.CertificateBuilder(
        model.issuer,
        model.subject,
        key.public_key(),
        1,
        model.not_valid_before_utc,
        model.not_valid_after_utc,
        [
            extension
            for extension in model.extensions
            if not isinstance(extension.value, x509.ExtendedKeyUsage)
        ],
    ).sign(signer, None)
    answers = []
    for client in (with_use, KeyPair(unmarked.public_bytes(Encoding.PEM), with_use.key)):
        context = dict(zip(("crt", "key"), client.encoded, strict=True), ca=authority.encoded[0])
        (tmp_path / "config").write_text(dump({"context": "a", "contexts": {"a": context}}))
        target = "-e", ADDRESSES["cp1"], "-n", ADDRESSES["cp1"]
        answers.append(lab.run("talosctl", "version", f"--talosconfig={tmp_path}/config", *target))
    assert answers[0].returncode == 0, answers[0].stderr
    assert "code = Unavailable" in answers[1].stderr
