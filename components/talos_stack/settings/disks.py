"""A node's disks, each named by its path or picked by a selector."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from talos_stack.documents import present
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

DevicePath = Annotated[
    str,
    matching(r"/dev(/[\w:@+-][\w.:@+-]*)+", "is not a device path", "write it as in /dev/sda."),
]


def size_in_bytes(number: str, unit: str) -> int:
    base: int = 1024 if "i" in unit.lower() else 1000
    return int(float(number) * base ** "bkmgtp".index(unit[0].lower()))


def _size(text: str) -> str:
    if match := SIZE.fullmatch(text):
        unit = match[3].upper().replace("I", "i").removesuffix("B")
        return f"{match[1] or '=='} {match[2]}{unit}B"
    raise Invalid("is not a size", 'write it with a unit, as in ">= 500GB" or "< 2TiB".')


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
    size: Annotated[str, from_text(_size)] | None = None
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
    """Where it is plugged in."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _path_or_selector(self) -> Self:
        complete = self.__dict__.keys() == type(self).model_fields.keys()
        if complete and bool(self.path) == bool(self.selector):
            fix = "give either a path, or conditions such as serial, model or size."
            raise Invalid("must be a path or a selector", fix)
        return self

    @property
    def selector(self) -> dict[str, str]:
        """As `machine.install.diskSelector` takes it."""
        keys = self.fields_by_key().items()
        return present(**{key: getattr(self, name) for key, name in keys if key != "path"})

    @property
    def conditions(self) -> list[str]:
        """As a volume's selector takes them: in CEL, where a JSON string is a string too."""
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
        if len(self.selector) > 1 or "*" in str(self):
            return None
        if self.serial:
            return f"/dev/disk/by-id/.*[_-]{re.escape(self.serial)}"
        if named := re.fullmatch(r"(naa|eui)\.([0-9a-f]+)", self.wwid or ""):
            prefix = "wwn-0x" if named[1] == "naa" else r"nvme-eui\."
            return f"/dev/disk/by-id/{prefix}{named[2]}"
        return None

    def is_same_as(self, other: "Disk") -> bool:
        unique = ("serial", "wwid", "uuid")
        return self == other or any(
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


class Disks(Settings):
    install: Disk | None = None
    """Where Talos is installed. It is wiped. Hosted sites default to `/dev/sda`."""
    longhorn: Disk | None = None
    """Longhorn's disk. It is left untouched without that add-on."""
    ceph: Many[Disk] = ()
    """Ceph's disks. They are left untouched without that add-on."""

    def overridden_by(self, other: "Disks") -> "Disks":
        return self.model_copy(update={use: getattr(other, use) for use in other.model_fields_set})

    def uses(self) -> Iterator[tuple[str, Disk]]:
        if self.install:
            yield "install", self.install
        if self.longhorn:
            yield "longhorn", self.longhorn
        for disk in self.ceph:
            yield "ceph", disk
