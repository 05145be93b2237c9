"""The dynamic resources that apply manifests, by the names of their types in the state."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from talos_stack.lifecycle.platform.contents import Objects

if TYPE_CHECKING:
    from talos_stack.kubernetes.providers import AppliedProvider

# By name, as the state has them, and so that `status` loads Pulumi only when it has to.
PROVIDERS = {
    "Bundle": "talos_stack.kubernetes.providers:BundleProvider",
    "Manifests": "talos_stack.manifests:ManifestsProvider",
}


def provider_of(objects: Objects) -> tuple["AppliedProvider", str]:
    """With the resource's name."""
    kind, name = objects.applied_as.split(" ")
    return resolve_name(PROVIDERS[kind])(), name
