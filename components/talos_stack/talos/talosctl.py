"""The Talos API, through the `talosctl` on PATH."""

import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from talos_stack.settings.values import Version
from talos_stack.talos.command import QUESTION, File, last_version_in, talosctl
from talos_stack.talos.command import CallFailed as CallFailed
from talos_stack.talos.command import client_version as client_version
from talos_stack.talos.offline import assemble

Answer = TypeVar("Answer")

_OPERATION = 1800


class EtcdMember(NamedTuple):
    id: str
    name: str
    address: str
    is_learner: bool


class Effect(Enum):
    """What a configuration does to a node."""

    NONE = "nothing"
    LIVE = "live"
    REBOOT = "reboot"


@dataclass(frozen=True)
class Talosctl:
    talosconfig: str = field(repr=False)

    def version(self, address: str) -> Version:
        return last_version_in(self.run(address, "version", "--short").stdout)

    def answers(self, address: str) -> bool:
        return attempt(self.version, address) is not None

    def in_maintenance(self, address: str) -> bool:
        try:
            self.run(address, "version", "--short", "--insecure")
        except CallFailed as failure:
            return "maintenance mode" in str(failure)
        return True

    def boot_id(self, address: str) -> str:
        return self.run(address, "read", "/proc/sys/kernel/random/boot_id").stdout.strip()

    def etcd_members(self, address: str) -> list[EtcdMember]:
        rows = map(str.split, self.run(address, "etcd", "members").stdout.splitlines()[1:])
        members = []
        for _, identity, *cells in rows:
            # A member has no name until it has started.
            name = identity if "://" in cells[0] else cells[0]
            peer = urlsplit(next(cell for cell in cells if "://" in cell).split(",")[0]).hostname
            members.append(EtcdMember(identity, name, peer or "", cells[-1] == "true"))
        return members

    def leads_etcd(self, address: str) -> bool:
        """Raises unless this node's member is healthy."""
        header, row = self.run(address, "etcd", "status").stdout.splitlines()[:2]
        cells = {one[0]: row[one.start() :] for one in re.finditer(r"\S+( \S+)*", header)}
        member, leader = (cells[column].split()[0] for column in ("MEMBER", "LEADER"))
        if errors := cells["ERRORS"].strip() or ("" if leader.strip("0") else "it has no leader"):
            raise CallFailed(errors)
        return member == leader

    def bootstrap(self, address: str) -> None:
        try:
            self.run(address, "bootstrap")
        except CallFailed as failure:
            # An earlier run got this far, and was stopped before it could say so.
            if "AlreadyExists" not in str(failure):
                raise

    def configure(self, address: str, base: str, patches: Sequence[str], *flags: str) -> Effect:
        file = File("--file=", assemble(base, patches))
        # The answer to a dry run holds the difference, secrets and all. It is never shown.
        answer = self.run(address, "apply-config", file, *flags, timeout=120).stderr
        summary, _, difference = answer.partition("Config diff:")
        if difference.strip().startswith("No changes."):
            return Effect.NONE
        return Effect.REBOOT if "with a reboot" in summary else Effect.LIVE

    def upgrade(self, address: str, installer: str) -> None:
        # We drain and wait ourselves, with etcd checked, which newer clients no longer do.
        own_drain = ["--drain=false"] if client_version().series >= (1, 13) else []
        flags = f"--image={installer}", "--wait=false", *own_drain
        self.run(address, "upgrade", *flags, timeout=_OPERATION)

    def upgrade_kubernetes(self, address: str, version: Version) -> None:
        plain = "--with-docs=false", "--with-examples=false"
        self.run(address, "upgrade-k8s", f"--to={str(version)[1:]}", *plain, timeout=4 * _OPERATION)

    def forfeit_leadership(self, address: str) -> None:
        self.run(address, "etcd", "forfeit-leadership")

    def leave_etcd(self, address: str) -> None:
        self.run(address, "etcd", "leave", timeout=120)

    def remove_member(self, through: str, member: EtcdMember) -> None:
        self.run(through, "etcd", "remove-member", member.id)

    def snapshot(self, address: str, file: Path) -> None:
        self.run(address, "etcd", "snapshot", str(file), timeout=_OPERATION)

    def recover(self, address: str, file: Path) -> None:
        self.run(address, "bootstrap", f"--recover-from={file}", timeout=_OPERATION)

    def reset(self, address: str, partitions: str = "STATE,EPHEMERAL") -> None:
        """By default back to maintenance mode. Data disks and the installed system stay."""
        wipe = f"--system-labels-to-wipe={partitions}"
        self.run(address, "reset", "--graceful=false", "--reboot", "--wait=false", wipe)

    def run(
        self, address: str, *arguments: str | File, timeout: float = QUESTION
    ) -> "subprocess.CompletedProcess[str]":
        """Ask the node itself, never through another that may be the one in trouble."""
        target = File("--talosconfig=", self.talosconfig), "-e", address, "-n", address
        return talosctl(*arguments, *target, timeout=timeout, address=address)


def attempt(question: Callable[[str], Answer], address: str) -> Answer | None:
    """The node's answer, or None where it gave none."""
    try:
        return question(address)
    except CallFailed:
        return None
