"""Network cards and disks, and whether a selector picks them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from talos_stack.common.documents import Document
from talos_stack.rehearsal.talos.selectors import COMPARISONS, glob, size_condition

DEVICE_SELECTOR = {
    "hardwareAddr": "hardware_addr",
    "permanentAddr": "permanent_addr",
    "busPath": "bus_path",
    "pciID": "pciid",
    "driver": "driver",
}
"""The keys of a `deviceSelector`, with the names that CEL has for them."""

DISK_PATTERNS = {
    **{name: name for name in ("model", "serial", "modalias", "uuid", "wwid")},
    "busPath": "bus_path",
}
"""The keys of a `diskSelector` that take a pattern, with the fields of `Drive`."""

DISK_TYPES: dict[str, Document] = {
    "nvme": {"transport": "nvme"},
    "sd": {"transport": "mmc"},
    "hdd": {"rotational": True},
    "ssd": {"rotational": False},
}


@dataclass(frozen=True)
class Card:
    name: str
    mac: str
    traits: Mapping[str, Any] = field(default_factory=dict)
    """The card's other properties, by their names in CEL."""

    @property
    def status(self) -> Document:
        usual = {"type": 1, "kind": "", "mtu": 1500, "link_state": True, "driver": "lab"}
        return {**usual, **self.traits, "hardware_addr": self.mac, "permanent_addr": self.mac}

    def matches(self, selector: Document) -> bool:
        """Whether a `deviceSelector` picks this card. An empty selector picks nothing."""
        patterns = [
            glob(str(selector[key]), self.status.get(name, ""))
            for key, name in DEVICE_SELECTOR.items()
            if selector.get(key)
        ]
        return all(patterns) and bool(selector.get("physical", patterns))


@dataclass(frozen=True)
class Drive:
    path: str
    serial: str = ""
    model: str = ""
    size: int = 480 * 10**9
    modalias: str = ""
    uuid: str = ""
    wwid: str = ""
    bus_path: str = "/pci0000:00/0000:00:1f.2/ata9"
    transport: str = "sata"
    rotational: bool = False
    readonly: bool = False
    cdrom: bool = False

    @property
    def symlinks(self) -> list[str]:
        """The links that udev makes of its serial number and its WWID."""
        scheme, _, number = self.wwid.partition(".")
        prefix = {"naa": "wwn-0x", "eui": "nvme-eui."}.get(scheme)
        names = [f"ata-{self.model or 'DISK'}_{self.serial}"] if self.serial else []
        names += [f"{prefix}{number}"] if prefix else []
        return [f"/dev/disk/by-id/{name.replace(' ', '_')}" for name in names]

    def matches(self, selector: Document) -> bool:
        sign, size = size_condition(selector.get("size", ">0"))
        of_type = DISK_TYPES.get(selector.get("type", ""), {})
        return (
            bool(self.transport)
            and not (self.readonly or self.cdrom)
            and COMPARISONS[sign](self.size, size)
            and all(getattr(self, name) == value for name, value in of_type.items())
            and all(
                glob(str(selector.get(key) or "*"), getattr(self, name))
                for key, name in DISK_PATTERNS.items()
            )
        )
