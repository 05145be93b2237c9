"""A machine's network cards, disks and architecture, as its Talos API reports them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from talos_stack.clients.talos.command import last_version_in
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.clients.talos.volumes import Partition, partitions_in
from talos_stack.common.documents import Document
from talos_stack.settings.capabilities import Capabilities

_Get = Callable[[str], dict[str, Document]]


@dataclass(frozen=True)
class Card:
    name: str
    mac: str
    """The permanent address, which a bond does not change. Empty where the card has none."""
    driver: str
    bus_path: str
    is_up: bool
    addresses: tuple[str, ...]
    """The card's addresses, each with its prefix length. Link-local ones are left out."""


@dataclass(frozen=True)
class Disk:
    path: str
    size: int
    """In bytes."""
    model: str
    serial: str
    wwid: str
    type: str
    """The type as Talos's install selector names it: `nvme`, `sd`, `hdd` or `ssd`."""
    bus_path: str
    transport: str
    uuid: str = ""
    modalias: str = ""
    symlinks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inventory:
    version: str
    """Such as `v1.13.9`."""
    arch: str | None
    """None where Talos 1.12 in maintenance mode gives no sign of it."""
    cards: tuple[Card, ...]
    disks: tuple[Disk, ...]
    gateways: tuple[str, ...]
    """The gateways of the machine's default routes."""
    system_disk: str | None
    """The path of the disk on which Talos is installed."""
    secure_boot: bool
    partitions: tuple[Partition, ...] = ()
    """Empty where they were not asked for."""

    @classmethod
    def ask(
        cls,
        address: str,
        talosctl: Talosctl | None = None,
        brief: bool = False,
        partitions: bool = False,
        cards: bool = True,
    ) -> "Inventory":
        """With no client, it asks a machine in maintenance mode. Raises `CallFailed`.

        `brief` leaves out the architecture, addresses, gateways and Secure Boot.
        """
        client, flags = talosctl or Talosctl(""), () if talosctl else ("--insecure",)

        def get(kind: str) -> dict[str, Document]:
            is_left_out = brief and kind in ("addresses", "routes", "securitystate")
            return {} if is_left_out else client.get(address, kind, *flags)

        version = get("versions.runtime.talos.dev")["version"]["version"]
        talos = Capabilities(last_version_in(version).series)
        if brief:
            arch = None
        elif talosctl or talos.tells_its_version_in_maintenance:
            answer = client.run(address, "version", "--json", *flags).stdout
            arch = json.loads(answer)["version"]["arch"]
        else:
            arch = _arch_from_signs(get)
        return cls(
            version,
            arch,
            _cards(get) if cards else (),
            disks_in(get("disks")),
            tuple(
                route["gateway"]
                for route in get("routes").values()
                if route["gateway"] and not route["dst"] and route["table"] == "main"
            ),
            next((spec["devPath"] for spec in get("systemdisk").values()), None),
            any(spec["secureBoot"] for spec in get("securitystate").values()),
            partitions_in(get("discoveredvolumes")) if partitions else (),
        )


def _arch_from_signs(get: _Get) -> str | None:
    """In maintenance mode, Talos 1.12 refuses the one call that names the architecture."""
    if any("console=ttyAMA" in spec["cmdline"] for spec in get("cmdline").values()):
        return "arm64"
    names = (f"{cpu.get('manufacturer')} {cpu.get('productName')}" for cpu in get("cpus").values())
    x86 = re.compile(r"Intel|AMD|Advanced Micro|pc-(q35|i440fx)")
    return "amd64" if any(map(x86.search, names)) else None


def _cards(get: _Get) -> tuple[Card, ...]:
    addresses = [address for address in get("addresses").values() if address["scope"] == "global"]
    return tuple(
        Card(
            name,
            link.get("permanentAddr") or "",
            link.get("driver", ""),
            link.get("busPath", ""),
            link["linkState"],
            tuple(address["address"] for address in addresses if address["linkName"] == name),
        )
        for name, link in get("links").items()
        if link["type"] == "ether" and not link["kind"]
    )


def disks_in(specs: dict[str, Document]) -> tuple[Disk, ...]:
    return tuple(_disk(spec) for spec in specs.values() if _is_real(spec))


def _is_real(disk: Document) -> bool:
    is_local = disk.get("bus_path") != "/virtual" and disk.get("transport") != "iscsi"
    return is_local and disk["size"] > 0 and not (disk["readonly"] or disk["cdrom"])


def _disk(spec: Document) -> Disk:
    transport = spec.get("transport", "")
    by_motion = "hdd" if spec.get("rotational") else "ssd"
    return Disk(
        path=spec["dev_path"],
        size=spec["size"],
        model=spec.get("model", ""),
        serial=spec.get("serial", ""),
        wwid=spec.get("wwid", ""),
        type={"nvme": "nvme", "mmc": "sd"}.get(transport, by_motion),
        bus_path=spec.get("bus_path", ""),
        transport=transport,
        uuid=spec.get("uuid", ""),
        modalias=spec.get("modalias", ""),
        symlinks=tuple(spec.get("symlinks") or ()),
    )
