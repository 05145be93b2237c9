"""A node's disks, each named by its path or picked by a selector, and their partitions."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import PlainValidator, model_validator

from talos_stack.common.documents import without_empty
from talos_stack.settings.base import Settings
from talos_stack.settings.problems import Invalid
from talos_stack.settings.values import LOWER_CASE, Many, Text, from_text, matching

SIZE = re.compile(r"(>=|<=|>|<|==)? *(\d{1,20}(?:\.\d+)?) *([kmgtp]i?b?|b)", re.IGNORECASE)
_TYPES = {
    "ssd": "!disk.rotational",
    "hdd": "disk.rotational",
    "nvme": 'disk.transport == "nvme"',
    "sd": 'disk.transport == "mmc"',
}
VOLUME_NAMES = {"longhorn": "longhorn", "localPath": "local-path"}
"""The name of each add-on's volume in Talos, which mounts it under /var/mnt by that name."""

DevicePath = Annotated[
    str,
    matching(r"/dev(/[\w:@+-][\w.:@+-]*)+", "is not a device path", "write it as in /dev/sda."),
]


def size_in_bytes(number: str, unit: str) -> int:
    base: int = 1024 if "i" in unit.lower() else 1000
    return int(float(number) * base ** "bkmgtp".index(unit[0].lower()))


def _parse_size(text: str) -> str:
    if match := SIZE.fullmatch(text):
        unit = match[3].upper().replace("I", "i").removesuffix("B")
        return f"{match[1] or '=='} {match[2]}{unit}B"
    raise Invalid("is not a size", 'write it with a unit, as in ">= 500GB" or "< 2TiB".')


def bytes_in(size: str) -> int:
    """The number of bytes in a size that the settings have already validated."""
    match = SIZE.fullmatch(size)
    assert match, "the settings refuse any other"
    return size_in_bytes(match[2], match[3])


def _at_least(smallest: str) -> PlainValidator:
    def parse(text: str) -> str:
        if not (match := SIZE.fullmatch(text)) or match[1]:
            raise Invalid("is not a size", "write a number and a unit, as in 100GiB or 1.5TB.")
        if bytes_in(text) < bytes_in(smallest):
            raise Invalid("is too small", f"use {smallest} or more.")
        if bytes_in(text) > bytes_in("1PiB"):
            raise Invalid("is larger than any disk", "check its unit.")
        return _parse_size(text).removeprefix("== ")

    return from_text(parse)


class Disk(Settings):
    """A path such as `/dev/sda`, or a selector whose conditions must all hold.

    In a selector's text, `*` matches anything. `talos-stack discover` shows the values.
    """

    path: DevicePath | None = None
    """The device's path."""
    serial: Text | None = None
    """The serial number."""
    model: Text | None = None
    """The model."""
    size: Annotated[str, from_text(_parse_size)] | None = None
    """A comparison such as `">= 500GB"`."""
    type: Annotated[Literal["ssd", "hdd", "nvme", "sd"], LOWER_CASE] | None = None
    """The kind of disk."""
    wwid: Text | None = None
    """The worldwide identifier."""
    uuid: Text | None = None
    """The disk's own UUID."""
    modalias: Text | None = None
    """The kernel's module alias."""
    bus_path: Text | None = None
    """The path of the bus that the disk is attached to."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _path_or_selector(self) -> Self:
        complete = self.__dict__.keys() == type(self).model_fields.keys()
        if complete:
            self._check_form()
        return self

    def _check_form(self) -> None:
        if bool(self.path) == bool(self.selector):
            fix = "give either a path, or conditions such as serial, model or size."
            raise Invalid("must be a path or a selector", fix)

    @property
    def selector(self) -> dict[str, str]:
        """The selector in the form that `machine.install.diskSelector` takes."""
        keys = Disk.fields_by_key().items()
        return without_empty(**{key: getattr(self, name) for key, name in keys if key != "path"})

    @property
    def conditions(self) -> list[str]:
        """The conditions in CEL, for a volume's selector. A JSON string is valid in CEL too."""
        terms = []
        if self.path:
            path = json.dumps(self.path)
            terms.append(f"(disk.dev_path == {path} || {path} in disk.symlinks)")
        for field in ("serial", "model", "wwid", "uuid", "modalias", "bus_path"):
            if pattern := getattr(self, field):
                terms.append(f"glob({json.dumps(pattern, ensure_ascii=False)}, disk.{field})")
        if size := SIZE.fullmatch(self.size or ""):
            terms.append(f"disk.size {size[1]} {size_in_bytes(size[2], size[3])}u")
        return [*terms, 'disk.transport != ""', _TYPES[self.type]] if self.type else terms

    @property
    def link_pattern(self) -> str | None:
        """A pattern for its link under /dev/disk/by-id, where the selector names just one disk."""
        if len(self.selector) > 1 or any("*" in pattern for pattern in self.selector.values()):
            return None
        if self.serial:
            return f"/dev/disk/by-id/.*[_-]{re.escape(self.serial)}"
        if named := re.fullmatch(r"(naa|eui)\.([0-9a-f]+)", self.wwid or ""):
            prefix = "wwn-0x" if named[1] == "naa" else r"nvme-eui\."
            return f"/dev/disk/by-id/{prefix}{named[2]}"
        return None

    def is_same_as(self, other: "Disk") -> bool:
        unique = ("serial", "wwid", "uuid")
        return (self.path, self.selector) == (other.path, other.selector) or any(
            getattr(self, field) and getattr(self, field) == getattr(other, field)
            for field in unique
        )

    def is_partition_of(self, other: "Disk") -> bool:
        if not (self.path and other.path):
            return False
        # The kernel puts a `p` between a name that ends in a digit and the partition's number.
        number = r"p\d+" if other.path[-1].isdigit() else r"\d+"
        suffix = r"-part\d+" if other.path.startswith("/dev/disk/") else number
        return bool(re.fullmatch(re.escape(other.path) + suffix, self.path))

    def __str__(self) -> str:
        return self.path or ", ".join(f"{key} {value}" for key, value in self.selector.items())


class DataDisk(Disk):
    """A whole disk, named as for `install`, or `{partition: SIZE}` of the install disk."""

    partition: Annotated[str, _at_least("1GiB")] | None = None
    """The size of a partition of the install disk, such as `500GiB`. It needs `ephemeralSize`."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, str) and SIZE.fullmatch(data.strip()):
            fix = f"for a partition of the install disk, write `{{partition: {data}}}`."
            raise Invalid("is a size, where a disk belongs", fix)
        return super().expand(data)

    def _check_form(self) -> None:
        if not self.partition:
            super()._check_form()
        elif self.path or self.selector:
            fix = "give `partition` alone, for a part of the install disk, or name a whole disk."
            raise Invalid("is both a partition and a disk", fix)

    def __str__(self) -> str:
        return f"partition {self.partition}" if self.partition else super().__str__()


class Disks(Settings):
    install: Disk | None = None
    """Where Talos is installed. It is wiped. Hosted sites default to `/dev/sda`."""
    ephemeral_size: Annotated[str, _at_least("2GiB")] | None = None
    """How much of the install disk holds images, logs and etcd, such as `100GiB`. The default is
    all of it. It is fixed once the node is installed."""
    longhorn: DataDisk | None = None
    """Longhorn's disk or partition. It is left untouched without that add-on."""
    local_path: DataDisk | None = None
    """The disk or partition of `localPath`. It is left untouched without that add-on."""
    ceph: Many[Disk] = ()
    """Ceph's disks. They are left untouched without that add-on."""

    def overridden_by(self, other: "Disks") -> "Disks":
        return self.model_copy(update={use: getattr(other, use) for use in other.model_fields_set})

    @property
    def volumes(self) -> dict[str, DataDisk]:
        """The disks and partitions that Talos formats, by the key of their add-on."""
        return without_empty(longhorn=self.longhorn, localPath=self.local_path)

    @property
    def partitions(self) -> dict[str, str]:
        """The size of each volume that is a partition of the install disk."""
        return {use: disk.partition for use, disk in self.volumes.items() if disk.partition}

    def uses(self) -> Iterator[tuple[str, Disk]]:
        """Yields each whole disk with its use."""
        if self.install:
            yield "install", self.install
        yield from ((use, volume) for use, volume in self.volumes.items() if not volume.partition)
        for disk in self.ceph:
            yield "ceph", disk
