"""Patches mean what they mean to Talos, and win over what the stack generates."""

import textwrap

import pytest

from support.configurations import configure, findings
from support.stacks import GONE, ROOT, homelab, settings
from talos_stack.references import Reference
from talos_stack.render.fields import fields
from talos_stack.render.nodes import Rendering
from talos_stack.settings.addresses import NO_LOAD_BALANCERS

TYPED = """\
machine:
  nodeLabels: {a: off, b: yes, c: 1.10, d: "010", e: !!str 1e3}
  nodeAnnotations: {f: 12:30, g: 2026-01-02}
  install: {wipe: off}
  files:
    - {path: /var/note, op: create, permissions: 0o644, content: "cost = $5"}
"""


def document(kind, **fields):
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


def with_patches(*patches, **changes):
    return homelab({"cluster.patches": list(patches), **changes})


def stack_file(folder, patch):
    line = "    serviceCidr: 10.96.0.0/12\n"
    patches = "    patches:\n" + textwrap.indent(patch, "      ")
    text = (ROOT / "Pulumi.homelab.yaml").read_text().replace(line, line + patches)
    (folder / "Pulumi.test.yaml").write_text(text)
    return folder / "Pulumi.test.yaml"


@pytest.mark.parametrize(
    "entry",
    [
        '- "@typed.yaml"\n',
        "- |\n" + textwrap.indent(TYPED, "  "),
        "-\n" + textwrap.indent(TYPED, "  "),
    ],
    ids=["file", "text", "mapping"],
)
def test_scalars_arrive_as_talos_reads_them(entry, tmp_path):
    (tmp_path / "typed.yaml").write_bytes(b"\xef\xbb\xbf" + TYPED.replace("\n", "\r\n").encode())
    config = configure(stack_file(tmp_path, entry), "w1")
    labels = {"a": "off", "b": "yes", "c": "1.10", "d": "010", "e": "1e3"}
    assert config.get("machine.nodeLabels") == labels
    assert config.get("machine.nodeAnnotations") == {"f": "12:30", "g": "2026-01-02"}
    assert config.get("machine.install.wipe") is False
    assert "permissions: 0o644" in config.text
    assert config.get("machine.files")[0]["content"] == "cost = $5"


def test_a_file_may_hold_several_documents_with_anchors(tmp_path):
    (tmp_path / "two.yaml").write_text(
        "---\nmachine:\n  sysctls: &shared {a: '1'}\n  sysfs: {<<: *shared, b: '2'}\n---\n---\n"
        "{apiVersion: v1alpha1, kind: WatchdogTimerConfig, device: /dev/watchdog0}\n"
    )
    config = configure(stack_file(tmp_path, '- "@./two.yaml"\n'), "w1")
    assert config.get("machine.sysfs") == {"a": "1", "b": "2"}
    assert config.of_kind("WatchdogTimerConfig")[0]["device"] == "/dev/watchdog0"


def test_the_users_resolvers_and_time_servers_take_the_place_of_ours():
    resolver = document("ResolverConfig", nameservers=[{"address": "192.0.2.3"}])
    time = document("TimeSyncConfig", ntp={"servers": ["ntp.example.org"]})
    config = configure(with_patches(resolver, time), "w1")
    assert config.of_kind("ResolverConfig")[0]["nameservers"] == [{"address": "192.0.2.3"}]
    assert config.of_kind("TimeSyncConfig")[0]["ntp"] == {"servers": ["ntp.example.org"]}


def test_beside_an_older_field_our_own_values_take_that_form_too():
    older = {"network": {"searchDomains": ["example.org"]}, "time": {"bootTimeout": "2m0s"}}
    config = configure(with_patches({"machine": older}), "w1")
    assert config.of_kind("ResolverConfig", "TimeSyncConfig") == []
    assert config.get("machine.network.nameservers") == ["192.0.2.2"]
    assert config.get("machine.network.disableSearchDomain") is True
    assert config.get("machine.time") == {"servers": ["time.example.com"], "bootTimeout": "2m0s"}


def test_older_fields_win_over_our_documents():
    key = {"provider": "luks2", "keys": [{"slot": 1, "nodeID": {}}]}
    older = {
        "network": {"nameservers": ["192.0.2.3"]},
        "systemDiskEncryption": {"state": key},
        "registries": {"mirrors": {"docker.io": {"endpoints": ["https://b.example.com"]}}},
    }
    ours = {"cluster.diskEncryption": True}
    ours["cluster.registryMirrors"] = {"docker.io": "https://a.example.com"}
    config = configure(with_patches({"machine": older}, **ours), "w1")
    assert config.get("machine.network.nameservers") == ["192.0.2.3"]
    assert [volume["name"] for volume in config.of_kind("VolumeConfig")] == ["EPHEMERAL"]
    assert config.of_kind("RegistryMirrorConfig") == []


def test_a_value_that_talos_takes_for_none_still_wins():
    accept = document("NetworkDefaultActionConfig", ingress="accept")
    emptied = {"machine": {"nodeLabels": {"tier": ""}}}
    config = configure(with_patches(accept, emptied, **{"pools.workers.labels.tier": "a"}), "w1")
    assert config.of_kind("NetworkDefaultActionConfig")[0]["ingress"] == "accept"
    assert config.get("machine.nodeLabels") == {"tier": ""}


def test_restating_what_is_generated_changes_nothing():
    exempt = {"exemptions": {"namespaces": ["kube-system"]}}
    newest = {"cluster.talosVersion": "v1.14.0"}
    restated = [
        {"machine": {"features": {"kubePrism": {"enabled": True, "port": 7445}}}},
        {"machine": {"network": {"hostname": "cp1"}, "certSANs": ["cp1.lab.example.com"]}},
        document("HostnameConfig", **{"$patch": "delete"}),
        {"cluster": {"network": {"podSubnets": ["10.244.0.0/16"], "cni": {"name": "none"}}}},
        {
            "cluster": {
                "apiServer": {
                    "admissionControl": [{"name": "PodSecurity", "configuration": exempt}]
                }
            }
        },
        document("LinkConfig", name="enp1s0", addresses=[{"address": "192.0.2.11/24"}]),
        document("KubePrismConfig", port=7445),
        document("KubeClusterConfig", clusterName="test", endpoint="https://192.0.2.10:6443"),
    ]
    sections = homelab(newest | {"pools.control.nodes.0.patches": restated})
    assert findings(sections) == []
    patched, plain = configure(sections, "cp1"), configure(homelab(newest), "cp1")
    assert patched.documents[1:] == plain.documents[1:]
    for field in ("machine.certSANs", "cluster.network", "cluster.apiServer.admissionControl"):
        assert patched.get(field) == plain.get(field)


def test_a_deletion_is_skipped_on_nodes_that_have_nothing_to_delete():
    sections = with_patches({"machine": {"nodeLabels": {NO_LOAD_BALANCERS: {"$patch": "delete"}}}})
    assert findings(sections) == []
    assert not configure(sections, "cp1").get("machine.nodeLabels")
    assert not configure(sections, "w1").get("machine.nodeLabels")


def test_a_list_item_can_be_deleted_and_given_anew_in_one_patch():
    plugin = {
        "name": "PodSecurity",
        "configuration": {"exemptions": {"namespaces": ["kube-system"]}},
    }
    both = [{"name": "PodSecurity", "$patch": "delete"}, plugin]
    sections = homelab(
        {"pools.control.patches": {"cluster": {"apiServer": {"admissionControl": both}}}}
    )
    assert configure(sections, "cp1").get("cluster.apiServer.admissionControl") == [plugin]


def test_the_firewall_follows_etcd_to_another_network():
    extra = {"storage": {"name": "enp2s0", "dhcp": True}}
    patch = {"cluster": {"etcd": {"advertisedSubnets": ["198.51.100.0/24"]}}}
    changes = {"pools.control.patches": patch, "pools.control.extraInterfaces": extra}
    config = configure(homelab(changes), "cp1")
    assert config.get("cluster.etcd.advertisedSubnets") == ["198.51.100.0/24"]
    (rule,) = (
        candidate
        for candidate in config.of_kind("NetworkRuleConfig")
        if candidate["name"] == "etcd"
    )
    assert {"subnet": "198.51.100.0/24"} in rule["ingress"]


@pytest.mark.parametrize("secret", ["0o644", "yes", "a: b\n- '\"#${secret:other}\\", "ü {x} "])
def test_a_secret_arrives_as_text_whatever_it_holds(secret):
    login = document("RegistryAuthConfig", name="r.example.com", username="$${secret:me}")
    environment = {"machine": {"env": {"KEY": "a-${secret:key}-b"}}}
    sections = with_patches(login | {"password": "${secret:key}"}, environment)
    config = configure(sections, "w1", {Reference("secret", "key"): secret})
    (found,) = config.of_kind("RegistryAuthConfig")
    assert (found["username"], found["password"]) == ("${secret:me}", secret)
    assert config.get("machine.env.KEY") == f"a-{secret}-b"


def test_a_secret_is_asked_for_and_is_shown_only_by_its_name():
    stack = settings(with_patches({"machine": {"env": {"TOKEN": "${secret:token}"}}}))
    assert stack.secrets()["talos-stack:token"].required
    assert fields(Rendering(stack).nodes["w1"].patches)["machine.env.TOKEN"] == "${secret:token}"


def test_a_placeholder_has_the_form_that_its_field_needs():
    peer = {"publicKey": "${secret:peer}", "allowedIPs": ["${secret:range}"]}
    tunnel = document("WireguardConfig", name="wg0", privateKey="${secret:key}", peers=[peer])
    assert findings(with_patches(tunnel, **{"pools.workers": GONE})) == []


def test_a_refused_secret_is_not_echoed():
    sections = with_patches({"machine": {"nodeLabels": {"a": "${secret:label}"}}})
    (message,) = findings(sections, {"label": "hunter two"})
    assert 'label value "[secret]" is invalid' in message
