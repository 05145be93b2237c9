"""KubeVirt and CDI: each is an operator from its release manifest, and one custom resource."""

from pydantic import Field

from talos_stack.addons.base import PinnedVersion, WorkloadAddon
from talos_stack.addons.install import Bundle, Install, Object
from talos_stack.addons.workloads import awaited, spread
from talos_stack.common.documents import Document, overlay
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.named_secrets import Values
from talos_stack.settings.needs import Needs
from talos_stack.settings.pins import Manifest
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.values import Text

KUBEVIRT = Manifest("kubevirt/kubevirt", "v1.9.0", "kubevirt-operator.yaml")
CDI = Manifest("kubevirt/containerized-data-importer", "v1.66.0", "cdi-operator.yaml")


class Kubevirt(WorkloadAddon):
    """Virtual machines, with CDI to import their disks. Its main object is the `KubeVirt`."""

    pins = (("version", KUBEVIRT), ("cdiVersion", CDI))

    manifest: Text | None = None
    """A URL or a local file to install from, instead of the release on GitHub."""
    cdi_version: PinnedVersion | None = None
    """As `version`, for CDI."""
    cdi_values: Values = Field(default_factory=dict)
    """As `values`, for CDI."""
    cdi_manifest: Text | None = None
    """As `manifest`, for CDI."""

    def needs(self, stack: StackSettings) -> Needs:
        return Needs(namespaces={"kubevirt": "privileged", "cdi": "restricted"})

    def install(self, stack: StackSettings) -> Install:
        operator = Bundle("kubevirt", KUBEVIRT.at(self.version), self.manifest)
        importer = Bundle("cdi", CDI.at(self.cdi_version), self.cdi_manifest)
        return Install(
            Object(kubevirt(self, stack), after=[operator]),
            Object(cdi(self, stack), after=[importer]),
        )


def _custom_resource(
    stack: StackSettings, ref: Ref, spec: Document, overrides: Document
) -> Document:
    # The operator makes the other CRDs, which a release that depends on it may need.
    ready = awaited("Available", stack.cluster.node_timeout)
    return manifest(ref, annotations=ready, spec=overlay(spec, overrides))


def _uninstall_strategy(settings: Kubevirt) -> Document:
    strategy = "RemoveWorkloads" if settings.destroy_data else "BlockUninstallIfWorkloadsExist"
    return {"uninstallStrategy": strategy}


def kubevirt(settings: Kubevirt, stack: StackSettings) -> Document:
    ref = Ref("kubevirt.io/v1", "KubeVirt", "kubevirt", "kubevirt")
    spec = _uninstall_strategy(settings) | {"infra": {"replicas": spread(stack)}}
    return _custom_resource(stack, ref, spec, settings.values)


def cdi(settings: Kubevirt, stack: StackSettings) -> Document:
    importer = {"requests": {"cpu": "100m", "memory": "60M"}, "limits": {"memory": "2Gi"}}
    config = {"featureGates": ["HonorWaitForFirstConsumer"], "podResourceRequirements": importer}
    ref = Ref("cdi.kubevirt.io/v1beta1", "CDI", "cdi")
    return _custom_resource(
        stack, ref, _uninstall_strategy(settings) | {"config": config}, settings.cdi_values
    )
