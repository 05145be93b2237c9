"""Which nodes hold the volumes of local-path-provisioner."""

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.snapshot import Snapshot
from talos_stack.common.documents import dig, mappings_in
from talos_stack.common.manifests import Ref

# Field numbers of a PersistentVolume: `hostPath.path`, `local.path`, the claim's namespace and
# name, and the one value of its node affinity.
_FIELDS = (2, 2, 3, 1), (2, 2, 20, 1), (2, 4, 2), (2, 4, 3), (2, 9, 1, 1, 1, 3)


def claims(api: KubernetesApi, folder: str) -> dict[str, tuple[str, ...]]:
    """By node: each volume in that folder, as its claim's `namespace/name`."""
    by_node: dict[str, tuple[str, ...]] = {}
    for volume in api.list(Ref("v1", "PersistentVolume")):
        spec = volume["spec"]
        path = dig(spec, "hostPath.path") or dig(spec, "local.path", "")
        is_released = dig(volume, "status.phase") in ("Released", "Failed")
        is_given_up = is_released and spec["persistentVolumeReclaimPolicy"] == "Delete"
        if is_given_up or not path.startswith(f"{folder}/"):
            continue
        claim = spec.get("claimRef")
        name = f"{claim['namespace']}/{claim['name']}" if claim else Ref.of(volume).name
        for term in mappings_in(spec.get("nodeAffinity")):
            for node in term.get("values", ()):
                by_node[node] = (*by_node.get(node, ()), name)
    return by_node


def claims_in(snapshot: Snapshot, folder: str) -> dict[str, tuple[str, ...]]:
    """Like `claims`, but reads a snapshot instead of a cluster."""
    by_node: dict[str, tuple[str, ...]] = {}
    for volume, fields in snapshot.texts("persistentvolumes", *_FIELDS).items():
        host_path, local, namespace, claim, node = fields
        if (host_path or local).startswith(f"{folder}/"):
            by_node[node] = (*by_node.get(node, ()), f"{namespace}/{claim}" if claim else volume)
    return by_node
