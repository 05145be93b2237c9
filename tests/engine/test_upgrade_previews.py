"""What a preview says beforehand: of APIs that go, and of a run with targets."""

import pytest

from support.labs import DrivenLab
from support.stacks import lean
from talos_stack.common.documents import dump
from talos_stack.common.manifests import Ref, manifest

pytestmark = pytest.mark.long

POLICY = Ref("admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy", "old")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with DrivenLab(tmp_path_factory.mktemp("previews"), lean(None, 1, 1)) as lab:
        lab.up(None, "--skip-preview")
        yield lab


def previewed(lab, edit, *flags):
    before = lab.project.file.read_text()
    lab.edit(edit)
    said = " ".join(lab.succeeds("preview", *flags).split())
    lab.project.file.write_text(before)
    return said


def test_a_kubernetes_upgrade_names_the_apis_that_it_removes(lab):
    upgrade = {"cluster.kubernetesVersion": "v1.34.3"}
    assert "Kubernetes 1.34 removes no API that a request, a" in previewed(lab, upgrade)
    inline = {"cluster": {"inlineManifests": [{"name": "a", "contents": dump(manifest(POLICY))}]}}
    assert (
        "Kubernetes 1.34 removes ValidatingAdmissionPolicy in admissionregistration.k8s.io/v1beta1,"
        " which is still used by the inline manifest a."
    ) in previewed(lab, upgrade | {"pools.control.patches": [inline]})


def test_a_run_with_targets_prints_only_a_plan_that_it_carries_out(lab):
    edit, planned = {"pools.workers.labels": {"rack": "a"}}, "w1: change machine.nodeLabels.rack"
    other = previewed(lab, edit, "--target", "**DataGuard::data")
    assert (planned in other, "This run changes only some resources" in other) == (False, True)
    assert planned in previewed(lab, edit, "--target=**:Roster::roster", "-t", "**:Intent::*")
