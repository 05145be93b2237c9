"""Every add-on at once, on Flannel, MetalLB and Istio."""

from contextlib import ExitStack
from functools import cache

import pytest

from support.labs import DrivenLab
from support.stacks import GONE, OTHER_NETWORK, THE_REST, UPSTREAM_IF_THERE, sharing_io
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal import audits
from talos_stack.rehearsal.steps import Fault

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    """A test that uses the lab up clears this cache, so that any later test gets a new one."""

    @cache
    def bring_up():
        folder, sections = tmp_path_factory.mktemp("all"), sharing_io(OTHER_NETWORK | THE_REST)
        lab = opened.enter_context(DrivenLab(folder, sections, upstream=UPSTREAM_IF_THERE))
        lab.up()
        return lab

    with ExitStack() as opened:
        yield bring_up


@pytest.fixture
def lab(shared_lab):
    return shared_lab()


def test_one_up_brings_it_all_up_and_then_nothing_changes(lab):
    assert lab.problems() == []
    assert lab.cluster.releases.of_chart("cilium") is None
    lab.succeeds("preview", "--expect-no-changes")


def test_the_audits_notice_what_is_missing(lab):
    api, route = (
        lab.cluster.api,
        Ref("gateway.networking.k8s.io/v1", "HTTPRoute", "ceph", "authentik"),
    )
    secret = Ref("v1", "Secret", "powerdns", "powerdns")
    api.delete(secret)
    api.patch(
        route,
        {"spec": {"rules": [{"backendRefs": [{"name": "rook-ceph-mgr-dashboard", "port": 7000}]}]}},
    )
    found = lab.problems()
    for ref in (secret, route):
        api.apply(lab.cluster.objects[ref], "pulumi-kubernetes")
    assert found == [
        "StatefulSet powerdns/powerdns names Secret powerdns/powerdns, which does not exist",
        "HTTPRoute authentik/ceph leads to rook-ceph-mgr-dashboard with no login",
    ]


def test_the_gates_see_a_degraded_longhorn_volume(lab):
    lab.tool("lab", "degrade")
    assert "the Longhorn volume example is degraded" in lab.tool("status").stdout
    lab.tool("lab", "heal")


def test_storage_is_not_taken_out_unasked(lab):
    before = lab.project.file.read_text()
    lab.edit({"addons.longhorn": GONE, "addons.authentik.protect": []})
    assert "Removing addons.longhorn would destroy every Longhorn volume" in lab.fails("up")
    assert lab.happened("uninstall", "configure", "upgrade", "release", "object") == []
    lab.project.file.write_text(before)


def test_no_finalizer_blocks_a_removal_and_destroy_leaves_nothing(lab, shared_lab):
    shared_lab.cache_clear()
    given_up = {f"addons.{key}.destroyData": True for key in ("ceph", "longhorn")}
    lab.up(given_up | {"cluster.deletionProtection": False, "cluster.defaultStorageClass": "nfs"})
    gone = {f"addons.{key}": GONE for key in ("ceph", "longhorn", "flux", "kubevirt")}
    lab.edit(gone | {"addons.authentik.protect": []})
    lab.steps.fail(Fault("uninstall", "ceph-csi-drivers", times=1))
    lab.fails("up")
    lab.up()
    assert lab.steps.events("upgrade") == []
    order = [event.subject for event in lab.steps.events("uninstall")]
    assert "longhorn" in order
    assert [name for name in order if "ceph" in name and " " not in name] == [
        "rook-ceph-cluster",
        "ceph-csi-drivers",
        "rook-ceph",
    ]
    assert order.index("Kustomization flux-system/flux-system") < order.index("flux2")
    assert lab.problems() == []

    lab.succeeds("destroy")
    assert lab.problems(audits.AFTERWARDS) == []
