"""One mistake at a time, each with the whole of what the user is told."""

import pytest

from support.stacks import (
    GONE,
    PODINFO,
    dual_stack,
    equinix,
    homelab,
    namespaced,
    problems,
    reading,
)
from talos_stack.settings.problems import SettingsError
from talos_stack.settings.reading import StackConfig, read

MISTAKES = {
    "misspelt key": (
        homelab({"cluster.podCdir": "10.0.0.0/16"}),
        "error: cluster.podCdir = 10.0.0.0/16: is not a setting. Fix: did you mean `podCidr`?",
    ),
    "snake_case key": (
        homelab({"cluster.pod_cidr": "10.0.0.0/16"}),
        "error: cluster.pod_cidr = 10.0.0.0/16: is not a setting. Fix: did you mean `podCidr`?",
    ),
    "misspelt section": (
        homelab({"addons": GONE, "adons": {}}),
        "error: talos-stack:adons = {}: is not a setting. Fix: did you mean `addons`?",
    ),
    "misspelt provider": (
        homelab({"site.provider": "own-machine"}),
        "error: site.provider = own-machine: is not a provider. Fix: did you mean `own-machines`?",
    ),
    "overlapping ranges": (
        homelab({"cluster.podCidr": "10.100.0.0/16"}),
        "error: cluster.podCidr = 10.100.0.0/16: overlaps cluster.serviceCidr (10.96.0.0/12). "
        "Fix: choose ranges that share no address.",
    ),
    "host bits": (
        homelab({"cluster.podCidr": "10.244.1.0/16"}),
        "error: cluster.podCidr = 10.244.1.0/16: has host bits set. "
        "Fix: did you mean 10.244.0.0/16?",
    ),
    "address used twice": (
        homelab({"pools.workers.nodes.1.address": "192.0.2.10"}),
        "error: pools.workers.nodes[1].address = 192.0.2.10: is already used by site.apiAddress. "
        "Fix: give each its own address.",
    ),
    "address outside its network": (
        homelab({"pools.workers.nodes.1.address": "192.0.3.22"}),
        "error: pools.workers.nodes[1].address = 192.0.3.22: is outside site.subnet "
        "(192.0.2.0/24). Fix: use a host address of 192.0.2.0/24, or correct site.subnet.",
    ),
    "ingress outside its range": (
        homelab({"site.addresses.ingress": "203.0.113.7"}),
        "error: site.addresses.ingress = 203.0.113.7: is outside site.loadBalancerRange "
        "(203.0.113.240-203.0.113.249). Fix: use an address of that range.",
    ),
    "disk used twice": (
        equinix({"pools.control.disks.ceph": ["/dev/sdc", "/dev/sda"]}),
        "error: pools.control.disks.ceph = /dev/sda: is already used by "
        "pools.control.disks.install. Fix: give each use its own disk.",
    ),
    "no install disk": (
        homelab({"pools.workers.disks": GONE}),
        "error: pools.workers.disks.install: is missing. "
        "Fix: name the disk that Talos may wipe, as in `disks: {install: /dev/sda}`.",
    ),
    "duplicate name": (
        homelab({"pools.workers.nodes.1.name": "cp1"}),
        "error: pools.workers.nodes[1] = cp1: is a name already used by pools.control.nodes[0]. "
        "Fix: give each node its own name.",
    ),
    "invalid name": (
        homelab({"pools.workers.nodes.1.name": "W_2"}),
        "error: pools.workers.nodes[1].name = W_2: is not a valid name. "
        "Fix: use up to 63 lower-case letters, digits and inner hyphens, as in `w-2`.",
    ),
    "no control plane": (
        homelab({"pools.control": GONE}),
        "error: pools = [workers]: has no control plane. "
        "Fix: give one pool `role: controlplane` and one or three nodes.",
    ),
    "even control planes": (
        homelab({"pools.control.nodes.2": GONE}),
        "warning: pools = [cp1, cp2]: has an even number of control planes, and 2 survive no more "
        "failures than 1. Fix: add or remove one.",
    ),
    "versions that do not go together": (
        homelab({"cluster.kubernetesVersion": "1.30.1"}),
        "error: cluster.kubernetesVersion = v1.30.1: does not run on Talos v1.13.9. "
        "Fix: use Kubernetes 1.31 to 1.36, or change cluster.talosVersion.",
    ),
    "version that YAML made a number": (
        homelab({"cluster.kubernetesVersion": 1.35}),
        "error: cluster.kubernetesVersion = 1.35: is not a full version. "
        "Fix: write all three numbers, as in v1.13.9.",
    ),
    "BGP with no AS number": (
        homelab({"site.bgp.localAsn": GONE}),
        "error: site.bgp.localAsn: is missing. "
        "Fix: add it, as in `localAsn: 65000`. The cluster's AS number.",
    ),
    "BGP with no peer": (
        homelab({"site.bgp.peers": []}),
        "error: site.bgp.peers = []: is empty. Fix: list at least one.",
    ),
    "BGP range in the subnet": (
        homelab({"site.loadBalancerRange": "192.0.2.240/29", "site.addresses": GONE}),
        "warning: site.loadBalancerRange = 192.0.2.240/29: lies in site.subnet (192.0.2.0/24), "
        "whose hosts will not ask the router for it. "
        "Fix: move it out of the subnet, or remove site.bgp to announce it locally.",
    ),
    "range that nothing routes": (
        homelab({"site.bgp": GONE}),
        "error: site.loadBalancerRange = 203.0.113.240-203.0.113.249: is outside the hosts of "
        "site.subnet (192.0.2.0/24), and nothing routes it. "
        "Fix: move it into the subnet, or set site.bgp.",
    ),
    "public site open to all": (
        equinix({"cluster.adminCidrs": GONE}),
        "error: cluster.adminCidrs: is missing, and this site's nodes are on the internet. "
        "Fix: list the ranges that you run Pulumi and kubectl from, as in [198.51.100.0/24].",
    ),
    "pod range too small": (
        homelab({"cluster.podCidr": "10.244.0.0/22"}),
        "error: cluster.podCidr = 10.244.0.0/22: has a /24 for only 4 of the 5 nodes. "
        "Fix: widen it now; it cannot change on a live cluster.",
    ),
    "dual stack for pods alone": (
        dual_stack({"cluster.serviceCidr": GONE}),
        "error: cluster.serviceCidr = 10.96.0.0/12: does not have the families of cluster.podCidr "
        "(10.244.0.0/16, fd00:1::/56), in the same order. "
        "Fix: for dual stack, give both an IPv4 and an IPv6 range.",
    ),
    "Ceph on a partition of the install disk": (
        equinix({"pools.control.disks.ceph": "/dev/sda4"}),
        "error: pools.control.disks.ceph = /dev/sda4: is a partition of "
        "pools.control.disks.install, which takes all of it. Fix: give each use its own disk.",
    ),
    "Cilium dials another port": (
        homelab({"addons.cilium.values.k8sServicePort": 7443}),
        "error: addons.cilium.values.k8sServicePort = 7443: is not KubePrism's port, 7445, so "
        "Cilium would never reach the API. Fix: remove it.",
    ),
    "unknown extension": (
        homelab({"pools.workers.image.extensions": "nvidia-container-toolkit"}),
        "error: pools.workers.image.extensions = nvidia-container-toolkit: is not an extension of "
        "Talos v1.13.9. Fix: did you mean `nvidia-container-toolkit-lts`?",
    ),
    "unknown overlay": (
        homelab({"pools.workers.image.overlay": "rpi-generic"}),
        "error: pools.workers.image.overlay.name = rpi-generic: is not an overlay of Talos "
        "v1.13.9. Fix: did you mean `rpi_generic`?",
    ),
    "extension beside a schematic": (
        homelab({"pools.workers.image": {"schematic": "a" * 64, "extensions": "zfs"}}),
        "error: pools.workers.image.extensions: would be lost, since pools.workers.image.schematic "
        "is taken as it is. Fix: keep one of the two.",
    ),
    "TPM with no Secure Boot": (
        homelab({"cluster.diskEncryption": "tpm", "pools.control.image.secureBoot": True}),
        "error: cluster.diskEncryption = tpm: cannot work without Secure Boot. Fix: set "
        "`image: {secureBoot: true}` on pools.workers, or use `true`, which needs none.",
    ),
    "three control planes with no way in": (
        homelab({"site.apiAddress": GONE}),
        "error: site.apiAddress: is missing, and 3 control planes need one way in. Fix: add a free "
        "address of their subnet, or name your load balancer in site.endpoint.",
    ),
    "certificates with no domain": (
        homelab({"dns": GONE}),
        "error: addons.certManager: needs dns. "
        "Fix: add it, as in `dns: {domain: lab.example.com, provider: manual}`.",
    ),
    "exposed with no address": (
        homelab(
            dict.fromkeys(("site.loadBalancerRange", "site.bgp", "site.addresses"), GONE)
            | {"releases.web": PODINFO | {"expose": {"host": "web", "service": "web"}}}
        ),
        "error: releases.web: needs site.loadBalancerRange to serve `web.`. "
        "Fix: add free addresses, as in 192.0.2.240-192.0.2.249.",
    ),
    "a second card beside an unnamed one": (
        homelab({"pools.workers.extraInterfaces.storage": "enp2s0"}),
        "error: pools.workers.interface: names no card, and pools.workers.extraInterfaces.storage "
        "shows that the machine has several. Fix: give its name, mac or driver.",
    ),
    "full names with one first label": (
        homelab({"pools.workers.nodes.1.name": "w1.rack2.example.com"}),
        "error: pools.workers.nodes[1] = w1.rack2.example.com: is a name already used by "
        "pools.workers.nodes[0]. Fix: give each node its own name, up to the first dot.",
    ),
    "port range backwards": (
        homelab({"cluster.firewall.allow": {"name": "a", "ports": "90-80"}}),
        "error: cluster.firewall.allow[0].ports[0] = 90-80: is not a port or a range of ports. "
        "Fix: write a number up to 65535, or a range from low to high, as in 8000-8010.",
    ),
    "secret in clear text": (
        homelab({"tsigSecret": "c2VjcmV0"}),
        "error: talos-stack:tsigSecret: is a secret in clear text. Fix: run `pulumi config set "
        "--secret talos-stack:tsigSecret -s test`, and replace the secret if it was committed.",
    ),
    "too many nodes": (
        equinix({"pools.workers": {"role": "worker", "plan": "c3.small.x86", "count": 998}}),
        "error: pools: has 1,001 nodes, and the limit is 1,000. "
        "Fix: split them over several stacks.",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_told_with_key_value_and_fix(mistake):
    sections, message = MISTAKES[mistake]
    assert problems(sections) == [message]


def test_every_problem_is_told_at_once():
    mistakes = {
        "cluster.talosVersion": "latest",
        "cluster.podCidr": "192.0.0.0/16",
        "site.gatway": "192.0.2.1",
        "pools.control.nodes.0.address": "nowhere",
        "pools.workers.nodes.0.address": "192.0.2.12",
        "dns.zone": "example.org",
    }
    with pytest.raises(SettingsError, match=r"Pulumi\.test\.yaml has 6 problems") as refusal:
        _ = reading(homelab(mistakes)).settings
    assert {problem.key for problem in refusal.value.problems} == {
        "cluster.talosVersion",
        "cluster.podCidr",
        "site.gatway",
        "pools.control.nodes[0].address",
        "pools.workers.nodes[0].address",
        "dns.zone",
    }


def test_a_secret_under_a_wrong_key_is_not_echoed():
    (message,) = problems(homelab({"dns.tsigSecret": "hunter2"}))
    assert message.startswith("error: dns.tsigSecret: is not a setting.")
    assert "hunter2" not in message


@pytest.mark.parametrize(("name", "level"), [("password", "warning"), ("bgpPasword", "error")])
def test_a_secret_that_is_left_over_stops_nothing_but_a_misspelt_one_does(name, level):
    config = StackConfig("test", namespaced(homelab()), frozenset([f"talos-stack:{name}"]))
    (problem,) = (" ".join(str(mistake).split()) for mistake in read(config).problems)
    assert problem == (
        f"{level}: talos-stack:{name}: is a secret that nothing uses. Fix: did you mean "
        f"`bgpPassword`? If not, run `pulumi config rm talos-stack:{name} -s test`."
    )


@pytest.mark.parametrize("role", ["Control-Plane", "CONTROLPLANE", "control_plane", "controlPlane"])
def test_a_role_is_taken_in_any_spelling(role):
    assert len(reading(homelab({"pools.control.role": role})).settings.control_planes) == 3
