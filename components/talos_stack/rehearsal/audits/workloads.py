"""Audits of workloads: everything they refer to exists, and their pods would be admitted."""

from collections.abc import Iterator

from talos_stack.clients.kubernetes.api import Refused
from talos_stack.clients.kubernetes.ownership import MANAGER
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.catalogue import IS_DEFAULT
from talos_stack.rehearsal.kubernetes.lab_cluster import WORKLOADS
from talos_stack.rehearsal.kubernetes.references import references
from talos_stack.rehearsal.lab import Lab


def dangling(lab: Lab, _: Document) -> Iterator[str]:
    cluster = lab.cluster
    yield from cluster.complaints
    releases = cluster.releases.installed.values()

    named = [
        *((str(ref), document, ref.namespace) for ref, document in cluster.objects.items()),
        *((f"release {release.name}", release.values, release.namespace) for release in releases),
    ]
    for owner, content, namespace in named:
        for reference in references(content, namespace):
            problem, target = reference.problem(cluster.api), reference.target
            is_unknown = target.kind == "Service" and cluster.releases.is_opaque(target.namespace)
            if problem and is_unknown:
                lab.coverage.note(str(target), "unchecked", "its chart could not be downloaded")
            elif problem:
                yield f"{owner} {problem}"


def default_storage(lab: Lab, _: Document) -> Iterator[str]:
    stack = lab.project.settings()
    defaults = [
        storage_class["metadata"]["name"]
        for storage_class in lab.cluster.every("storage.k8s.io/v1", "StorageClass")
        if dig(storage_class, ("metadata", "annotations", IS_DEFAULT)) == "true"
    ]
    # The StorageClass of a user's release exists only if its chart could be downloaded.
    if len(defaults) > 1 or (stack.default_storage_class in stack.storage_classes and not defaults):
        yield f"the default StorageClasses are {defaults}"


def shared_owners(lab: Lab, _: Document) -> Iterator[str]:
    owners = {ref[1:]: "the stack" for ref in lab.cluster.objects}
    for release in lab.cluster.releases.installed.values():
        for ref in map(Ref.of, release.objects):
            owner = owners.setdefault(ref[1:], release.name)
            if owner != release.name and ref.kind != "Namespace":
                yield f"{ref} belongs to both {owner} and {release.name}"


def insecure(lab: Lab, _: Document) -> Iterator[str]:
    cluster = lab.cluster
    made = [
        *(
            (document, document["metadata"]["namespace"])
            for kind in ("Deployment", "DaemonSet")
            for document in cluster.every("apps/v1", kind)
            if document["metadata"]["managedFields"][0]["manager"] == MANAGER
        ),
        *((document, ref.namespace) for ref, document in cluster.objects.items()),
        *(
            (document, dig(document, "metadata.namespace", release.namespace))
            for release in cluster.releases.installed.values()
            for document in release.rendered
        ),
    ]
    for document, namespace in made:
        if document["kind"] in WORKLOADS:
            owner = dig(document, "spec.jobTemplate", document)
            spec = dict(dig(owner, "spec.template.spec"))
            claims = [
                template["metadata"]["name"]
                for template in dig(owner, "spec.volumeClaimTemplates", ())
            ]
            spec["volumes"] = [
                *(spec.get("volumes") or ()),
                *({"name": claim, "emptyDir": {}} for claim in claims),
            ]
            pod = manifest(Ref("v1", "Pod", "audit", namespace), spec=spec)
            try:
                cluster.api.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)
            except Refused as refusal:
                yield f"{document['kind']} {document['metadata']['name']}: {refusal}"
