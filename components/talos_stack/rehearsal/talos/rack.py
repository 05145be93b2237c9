"""Creates the fewest cards and disks that match everything a machine's settings name."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from talos_stack.common.documents import Document, dig, without_empty
from talos_stack.rehearsal.talos.devices import (
    DEVICE_SELECTOR,
    DISK_PATTERNS,
    DISK_TYPES,
    Card,
    Drive,
)
from talos_stack.rehearsal.talos.links import DHCP, logical_kind
from talos_stack.rehearsal.talos.selectors import LinkSelector, size_condition

# Any other name must be that of an alias, or of a link that the configuration makes.
_KERNEL_NAME = re.compile(r"(eth|en[a-zP]|wl|ww|ib|usb|lan|wan)[a-zP]*\d[0-9a-z]*")
_SIZE_FACTORS = {">": 2.0, "<": 0.5}


class Rack:
    def __init__(self, serial: bytes = bytes(4)) -> None:
        """The four bytes tell this machine's MAC addresses from those of others."""
        self._serial = serial
        self.cards: list[Card] = []
        self.drives: list[Drive] = []

    def named_card(self, name: str) -> Card:
        return next((card for card in self.cards if card.name == name), None) or self._add({}, name)

    def selected_card(self, selector: Document, besides: Sequence[Card] = ()) -> Card:
        """The card of a `deviceSelector`."""
        matching = (card for card in self.cards if card.matches(selector) and card not in besides)
        wishes = without_empty(**{name: selector.get(key) for key, name in DEVICE_SELECTOR.items()})
        return next(matching, None) or self._add(wishes)

    def cards_for(self, patches: Sequence[Document], made_elsewhere: Iterable[str] = ()) -> None:
        """Names come first, since a selector may mean a card that is also named."""
        aliases = [patch for patch in patches if dig(patch, "selector.match") and "name" in patch]
        devices = [
            device for patch in patches for device in dig(patch, "machine.network.interfaces", ())
        ]
        names = list(_link_names(patches, devices))
        made = {
            *made_elsewhere,
            *(alias["name"] for alias in aliases),
            *(device.get("interface") for device in devices if logical_kind(device)),
            *(patch.get("name") for patch in patches if patch.get("links") or patch.get("parent")),
        }
        for name in names:
            if name not in made and _KERNEL_NAME.fullmatch(name):
                self.named_card(name)

        selectors = [device["deviceSelector"] for device in devices if device.get("deviceSelector")]
        selectors += [
            selector for device in devices for selector in dig(device, "bond.deviceSelectors", ())
        ]
        for selector in sorted(
            selectors, key=lambda selector: not selector.keys() & DEVICE_SELECTOR.keys()
        ):
            self.selected_card(selector)
        wanted = [(alias["name"], LinkSelector(alias["selector"]["match"])) for alias in aliases]
        for name, match in sorted(wanted, key=lambda pair: not pair[1].wishes().keys() - {"type"}):
            numbered = re.compile(re.escape(name).replace("%d", r"(\d{1,2})"))
            numbers = [
                int(hit[1]) for hit in map(numbered.fullmatch, names) if hit and hit.groups()
            ]
            present_count = sum(match.matches(card.status) for card in self.cards)
            for _ in range(present_count, max(numbers, default=0) + 1):
                self._add(match.wishes())

    def drive(self, path: str | None, selector: Document) -> None:
        drive = Drive(path or f"/dev/sd{chr(ord('z') - len(self.drives) % 26)}")
        fields: Document = {
            name: str(selector[key]).replace("*", "0")
            for key, name in DISK_PATTERNS.items()
            if selector.get(key)
        }
        if "size" in selector:
            sign, size = size_condition(selector["size"])
            fields["size"] = size if "=" in sign else int(size * _SIZE_FACTORS[sign])
        for prefix, kind in (("/dev/nvme", "nvme"), ("/dev/mmcblk", "sd")):
            fields |= DISK_TYPES[kind] if drive.path.startswith(prefix) else {}
        fields |= DISK_TYPES.get(selector.get("type", ""), {})
        if all(other.path != drive.path for other in self.drives):
            self.drives.append(replace(drive, **fields))

    def drives_for(self, patches: Sequence[Document]) -> None:
        for patch in patches:
            selector = dig(patch, "machine.install.diskSelector")
            if selector and not any(drive.matches(selector) for drive in self.drives):
                self.drive(None, selector)
            paths = [disk.get("device") for disk in dig(patch, "machine.disks", ())]
            for path in filter(None, [dig(patch, "machine.install.disk"), *paths]):
                self.drive(path, {})

    def _add(self, wishes: Document, name: str = "") -> Card:
        number = len(self.cards)
        mac = bytes([2, *self._serial, number]).hex(":")
        traits = {
            key: value.replace("*", "0") if isinstance(value, str) else value
            for key, value in wishes.items()
        }
        if pattern := wishes.get("permanent_addr") or wishes.get("hardware_addr"):
            head, star, tail = str(pattern).lower().partition("*")
            tail = tail.replace("*", "0")
            mac = head + (mac[len(head) : len(mac) - len(tail)] if star else "") + tail
        usual = {"bus_path": f"0000:f{number:x}:00.0"}
        self.cards.append(Card(name or f"enp{number}s0f9", mac, usual | traits))
        return self.cards[-1]


def _link_names(patches: Sequence[Document], devices: Sequence[Document]) -> Iterator[str]:
    names = []
    for patch in patches:
        if patch.get("kind") in ("LinkConfig", "EthernetConfig", *DHCP):
            names.append(patch.get("name"))
        names += [*dig(patch, "links", ()), patch.get("parent"), patch.get("link")]
    for device in devices:
        names += [device.get("interface"), *dig(device, "bond.interfaces", ())]
        names += dig(device, "bridge.interfaces", ())
    return (name for name in names if isinstance(name, str))
