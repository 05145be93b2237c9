"""Finds the data that would be lost if some objects were deleted."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import CRD, Ref, served_kinds

_CLAIM = Ref("v1", "PersistentVolumeClaim")
_MACHINES = tuple(Ref("kubevirt.io/v1", f"VirtualMachine{end}") for end in ("", "Instance"))
_DISK_IMAGE = Ref("cdi.kubevirt.io/v1beta1", "DataVolume")
# Their operators delete the data behind them, whether or not a claim names them as its owner.
_ARE_DATA = {
    "": ("PersistentVolume",),
    "ceph.rook.io": ("CephCluster", "CephBlockPool", "CephFilesystem", "CephObjectStore"),
    "longhorn.io": ("Volume", "Backup", "BackupVolume"),
    "objectbucket.io": ("ObjectBucketClaim",),
    "postgresql.cnpg.io": ("Cluster",),
    "snapshot.storage.k8s.io": ("VolumeSnapshot", "VolumeSnapshotContent"),
}
# Uninstalling one of these operators deletes every object of the listed kinds.
_RUNS = {("kubevirt.io", "KubeVirt"): _MACHINES, ("cdi.kubevirt.io", "CDI"): (_DISK_IMAGE,)}


class Stakes:
    """Asks for each object only once, and so describes the cluster at one moment."""

    def __init__(self, api: KubernetesApi) -> None:
        self._find, self._every = cache(api.find), cache(api.every)

    def existing(self, refs: Iterable[Ref]) -> list[Document]:
        return [live for ref in refs if (live := self._find(ref))]

    def going_with(self, objects: Iterable[Document], spared: Iterable[Document] = ()) -> list[Ref]:
        """The data lost with `objects`. `spared` are deleted in the same run, and judged apart."""
        if not (doomed := {_uid(live): live for live in objects}):
            return []
        lost = [live for live in doomed.values() if is_data(live)]
        lost += (held for held in self._holders if self._goes_with(held, doomed))
        accounted_for = doomed | {_uid(live): live for live in spared}
        for live in doomed.values():
            lost += (
                instance
                for kind in self._kinds_that_go_with(live)
                for instance in self._every(kind)
                if accounted_for.keys().isdisjoint(map(_uid, self._lineage(instance)))
            )
        return sorted(set(map(Ref.of, lost)))

    def claims_beyond(self, stateful_set: Ref, replicas: int) -> list[Ref]:
        """The claims of the pods that scaling a StatefulSet down to `replicas` would remove."""
        if not (live := self._find(stateful_set)):
            return []
        first = dig(live, "spec.ordinals.start", 0)
        going = range(first + replicas, first + dig(live, "spec.replicas", 1))
        claims = map(Ref.of, self._every(_CLAIM))
        return sorted(claim for claim in claims if _ordinal(claim, live) in going)

    @cached_property
    def _holders(self) -> list[Document]:
        return [live for kind in (_CLAIM, *_MACHINES) for live in self._every(kind)]

    def _kinds_that_go_with(self, live: Document) -> Iterable[Ref]:
        ref = Ref.of(live)
        return served_kinds(live)[:1] if ref.kind == CRD else _RUNS.get((ref.group, ref.kind), ())

    def _goes_with(self, holder: Document, doomed: dict[str, Document]) -> bool:
        lineage, ref = list(self._lineage(holder)), Ref.of(holder)
        # A pod's own claim is scratch space, which goes at each restart.
        if len(lineage) > 1 and lineage[1]["kind"] == "Pod":
            return False
        return any(_uid(live) in doomed for live in lineage) or any(
            _deletes_claim(live, ref) or Ref.of(live) == Ref("v1", "Namespace", ref.namespace)
            for live in doomed.values()
        )

    def _lineage(self, live: Document) -> Iterator[Document]:
        """The object, its owners, and theirs."""
        seen, namespace = {_uid(live): live}, Ref.of(live).namespace
        pending = [live]
        for child in pending:
            yield child
            for owner in dig(child, "metadata.ownerReferences", ()):
                ref = Ref(owner["apiVersion"], owner["kind"], owner["name"], namespace)
                if owner["uid"] not in seen and (parent := self._find(ref)):
                    seen[owner["uid"]] = parent
                    pending.append(parent)


def is_data(document: Document) -> bool:
    ref = Ref.of(document)
    holders = {(kind.group, kind.kind) for kind in (_CLAIM, _DISK_IMAGE, *_MACHINES)}
    return (ref.group, ref.kind) in holders or ref.kind in _ARE_DATA.get(ref.group, ())


def _deletes_claim(live: Document, claim: Ref) -> bool:
    """A StatefulSet marks its claims only while their pods exist."""
    policy = dig(live, "spec.persistentVolumeClaimRetentionPolicy.whenDeleted")
    return policy == "Delete" and _ordinal(claim, live) is not None


def _ordinal(claim: Ref, stateful_set: Document) -> int | None:
    """The number of the pod that has the claim, if that is one of this StatefulSet's."""
    ref, templates = Ref.of(stateful_set), dig(stateful_set, "spec.volumeClaimTemplates", ())
    stems = {f"{template['metadata']['name']}-{ref.name}" for template in templates}
    stem, _, number = claim.name.rpartition("-")
    is_its = claim.namespace == ref.namespace and stem in stems and number.isdecimal()
    return int(number) if is_its else None


def _uid(live: Document) -> str:
    return str(live["metadata"]["uid"])
