"""Each node's final configuration, as the real `talosctl` generates, patches and validates it."""

from ipaddress import IPv4Address

import pytest

from support.configurations import configure
from support.stacks import GONE, equinix, hetzner, homelab, settings, single_node
from talos_stack.clients.talos import offline
from talos_stack.common.documents import load_all
from talos_stack.rehearsal.talos import flows
from talos_stack.render import patches
from talos_stack.render.defaults import GENERATED, defaults
from talos_stack.render.merging import patched
from talos_stack.settings.schematics import schematic, schematic_id

ADMIN, PEER, STRANGER = map(IPv4Address, ("198.51.100.7", "192.0.2.99", "203.0.113.9"))


def test_a_bond_with_a_vlan_carries_the_address_and_the_vip():
    bond = {"bond": {"links": ["enp1s0", "00:00:5e:00:53:01"]}, "vlan": 20, "mtu": 9000}
    config = configure(single_node({"pools.control.interface": bond}), "cp1")
    (bonded,), (vlan,) = config.of_kind("BondConfig"), config.of_kind("VLANConfig")
    assert (bonded["links"], bonded["bondMode"], bonded["mtu"]) == (
        ["enp1s0", "net1"],
        "802.3ad",
        9000,
    )
    assert (vlan["parent"], vlan["addresses"]) == ("bond0", [{"address": "192.0.2.11/24"}])
    assert config.of_kind("Layer2VIPConfig")[0]["link"] == vlan["name"]


def test_a_worker_holds_no_vip_and_finds_its_card_by_mac():
    config = configure(homelab(), "w1")
    assert config.of_kind("Layer2VIPConfig") == []
    assert "00:00:5e:00:53:21" in config.of_kind("LinkAliasConfig")[0]["selector"]["match"]
    assert config.of_kind("TimeSyncConfig")[0]["ntp"] == {"servers": ["time.example.com"]}


def test_a_disk_by_selector_encryption_and_mirrors():
    changes = {
        "pools.workers.disks.install": {"model": "Samsung*", "size": ">=500gb"},
        "cluster.diskEncryption": True,
        "cluster.registryMirrors": {"docker.io": "https://mirror.example.com"},
    }
    config = configure(homelab(changes), "w2")
    assert config.get("machine.install.diskSelector") == {"model": "Samsung*", "size": ">= 500GB"}
    assert {volume["name"] for volume in config.of_kind("VolumeConfig")} == {"STATE", "EPHEMERAL"}
    (mirror,) = config.of_kind("RegistryMirrorConfig")
    assert mirror["endpoints"] == [{"url": "https://mirror.example.com"}]


@pytest.mark.parametrize(
    "disk", ["/dev/sdb", {"model": 'Big "*', "serial": "S1", "size": ">= 1TB"}]
)
def test_longhorn_gets_a_volume_on_its_disk_alone(disk):
    changes = {"addons.longhorn": {}, "pools.workers.disks.longhorn": disk}
    sections = homelab(changes | {"cluster.diskEncryption": True})
    (volume,) = configure(sections, "w1").of_kind("UserVolumeConfig")
    assert volume["provisioning"]["diskSelector"]["match"].startswith("!system_disk && ")
    assert volume["encryption"]["provider"] == "luks2"
    assert configure(sections, "cp1").of_kind("UserVolumeConfig") == []


def test_the_users_patches_come_last_from_cluster_to_node():
    def sysctls(level, *keys):
        return [{"machine": {"sysctls": dict.fromkeys(keys, level)}}]

    changes = {
        "cluster.patches": sysctls("cluster", "a", "b", "c"),
        "pools.workers.patches": sysctls("pool", "b", "c"),
        "pools.workers.nodes.0.patches": sysctls("node", "c"),
    }
    config = configure(homelab(changes), "w1")
    assert config.get("machine.sysctls") == {"a": "cluster", "b": "pool", "c": "node"}


def test_labels_and_taints_stay_text():
    labels = {"a": "1e3", "b": "yes", "c": "0o7"}
    config = configure(
        homelab({"pools.workers.labels": labels, "pools.workers.taints": "gpu=1:NoSchedule"}), "w1"
    )
    assert config.get("machine.nodeLabels") == labels
    assert config.get("machine.kubelet.extraConfig.registerWithTaints") == [
        {"key": "gpu", "value": "1", "effect": "NoSchedule"}
    ]


def test_host_names_are_short_and_no_domain_is_searched():
    config = configure(homelab(), "cp2")
    assert config.hostname == "cp2"
    assert config.of_kind("ResolverConfig")[0]["searchDomains"] == {"disableDefault": True}


@pytest.mark.parametrize(("changes", "works"), [({}, False), ({"pools.workers": GONE}, True)])
def test_control_planes_announce_services_when_they_run_workloads(changes, works):
    config = configure(homelab(changes), "cp1")
    assert config.get("cluster.allowSchedulingOnControlPlanes", False) == works
    assert (patches.NO_LOAD_BALANCERS not in config.get("machine.nodeLabels", {})) == works


@pytest.mark.parametrize("masquerade", [False, True])
def test_host_dns_is_not_forwarded_to_under_bpf_masquerading(masquerade):
    config = configure(homelab({"addons.cilium.values.bpf.masquerade": masquerade}), "w1")
    assert config.get("machine.features.hostDNS.forwardKubeDNSToHost") is not masquerade


def test_the_firewall_passes_the_cluster_and_admins_and_no_one_else():
    config = configure(homelab({"cluster.adminCidrs": "198.51.100.0/24"}), "cp1")
    needed = [*flows.needed(config, [flows.Peer(PEER, True)], 8472), *flows.of_admin(config, ADMIN)]
    assert all(flows.allows(config, flow) for flow in needed)
    assert not any(flows.allows(config, flow._replace(source=STRANGER)) for flow in needed)
    for private in (2379, 10250):
        assert not flows.allows(config, flows.Flow("", "tcp", private, ADMIN))


def test_nothing_is_installed_by_inline_manifests_and_anonymous_access_stays_off():
    config = configure(homelab(), "cp1")
    assert not config.get("cluster.inlineManifests")
    assert not config.get("cluster.extraManifests")
    assert not config.get("cluster.apiServer.extraArgs.anonymous-auth")
    assert config.get("cluster.apiServer.certSANs")[-1] == "k8s.lab.example.com"


def test_what_a_role_shares_names_no_single_node():
    before, after = settings(homelab()), settings(homelab({"pools.workers.nodes.1": GONE}))
    for role in ("controlplane", "worker"):
        shared = (patches.for_role(stack, role) for stack in (before, after))
        assert next(shared) == next(shared)


@pytest.mark.parametrize(
    ("extensions", "arguments", "published"),
    [
        ([], [], "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"),
        (
            [],
            ["noapic", "nolapic"],
            "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c",
        ),
        (
            ["iscsi-tools", "mdadm", "zfs", "gvisor"],
            [],
            "87e388849632dc79350f72c0a0aec1fe084bd0dce6049802bf8c17cc1352cab4",
        ),
    ],
)
def test_schematics_get_the_factorys_ids_whatever_the_order(extensions, arguments, published):
    for order in (extensions, extensions[::-1]):
        assert schematic_id(schematic(order, arguments)) == published


@pytest.mark.parametrize("contract", ["v1.12", "v1.13"])
@pytest.mark.parametrize("role", ["controlplane", "worker"])
def test_the_defaults_that_patches_are_fitted_to_are_talosctls(role, contract):
    def masked(real, assumed):
        if isinstance(real, dict) and isinstance(assumed, dict):
            return {key: masked(value, assumed.get(key)) for key, value in real.items()}
        return GENERATED if assumed == GENERATED else real

    stack, secrets = settings(homelab()), offline.throw_away_secrets()
    versions = {"talos_version": contract, "kubernetes_version": "1.35.4"}
    text = offline.generate("test", "https://192.0.2.10:6443", role, secrets, [], **versions)
    real, assumed = patched({}, load_all(text)), defaults(stack, role)
    # Older releases of talosctl write these with nothing in them.
    assert not real["machine"].pop("network", None)
    assert masked(real, assumed) == assumed


def test_hosted_nodes_render_with_placeholders_for_what_the_site_will_give():
    (held, _) = configure(hetzner(), "cp1").of_kind("HCloudVIPConfig")
    assert held["apiToken"] == "placeholder-token"
    (bond,) = configure(equinix(), "node1").get("machine.network.interfaces")
    assert [route["network"] for route in bond["routes"]] == [
        "169.254.255.1/32",
        "169.254.255.2/32",
    ]


@pytest.mark.parametrize(
    ("selector", "volume"),
    [
        ({"type": "NVMe", "size": "<=100G"}, 'disk.size <= 100000000000u && disk.transport != ""'),
        ({"wwid": "eui.01*"}, 'glob("eui.01*", disk.wwid)'),
        ({"busPath": "/pci0000:00/*", "modalias": "scsi:*", "uuid": "a-b"}, "disk.bus_path"),
    ],
)
def test_disks_are_picked_by_every_selector(selector, volume):
    sections = homelab({"pools.workers.disks": {"install": selector}})
    assert configure(sections, "w2").get("machine.install.diskSelector").keys() == selector.keys()
    sections = homelab({"addons.longhorn": {}, "pools.workers.disks.longhorn": selector})
    (found,) = configure(sections, "w2").of_kind("UserVolumeConfig")
    assert volume in found["provisioning"]["diskSelector"]["match"]
