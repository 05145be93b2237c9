"""Asks machines in maintenance mode for their hardware, and writes their pool."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_interface

import yaml

from talos_stack.clients.talos.errors import CallFailed, ClientRejected
from talos_stack.clients.talos.inventory import Card, Disk, Inventory

_AT_ONCE = 16
_POOLS = {"controlplane": ("control", "cp"), "worker": ("workers", "w")}


def survey(addresses: Sequence[str]) -> tuple[dict[str, Inventory], list[str]]:
    """The machines that answered, by address, and what to do about each of the others."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        asked = {address: pool.submit(Inventory.ask, address) for address in addresses}
    machines, problems = {}, []
    for address, answer in asked.items():
        try:
            machines[address] = answer.result()
        except CallFailed as failure:
            problems.append(_failure_message(address, failure))
    return machines, problems


def pool_text(machines: Mapping[str, Inventory], role: str | None) -> str:
    """The stack file's `pools` section, indented as it stands under `config`."""
    pool, prefix = _POOLS[role or "controlplane"]
    lines = [
        *dict.fromkeys(
            line
            for address, machine in machines.items()
            for line in _network_note(address, machine)
        ),
        "talos-stack:pools:",
        f"  {pool}:",
        f"    role: {role or 'controlplane # CHANGE: or worker'}",
        "    nodes:",
    ]
    for number, (address, machine) in enumerate(machines.items(), 1):
        lines.append(f"      - name: {prefix}{number}")
        lines += (f"        {line}" for line in _node(address, machine))
    return "".join(f"  {_printable(line)}\n" for line in lines)


def _failure_message(address: str, failure: CallFailed) -> str:
    if isinstance(failure, ClientRejected):
        return (
            f"{address} is configured already, so it answers only to its own cluster's "
            "talosconfig. Reset it, or boot it from a Talos image with its disk wiped."
        )
    return (
        f"{address} does not answer in maintenance mode ({_printable(str(failure))}). Check that "
        "it has booted a Talos image, has no configuration yet, and shows this address."
    )


def _address_with_prefix(address: str, card: Card) -> str | None:
    return next((cidr for cidr in card.addresses if cidr.partition("/")[0] == address), None)


def _network_note(address: str, machine: Inventory) -> Iterator[str]:
    for held in filter(None, (_address_with_prefix(address, card) for card in machine.cards)):
        subnet = ip_interface(held).network
        gateway = next(
            (router for router in machine.gateways if ip_interface(router).ip in subnet), None
        )
        yield f"# The subnet is {subnet}, and its gateway is {gateway or 'not set'}."


def _node(address: str, machine: Inventory) -> Iterator[str]:
    yield f"address: {address}"
    image = [f"arch: {machine.arch}"] * (machine.arch not in ("amd64", None))
    image += ["secureBoot: true"] * machine.secure_boot
    if image:
        board = " # CHANGE: a board also needs its overlay" * (machine.arch == "arm64")
        yield f"image: {{{', '.join(image)}}}{board}"
    if machine.arch is None:
        yield f"# CHANGE: Talos {machine.version} does not say. On ARM, set image: {{arch: arm64}}"
    yield from _interface(address, machine)
    yield from _disks(machine)


def _interface(address: str, machine: Inventory) -> Iterator[str]:
    holder = next((card for card in machine.cards if _address_with_prefix(address, card)), None)
    by_state = sorted(machine.cards, key=lambda card: not card.is_up)
    if (chosen := holder or next(iter(by_state), None)) is None:
        yield "# CHANGE: it reports no network card"
        return
    key, value = ("mac", chosen.mac) if chosen.mac else ("name", chosen.name)
    doubt = "" if holder else f"CHANGE: no card holds {address} itself. This is "
    yield f"interface: {{{key}: {_quoted(value)}}} # {doubt}{_card_summary(chosen)}"
    yield from (f"# other card: {_card_summary(card)}" for card in by_state if card is not chosen)


def _disks(machine: Inventory) -> Iterator[str]:
    """A USB disk is never chosen: it is most likely the stick that the machine booted from."""
    fixed = [disk for disk in machine.disks if disk.transport != "usb"]
    chosen = min(
        fixed, key=lambda disk: (disk.path != machine.system_disk, disk.size), default=None
    )
    if chosen is None:
        yield "# CHANGE: set disks.install, which is wiped. It has no disk, or only ones on USB."
    else:
        doubt = f"CHANGE: one of {len(fixed)} disks, and it" if len(fixed) > 1 else "It"
        yield "disks:"
        yield f"  install: {_selector(chosen, machine)} # {doubt} is wiped: {_disk_summary(chosen)}"
    for disk in (disk for disk in machine.disks if disk is not chosen):
        yield f"  # other disk: {_selector(disk, machine)} is {_disk_summary(disk)}"


def _selector(disk: Disk, machine: Inventory) -> str:
    """A selector that matches only this disk. The path is the last resort, as it may change."""
    for key in ("serial", "wwid") if disk.transport else ():
        value = getattr(disk, key)
        is_unique = [getattr(other, key) for other in machine.disks].count(value) == 1
        if is_unique and re.fullmatch(r"[!-~]([ -~]*[!-~])?", value) and "*" not in value:
            return f"{{{key}: {_quoted(value)}}}"
    return _quoted(disk.path)


def _card_summary(card: Card) -> str:
    state = "up" if card.is_up else "down"
    facts = card.name, card.mac, card.driver, card.bus_path, state, *card.addresses
    return ", ".join(filter(None, facts))


def _disk_summary(disk: Disk) -> str:
    facts = disk.path, f"{disk.size / 10**9:,.0f} GB", disk.model, disk.type, disk.transport
    return ", ".join(dict.fromkeys(filter(None, facts)))


def _quoted(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', width=1 << 30).strip()


def _printable(text: str) -> str:
    """Escapes a machine's text, so that it cannot end a comment or control the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
