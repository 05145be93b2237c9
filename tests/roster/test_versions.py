"""Steps between versions of Talos: of the cluster, and of one pool."""

import pytest

from support.plans import planned
from support.stacks import GONE, homelab, problems

NEWEST = {"cluster.talosVersion": "v1.14.1"}


def test_no_downgrade_takes_etcd_to_a_version_that_would_not_start():
    (refusal,) = planned(homelab(NEWEST), homelab({"cluster.allowDowngrade": True})).refusals
    assert "its etcd 3.6 does not start in a cluster that has run etcd 3.7" in refusal
    assert planned(homelab(NEWEST), homelab({"cluster.talosVersion": "v1.14.0"})).refusals == ()


def test_a_pool_goes_first_and_may_go_back():
    first = homelab({"pools.workers.talosVersion": "v1.14.1"})
    upgrade = "upgrade Talos from v1.13.9 to v1.14.1"
    assert [line[:2] for line in planned(homelab(), first).lines() if upgrade in line] == [
        "w1",
        "w2",
    ]
    rest = [line[:3] for line in planned(first, homelab(NEWEST)).lines() if upgrade in line]
    assert rest == ["cp1", "cp2", "cp3"]
    assert "Fix: stay on it, or set cluster.allowDowngrade" in planned(first, homelab()).refusals[0]
    assert planned(first, homelab({"cluster.allowDowngrade": True})).refusals == ()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"pools.control.talosVersion": "v1.14.1"}, "is only for workers"),
        (
            {"cluster.talosVersion": "v1.12.6", "pools.workers.talosVersion": "v1.14.1"},
            "is more than one minor version from",
        ),
        (
            {"cluster.kubernetesVersion": "v1.36.0", "pools.workers.talosVersion": "v1.12.6"},
            "or change pools.workers.talosVersion",
        ),
    ],
)
def test_a_pool_stays_within_what_talos_allows(edit, message):
    assert message in " ".join(problems(homelab(edit)))


def test_the_plan_says_that_a_version_is_untested():
    bare = {"cluster.cni": "flannel", "addons": {"metallb": {}}, "dns": GONE}
    later = {"cluster.talosVersion": "v1.15.0", "cluster.allowUntested": True}
    assert planned(homelab(bare | NEWEST), homelab(bare | later)).lines()[-1] == (
        "Talos v1.15.0: untested, and treated like the newest that is known."
    )
