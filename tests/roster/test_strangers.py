"""Which Nodes and etcd members `status` takes for strangers."""

from talos_stack.cli.operations.strangers import strangers
from talos_stack.clients.talos.talosctl import EtcdMember
from talos_stack.lifecycle.observation import Etcd, Kubelet, Observation
from talos_stack.lifecycle.state import ClusterState, NodeState, Record
from talos_stack.settings.values import Version

CP1, CP2 = (NodeState(f"cp{n}", "controlplane", f"192.0.2.{n}") for n in (1, 2))


def state(*nodes):
    version = Version.parse("v1.12.5")
    return ClusterState("test", version, version, nodes, autoscaled=("test-burst-",))


def test_nodes_that_are_scaled_leaving_or_joined_by_the_program_are_known():
    kubelets = dict.fromkeys(("cp1", "cp2", "test-burst-4f2a", "ghost"), Kubelet())
    seen = Observation(kubelets=kubelets | {"lone": Kubelet(internal_address="192.0.2.50")})
    (found,) = strangers(state(CP1), Record(state(CP1, CP2)), seen, ["192.0.2.50"])
    assert found.startswith("The Node ghost is not in the stack file.")


def test_a_member_that_has_not_started_is_known_by_its_address():
    members = [
        EtcdMember("a1", "cp1", CP1.address, False),
        EtcdMember("b2", "b2", CP2.address, True),
        EtcdMember("c3", "c3", "192.0.2.9", True),
    ]
    seen = Observation(etcd=Etcd({member.name: member for member in members}, {"cp1": CP1}))
    (found,) = strangers(state(CP1, CP2), Record(), seen)
    assert found.endswith("Run `talosctl -n 192.0.2.1 etcd remove-member c3`")
