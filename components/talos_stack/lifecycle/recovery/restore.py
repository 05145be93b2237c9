"""What the state records of a restore, and how `talos-stack restore` hands a part of it to a run.

Only the engine can order a machine or apply a chart, so a restore is several runs of `pulumi up`.
From the first until the last has ended, the state shows it as unfinished, and any other is refused.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from talos_stack.clients.kubernetes.snapshot import Snapshot

_VARIABLE = "TALOS_STACK_RESTORE"
ABANDON = "TALOS_STACK_ABANDON_RESTORE"


@dataclass(frozen=True)
class Restore:
    """One restore, however often it is stopped and run again."""

    id: str
    snapshot: str
    """The snapshot's file, or its name in the bucket."""
    digest: str
    rebuilt: tuple[str, ...] = ()
    """The nodes that had lost their system, or their whole machine."""

    def as_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> "Restore":
        fields = json.loads(text)
        return cls(**fields | {"rebuilt": tuple(fields["rebuilt"])})

    @property
    def refusal(self) -> str:
        return (
            f"The restore from {self.snapshot} has not finished. "
            "Fix: wait for it or, if it was stopped, run `talos-stack restore` again. To go on "
            f"with the cluster as it is, run `{ABANDON}=1 pulumi up --refresh`."
        )


class Part(StrEnum):
    NODES = "nodes"
    """The machines, etcd and the kubelets."""
    STORAGE = "storage"
    """An add-on that has to run before volumes can come back."""
    REST = "rest"
    """All that is newer than the snapshot. It is an ordinary `up --refresh`."""


@dataclass(frozen=True)
class Assignment:
    """The part of a restore that this run is to do."""

    cluster: str
    restore: Restore
    part: Part
    is_etcd_restored: bool = False
    file: str = ""
    key: str = field(default="", repr=False)
    """The snapshot lies in `file`, encrypted with this key, which no disk holds."""

    @classmethod
    def of_this_run(cls, cluster: str | None = None) -> "Assignment | None":
        if not (text := os.environ.get(_VARIABLE)):
            return None
        fields = json.loads(text)
        parsed = {"restore": Restore.from_text(fields["restore"]), "part": Part(fields["part"])}
        return cls(**fields | parsed) if cluster in (None, fields["cluster"]) else None

    @property
    def environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self) | {"restore": self.restore.as_text()})}

    @contextmanager
    def carrying(self, snapshot: "Snapshot") -> Iterator["Assignment"]:
        import pyrage

        key = pyrage.x25519.Identity.generate()
        with tempfile.NamedTemporaryFile(suffix=".snap.age") as file:
            file.write(pyrage.encrypt(snapshot.content, [key.to_public()]))
            file.flush()
            yield replace(self, file=file.name, key=str(key))

    def snapshot(self) -> "Snapshot":
        import pyrage

        from talos_stack.clients.kubernetes.snapshot import Snapshot

        key = pyrage.x25519.Identity.from_str(self.key)
        return Snapshot(self.restore.snapshot, pyrage.decrypt(Path(self.file).read_bytes(), [key]))


def is_restoring_nodes(cluster: str) -> bool:
    """In such a run the API is down, and nothing but the machines and the nodes may change."""
    assignment = Assignment.of_this_run(cluster)
    return assignment is not None and assignment.part is Part.NODES
