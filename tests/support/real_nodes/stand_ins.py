"""The two controllers that no real program plays here."""

from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref, manifest

PROVISIONER = "lab.invalid/folders"
_REFLECT = "reflector.v1.k8s.emberstack.com/reflection"


def reflect(api):
    """Copies certificates as reflector does, which would need .NET."""
    for secret in api.list(Ref("v1", "Secret"), fieldSelector="type=kubernetes.io/tls"):
        marks = dig(secret, "metadata.annotations", {})
        if marks.get(f"{_REFLECT}-allowed") == marks.get(f"{_REFLECT}-auto-enabled") == "true":
            allowed, wanted = (
                marks[f"{_REFLECT}-{key}-namespaces"].split(",") for key in ("allowed", "auto")
            )
            for namespace in set(allowed) & set(wanted):
                ref = Ref.of(secret)._replace(namespace=namespace)
                if dig(api.get(ref), "data") != secret["data"]:
                    api.apply(manifest(ref, type=secret["type"], data=secret["data"]), "reflector")


def provision(api, folder):
    """Makes a folder for each claim of its classes, so that volumes need no add-on's program."""
    classes = api.list(Ref("storage.k8s.io/v1", "StorageClass"))
    ours = {
        Ref.of(candidate).name: candidate
        for candidate in classes
        if candidate["provisioner"] == PROVISIONER
    }
    volumes = {
        Ref.of(persistent_volume).name: persistent_volume
        for persistent_volume in api.list(Ref("v1", "PersistentVolume"))
    }
    for claim in api.list(Ref("v1", "PersistentVolumeClaim")):
        ref, uid, wanted = Ref.of(claim), claim["metadata"]["uid"], claim["spec"]
        storage_class = ours.get(wanted["storageClassName"])
        if storage_class and f"pvc-{uid}" not in volumes and not wanted.get("volumeName"):
            (path := folder / uid).mkdir(exist_ok=True)
            path.chmod(int(dig(storage_class, "parameters.mode", "777"), 8))
            spec = {
                "accessModes": wanted["accessModes"],
                "capacity": wanted["resources"]["requests"],
                "claimRef": {"name": ref.name, "namespace": ref.namespace, "uid": uid},
                "hostPath": {"path": str(path)},
                "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
                "storageClassName": wanted["storageClassName"],
            }
            mark = {"pv.kubernetes.io/provisioned-by": PROVISIONER}
            made = Ref("v1", "PersistentVolume", f"pvc-{uid}")
            api.apply(manifest(made, annotations=mark, spec=spec), "provisioner")
    for volume in volumes.values():
        is_released = dig(volume, "status.phase") == "Released"
        is_ours = volume["spec"].get("storageClassName") in ours
        if is_ours and is_released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            api.delete(Ref.of(volume))
