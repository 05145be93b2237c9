"""Multus, from its release manifest, adjusted to Talos."""

from talos_stack.addons.base import WorkloadAddon
from talos_stack.addons.install import Bundle, Install
from talos_stack.common.documents import Document, overlay
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.namespaces import SYSTEM
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Manifest
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Text

RELEASE = Manifest(
    "k8snetworkplumbingwg/multus-cni", "v4.3.0", "deployments/multus-daemonset-thick.yml"
)


class Multus(WorkloadAddon):
    """More networks for a pod. Its main object is its DaemonSet."""

    pins = (("version", RELEASE),)
    left_on_a_dead_node = "its file in /etc/cni/net.d would stay, and keep every pod from starting"

    manifest: Text | None = None
    """A URL or a local file to install from, instead of the release on GitHub."""

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(namespaces={SYSTEM: "privileged"})

    def install(self, stack: StackSettings) -> Install:
        release = RELEASE.at(self.version)
        return Install(Bundle("multus", release, self.manifest, [adjustments(self)]))


def adjustments(settings: Multus) -> Document:
    release = RELEASE.at(settings.version)
    # The tagged manifest names an image that moves, and too little memory for a burst of pods.
    image = f"ghcr.io/{release.name}:{release.version}-thick"
    memory = {"limits": {"memory": "256Mi"}}
    pod = {
        "containers": [{"name": "kube-multus", "image": image, "resources": memory}],
        "initContainers": [{"name": "install-multus-binary", "image": image}],
        # With the manifest's own path, no new pod can start on Talos.
        "volumes": [{"name": "host-run-netns", "hostPath": {"path": "/var/run/netns/"}}],
    }
    spec = overlay({"template": {"spec": pod}}, settings.values)
    return manifest(Ref("apps/v1", "DaemonSet", "kube-multus-ds", SYSTEM), spec=spec)
