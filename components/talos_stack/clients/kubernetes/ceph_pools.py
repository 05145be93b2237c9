"""The number of copies that Ceph's pools keep: in Rook's resources, and in Ceph itself."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress

from talos_stack.clients.kubernetes.api import KubernetesApi, NotFound
from talos_stack.common.documents import Document, mappings_in
from talos_stack.common.manifests import Ref
from talos_stack.common.namespaces import CEPH_NAMESPACE

_KINDS = "CephBlockPool", "CephFilesystem", "CephObjectStore"
_PARTS = "replicated", "metadataPool", "dataPool", "dataPools"


def larger_than(api: KubernetesApi, size: int) -> dict[str, Document]:
    """By `Kind/name`, the part of each resource's spec that describes its pools."""
    return {
        f"{kind}/{Ref.of(resource).name}": {
            key: resource["spec"][key] for key in _PARTS if key in resource["spec"]
        }
        for kind in _KINDS
        for resource in api.list(_ref(kind))
        if _largest(resource["spec"]) > size
    }


def lower(api: KubernetesApi, pools: Mapping[str, Document], size: int) -> None:
    """Lowers the size in Rook's resources, or the operator would raise the pools again."""
    lowered = copy.deepcopy(dict(pools))
    for replicated in _replicated(lowered):
        if replicated["size"] > size:
            replicated |= {"size": size, "requireSafeReplicaSize": size > 1}
    _write(api, lowered)


def lowering(size: int) -> Iterator[str]:
    """A script for the pools that have no resource, such as `.mgr`."""
    consent = " --yes-i-really-mean-it" if size == 1 else ""
    yield "pools=$(ceph osd pool ls)"
    yield "for pool in $pools; do"
    # An erasure-coded pool has no count of copies to lower.
    yield '  facts=$(ceph osd pool get "$pool" all)'
    yield "  [[ $facts != *erasure_code_profile* ]] || continue"
    yield '  size=$(ceph osd pool get "$pool" size)'
    yield f'  [ "${{size#size: }}" -le {size} ] || ceph osd pool set "$pool" size {size}{consent}'
    yield "done"


def restore(api: KubernetesApi, pools: Mapping[str, Document]) -> list[str]:
    """Puts the resources back, and returns the script that does so for Ceph's own pool."""
    _write(api, pools)
    return [f"ceph osd pool set .mgr size {_largest(dict(pools))}"] if pools else []


def _write(api: KubernetesApi, pools: Mapping[str, Document]) -> None:
    for key, spec in pools.items():
        with suppress(NotFound):
            api.patch(_ref(*key.split("/")), {"spec": spec})


def _replicated(spec: Document) -> Iterator[Document]:
    sections = (pool["replicated"] for pool in mappings_in(spec) if "replicated" in pool)
    return (section for section in sections if section.get("size"))


def _largest(spec: Document) -> int:
    return int(max((replicated["size"] for replicated in _replicated(spec)), default=0))


def _ref(kind: str, name: str = "") -> Ref:
    return Ref("ceph.rook.io/v1", kind, name, CEPH_NAMESPACE)
