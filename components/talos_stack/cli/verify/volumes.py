"""A volume of each StorageClass, written by one pod and read back by another."""

import re
import secrets
from collections.abc import Iterator
from functools import partial

from talos_stack.addons.checks import Check, Failed, RunningCluster, Skipped
from talos_stack.addons.workloads import tolerations
from talos_stack.cli.verify.causes import newest_event
from talos_stack.cli.verify.deadline import Final, OutOfTime
from talos_stack.cli.verify.scratch import ScratchNamespace, ScriptFailed
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.stack import StackSettings

_CLASS = Ref("storage.k8s.io/v1", "StorageClass")
# Longhorn's XFS volumes and Hetzner's have a smallest size, and a provisioner may round up.
_SIZE = "1Gi"
# With these parameters, the NFS, SMB and local-path provisioners let a class choose the folder.
_FOLDER_PARAMETERS = ("subdir", "pathpattern")
# Only the volume's name and the claim's namespace are sure to be this run's own.
_OWN_FOLDER = re.compile(r"\$\{pv\.metadata\.name\}|\.PVName|(?i:pvc\.(metadata\.)?namespace)")


def volume_checks(stack: StackSettings, scratch: ScratchNamespace) -> Iterator[Check]:
    present = {Ref.of(storage_class).name for storage_class in scratch.api.list(_CLASS)}
    for name in sorted({*present, *stack.storage_classes}):
        yield Check(f"volume of {name}", partial(_keeps_data, stack, scratch, name))


def _keeps_data(
    stack: StackSettings, scratch: ScratchNamespace, name: str, cluster: RunningCluster
) -> str:
    _require_new_volumes(cluster, name)
    ref, text = scratch.ref("PersistentVolumeClaim", "volume"), secrets.token_hex()
    spec = {
        "storageClassName": name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": _SIZE}},
    }
    scratch.create(manifest(ref, spec=spec))
    write = f"echo {text} >/data/proof && sync /data/proof"
    try:
        writer = scratch.start("write", write, claim=ref.name, tolerations=tolerations(stack))
        scratch.output_of(writer)
        node = scratch.pod(writer)["spec"]["nodeName"]
        read = scratch.output_of(scratch.start("read", "cat /data/proof", node, ref.name))
    except ScriptFailed as error:
        # A retry would only create another volume.
        raise Final(f"The volume cannot be used: {error}") from None
    except OutOfTime:
        claim = cluster.find(ref)
        if not claim or dig(claim, "status.phase") == "Bound":
            raise
        cause = newest_event(scratch.api, claim) or "its provisioner has said nothing"
        raise OutOfTime(f"No volume was made: {cause}") from None
    if read.strip() != text:
        raise Final("A second pod did not read what the first had written to the volume.")
    return f"One pod wrote to it on {node}, and another read that back."


def _require_new_volumes(cluster: RunningCluster, name: str) -> None:
    if (storage_class := cluster.find(_CLASS._replace(name=name))) is None:
        raise Failed(f"The StorageClass {name} does not exist. Its add-on may not be running.")
    provisioner = storage_class["provisioner"]
    if provisioner.endswith("/bucket"):
        raise Skipped("The class makes buckets, and no volumes.")
    if provisioner == "kubernetes.io/no-provisioner":
        raise Skipped("The class makes no volumes, and those that you made may hold data.")
    for key, folder in (storage_class.get("parameters") or {}).items():
        if key.lower() in _FOLDER_PARAMETERS and folder and not _OWN_FOLDER.search(folder):
            raise Skipped(
                f"Its volumes may share the folder `{folder}`, and deleting one deletes that."
            )
    for volume in cluster.every(Ref("v1", "PersistentVolume")):
        if dig(volume, "spec.storageClassName") == name and not dig(volume, "spec.claimRef"):
            raise Skipped(f"A claim could take the free {Ref.of(volume)}, which may hold data.")
