"""What the roster makes of etcd's members, learners among them."""

from subprocess import CompletedProcess

from talos_stack.lifecycle.observation import Etcd
from talos_stack.lifecycle.state import Node
from talos_stack.talos.talosctl import EtcdMember, Talosctl


def etcd(healthy, voters, learners=()):
    members = {name: EtcdMember(name, name, "", name in learners) for name in (*voters, *learners)}
    return Etcd(members, {name: Node(name, "controlplane") for name in healthy})


def test_a_learner_holds_a_rollout_back():
    assert etcd("abcd", "abc", learners="d").fault == "the etcd member d is still catching up"


def test_a_learner_is_no_part_of_the_quorum():
    assert etcd("abd", "abcd").has_quorum
    assert etcd("abd", "abc", learners="d").has_quorum
    assert not etcd("abd", "abc", learners="d").survives_without(["a"])


def test_a_member_that_has_not_started_goes_by_its_id(monkeypatch):
    table = (
        "NODE       ID   HOSTNAME  PEER URLS               CLIENT URLS             LEARNER\n"
        "192.0.2.1  a1   cp1       https://192.0.2.1:2380  https://192.0.2.1:2379  false\n"
        "192.0.2.1  b2             https://192.0.2.2:2380                          true\n"
    )
    monkeypatch.setattr(Talosctl, "run", lambda *_: CompletedProcess([], 0, table))
    assert Talosctl("").etcd_members("192.0.2.1") == [
        ("a1", "cp1", "192.0.2.1", False),
        ("b2", "b2", "192.0.2.2", True),
    ]
