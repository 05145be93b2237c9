"""`talosctl get` against the lab's machines, and `talos-stack discover` on top of it."""

import json
from dataclasses import replace

import pytest
import yaml

from support.labs import DrivenLab
from support.stacks import homelab, problems
from talos_stack.cli.operations.discovery import survey
from talos_stack.clients.talos.errors import failure_of
from talos_stack.clients.talos.inventory import Inventory
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.documents import dump, load_all
from talos_stack.rehearsal.talos import factory
from talos_stack.rehearsal.talos.configuration import Configuration, Image, patched
from talos_stack.rehearsal.talos.devices import Card, Drive
from talos_stack.rehearsal.talos.machine import Stage

STICK = Drive("/dev/sda", "STICK", size=8 * 10**9, transport="usb")
CDROM = Drive("/dev/sr0", size=10**8, readonly=True, cdrom=True)
NVME = Drive("/dev/nvme0n1", "0123", "ACME\nrole: \x1b[2Jworker", 256 * 10**9, transport="nvme")
HDD = Drive("/dev/sdb", wwid="naa.5000", size=4 * 10**12, rotational=True)
SPARE = Card("eth9", "12:34:56:12:34:56", {"driver": "igc", "link_state": False})
PLAIN, BOARD, RUNNING, STICK_ONLY = "192.0.2.11", "192.0.2.12", "192.0.2.13", "192.0.2.121"
GRPC = 'connection error: desc = "{}"'
READ, WRITE = (f"{verb} tcp 192.0.2.2:41000->{RUNNING}:50000: {verb}" for verb in ("read", "write"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with DrivenLab(tmp_path_factory.mktemp("lab"), homelab()) as lab:
        plain, board, running, stick_only = map(lab.fleet.at, (PLAIN, BOARD, RUNNING, STICK_ONLY))
        cards = SPARE, *plain.hardware.cards
        plain.hardware = replace(plain.hardware, cards=cards, drives=(STICK, CDROM, HDD, NVME))
        plain.image = Image("v1.13.9")
        board.hardware = replace(board.hardware, arch="arm64", drives=(Drive("/dev/mmcblk0"),))
        stick_only.hardware = replace(stick_only.hardware, drives=(STICK,))
        board.image = stick_only.image = Image("v1.12.6")

        root = lab.workspace.root
        lab.workspace.run("talosctl", "gen", "config", "a", f"https://{RUNNING}:6443", cwd=root)
        schematic = "customization: {systemExtensions: {officialExtensions: [siderolabs/i915]}}"
        image = f"factory.talos.dev/installer-secureboot/{factory.register(lab.fleet, schematic)}"
        install = {"image": f"{image}:v1.13.9", "disk": running.hardware.drives[0].path}
        base, patch = (root / "controlplane.yaml").read_text(), {"machine": {"install": install}}
        lab.fleet.configure(running, Configuration(patched(base, [dump(patch)], lab.workspace)))
        while running.stage is not Stage.RUNNING:
            lab.steps.closed.wait(0.05)
        yield lab


def get(lab, address, *arguments):
    config = f"--talosconfig={lab.workspace.root / 'talosconfig'}"
    return lab.run("talosctl", "get", *arguments, config, "-n", address, "-e", address)


def test_a_running_machine_shows_its_schematic_and_configuration(lab):
    machine = lab.fleet.at(RUNNING)
    listed = load_all(get(lab, RUNNING, "extensions", "-o", "yaml").stdout)
    extension, schematic = (member["spec"]["metadata"] for member in listed)
    assert (extension["name"], schematic["name"]) == ("i915", "schematic")
    assert schematic["version"] == machine.image.schematic
    answer = json.loads(get(lab, RUNNING, "machineconfig", "v1alpha1", "-o", "json").stdout)
    assert answer["spec"] == machine.config.text
    assert "192.0.2.13/24" in get(lab, RUNNING, "addresses").stdout


def test_maintenance_mode_keeps_back_what_talos_does(lab):
    assert "not authorized" in get(lab, PLAIN, "machineconfig", "--insecure").stderr
    assert "doesn't exist" in get(lab, PLAIN, "links", "eth7", "--insecure").stderr
    refused = lab.run("talosctl", "version", "--insecure", "-n", BOARD)
    assert "API is not implemented in maintenance mode" in refused.stderr


def test_an_inventory_has_only_real_cards_and_disks(lab, monkeypatch):
    for name, value in lab.environment.items():
        monkeypatch.setenv(name, value)
    found = Inventory.ask(PLAIN)
    assert (found.version, found.arch, found.gateways) == ("v1.13.9", "amd64", ("192.0.2.1",))
    assert [(card.name, card.is_up, card.addresses) for card in found.cards] == [
        ("enp1s0", True, ("192.0.2.11/24",)),
        ("eth9", False, ()),
    ]
    assert [(disk.path, disk.type) for disk in found.disks] == [
        ("/dev/nvme0n1", "nvme"),
        ("/dev/sda", "ssd"),
        ("/dev/sdb", "hdd"),
    ]
    running = Inventory.ask(RUNNING, Talosctl((lab.workspace.root / "talosconfig").read_text()))
    assert (running.system_disk, running.secure_boot) == (running.disks[0].path, True)


def test_the_pool_can_be_pasted(lab):
    done = lab.tool("discover", PLAIN, BOARD, "--role", "worker")
    assert (done.returncode, done.stderr) == (0, "")
    pool = yaml.safe_load(f"config:\n{done.stdout}")["config"]["talos-stack:pools"]["workers"]
    assert [(node["disks"]["install"], node.get("image")) for node in pool["nodes"]] == [
        ({"serial": "0123"}, None),
        ("/dev/mmcblk0", {"arch": "arm64"}),
    ]
    assert pool["nodes"][0]["interface"] == {"mac": "02:c0:00:02:0b:00"}
    assert done.stdout.count("CHANGE: one of 2 disks, and it is wiped") == 1
    assert "# other card: eth9, 12:34:56:12:34:56, igc, down" in done.stdout
    assert '# other disk: {wwid: "naa.5000"} is /dev/sdb, 4,000 GB' in done.stdout
    assert r"ACME\nrole: \x1b[2Jworker" in done.stdout
    control = {"pools.control.nodes": [{"name": "cp1", "address": "192.0.2.19"}]}
    stack = homelab({**control, "pools.workers": pool, "addons": {}})
    assert [problem for problem in problems(stack) if "error" in problem] == []


def test_a_usb_disk_is_never_chosen_and_each_silent_machine_is_named(lab):
    done = lab.tool("discover", RUNNING, STICK_ONLY, "192.0.2.99")
    (node,) = yaml.safe_load(done.stdout)["talos-stack:pools"]["control"]["nodes"]
    assert (done.returncode, list(node)) == (1, ["name", "address", "interface"])
    assert "CHANGE: set disks.install" in done.stdout
    configured, silent = done.stderr.splitlines()
    assert configured.startswith("192.0.2.13 is configured already")
    assert silent.startswith("192.0.2.99 does not answer in maintenance mode")


def advice_for(monkeypatch, description):
    def ask(address):
        raise failure_of(f"rpc error: code = Unavailable desc = {description}")

    monkeypatch.setattr(Inventory, "ask", ask)
    _, (advice,) = survey([RUNNING])
    return advice


@pytest.mark.parametrize(
    "description",
    [
        GRPC.format("error reading server preface: remote error: tls: certificate required"),
        GRPC.format("error reading server preface: EOF"),
        GRPC.format(f"error reading server preface: {READ}: connection reset by peer"),
        GRPC.format(f"transport: failed to write client preface: {WRITE}: broken pipe"),
        f"{WRITE}: broken pipe",
        f"{WRITE}: connection reset by peer",
    ],
)
def test_a_configured_machine_is_known_whenever_its_refusal_arrives(monkeypatch, description):
    assert advice_for(monkeypatch, description).startswith("192.0.2.13 is configured already")


@pytest.mark.parametrize(
    "description",
    [
        GRPC.format("transport: Error while dialing: connect: connection refused"),
        GRPC.format(f"transport: authentication handshake failed: {WRITE}: broken pipe"),
        f"error reading from server: {READ}: connection reset by peer",
    ],
)
def test_a_connection_cut_at_another_moment_is_no_reason_for_a_reset(monkeypatch, description):
    assert advice_for(monkeypatch, description).startswith("192.0.2.13 does not answer")


def test_only_addresses_are_asked(lab):
    assert "'192.0.2.0/24' is not an IPv4 address" in lab.tool("discover", "192.0.2.0/24").stderr
