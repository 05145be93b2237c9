"""The base of the add-ons whose disks Talos formats and mounts.

Talos finds such a volume by its partition's label, on whichever disk that is. It reads the disk's
selector only to make a volume that it cannot find, so a new selector moves nothing.
"""

from collections.abc import Iterator

from talos_stack.clients.talos.volumes import Partition, label_of
from talos_stack.lifecycle.hardware import is_on_another_disk, missing_disks
from talos_stack.lifecycle.partitions import drop_command
from talos_stack.lifecycle.state import NodeState
from talos_stack.lifecycle.storage.base import Circumstances, Storage


class MountedStorage(Storage):
    def refusals(self, now: Circumstances) -> Iterator[str]:
        for node in now.present:
            if not now.record.has_other_disks(node, self.key):
                continue
            if partition := self._misplaced(node, now):
                yield self._cannot_move(node, partition)
            elif self._has_lost_its_volume(node, now) and (disks := now.disks_of(node)):
                missing = missing_disks(node, disks, self.key)
                yield from (f"{node.name} {problem}" for problem in missing)

    def notes(self, now: Circumstances) -> Iterator[str]:
        # With no edit, the kernel may only have renamed the disks. That must not hold up a run.
        for node in now.present:
            if partition := self._misplaced(node, now):
                yield self._cannot_move(node, partition)

    def gets_a_new_disk(self, node: NodeState, now: Circumstances) -> bool:
        """Whether its volume has gone with a dead disk, and another disk is there in its place."""
        layout, disks = now.layout_of(node), now.disks_of(node) or ()
        if not layout or not self._has_lost_its_volume(node, now):
            return False
        is_asked_for = now.record.has_other_disks(node, self.key) or self.key in layout.vanished
        return is_asked_for and not any(missing_disks(node, disks, self.key))

    def _has_lost_its_volume(self, node: NodeState, now: Circumstances) -> bool:
        before, layout = now.record.node(node.name), now.layout_of(node)
        if not before or not layout or now.record.is_new(node):
            return False
        is_kept = self.key in before.volumes and self.key in node.volumes
        return is_kept and not layout.labelled(label_of(self.key))

    def _misplaced(self, node: NodeState, now: Circumstances) -> Partition | None:
        layout, disks = now.layout_of(node), now.disks_of(node)
        if not layout or not disks or not (partition := layout.labelled(label_of(self.key))):
            return None
        # A move to or from the install disk is refused with the other partitions that do not fit.
        is_elsewhere = is_on_another_disk(node, self.key, partition, disks)
        return partition if is_elsewhere and partition.disk != layout.disk else None

    def _cannot_move(self, node: NodeState, partition: Partition) -> str:
        setting = f"disks.{self.key}"
        return (
            f"{node.name} keeps the data of {setting} on {partition.disk}, which is not the disk "
            f"that the stack file names, and Talos moves no volume. Fix: name {partition.disk} "
            f"again; or take {setting} from the node, run `pulumi up`, delete the old volume by "
            f"{drop_command(node, partition, False)}, and then name the new disk. If "
            f"{partition.disk} is dead, take it out of the machine and run again."
        )
