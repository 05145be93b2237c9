"""How two configurations differ, and what each difference takes."""

import pytest

from talos_stack.common.documents import dump, load_all
from talos_stack.render.differences import Difference, differences, with_network_of
from talos_stack.settings.capabilities import Capabilities

RULE = {"apiVersion": "v1alpha1", "kind": "NetworkRuleConfig", "name": "apid", "ingress": ["a"]}


def configuration(machine=None, *documents):
    return dump(
        {"version": "v1alpha1", "machine": {"type": "worker"} | (machine or {})}, *documents
    )


def test_a_difference_names_its_field_and_never_a_value():
    before = configuration({"env": {"PASS": "old"}, "certSANs": ["a"]}, RULE)
    after = configuration({"env": {"PASS": "hunter2"}, "certSANs": ["a", "b"], "sysfs": {"x": "1"}})
    assert list(map(str, differences(before, after))) == [
        "NetworkRuleConfig/apid (removed)",
        "machine.certSANs",
        "machine.env.PASS",
        "machine.sysfs.x (added)",
    ]


def test_order_and_empty_sections_are_no_difference():
    other = RULE | {"name": "kubelet"}
    before, after = configuration({"env": {}}, RULE, other), configuration(None, other, RULE)
    assert differences(before, after) == ()


@pytest.mark.parametrize(
    ("difference", "series"),
    [
        (Difference("machine.sysctls.a"), []),
        (Difference("machine.kernel.modules", "extended"), []),
        (Difference("machine.kernel.modules", "removed"), [12, 13, 14]),
        (Difference("machine.sysctls.vm.nr_hugepages", "added"), [12, 13, 14]),
        (Difference("machine.files"), [12, 13, 14]),
        (Difference("cluster.etcd.extraArgs.quota-backend-bytes"), [12, 13, 14]),
        (Difference("machine.udev.rules"), [12, 13]),
    ],
)
def test_a_reboot_is_decided_by_the_field_and_the_series(difference, series):
    assert [n for n in (12, 13, 14) if difference.needs_reboot(Capabilities((1, n)))] == series


def test_a_trial_holds_the_new_network_and_nothing_else_that_is_new():
    live = configuration({"env": {"A": "0123"}}, RULE)
    network, rule = {"nameservers": ["192.0.2.53"]}, RULE | {"ingress": ["b"]}
    wanted = configuration({"env": {"A": "new"}, "network": network}, rule)
    expected = configuration({"env": {"A": "0123"}, "network": network}, rule)
    assert load_all(with_network_of(live, wanted)) == load_all(expected)
