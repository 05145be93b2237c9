"""What the roster makes of etcd's members, learners among them."""

from talos_stack.clients.talos.talosctl import EtcdMember
from talos_stack.lifecycle.observation import Etcd
from talos_stack.lifecycle.state import NodeState


def etcd(healthy, voters, learners=()):
    members = {name: EtcdMember(name, name, "", name in learners) for name in (*voters, *learners)}
    return Etcd(members, {name: NodeState(name, "controlplane") for name in healthy})


def test_a_learner_holds_a_rollout_back():
    assert etcd("abcd", "abc", learners="d").fault == "the etcd member d is still catching up"


def test_a_learner_is_no_part_of_the_quorum():
    assert etcd("abd", "abcd").has_quorum
    assert etcd("abd", "abc", learners="d").has_quorum
    assert not etcd("abd", "abc", learners="d").survives_without(["a"])
