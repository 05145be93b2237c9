"""A machine's partitions, made as Talos's volume manager makes them."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count
from uuid import uuid4

from talos_stack.common.documents import Document, dig
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.talos.devices import Drive
from talos_stack.rehearsal.talos.selectors import DiskSelector, size_condition

PROMOTABLE = "ETCD", "CRI", "KUBELET", "LOG"
"""Folders on EPHEMERAL, each of which may have a partition of its own from Talos 1.14 on."""
_MIB = 2**20
_INSTALLED = {"EFI": 2101 * _MIB, "META": _MIB}


@dataclass(frozen=True)
class Partition:
    drive: Drive
    number: int
    label: str
    offset: int
    size: int
    uuid: str = field(default_factory=lambda: str(uuid4()))
    files: dict[str, bytes] = field(default_factory=dict, compare=False)
    """The files, by their path within the partition."""

    @property
    def path(self) -> str:
        return f"{self.drive.path}{'p' * self.drive.path[-1].isdigit()}{self.number}"


class Volumes:
    def __init__(self) -> None:
        self.partitions: dict[str, Partition] = {}
        """The partitions by label, which is the only way that Talos finds them."""
        self.errors: dict[str, str] = {}
        """For each configured volume, why it could not be made, or "" if it is ready."""
        self.vanished: dict[str, Partition] = {}
        """The volumes whose disk has gone. Talos calls them ready until it boots again."""
        self.signatures: dict[Drive, tuple[object, int]] = {}
        """The disks that Ceph has written to, each with the cluster and the OSD's number."""
        self._boot_id = ""
        self._lock = threading.Lock()

    def provision(
        self, config: Configuration, drives: Sequence[Drive], system: Drive, boot_id: str = ""
    ) -> None:
        """A partition that exists is taken as it is, whatever the configuration asks for."""
        named = {document["name"]: document for document in config.of_kind("VolumeConfig")}
        on_system = {"diskSelector": {"match": "system_disk"}}
        wanted = {
            label: on_system | {"minSize": size, "maxSize": size}
            for label, size in (_INSTALLED | {"STATE": 100 * _MIB}).items()
        }
        for label in PROMOTABLE:
            if provisioning := dig(named, f"{label}.provisioning"):
                wanted[label] = on_system | provisioning
        ephemeral = dig(named, "EPHEMERAL.provisioning", {})
        wanted["EPHEMERAL"] = on_system | {"minSize": "2GiB"} | ephemeral
        own = config.of_kind("UserVolumeConfig")
        for volume in sorted(own, key=lambda volume: bool(dig(volume, "provisioning.grow"))):
            if volume.get("volumeType", "partition") == "partition":
                wanted[f"u-{volume['name']}"] = volume["provisioning"]
        with self._lock:
            for label, partition in list(self.partitions.items()):
                if label.startswith("u-") and partition.drive not in (*drives, system):
                    self.vanished[label] = self.partitions.pop(label)
            if boot_id != self._boot_id:
                self.vanished, self._boot_id = {}, boot_id
            existing = self.partitions | self.vanished
            empty = [drive for drive in drives if drive not in self.signatures]
            self.errors = {
                label: "" if label in existing else self._make(label, request, empty, system)
                for label, request in wanted.items()
            }

    def wipe(self, labels: Iterable[str], drive: Drive | None = None) -> None:
        with self._lock:
            self.partitions = {
                label: partition
                for label, partition in self.partitions.items()
                if label not in labels and partition.drive != drive
            }
            self.errors = {}
            if drive:
                self.signatures.pop(drive, None)

    def is_ready(self, label: str) -> bool:
        return self.errors.get(label) == ""

    def _make(self, label: str, wanted: Document, drives: Sequence[Drive], system: Drive) -> str:
        try:
            selector = DiskSelector(dig(wanted, "diskSelector.match"))
            matching = [
                drive for drive in drives if selector.matches(_selector_fields(drive, system))
            ]
            least = size_condition(wanted.get("minSize", 100 * _MIB))[1]
            most = size_condition(wanted.get("maxSize", 0))[1]
        except Refusal as refusal:
            return str(refusal)
        for drive in matching:
            gaps = sorted(self._gaps(drive))
            if gaps[-1][0] >= least:
                size = min(most or gaps[-1][0], gaps[-1][0])
                offset = next(start for room, start in gaps if room >= size)
                taken = {
                    partition.number
                    for partition in self.partitions.values()
                    if partition.drive == drive
                }
                number = next(number for number in count(1) if number not in taken)
                self.partitions[label] = Partition(drive, number, label, offset, size)
                return ""
        if not matching:
            return "no disks matched selector for volume"
        return f"no disks matched for volume: {len(matching)} have not enough space"

    def _gaps(self, drive: Drive) -> Iterator[tuple[int, int]]:
        """The size and the start of each free stretch."""
        start = _MIB
        for partition in sorted(self.partitions.values(), key=lambda partition: partition.offset):
            if partition.drive == drive:
                yield partition.offset - start, start
                start = -(-(partition.offset + partition.size) // _MIB) * _MIB
        yield drive.size - _MIB - start, start


def _selector_fields(drive: Drive, system: Drive) -> Document:
    return asdict(drive) | {
        "dev_path": drive.path,
        "symlinks": drive.symlinks,
        "system_disk": drive == system,
    }
