"""The dynamic resources that apply manifests, by the names of their types in the state."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref
from talos_stack.lifecycle.platform.contents import Objects

if TYPE_CHECKING:
    from talos_stack.clients.kubernetes.api import KubernetesApi
    from talos_stack.clients.kubernetes.applier import Applier

# By name, so that `status` loads Pulumi only when it has to.
PROVIDERS = {
    "Bundle": "talos_stack.runtime.cluster_resources:BundleProvider",
    "Manifests": "talos_stack.runtime.user_manifests:ManifestsProvider",
}


class ManifestProvider(Protocol):
    """What the plan asks of such a resource's provider."""

    manager: str

    def applier(self, api: "KubernetesApi", name: str, seconds: float) -> "Applier": ...

    def drifted(self, api: "KubernetesApi", props: Document) -> list[Ref]: ...


def provider_of(objects: Objects) -> tuple[ManifestProvider, str]:
    """Returns the provider of the resource that applied these objects, and the resource's name."""
    kind, name = objects.applied_as.split(" ")
    return resolve_name(PROVIDERS[kind])(), name
