"""The APIs that a Kubernetes upgrade removes, and who in the cluster still uses them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from talos_stack.addons.install import Manifests
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.helm_records import deployed_everywhere, objects_in
from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.lifecycle.state import ClusterState
from talos_stack.render.merging import documents_of
from talos_stack.render.nodes import Rendering
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.addresses import API_PORT
from talos_stack.settings.problems import join_names
from talos_stack.settings.values import Version

_DEVICES = "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice"
_VALIDATING = "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding"
_MUTATING = "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding"
# Each API's kinds, by the minor version that drops them, from the markers in k8s.io/api.
_REMOVALS = {
    32: {
        "flowcontrol.apiserver.k8s.io/v1beta3": "FlowSchema PriorityLevelConfiguration",
        "admissionregistration.k8s.io/v1alpha1": _VALIDATING,
    },
    33: {"networking.k8s.io/v1alpha1": "IPAddress ServiceCIDR"},
    34: {"admissionregistration.k8s.io/v1beta1": _VALIDATING},
    35: {"storage.k8s.io/v1alpha1": "VolumeAttributesClass"},
    36: {"storagemigration.k8s.io/v1alpha1": "StorageVersionMigration"},
    37: {
        "networking.k8s.io/v1beta1": "IPAddress ServiceCIDR",
        "storage.k8s.io/v1beta1": "VolumeAttributesClass",
        "resource.k8s.io/v1alpha3": _DEVICES,
        "certificates.k8s.io/v1alpha1": "ClusterTrustBundle",
        "coordination.k8s.io/v1alpha1": "LeaseCandidate",
    },
    38: {
        "admissionregistration.k8s.io/v1alpha1": _MUTATING,
        "coordination.k8s.io/v1alpha2": "LeaseCandidate",
        "resource.k8s.io/v1beta1": _DEVICES,
    },
    39: {"resource.k8s.io/v1beta2": _DEVICES},
}
_REQUESTED = re.compile(r"(?m)^apiserver_requested_deprecated_apis\{(.*)\}")


class _Use(NamedTuple):
    api: str
    user: str


def still_in_use(
    api: KubernetesApi,
    wanted: ClusterState,
    running: Version,
    nodes: Rendering,
    platform: PlatformRendering | None,
) -> list[str]:
    """The plan's lines on them, which also say so where there is none."""
    minors = range(running.minor + 1, wanted.kubernetes.minor + 1)
    removed = {
        (version, kind)
        for minor in minors
        for version, kinds in _REMOVALS.get(minor, {}).items()
        for kind in kinds.split()
    }
    target = f"Kubernetes 1.{wanted.kubernetes.minor}"
    try:
        uses = [
            _Use(f"{kind} in {version}", user)
            for user, document in _objects(api, nodes, platform)
            if (version := document.get("apiVersion"), kind := document.get("kind")) in removed
        ]
        uses += _requests(api, wanted, minors)
    except StackError as error:
        return [f"The APIs that {target} removes could not be looked for: {error}."]
    users = defaultdict(list)
    for use in dict.fromkeys(uses):
        users[use.api].append(use.user)
    return [
        f"{target} removes {name}, which is still used by {join_names(those)}."
        for name, those in sorted(users.items())
    ] or [f"{target} removes no API that a request, a release or a manifest here uses."]


def _objects(
    api: KubernetesApi, nodes: Rendering, platform: PlatformRendering | None
) -> Iterator[tuple[str, Document]]:
    for path, release in deployed_everywhere(api).items():
        yield from ((f"the release {path}", document) for document in release.objects)
    for step in platform.steps if platform else ():
        if isinstance(step, Manifests):
            yield from ((f"the manifests {step.name}", document) for document in step.objects)
    outline = nodes.nodes[nodes.stack.control_planes[0].name].fitting.outline
    older = dig(outline, "cluster.inlineManifests", ())
    for entry in (*older, *documents_of(outline, "KubeInlineManifestConfig").values()):
        # A manifest that holds a secret's placeholder may not be YAML yet.
        with suppress(StackError):
            documents = objects_in(str(entry.get("contents") or entry.get("manifest")))
            yield from ((f"the inline manifest {entry['name']}", each) for each in documents)


def _requests(api: KubernetesApi, wanted: ClusterState, minors: range) -> Iterator[_Use]:
    """Each API server counts only its own requests, since it last started."""
    for metrics in _metrics(api, wanted):
        for line in _REQUESTED.findall(metrics):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', line))
            if labels.get("removed_release") in [f"1.{minor}" for minor in minors]:
                version = f"{labels['group']}/{labels['version']}".lstrip("/")
                yield _Use(f"{labels['resource']} in {version}", "requests to the API")


def _metrics(api: KubernetesApi, wanted: ClusterState) -> Iterator[str]:
    yield api.request("GET", "/metrics")
    for node in wanted.control_planes if len(wanted.control_planes) > 1 else ():
        # Only the endpoint has to be open to an administrator.
        with suppress(StackError):
            yield api.request("GET", f"https://{node.address}:{API_PORT}/metrics")
