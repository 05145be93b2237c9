"""Firewalls that keep the nodes from each other, as `check` and the plan refuse them."""

from dataclasses import replace

import pytest

from support.configurations import findings
from support.plans import healthy, state_of
from support.stacks import hetzner, homelab, lean
from talos_stack.common.documents import dump, talos_document
from talos_stack.lifecycle.plan import plan
from talos_stack.lifecycle.state import Record
from talos_stack.render.differences import Difference
from talos_stack.render.ingress import Ingress

ACCEPT = talos_document("NetworkDefaultActionConfig", ingress="accept")
BLOCK = talos_document("NetworkDefaultActionConfig", ingress="block")
ELSEWHERE, NODES = {"subnet": "203.0.113.0/28"}, {"subnet": "192.0.2.0/24"}


def rule(ports, *ingress, protocol="tcp", name="mine"):
    selector = {"ports": [ports], "protocol": protocol}
    return talos_document("NetworkRuleConfig", name=name, portSelector=selector, ingress=[*ingress])


@pytest.mark.parametrize(
    ("patch", "blocked"),
    [
        (rule("2379-2380", ELSEWHERE), "ports 2380, 2379 (etcd) for cp1, cp2, cp3"),
        (rule(10250, ELSEWHERE), "port 10250 (the kubelet) for cp1, cp2, cp3, w1, w2"),
        (rule(50001, {"subnet": "192.0.2.8/29"}), "port 50001 (trustd) for w1, w2"),
        (rule(50000, NODES | {"except": "192.0.2.13/32"}), "port 50000 (apid) for cp3"),
        (rule(6443, NODES), "port 6443 (the API server) for the pods"),
        (rule(8472, ELSEWHERE, protocol="udp"), "port 8472 (the pod network's tunnel) for cp1"),
        # An exception holds for the whole rule, and not only for the subnet beside it.
        (
            rule(2380, {"subnet": "192.0.2.12/32"}, NODES | {"except": "192.0.2.12/32"}),
            "port 2380 (etcd) for cp2,",
        ),
    ],
)
def test_check_refuses_a_rule_that_shuts_out_what_a_cluster_needs(patch, blocked):
    (said,) = findings(homelab({"pools.control.patches": [ACCEPT, patch]}))
    assert said.startswith("error: pools.control.patches[1] = NetworkRuleConfig/mine: ")
    assert f"blocks the {blocked}" in said


def test_check_refuses_a_firewall_of_ones_own_that_forgets_the_kubelet():
    anyone = {"subnet": "0.0.0.0/0"}
    ports = enumerate(("50000-50001", 6443, "2379-2380"))
    patches = [BLOCK, rule(4789, NODES, protocol="udp")]
    patches += [rule(port, anyone, name=f"open-{number}") for number, port in ports]
    own = {"cluster.firewall": False, "cluster.patches": patches}
    assert "blocks the port 10250 (the kubelet)" in findings(lean(own))[0]
    patches.append(rule(10250, NODES, name="kubelet"))
    assert findings(lean(own)) == []


def test_a_single_node_may_keep_its_apid_to_the_administrators():
    def said(port):
        own = {"cluster.firewall": False, "cluster.patches": [rule(port, ELSEWHERE)]}
        return findings(lean(own, control_planes=1, workers=0))

    assert said(50000) == []
    assert "blocks the port 10250 (the kubelet)" in said(10250)[0]


def test_check_leaves_a_part_of_a_hosted_subnet_to_the_plan():
    def said(source):
        return findings(hetzner({"cluster.patches": [ACCEPT, rule(2380, source)]}))

    assert "blocks the port 2380 (etcd)" in said(ELSEWHERE)[0]
    assert said({"subnet": "10.0.0.0/8", "except": "10.0.0.0/30"}) == []


def refusals(*documents, changed="NetworkRuleConfig/mine"):
    """The nodes' internal addresses are 10.0.0.1 and up, and etcd's are 10.1.0.1 and up."""
    state = state_of(lean())
    seen = healthy(state, state)
    for number, node in enumerate(state.by_name.values(), 1):
        kubelet = seen.kubelets[node.name]
        seen.kubelets[node.name] = replace(kubelet, internal_address=f"10.0.0.{number}")
        if member := seen.etcd.members.get(node.name):
            seen.etcd.members[node.name] = member._replace(address=f"10.1.0.{number}")
    first = state.by_name["cp1"].address
    seen.machines[first] = replace(
        seen.machines[first],
        differences=(Difference(changed, "added"),),
        ingress=Ingress.in_text(dump(*documents), is_control_plane=True),
    )
    return plan(Record(state), state, seen).refusals


@pytest.mark.parametrize(
    ("document", "blocked"),
    [
        (rule(10250, {"subnet": "10.0.0.0/30"}), "10250 (the kubelet) for w1, w2"),
        (rule(2380, {"subnet": "10.0.0.0/24"}), "2380 (etcd) for cp2, cp3"),
        (rule(4789, NODES, protocol="udp"), "4789 (the pod network's tunnel) for cp2, cp3, w1, w2"),
    ],
)
def test_the_plan_refuses_by_the_addresses_that_the_nodes_have(document, blocked):
    (said,) = refusals(document)
    assert said.startswith(f"The new firewall of cp1 blocks the port {blocked}, and the cluster")


def test_the_plan_passes_a_firewall_that_works_or_that_does_not_change():
    assert refusals(rule(2380, {"subnet": "10.1.0.0/24"})) == ()
    assert refusals(BLOCK, changed="machine.sysctls.a") == ()
    assert refusals(BLOCK, talos_document("KubeSpanConfig", enabled=True)) == ()
