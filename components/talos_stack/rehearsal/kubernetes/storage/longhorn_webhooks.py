"""What Longhorn's webhooks refuse, as policies that the real API server enforces."""

from collections.abc import Iterator

from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref, manifest

_GROUP = "admissionregistration.k8s.io/v1"
LAST_COPY = "lab/last-healthy-replica"
"""A policy sees one object, so the stand-in marks the replica that the webhook would protect."""
_RULES = (
    (
        "nodes",
        "UPDATE",
        "!(object.spec.evictionRequested && object.spec.allowScheduling)",
        "need to disable scheduling on the node for node eviction",
    ),
    (
        "nodes",
        "UPDATE",
        "!has(oldObject.spec.disks) || oldObject.spec.disks.all(disk, disk in object.spec.disks"
        " || (!oldObject.spec.disks[disk].allowScheduling"
        " && size(oldObject.status.diskStatus[disk].scheduledReplica) == 0))",
        "a disk can be deleted only once it is disabled and has no replicas",
    ),
    (
        "nodes",
        "DELETE",
        "!oldObject.spec.allowScheduling"
        " && oldObject.status.conditions.exists(entry, entry.reason == 'KubernetesNodeGone')"
        " && (!has(oldObject.status.diskStatus) || oldObject.status.diskStatus.all("
        "disk, size(oldObject.status.diskStatus[disk].scheduledReplica) == 0))",
        "could not delete a node that Kubernetes still has, that is schedulable or has replicas",
    ),
    (
        "volumes",
        "UPDATE",
        "object.spec.numberOfReplicas >= 1 && object.spec.numberOfReplicas <= 20",
        "replica count value must between 1 to 20",
    ),
    (
        "replicas",
        "DELETE",
        f"oldObject.metadata.labels['{LAST_COPY}'] != 'true' || oldObject.spec.failedAt != ''",
        "no other healthy replica available, so the replica may still contain data for recovery",
    ),
)


def policies() -> Iterator[Document]:
    for number, (resource, operation, expression, message) in enumerate(_RULES):
        name = f"longhorn-{operation.lower()}-{resource}-{number}"
        rule = {
            "apiGroups": ["longhorn.io"],
            "apiVersions": ["*"],
            "operations": [operation],
            "resources": [resource],
        }
        policy = {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": expression, "message": message}],
        }
        binding = {"policyName": name, "validationActions": ["Deny"]}
        yield manifest(Ref(_GROUP, "ValidatingAdmissionPolicy", name), spec=policy)
        yield manifest(Ref(_GROUP, "ValidatingAdmissionPolicyBinding", name), spec=binding)
