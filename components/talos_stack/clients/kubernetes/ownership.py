"""Tells who owns an object, by the marks that we, Pulumi, Helm and Flux leave on it."""

from enum import Enum, auto

from talos_stack.common.documents import Document, dig

MANAGER = "talos-stack"
"""The field manager of release manifests, and of what the applier makes for its own use."""
MADE_BY = "talos-stack/manifests"
AMENDED_BY = "talos-stack/amended-by"
CREATED = "talos-stack/created"
"""Release 0.2 put `MADE_BY` on all that it applied, so that alone does not prove a creation."""
_CREATORS = ("kubectl-create", "kubectl-client-side-apply", "talos", "before-first-apply")
_FLUX_LABELS = ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name")
_HELM_RELEASE = "meta.helm.sh/release-name"


class Standing(Enum):
    MADE = auto()
    """The applier made it, and may delete it."""
    AMENDED = auto()
    """Someone else made it, and only some fields are the applier's."""
    FOREIGN = auto()
    """None of it is the applier's, or Flux or Helm has taken it since."""


def standing(live: Document, manager: str, was_applied: bool) -> Standing:
    """`was_applied` says whether the state lists the object among the applier's."""
    marks = dig(live, "metadata.annotations", {})
    managers = {entry["manager"] for entry in dig(live, "metadata.managedFields", ())}
    if AMENDED_BY in marks:
        return Standing.AMENDED
    # Release 0.2 put no mark on the objects of a release manifest.
    if MADE_BY not in marks and not (was_applied and manager in managers):
        return Standing.FOREIGN
    if is_taken_by_flux(live) or _HELM_RELEASE in marks:
        return Standing.FOREIGN
    # The stack's own object may have come after the entry's.
    is_the_stacks = any(name.startswith("pulumi-kubernetes") for name in managers)
    is_shared = is_the_stacks or (CREATED not in marks and _has_another_maker(live, manager))
    return Standing.AMENDED if is_shared else Standing.MADE


def is_managed_by_another(live: Document, owner: str) -> bool:
    """Whether Flux, a chart's templates, or another of our appliers manages the object."""
    marks = dig(live, "metadata.annotations", {})
    managers = {entry["manager"] for entry in dig(live, "metadata.managedFields", ())}
    unmarked = "a release manifest" if MANAGER in managers else owner
    applier = marks.get(AMENDED_BY, marks.get(MADE_BY, unmarked))
    return applier != owner or _HELM_RELEASE in marks or is_taken_by_flux(live)


def _has_another_maker(live: Document, manager: str) -> bool:
    """A controller or `kubectl edit` has fields in many objects, and has made none of them."""
    return any(
        entry["manager"] in _CREATORS
        or entry["operation"] == "Apply"
        or entry.get("time") == live["metadata"]["creationTimestamp"]
        for entry in dig(live, "metadata.managedFields", ())
        if entry["manager"] != manager
        and not entry.get("subresource")
        and entry["fieldsV1"].keys() - {"f:metadata", "f:status"}
    )


def is_taken_by_flux(live: Document) -> bool:
    return any(label in dig(live, "metadata.labels", {}) for label in _FLUX_LABELS)
