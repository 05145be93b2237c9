"""Whether Flux has applied the newest commit that it has fetched."""

from collections.abc import Iterator

from talos_stack.addons.checks import Failed, RunningCluster, Skipped, fail_on
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, condition


def is_in_sync(cluster: RunningCluster, source_ref: Ref, root_ref: Ref) -> str:
    source, root = cluster.find(source_ref), cluster.find(root_ref)
    if source is None or root is None:
        missing = root_ref if source else source_ref
        raise Failed(f"The {missing} does not exist. Run `pulumi up --refresh`.")
    for document in (source, root):
        if dig(document, "spec.suspend"):
            raise Skipped(f"The {Ref.of(document)} is suspended.")
    fail_on(_faults(source), "Check addons.flux.repository, its branch and its credentials.")
    fail_on(_faults(root), "Check addons.flux.path, and the manifests in that folder.")
    fetched = dig(source, "status.artifact.revision")
    if (applied := dig(root, "status.lastAppliedRevision")) != fetched:
        raise Failed(f"Flux has fetched {fetched}, and has applied only {applied}.")
    children = cluster.every(root_ref._replace(name="", namespace=""))
    active = (child for child in children if not dig(child, "spec.suspend"))
    fail_on(fault for child in active for fault in _faults(child))
    return f"It has applied {applied}."


def _faults(document: Document) -> Iterator[str]:
    ready = condition(document, "Ready")
    if ready.get("status") != "True":
        reason = ready.get("message", "its controller has not looked at it")
        yield f"The {Ref.of(document)} is not ready: {reason}"
    elif ready.get("observedGeneration") != document["metadata"].get("generation"):
        yield f"Flux has not looked at the {Ref.of(document)} since it was last changed"
