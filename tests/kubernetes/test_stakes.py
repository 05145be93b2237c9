"""What goes along with an object, in the cases that the property tests do not draw."""

from support.own_things import claim
from support.platform_model import Api
from talos_stack.clients.kubernetes.stakes import Stakes
from talos_stack.common.documents import merge
from talos_stack.common.manifests import Ref, as_lines, from_lines, manifest


def test_kubevirt_takes_every_virtual_machine_along():
    api, machine = Api(), Ref("kubevirt.io/v1", "VirtualMachine", "windows", "lab")
    kubevirt = api.apply(manifest(Ref("kubevirt.io/v1", "KubeVirt", "kubevirt", "kubevirt")), "us")
    assert Stakes(api).going_with([kubevirt]) == []
    api.apply(manifest(machine), "someone")
    assert Stakes(api).going_with([kubevirt]) == [machine]


def test_a_pods_own_claim_is_scratch_space():
    api = Api()
    pod = api.apply(manifest(Ref("v1", "Pod", "build", "ci")), "us")
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "build", "uid": pod["metadata"]["uid"]}
    owned = {"metadata": {"ownerReferences": [owner]}}
    api.apply(merge(manifest(claim("build-scratch", "ci")), owned), "kubernetes")
    assert Stakes(api).going_with([pod]) == []


def test_the_state_lists_a_role_whose_name_has_spaces():
    refs = (Ref("rbac.authorization.k8s.io/v1", "ClusterRole", "Read only"), claim("data", "db"))
    assert from_lines(as_lines(refs)) == refs
