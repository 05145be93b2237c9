"""How Longhorn ties a volume to its PersistentVolume and its claim."""

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane, timestamp

_PERSISTENT = Ref("v1", "PersistentVolume")


def persistent_volumes(api: KubernetesApi) -> dict[str, Document]:
    """Longhorn's PersistentVolumes, by the name of the Longhorn volume."""
    own = (
        volume
        for volume in api.list(_PERSISTENT)
        if dig(volume, "spec.csi.driver") == "driver.longhorn.io"
    )
    return {persistent["spec"]["csi"]["volumeHandle"]: persistent for persistent in own}


def note_users(control_plane: ControlPlane, volume: Document, persistent: Document) -> None:
    """Longhorn may miss that a PersistentVolume has gone, and so the stand-in always does."""
    shown, phase = dig(volume, "status.kubernetesStatus", {}), dig(persistent, "status.phase", "")
    users = {"pvName": Ref.of(persistent).name, "pvStatus": phase}
    if phase == "Bound":
        claim = persistent["spec"]["claimRef"]
        users |= {"namespace": claim["namespace"], "pvcName": claim["name"], "lastPVCRefAt": ""}
    elif shown.get("pvcName") and not shown.get("lastPVCRefAt"):
        users["lastPVCRefAt"] = timestamp()
    if not users.items() <= shown.items():
        unchanged = {"resourceVersion": volume["metadata"]["resourceVersion"]}
        changes = {"metadata": unchanged, "status": {"kubernetesStatus": users}}
        control_plane.api.patch(Ref.of(volume), changes, "status")


def delete_users(api: KubernetesApi, volume: Document) -> None:
    """Deleting a volume also deletes the PersistentVolume and claim that its status names."""
    users = dig(volume, "status.kubernetesStatus", {})
    if users.get("pvName"):
        api.delete(_PERSISTENT._replace(name=users["pvName"]))
    if users.get("pvcName") and not users.get("lastPVCRefAt"):
        api.delete(Ref("v1", "PersistentVolumeClaim", users["pvcName"], users["namespace"]))
