"""`localPath`, whose volumes have one copy that nothing can move."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from talos_stack.addons.storage import mount_path
from talos_stack.clients.kubernetes import local_path
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document
from talos_stack.lifecycle import operations as op
from talos_stack.lifecycle.state import ClusterState, NodeState
from talos_stack.lifecycle.storage.base import Access, Circumstances, Loss, Salvage
from talos_stack.lifecycle.storage.mounted import MountedStorage
from talos_stack.settings.problems import join_names
from talos_stack.settings.stack import StackSettings


@dataclass(frozen=True)
class LocalPathStorage(MountedStorage):
    key = "localPath"

    claims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By node."""

    @classmethod
    def ask(cls, api: KubernetesApi, wanted: ClusterState, nodes: Mapping[str, Document]) -> Self:
        is_kept = cls.key in wanted.single_copy_stores
        return cls(local_path.claims(api, mount_path(cls.key)) if is_kept else {})

    def holds_data_on(self, name: str) -> bool:
        return bool(self.claims.get(name))

    def refusals(self, now: Circumstances) -> Iterator[str]:
        yield from super().refusals(now)
        wanted = now.wanted
        # One of the user's own machines keeps its disks when it only gets another address.
        moving = wanted.by_name if wanted.resets_machines else ()
        going = {node.name for node in now.leaving if node.name not in moving}
        for node in wanted.nodes:
            before = now.record.node(node.name)
            is_dropped = before and self.key in before.volumes and self.key not in node.volumes
            is_edited = now.record.has_other_disks(node, self.key)
            if is_dropped or (is_edited and self.gets_a_new_disk(node, now)):
                going.add(node.name)
        is_kept = self.key in wanted.single_copy_stores
        for name in sorted(filter(self.holds_data_on, going)) if is_kept else ():
            yield (
                f"{name} has the only copy of the local-path volumes "
                f"{join_names(sorted(self.claims[name]))}, which would be lost with the node or "
                "its disks.localPath. Fix: copy the data elsewhere and delete those claims, or set "
                "addons.localPath.destroyData."
            )

    def disk_changes(self, node: NodeState, now: Circumstances) -> Iterator[op.Operation]:
        is_kept = self.key in now.wanted.single_copy_stores and self.holds_data_on(node.name)
        if self.gets_a_new_disk(node, now) and not is_kept:
            yield op.AwaitVolumes((node,))

    @classmethod
    def losses(cls, loss: Loss, stack: StackSettings) -> Iterator[str]:
        return _losses(loss)

    @classmethod
    def salvage(cls, loss: Loss, access: Access) -> Salvage:
        """The kubelet makes a folder that is missing, so a rebuilt node needs no step."""
        return Salvage(notes=tuple(_losses(loss)))


def _losses(loss: Loss) -> Iterator[str]:
    unless = ", unless the machine still has that disk" * loss.may_have_kept_disks
    claims = local_path.claims_in(loss.snapshot, mount_path(LocalPathStorage.key))
    for node in sorted(loss.gone.intersection(claims)):
        for claim in sorted(claims[node]):
            if node in loss.rebuilt:
                yield f"The claim {claim} had its only copy on {node}, and starts empty{unless}."
            else:
                yield (
                    f"The claim {claim} had its only copy on {node}, which left the stack. Its "
                    "pod cannot start until you delete the claim."
                )
