"""The fields that the rest of the stack relies on. A patch may only restate them."""

from collections.abc import Iterator
from typing import Any

from talos_stack.common.documents import dig, means_the_same
from talos_stack.render.merging import Deletion, FieldPath, Outline
from talos_stack.settings.addresses import API_PORT
from talos_stack.settings.stack import StackSettings

_KEYS = "remove it. To keep a running cluster's keys, set cluster.importSecrets."
_VERSION = "set cluster.kubernetesVersion, and give the image that same tag."
_KUBEPRISM = "remove it; the pod network dials KubePrism on its port."
IMAGES = [
    "machine.kubelet.image",
    *(f"cluster.{part}.image" for part in ("apiServer", "controllerManager", "proxy", "scheduler")),
]
# Each derived field with its fix, which is usually the setting to use instead.
FIXES = {
    "HostnameConfig.hostname": "set the node's name.",
    "cluster.clusterName": "set cluster.name.",
    "cluster.controlPlane.endpoint": "remove it. On your own machines, set site.endpoint.",
    "cluster.controlPlane.localAPIServerPort": "remove it. A load balancer may use another port.",
    "cluster.network.cni.name": "set cluster.cni.",
    "cluster.network.dnsDomain": "set cluster.dnsDomain.",
    "cluster.network.podSubnets": "set cluster.podCidr.",
    "cluster.network.serviceSubnets": "set cluster.serviceCidr.",
    "machine.features.kubePrism.enabled": _KUBEPRISM,
    "machine.features.kubePrism.port": _KUBEPRISM,
    "machine.install.disk": "set disks.install.",
    "machine.install.diskSelector": "set disks.install.",
    "machine.install.image": "set `image` on the pool or the node.",
    "machine.kubelet.skipNodeRegistration": "remove it; the stack waits for each node to register.",
    "machine.type": "set the pool's role.",
    **dict.fromkeys(IMAGES, _VERSION),
    **dict.fromkeys(("machine.ca", "machine.token", "cluster.ca", "cluster.etcd.ca"), _KEYS),
    **dict.fromkeys(("cluster.id", "cluster.secret", "cluster.token"), _KEYS),
}
# Other fields that hold the same values. One of Talos 1.14 is here if it has no older form.
TWINS = {
    "machine.network.hostname": "HostnameConfig.hostname",
    "KubeAPIServerCAConfig.issuingCA": "cluster.ca",
    "UnattendedInstallConfig.provisioning.diskSelector": "machine.install.diskSelector",
}


class Derived:
    """One node's derived values."""

    def __init__(self, stack: StackSettings, ours: Outline) -> None:
        self._tag = f":{stack.cluster.kubernetes_version}"
        # What Talos assumes where a field is left out.
        implied = {
            "cluster.controlPlane.localAPIServerPort": API_PORT,
            "cluster.network.cni.name": "flannel",
            "machine.kubelet.skipNodeRegistration": False,
        }
        self._values = {field: dig(ours, field, implied.get(field)) for field in FIXES}
        if self._values["machine.install.diskSelector"]:
            # The selector wins, so Talos would ignore a disk that is set beside it.
            self._values["machine.install.disk"] = None
        self._optional = {field for field in FIXES if dig(ours, field) is None}
        self._optional |= {*IMAGES[1:]}
        if "dns_domain" not in stack.cluster.model_fields_set:
            # Patches could set the domain before `cluster.dnsDomain` existed, and they still may.
            self._optional.add("cluster.network.dnsDomain")
        self._free = self._optional & {"cluster.network.dnsDomain"}
        if stack.cni != "cilium":
            self._free |= {field for field, fix in FIXES.items() if fix == _KUBEPRISM}
            self._optional |= self._free

    def changed_by(self, patch: Outline) -> Iterator[tuple[str, str]]:
        """Each field that the patch would change, with the fix."""
        for field in (*FIXES, *TWINS):
            ours = TWINS.get(field, field)
            if (value := dig(patch, field)) is not None and not self._allows(field, ours, value):
                yield field, FIXES[ours]

    def restated_twins(self, patch: Outline) -> Iterator[FieldPath]:
        """Yields the fields that repeat a derived value in another form. Talos refuses both."""
        for field, ours in TWINS.items():
            if (value := dig(patch, field)) is not None and self._is_ours(ours, value):
                yield tuple(field.split("."))

    def lost_by(self, deletion: Deletion) -> str | None:
        """The fix to suggest if the deletion would remove a derived value."""
        for field, value in self._values.items():
            is_inside = tuple(field.split("."))[: len(deletion.path)] == deletion.path
            if is_inside and value is not None and field not in self._optional:
                return FIXES[field]
        return None

    def _allows(self, field: str, ours: str, value: Any) -> bool:
        if ours in IMAGES:
            return self._tag in str(value)
        return field in self._free or self._is_ours(ours, value)

    def _is_ours(self, field: str, value: Any) -> bool:
        if field == "machine.install.image":
            # The factory serves one image under both names.
            value = str(value).replace("/metal-installer", "/installer")
        return self._values[field] is not None and means_the_same(value, self._values[field])
