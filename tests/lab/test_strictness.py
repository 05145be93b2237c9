"""The stand-ins refuse what the real things would, and what `talosctl validate` lets through."""

import sys

import pytest

from support.labs import DrivenLab, until
from support.stacks import UPSTREAM, homelab, needs_upstream
from talos_stack.common.documents import dump, talos_document
from talos_stack.rehearsal.kubernetes.releases import Release
from talos_stack.rehearsal.kubernetes.values import unknown_keys
from talos_stack.rehearsal.plugins.model import misfits
from talos_stack.rehearsal.plugins.talos_secrets import CLIENT
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Configuration, Image, patched
from talos_stack.rehearsal.talos.machine import Stage


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with DrivenLab(tmp_path_factory.mktemp("lab"), homelab()) as lab:
        generate = "gen", "config", "test", "https://192.0.2.10:6443", "--talos-version=v1.12"
        lab.workspace.run("talosctl", *generate, cwd=lab.workspace.root)
        yield lab


def configure(lab, label, *patches, link="enp1s0"):
    machine = lab.fleet.labelled(label)
    machine.stage = Stage.MAINTENANCE
    lab.fleet.wipe(machine, ["STATE"])
    documents = [
        {
            "machine": {"install": {"disk": "/dev/nvme0n1"}},
            "cluster": {"network": {"cni": {"name": "none"}}},
        },
        talos_document(
            "LinkConfig", name=link, addresses=[{"address": f"{machine.boot_address}/24"}]
        ),
        *patches,
    ]
    base = (lab.workspace.root / "controlplane.yaml").read_text()
    text = patched(base, [dump(document) for document in documents], lab.workspace)
    lab.fleet.configure(machine, Configuration.validated(text, lab.workspace))
    return machine


def test_snake_case_keys_are_refused():
    given = {"ca_certificate": "a", "clientCertificate": "b", "clientKey": 3}
    assert list(misfits(given, CLIENT)) == [
        "ca_certificate: invalid or unknown key",
        "caCertificate: required, and missing",
        "clientKey: expected str, got int",
    ]


def test_an_unconfigured_machine_answers_only_at_its_boot_address(lab):
    assert lab.run("talosctl", "version", "--insecure", "-n", "192.0.2.121").returncode == 0
    refused = lab.run("talosctl", "version", "--insecure", "-n", "192.0.2.21")
    assert "no machine answers at 192.0.2.21" in refused.stderr


def test_a_link_that_does_not_exist_cuts_the_machine_off(lab):
    machine = configure(lab, "cp2", link="eth7")
    assert machine.cut_off
    assert machine.defects[0] == "the link eth7 does not exist"


def test_a_firewall_that_blocks_etcd_is_noticed(lab):
    selector = {"ports": ["2379-2380"], "protocol": "tcp"}
    rule = talos_document(
        "NetworkRuleConfig", name="etcd", portSelector=selector, ingress=[{"subnet": "10.0.0.0/8"}]
    )
    assert configure(lab, "cp3", rule).defects == [
        "its firewall blocks etcd (tcp/2379 from 192.0.2.13)",
        "its firewall blocks etcd (tcp/2380 from 192.0.2.13)",
    ]


def test_a_gateway_that_is_not_there_and_an_unsent_schematic_are_noticed(lab):
    route = talos_document("LinkConfig", name="enp1s0", routes=[{"gateway": "203.0.113.1"}])
    image = f"factory.talos.dev/metal-installer/{'a' * 64}:v1.13.9"
    lab.fleet.labelled("cp2").is_installed = False
    assert configure(lab, "cp2", route, {"machine": {"install": {"image": image}}}).defects == [
        "the gateway 203.0.113.1 is not on the link enp1s0",
        f'error validating installer image "{image}": not found',
    ]


def test_a_warning_is_recorded_and_an_error_is_refused(lab):
    bond = talos_document("BondConfig", name="bond0", links=["enp1s0"], bondMode="802.3ad")
    warnings = configure(lab, "cp2", bond).config.warnings
    assert "miimon was not specified for 802.3ad bond" in warnings
    assert lab.steps.events("warning")[-1].subject == "cp2"
    with pytest.raises(Refusal, match="bond mode must be specified"):
        configure(lab, "cp2", talos_document("BondConfig", name="bond0", links=["enp1s0"]))


def test_a_kind_passes_only_where_talos_and_the_provider_know_it(lab):
    variables = talos_document("EnvironmentConfig", variables={"A": "1"})
    machine = lab.fleet.labelled("cp2")
    until(lambda: machine.stage is not Stage.BOOTING)
    machine.image = Image("v1.13.9")
    configure(lab, "cp2", variables, variables | {"variables": {"B": "2"}})
    assert machine.config.of_kind("EnvironmentConfig")[0]["variables"] == {"A": "1", "B": "2"}
    is_too_new = lab.workspace.talosctl_series < (1, 13)
    assert machine.config.unchecked == ["EnvironmentConfig"] * is_too_new
    until(lambda: machine.works)
    machine.image = Image("v1.12.6")
    with pytest.raises(Refusal, match=r'"EnvironmentConfig" .* not registered in Talos 1\.12'):
        configure(lab, "cp2", variables)
    with pytest.raises(Refusal, match=r'"MadeUpConfig" .* not registered'):
        configure(lab, "cp2", talos_document("MadeUpConfig"))
    given = {"machineConfigurationInput": "", "configPatches": ["kind: SysctlConfig"]}
    with pytest.raises(Refusal, match=r'"SysctlConfig" .* not registered in Talos 1\.13'):
        lab.talos._apply(given)


def test_there_is_no_api_before_bootstrap_no_vip_unasked_and_no_pod_before_the_cni(lab):
    machine = configure(lab, "cp1")
    until(lambda: machine.works)
    with pytest.raises(Refusal, match="etcd has no quorum"):
        lab.cluster.route("192.0.2.11", 6443)
    lab.fleet.bootstrap(machine)
    until(lambda: lab.cluster.control_plane.is_up)
    assert lab.cluster.route("192.0.2.11", 6443)
    with pytest.raises(Refusal, match=r"no control plane holds 192\.0\.2\.10"):
        lab.cluster.route("192.0.2.10", 6443)
    assert lab.cluster.route("192.0.2.11", 443) is None
    with pytest.raises(Refusal, match="etcd data directory is not empty"):
        lab.fleet.bootstrap(machine)
    with pytest.raises(Refusal, match="no pod of web starts with no pod network"):
        lab.cluster.install(Release("web", "default", "web", "1.0.0", None, {}))
    wrong_port = {"k8sServiceHost": "localhost", "k8sServicePort": 7443}
    with pytest.raises(Refusal, match="Cilium dials port 7443, and KubePrism is on 7445"):
        lab.cluster.install(Release("cilium", "kube-system", "cilium", "1.20.3", None, wrong_port))


def test_an_address_that_the_lab_does_not_know_is_refused(lab):
    dial = "import socket; socket.create_connection(('elsewhere.invalid', 53))"
    assert (
        "nothing in the lab answers at elsewhere.invalid:53"
        in lab.run(sys.executable, "-c", dial).stderr
    )
    assert lab.steps.events("refused")[-1].subject == "elsewhere.invalid:53"


@needs_upstream
def test_a_misspelt_value_is_found_and_a_commented_one_is_not():
    values = {"socketLB": {"hostNamespaceOnly": True}, "operator": {"rolOutPods": True}}
    assert unknown_keys(values, UPSTREAM / "cilium") == [
        "operator.rolOutPods (did you mean rollOutPods?)"
    ]
