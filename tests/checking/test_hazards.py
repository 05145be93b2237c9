"""Patches that Talos accepts and that break a cluster, each with what the user is told."""

import pytest

from support.configurations import findings
from support.stacks import GONE, PODINFO, homelab, single_node

DERIVED = "is derived, and the rest of the stack relies on it. Fix:"
DHCP = {"pools.control.interface": {"dhcp": True}, "site.apiAddress": GONE}


def machine(**fields):
    return {"machine": fields}


def cluster(**fields):
    return {"cluster": fields}


def document(kind, **fields):
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


def rule(name, port):
    selector = {"ports": [port], "protocol": "tcp"}
    ingress = [{"subnet": "203.0.113.0/28"}]
    return document("NetworkRuleConfig", name=name, portSelector=selector, ingress=ingress)


# The patch, what is said of it, and other changes to a stack of one node.
HAZARDS = {
    "endpoint": (
        cluster(controlPlane={"endpoint": "https://192.0.2.99:6443"}),
        f"error: @ = cluster.controlPlane.endpoint: {DERIVED} remove it. On your own machines, "
        "set site.endpoint.",
    ),
    "KubePrism's port": (
        machine(features={"kubePrism": {"port": 7443}}),
        f"error: @ = machine.features.kubePrism.port: {DERIVED} remove it;",
    ),
    "KubePrism deleted": (
        machine(features={"$patch": "delete"}),
        "error: @ = machine.features: holds a derived value",
    ),
    "KubePrism's port in Talos 1.14": (
        document("KubePrismConfig", port=7443),
        f"error: @ = KubePrismConfig.port: {DERIVED}",
        {"cluster.talosVersion": "v1.14.0"},
    ),
    "pod range in Talos 1.14": (
        document("KubeNetworkConfig", podSubnets=["10.42.0.0/16"]),
        f"error: @ = KubeNetworkConfig.podSubnets: {DERIVED} set cluster.podCidr.",
        {"cluster.talosVersion": "v1.14.0"},
    ),
    "Flannel's document beside Cilium": (
        document("KubeFlannelCNIConfig", backendType="host-gw"),
        "error: @ = KubeFlannelCNIConfig: would install Flannel, and cluster.cni is cilium",
        {"cluster.talosVersion": "v1.14.0"},
    ),
    "document of a later Talos": (
        document("SysctlConfig"),
        "error: @ = SysctlConfig: is a document of Talos 1.14, and the nodes run v1.13.9.",
    ),
    "misspelt kind": (
        document("ResolveConfig"),
        "error: @ = ResolveConfig: is not a kind of Talos's. Fix: did you mean `ResolverConfig`?",
    ),
    "host name": (
        machine(network={"hostname": "other"}),
        f"error: @ = machine.network.hostname: {DERIVED} set the node's name.",
    ),
    "kubelet's version": (
        machine(kubelet={"image": "ghcr.io/siderolabs/kubelet:v1.34.0"}),
        f"error: @ = machine.kubelet.image: {DERIVED} set cluster.kubernetesVersion",
    ),
    "misspelt deletion": (
        cluster(apiServer={"admisionControl": {"$patch": "delete"}}),
        "warning: @ = cluster.apiServer.admisionControl: is deleted, but no node has it.",
    ),
    "discovery": (
        cluster(discovery={"enabled": False}),
        "warning: @ = cluster.discovery.enabled: turns the discovery service off, by which",
    ),
    "serving certificates": (
        machine(kubelet={"extraConfig": {"serverTLSBootstrap": True}}),
        "warning: @ = machine.kubelet.extraConfig.serverTLSBootstrap: needs an approver",
    ),
    "denied argument": (
        cluster(etcd={"extraArgs": {"data-dir": "/var/etcd"}}),
        "error: @ = cluster.etcd.extraArgs.data-dir: is an argument that Talos sets itself",
    ),
    "file outside /var": (
        machine(files=[{"path": "/etc/x", "op": "create", "content": ""}]),
        "error: @ = machine.files: creates /etc/x outside /var",
    ),
    "kernel arguments": (
        machine(install={"extraKernelArgs": ["quiet"]}),
        "Fix: list them in `image.kernelArgs` on the pool",
    ),
    "TPM": (
        machine(systemDiskEncryption={"state": {"keys": [{"slot": 0, "tpm": {}}]}}),
        "error: @ = machine.systemDiskEncryption: has a TPM key, which needs Secure Boot.",
    ),
    "no room beside EPHEMERAL": (
        document(
            "UserVolumeConfig",
            name="data",
            provisioning={"diskSelector": {"match": "system_disk"}, "minSize": "1GB"},
        ),
        "warning: @ = UserVolumeConfig/data: may find no room",
    ),
    "no node for pods": (
        cluster(allowSchedulingOnControlPlanes=False),
        "error: @ = cluster.allowSchedulingOnControlPlanes: leaves no node to run pods.",
    ),
    "a generated rule's name": (
        rule("apid", 50000),
        "error: @ = NetworkRuleConfig/apid: takes the place of the rule `apid`",
    ),
    "closed port": (
        cluster(controllerManager={"extraArgs": {"bind-address": "0.0.0.0"}}),
        "listens on port 10257, which the firewall keeps closed. Fix: add {name: port-10257, "
        "ports: 10257, protocol: tcp, from: [nodes, pods]} to cluster.firewall.allow.",
    ),
    "own firewall that locks the node": (
        document("NetworkDefaultActionConfig", ingress="block"),
        "error: @ = NetworkDefaultActionConfig.ingress: blocks the ports 50000, 6443, 50001, 2380",
        {"cluster.firewall": False},
    ),
    "older form of our link": (
        machine(network={"interfaces": [{"interface": "enp1s0", "dhcp": True}]}),
        "sets `dhcp` on enp1s0, which the stack sets up in another way. Fix: set it in `interface`",
    ),
    "our link in a bridge": (
        document("BridgeConfig", name="br0", links=["enp1s0"]),
        "error: @ = BridgeConfig/br0.links: takes in enp1s0, which holds the node's address.",
    ),
    "second default route": (
        document("LinkConfig", name="enp1s0", routes=[{"gateway": "192.0.2.254"}]),
        "adds a default route through 192.0.2.254 beside that through 192.0.2.1.",
    ),
    "link that ends default DHCP": (
        document("DummyLinkConfig", name="dummy0"),
        "error: pools.control.nodes[0]: gets neither its address 192.0.2.11 nor a lease",
        DHCP,
    ),
    "kubelet on another network": (
        machine(kubelet={"nodeIP": {"validSubnets": ["192.168.1.0/24"]}}),
        "error: @ = machine.kubelet.nodeIP.validSubnets: holds no address that the stack file",
    ),
    "host DNS under BPF masquerading": (
        machine(features={"hostDNS": {"forwardKubeDNSToHost": True}}),
        "breaks CoreDNS, since Cilium has bpf.masquerade.",
        {"addons.cilium.values.bpf.masquerade": True},
    ),
    "wildcard in the search path": (
        machine(network={"searchDomains": ["lab.example.com"]}),
        "warning: @ = machine.network.searchDomains: holds lab.example.com, whose wildcard",
    ),
    "password in clear text": (
        document("RegistryAuthConfig", name="r.example.com", username="me", password="hunter2"),
        "warning: @ = RegistryAuthConfig/r.example.com.password: holds a secret in clear text. "
        "Fix: write ${secret:NAME} in its place",
    ),
    "key in a variable": (
        document("ExtensionServiceConfig", name="tailscale", environment=["TS_AUTHKEY=hunter2"]),
        "warning: @ = ExtensionServiceConfig/tailscale.environment: holds a secret in clear text.",
    ),
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_a_hazard_is_told_with_its_patch_and_the_fix(hazard):
    patch, message, *changes = HAZARDS[hazard]
    said = findings(single_node({"cluster.patches": [patch], **next(iter(changes), {})}))
    assert message.replace("@", "cluster.patches[0]") in said[0]
    assert "hunter2" not in str(said)


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (machine(nodeTaints={"a": "b:NoSchedule"}), "Fix: use the pool's `taints`."),
        (machine(nodeLabels={"node-role.kubernetes.io/worker": ""}), "lets no worker give itself"),
    ],
)
def test_what_only_a_control_plane_may_set_is_refused_on_workers(patch, message):
    assert findings(homelab({"pools.control.patches": patch})) == []
    (said,) = findings(homelab({"pools.workers.patches": patch}))
    assert said.startswith("error: pools.workers.patches[0] = machine.node")
    assert message in said


def test_turning_coredns_off_is_a_hazard_only_with_no_foundation_of_ones_own():
    off = {"cluster.patches": [cluster(coreDNS={"disabled": True})]}
    (said,) = findings(single_node(off))
    assert "no DNS. Fix: install a DNS server under releases or manifests, with `foundation" in said
    assert findings(single_node(off | {"releases.names": PODINFO | {"foundation": True}})) == []


def test_an_opened_port_and_a_rule_of_ones_own_are_no_hazard():
    patches = [cluster(scheduler={"extraArgs": {"bind-address": "0.0.0.0"}}), rule("mine", 8080)]
    allow = {"name": "metrics", "ports": "10250-10260"}
    assert (
        findings(single_node({"cluster.patches": patches, "cluster.firewall.allow": allow})) == []
    )
