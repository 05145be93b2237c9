"""A machine configuration, read as Talos reads it."""

import copy
import difflib
import re
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from talos_stack.common.documents import Document, dig, dump, load_all, load_as_typed, take
from talos_stack.rehearsal.certificates import KeyPair, Trust
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.kinds import Series, SetAside
from talos_stack.rehearsal.talos.newer_documents import as_talos_reads, conflicts
from talos_stack.rehearsal.workspace import Workspace

_NEWER_FIELD = re.compile(r"(?m)^(hostDNS|mount):")
_REFERENCE = re.compile(r"(?P<repository>.*?)(:(?P<tag>[^:/@]+))?(@sha256:\w+)?")
_FROM_A_FACTORY = re.compile(
    r"(?P<host>.+)/([\w-]+-)?installer(?P<secure>-secureboot)?/(?P<id>[0-9a-f]{64})"
)


@dataclass(frozen=True)
class Image:
    version: str
    schematic: str | None = None
    """None for an image that no factory made."""
    secure_boot: bool = False
    repository: str | None = None
    """The image's repository, or None for the public Image Factory."""

    @classmethod
    def of_installer(cls, reference: str, running: str = "") -> "Image":
        """A tag that names no version is taken to hold the one that is running."""
        parts = _REFERENCE.fullmatch(reference)
        assert parts
        named = re.match(r"v\d+\.\d+\.\d+", parts["tag"] or "")
        version, repository = named[0] if named else running, parts["repository"]
        if not (made := _FROM_A_FACTORY.fullmatch(repository)):
            return cls(version, repository=repository)
        is_public = made["host"] == "factory.talos.dev"
        return cls(version, made["id"], bool(made["secure"]), None if is_public else repository)

    @property
    def series(self) -> Series:
        major, minor = self.version.removeprefix("v").split(".")[:2]
        return int(major), int(minor)


class Configuration:
    def __init__(self, text: str) -> None:
        self.text = text
        self.documents = load_all(text)
        self._own = next((document for document in self.documents if "kind" not in document), {})
        self.main = self._own and as_talos_reads(self._own, self.documents)
        self.warnings: list[str] = []
        """The warnings that a node would print as it accepts this configuration."""
        self.unchecked: list[str] = []
        """The kinds of its documents that `talosctl` was too old to validate."""

    @classmethod
    def validated(cls, text: str, workspace: Workspace) -> "Configuration":
        aside = SetAside(workspace.talosctl_series)
        readable = aside.rest_of(text)
        if workspace.talosctl_series < (1, 14) and (aside.documents or _NEWER_FIELD.search(text)):
            readable = cls(text)._for_an_older_talosctl(readable)
        with workspace.files(config=readable) as folder:
            arguments = "validate", "--mode=metal", "--config=config"
            said = workspace.complete("talosctl", *arguments, cwd=folder).stderr
        configuration = cls(text)
        if not configuration.main:
            raise Refusal("the configuration has no v1alpha1 document", "INVALID_ARGUMENT")
        configuration.warnings = re.findall(r"(?m)^WARNING: (.+)", said)
        configuration.unchecked = sorted({kind for kind, _ in aside.documents})
        return configuration

    def _for_an_older_talosctl(self, rest: str) -> str:
        """Gives the older fields that the hidden documents stand for, and refuses a conflict."""
        for conflict in conflicts(self._own, self.documents):
            raise Refusal(conflict, "INVALID_ARGUMENT")
        others = [document for document in load_as_typed(rest) if "kind" in document]
        for document in others:
            take(document, "hostDNS")
            take(document, "mount.secure")
        return dump(self.main, *others)

    def get(self, path: str, default: Any = None) -> Any:
        return dig(self.main, path, default)

    def of_kind(self, *kinds: str) -> list[Document]:
        return [document for document in self.documents if document.get("kind") in kinds]

    @cached_property
    def is_control_plane(self) -> bool:
        return bool(self.get("machine.type") == "controlplane")

    @cached_property
    def hostname(self) -> str | None:
        named = (document.get("hostname") for document in self.of_kind("HostnameConfig"))
        hostname: str | None = next(named, None) or self.get("machine.network.hostname")
        return hostname

    @property
    def api_port(self) -> int:
        return int(self.get("cluster.controlPlane.localAPIServerPort", 6443))

    @property
    def kubernetes_version(self) -> str:
        return str(self.get("machine.kubelet.image")).rpartition(":")[2]

    @cached_property
    def talos_trust(self) -> Trust:
        return self._trust("machine")

    @cached_property
    def kubernetes_trust(self) -> Trust:
        return self._trust("cluster")

    def _trust(self, section: str) -> Trust:
        issuer = KeyPair.decode(self.get(f"{section}.ca.crt"), self.get(f"{section}.ca.key"))
        others = (
            b64decode(authority["crt"]) for authority in self.get(f"{section}.acceptedCAs", ())
        )
        return Trust(issuer, (*others, issuer.certificate))

    def means_the_same_as(self, other: "Configuration") -> bool:
        return bool(_without_blanks(self.documents) == _without_blanks(other.documents))

    def difference_from(self, other: "Configuration") -> str:
        """Like Talos's own diff, this one shows any secret that is near a change."""
        old, new = (config.text.splitlines(keepends=True) for config in (other, self))
        return "".join(difflib.unified_diff(old, new, "a", "b"))

    def machine_without(self, fields: Sequence[str]) -> object:
        machine = copy.deepcopy(self.get("machine"))
        for parent, _, name in (field.rpartition(".") for field in fields):
            (machine.get(parent, {}) if parent else machine).pop(name, None)
        return _without_blanks(machine)


def patched(text: str, patches: Sequence[str], workspace: Workspace) -> str:
    if not patches:
        return text
    aside = SetAside(workspace.talosctl_series)
    text, files = aside.rest_of(text), patch_files(patches, aside)
    with workspace.files(config=text, **files) as folder:
        options = [f"--patch=@{name}" for name in files]
        text = workspace.run("talosctl", "machineconfig", "patch", "config", *options, cwd=folder)
    return aside.added_to(text)


def patch_files(patches: Sequence[str], aside: SetAside) -> dict[str, str]:
    readable = filter(None, map(aside.rest_of, patches))
    return {f"patch{number}": patch for number, patch in enumerate(readable)}


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: _without_blanks(inner) for key, inner in value.items()}
        return {key: inner for key, inner in kept.items() if inner not in (None, [], {})}
    return [_without_blanks(item) for item in value] if isinstance(value, list) else value
