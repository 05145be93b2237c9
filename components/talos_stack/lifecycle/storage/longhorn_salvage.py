"""What a restore does with each Longhorn volume. It is a pure function of what is left."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from talos_stack.clients.kubernetes import longhorn_manifests as manifests
from talos_stack.clients.kubernetes.longhorn_backups import Backup
from talos_stack.clients.kubernetes.longhorn_replacement import Replacement
from talos_stack.common.documents import Document, dig
from talos_stack.lifecycle.storage import longhorn_steps as steps
from talos_stack.lifecycle.storage.base import Loss, Salvage
from talos_stack.lifecycle.storage.longhorn_remains import Copy, Remains
from talos_stack.settings.problems import join_names

# An annotation on each volume that a restore makes, so that a resumed run can still report it.
_OUTCOME = "talos-stack/restored"
_KEY = "longhorn"
_BY_HAND = 'See "A copy that Longhorn does not know" in docs/storage.md.'


def plan_salvage(loss: Loss, remains: Remains) -> Salvage:
    return _Planner(loss, remains).plan()


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


@dataclass
class _Planner:
    loss: Loss
    remains: Remains
    replacements: dict[str, Replacement] = field(default_factory=dict)
    dropped: list[Copy] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    """The volumes in the bucket whose backup goes to a claim that the snapshot has."""
    lost: set[str] = field(default_factory=set)

    def plan(self) -> Salvage:
        remains = self.remains
        self.replacements = {begun.name: begun for begun in remains.unfinished}
        for name, volume in sorted(remains.volumes.items()):
            if not dig(volume, "metadata.deletionTimestamp"):
                self._judge(name, volume)
        self._reserve_for_newer_claims()
        self._note_unknown_data()
        if remains.bucket_fault:
            self.notes.append(
                f"{remains.bucket_fault}, so no claim that is newer than the snapshot was restored."
            )
        made = {name: replacement.volume for name, replacement in self.replacements.items()}
        outcomes = map(self._outcome_of, {**remains.volumes, **made}.values())
        # Most begin with a volume's title, which is written for the middle of a sentence.
        lines = (*sorted(filter(None, outcomes)), *self.notes)
        notes = tuple(line.replace("the ", "The ", line.startswith("the ")) for line in lines)
        return Salvage(tuple(self._operations()), notes, tuple(self.waits))

    def _judge(self, name: str, volume: Document) -> None:
        if (begun := self.replacements.get(name)) and begun.old_uid == volume["metadata"]["uid"]:
            # A run was stopped before it deleted this volume, and a disk may have come back since.
            self.replacements[name] = replace(
                begun, volume=manifests.kept_volume(volume), old_uid=""
            )
        copies = self.remains.copies.get(name, [])
        gone = [copy for copy in copies if self._is_gone(copy)]
        silent = [copy for copy in copies if self._fault_of(copy.node)]
        there = [copy for copy in copies if copy not in gone and copy not in silent]
        has_had_data = any(copy.was_whole for copy in copies)
        if not copies or any(map(self._is_whole, there)) or (there and not has_had_data):
            self.dropped += gone
            return
        title = self._title(name)
        if silent:
            node = silent[0].node
            self.waits.append(
                f"{title} may have its only copy on {node}, which {self._fault_of(node)}. Fix: "
                f"bring that back, or take {node} from the stack file, and run the restore again"
            )
        elif places := [
            *self._strays().get(name, ()),
            *(f"{copy.node}:{copy.folder}" for copy in there),
        ]:
            # For a volume with no replica at all, Longhorn would make empty ones.
            self.dropped += gone if there else gone[1:]
            self.notes.append(
                f"{title} was left as it is. It has no copy that is known to be whole, but "
                f"{join_names(places)} may hold newer data than any backup. {_BY_HAND}"
            )
        elif self.remains.bucket_fault:
            self.waits.append(
                f"{title} has lost its data, and {self.remains.bucket_fault}. Fix: mend the bucket "
                "or its keys. If it is lost for good, clear the URL of Longhorn's BackupTarget. "
                "Then run the restore again"
            )
        else:
            self._replace(name, volume)

    def _is_gone(self, copy: Copy) -> bool:
        if not (holder := self.remains.holders.get(copy.node)):
            return True
        if holder.fault:
            return False
        if not (disk := next((disk for disk in holder.disks if disk.id == copy.disk), None)):
            return True
        # A replica gets its folder only when it first starts.
        is_expected = copy.was_whole and disk.folders is not None
        return is_expected and copy.folder not in (disk.folders or ())

    def _is_whole(self, copy: Copy) -> bool:
        """A copy that failed after the snapshot failed with the cluster. Longhorn salvages it."""
        taken_at = self.loss.snapshot.taken_at
        is_current = not copy.failed_at or bool(taken_at and copy.failed_at >= taken_at)
        return copy.was_whole and is_current

    def _fault_of(self, node: str) -> str:
        holder = self.remains.holders.get(node)
        return holder.fault if holder else ""

    def _strays(self) -> dict[str, list[str]]:
        """By volume, the folders that no replica names. Longhorn adds a random ID to the name."""
        recorded = {
            (copy.disk, copy.folder) for copies in self.remains.copies.values() for copy in copies
        }
        strays: dict[str, list[str]] = {}
        for node, holder in sorted(self.remains.holders.items()):
            for disk in holder.disks:
                for folder in sorted(disk.folders or ()):
                    if (disk.id, folder) not in recorded:
                        place = f"{node}:{disk.path}/replicas/{folder}"
                        strays.setdefault(folder.rpartition("-")[0], []).append(place)
        return strays

    def _replace(self, name: str, volume: Document) -> None:
        title, claim = self._title(name), self._claim(name)
        # The claim may have been made anew since the snapshot, with a volume of another name.
        later = (backup for backup in self._newer_backups() if backup.claim == claim)
        own = (backup for backup in self.remains.backups if backup.volume == name)
        backup = max((*own, *later), key=lambda candidate: candidate.taken_at, default=None)
        if backup:
            self.used.add(backup.volume)
            outcome = f"{title} is back from its backup of {when(backup.taken_at)}."
        else:
            outcome = f"{title} had no backup. Its data is lost, and it is now an empty volume."
        copies = self._copies_that_fit(dig(volume, "spec.numberOfReplicas", 1))
        self.lost.add(name)
        self.replacements[name] = Replacement(
            title,
            manifests.successor(volume, backup, copies, self._annotation(outcome)),
            self._persistent_volumes(name),
            volume["metadata"]["uid"],
        )

    def _persistent_volumes(self, name: str) -> list[Document]:
        """A run that was stopped may have changed or deleted them."""
        if begun := self.replacements.get(name):
            return begun.persistent_volumes
        return list(
            map(
                manifests.recreated_persistent_volume, self.remains.persistent_volumes.get(name, ())
            )
        )

    def _claim(self, name: str) -> str:
        claims = (dig(volume, "spec.claimRef") for volume in self._persistent_volumes(name))
        return next((f"{claim['namespace']}/{claim['name']}" for claim in claims if claim), "")

    def _title(self, name: str) -> str:
        claim = self._claim(name)
        return f"the claim {claim}" if claim else f"the Longhorn volume {name}"

    def _newer_backups(self) -> list[Backup]:
        """The backups of claims that were created after the snapshot.

        A claim that was deleted before the snapshot has no backup that new.
        """
        names, taken_at = {*self.remains.volumes, *self.replacements}, self.loss.snapshot.taken_at
        unknown = (backup for backup in self.remains.backups if backup.volume not in names)
        newer = (
            backup for backup in unknown if backup.claim and taken_at and backup.taken_at > taken_at
        )
        return sorted(newer, key=lambda backup: backup.taken_at)

    def _reserve_for_newer_claims(self) -> None:
        served = {self._claim(name) for name in (*self.remains.volumes, *self.replacements)}
        for claim, backup in {newer.claim: newer for newer in self._newer_backups()}.items():
            storage_class = self.remains.storage_classes.get(backup.storage_class)
            if backup.volume in self.used or self._has_gone_to_a_volume(backup):
                continue
            if claim in served or claim in self.remains.bound_claims:
                self._note_unused(backup, "the claim has another volume")
            elif backup.is_encrypted:
                self._note_unused(backup, "it is encrypted, and its key is not known")
            elif storage_class is None:
                self._note_unused(backup, f"the StorageClass {backup.storage_class} is missing")
            else:
                self._reserve(backup, storage_class)

    def _has_gone_to_a_volume(self, backup: Backup) -> bool:
        made = (replacement.volume for replacement in self.replacements.values())
        volumes = (*self.remains.volumes.values(), *made)
        return any(dig(volume, "spec.fromBackup") == backup.url for volume in volumes)

    def _reserve(self, backup: Backup, storage_class: Document) -> None:
        parameters, store = dig(storage_class, "parameters", {}), self.loss.wanted.stores[_KEY]
        copies = self._copies_that_fit(int(parameters.get("numberOfReplicas", store.replicas)))
        title = f"the claim {backup.claim}"
        outcome = self._annotation(
            f"{title} is newer than the snapshot. It gets its backup of {when(backup.taken_at)} "
            "as soon as it is made again."
        )
        volume = manifests.from_backup(backup, parameters, copies, outcome)
        persistent = manifests.reserved(backup, storage_class)
        self.replacements[backup.volume] = Replacement(title, volume, [persistent])

    def _note_unused(self, backup: Backup, reason: str) -> None:
        self.notes.append(
            f"the backup of {backup.claim} from {when(backup.taken_at)} was not restored, since "
            f"{reason}. Longhorn's dashboard lists it under {backup.volume}."
        )

    def _note_unknown_data(self) -> None:
        for name, places in self._strays().items():
            volume = self.remains.volumes.get(name)
            if volume is None or (self._outcome_of(volume) and name not in self.lost):
                self.notes.append(
                    f"{join_names(places)} may hold the data of {name}, a volume that the snapshot "
                    f"does not have. {_BY_HAND}"
                )

    def _copies_that_fit(self, copies: int) -> int:
        """As when nodes leave, the number falls only where the user has allowed it to."""
        wanted = self.loss.wanted
        store, room = wanted.stores[_KEY], len(wanted.holders(_KEY))
        return min(copies, room) if room and (store.is_chosen or store.destroy_data) else copies

    def _annotation(self, outcome: str) -> Document:
        return {_OUTCOME: json.dumps({"snapshot": self.loss.snapshot.digest, "outcome": outcome})}

    def _outcome_of(self, volume: Document) -> str:
        noted = json.loads(dig(volume, ("metadata", "annotations", _OUTCOME), "{}"))
        return str(noted["outcome"]) if noted.get("snapshot") == self.loss.snapshot.digest else ""

    def _operations(self) -> Iterator[steps.Step]:
        replacements = list(self.replacements.values())
        yield from map(steps.Withdraw, replacements)
        if self.dropped:
            yield steps.DropCopies(tuple(copy.name for copy in self.dropped))
        yield from self._lowering()
        yield from map(steps.ForgetNode, self.remains.departed)
        yield from self._new_disks()
        # All are begun before any is waited for, so that Longhorn restores them side by side.
        kept = self.remains.volumes.keys() - self._deleted()
        yield from (
            steps.MakeVolume(replacement)
            for replacement in replacements
            if replacement.name not in kept
        )
        yield from map(steps.HandOver, replacements)

    def _lowering(self) -> Iterator[steps.Step]:
        volumes = self.remains.volumes.items()
        counts = {name: dig(volume, "spec.numberOfReplicas", 1) for name, volume in volumes}
        kept = counts.keys() - self.replacements.keys()
        if names := sorted(
            name for name in kept if self._copies_that_fit(counts[name]) < counts[name]
        ):
            yield steps.LowerCopies(tuple(names), self._copies_that_fit(counts[names[0]]))

    def _deleted(self) -> set[str]:
        volumes = self.remains.volumes.items()
        return self.lost | {
            name for name, volume in volumes if dig(volume, "metadata.deletionTimestamp")
        }

    def _new_disks(self) -> Iterator[steps.Step]:
        """Longhorn gives up no disk on which it still records a copy."""
        deleted = self._deleted()
        kept = (copies for name, copies in self.remains.copies.items() if name not in deleted)
        occupied = {copy.disk for copies in kept for copy in copies if copy not in self.dropped}
        for node in self.loss.wanted.holders(_KEY):
            for disk in self.remains.holders[node.name].disks:
                if disk.known_as not in ("", disk.id, *occupied):
                    yield steps.TakeNewDisk(disk.path, disk.known_as, nodes=(node,))
