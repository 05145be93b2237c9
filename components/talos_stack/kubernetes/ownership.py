"""Whose an object is, by the marks that we, Pulumi, Helm and Flux leave on it."""

from enum import Enum, auto

from talos_stack.documents import Document, dig

MADE_BY = "talos-stack/manifests"
AMENDED_BY = "talos-stack/amended-by"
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
    # It also marked the stack's own objects as made, where an entry only amended them.
    is_the_stacks = any(name.startswith("pulumi-kubernetes") for name in managers)
    return Standing.AMENDED if is_the_stacks else Standing.MADE


def is_taken_by_flux(live: Document) -> bool:
    return any(label in dig(live, "metadata.labels", {}) for label in _FLUX_LABELS)
