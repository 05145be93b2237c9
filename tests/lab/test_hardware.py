"""A machine gets what its owner names, and a configuration that needs anything else is refused."""

from ipaddress import ip_address, ip_interface

import pytest

from talos_stack.common.documents import dump, load_all
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Configuration, Image
from talos_stack.rehearsal.talos.devices import Card, Drive
from talos_stack.rehearsal.talos.hardware import Hardware
from talos_stack.rehearsal.talos.links import Uplink
from talos_stack.rehearsal.talos.machine import Machine
from talos_stack.rehearsal.talos.rack import Rack
from talos_stack.rehearsal.talos.selectors import LinkSelector, size_condition

LEASE = ip_interface("192.0.2.11/24")
ANY_CARD = Uplink(LEASE, (LEASE,), (ip_address("192.0.2.1"),))
TWO_CARDS = Hardware(
    (Card("eth0", "02:00:00:00:00:00"), Card("eth1", "02:00:00:00:00:01", {"driver": "igc"})),
    (Drive("/dev/sda"),),
    uplink=Uplink(LEASE, (LEASE,), cards=frozenset({"eth0"})),
)
STATIC = "addresses: [{address: 192.0.2.11/24}]"


def documents(*lines):
    return [load_all(f"{{{line}}}")[0] for line in lines]


def older(*devices):
    return f"machine: {{network: {{interfaces: [{', '.join(f'{{{link}}}' for link in devices)}]}}}}"


def alias(name, match):
    return f"kind: LinkAliasConfig, name: '{name}', selector: {{match: '{match}'}}"


def machine(hardware, lines, version="v1.13.9"):
    patches = documents(*lines)
    main = next((patch for patch in patches if "kind" not in patch), {"machine": {}})
    main["machine"].setdefault("install", {"disk": "/dev/sda"})
    text = dump(main, *(patch for patch in patches if "kind" in patch))
    return Machine("m", "192.0.2.11", hardware, Image(version), configuration=Configuration(text))


def racked(lines):
    rack = Rack()
    rack.cards_for(documents(*lines))
    rack.drive("/dev/sda", {})
    rack.drives_for(documents(*lines))
    return machine(Hardware(tuple(rack.cards), tuple(rack.drives), uplink=ANY_CARD), lines)


def misfits(host):
    return list(host.hardware.misfits(host.config, host.image.series))


VALID = {
    "a route with no gateway, and a gateway behind it": [
        "kind: LinkConfig, name: eth0, addresses: [{address: 192.0.2.11/32}], "
        "routes: [{destination: 198.51.100.1/32}, {gateway: 198.51.100.1}, {gateway: 'fe80::1'}]"
    ],
    "a bridge over a card, beside WireGuard, a dummy and a VRF": [
        f"kind: BridgeConfig, name: br0, links: [enp1s0], {STATIC}",
        "kind: WireguardConfig, name: wg0, addresses: [{address: 'fd00::1/64'}]",
        "kind: DummyLinkConfig, name: dummy0",
        "kind: VRFConfig, name: blue, links: [enp2s0, dummy0]",
    ],
    "a bond of numbered aliases, with DHCP on its VLAN": [
        alias("net%d", 'link.driver == "ixgbe" && glob("00:1b:*", mac(link.permanent_addr))'),
        "kind: BondConfig, name: bond0, links: [net0, net1]",
        "kind: VLANConfig, name: bond0.7, vlanID: 7, parent: bond0",
        "kind: DHCPv4Config, name: bond0.7",
    ],
    "the only card, which is also named": [
        alias("ethSel0", "link.type == 1"),
        "kind: DHCPv4Config, name: ethSel0",
        "kind: EthernetConfig, name: eno1",
    ],
    "the older form": [
        older(
            "interface: bond0, dhcp: true, vlans: [{vlanId: 9, addresses: [10.9.0.2/24], "
            "routes: [{network: 10.0.0.0/8, gateway: 10.9.0.1}]}], "
            "bond: {deviceSelectors: [{hardwareAddr: '00:00:5e:00:53:a*', physical: true}]}",
            "deviceSelector: {busPath: '0000:03:*'}, ignore: true",
            "interface: wg0, wireguard: {}, addresses: [10.8.0.1/24]",
            "interface: br0, bridge: {interfaces: [eth3]}",
            "interface: dummy0, dummy: true",
        )
    ],
    "the default DHCP of a card that only the older form leaves alone": [
        older("interface: eth1, addresses: [10.9.0.2/24]"),
        "kind: EthernetConfig, name: eth0",
    ],
}


@pytest.mark.parametrize("lines", VALID.values(), ids=VALID)
def test_a_valid_network_fits_the_cards_that_it_names(lines):
    host = racked(lines)
    assert misfits(host) == []
    assert "192.0.2.11" in [str(address.ip) for address in host.interfaces]


@pytest.mark.parametrize(
    ("lines", "misfit"),
    [
        (["kind: LinkConfig, name: eth2"], "the link eth2 does not exist"),
        (["kind: VLANConfig, name: v, vlanID: 2, parent: bond0"], "the link bond0 does not exist"),
        ([alias("net0", "true")], "the link alias net0 matches 2 cards"),
        ([alias("net0", 'link.driver == "e1000"')], "the link alias net0 matches 0 cards"),
        ([older("deviceSelector: {driver: e1000}")], "no card matches {'driver': 'e1000'}"),
        ([f"kind: LinkConfig, name: eth1, {STATIC}"], "eth1 has no cable to 192.0.2.0/24"),
        (
            [f"kind: LinkConfig, name: eth0, {STATIC}, routes: [{{gateway: '2001:db8::1'}}]"],
            "the gateway 2001:db8::1 is not on the link eth0",
        ),
        (
            ["machine: {install: {diskSelector: {type: nvme}}}"],
            "the install disk {'type': 'nvme'} does not exist",
        ),
    ],
)
def test_what_a_machine_lacks_is_refused(lines, misfit):
    assert misfits(machine(TWO_CARDS, lines)) == [misfit]


def test_a_misspelt_bond_is_not_taken_for_a_card():
    lines = ["kind: BondConfig, name: bond0, links: [eth0]", "kind: DHCPv4Config, name: bond1"]
    assert misfits(racked(lines)) == ["the link bond1 does not exist"]


def test_numbered_aliases_need_talos_1_13():
    lines = [alias("net%d", "true")]
    assert misfits(machine(TWO_CARDS, lines)) == []
    assert misfits(machine(TWO_CARDS, lines, "v1.12.6")) == ["the link alias net%d matches 2 cards"]


@pytest.mark.parametrize(
    "lines",
    [
        ["kind: DummyLinkConfig, name: dummy0"],
        ["kind: DHCPv4Config, name: eth1"],
        ["kind: VLANConfig, name: v, vlanID: 2, parent: eth0", "kind: DHCPv4Config, name: v"],
        ["kind: BondConfig, name: b, links: [eth0]", "kind: DHCPv4Config, name: eth0"],
        [older("interface: eth0, mtu: 9000")],
    ],
)
def test_there_is_no_lease_unless_the_right_link_asks(lines):
    assert machine(TWO_CARDS, []).interfaces == [LEASE]
    assert machine(TWO_CARDS, lines).interfaces == []


@pytest.mark.parametrize(
    "lines",
    [
        [older("interface: eth0, dhcp: true, vip: {ip: VIP}")],
        ["kind: Layer2VIPConfig, name: VIP, link: eth0"],
    ],
)
@pytest.mark.parametrize(("vip", "is_held"), [("192.0.2.10", True), ("203.0.113.10", False)])
def test_a_vip_is_held_only_in_the_network_of_its_link(lines, vip, is_held):
    host = machine(
        TWO_CARDS, [line.replace("VIP,", f"{vip},").replace("VIP}", f"{vip}}}") for line in lines]
    )
    assert host.network.holds_vip(vip) == is_held


@pytest.mark.parametrize(
    "selector",
    [
        "size: '<=100G', model: 'QEMU*'",
        "size: '> 1,024 GiB', type: hdd",
        "type: sd, uuid: 'a*', wwid: 'eui.[1]'",
        "busPath: '/pci0000:00/0000:00:17.0/*', modalias: 'scsi:t-0x00', serial: S1",
    ],
)
def test_each_disk_selector_gets_its_disk(selector):
    host = racked([f"machine: {{install: {{diskSelector: {{{selector}}}}}}}"])
    assert host.hardware.install_disk(host.config).path != "/dev/sda"


def test_sizes_are_read_as_talos_reads_them():
    sizes = ["42", "1.5k", "== 2 Mi", ">=1tb", "<3EiB"]
    expected = [("==", 42), ("==", 1500), ("==", 2 << 20), (">=", 10**12), ("<", 3 << 60)]
    assert list(map(size_condition, sizes)) == expected


def test_a_link_selector_is_evaluated_or_refused():
    card = TWO_CARDS.cards[1].status
    assert LinkSelector('!link.driver.startsWith("e") && link.type in [1u]').matches(card)
    assert not LinkSelector('link.driver != "igc" || link.bus_path == "a && !b"').matches(card)
    with pytest.raises(Refusal, match="the lab cannot evaluate the link selector `open"):
        LinkSelector('open("x")').matches(card)


@pytest.mark.parametrize(("in_full", "name"), [("false", "node1"), ("true", "node1.example.com")])
def test_kubernetes_knows_the_first_label_unless_told_otherwise(in_full, name):
    lines = [
        f"machine: {{kubelet: {{registerWithFQDN: {in_full}}}}}",
        "kind: HostnameConfig, hostname: Node1.example.com",
    ]
    host = machine(TWO_CARDS, lines)
    assert (host.name, host.hostname) == (name, "Node1")
