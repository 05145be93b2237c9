"""One node as it is configured today."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from talos_stack.common.documents import Document, dig
from talos_stack.render.differences import normalised
from talos_stack.render.merging import Outline


@dataclass
class Original:
    source: str
    """The file or the address that the configuration came from."""
    documents: list[Document] = field(repr=False)
    name: str = ""
    address: str = ""
    facts: Document = field(default_factory=dict)
    """What a running node says of itself: its `talos`, `schematic` and `systemDisk`."""
    was_asked_for: bool = False
    """Whether the user has typed its address at a prompt."""

    @cached_property
    def outline(self) -> Outline:
        return normalised(self.documents)

    def get(self, path: str, default: Any = None) -> Any:
        return dig(self.outline, path, default)

    @property
    def is_control_plane(self) -> bool:
        return bool(self.get("machine.type") == "controlplane")

    @property
    def hostname(self) -> str:
        return str(self.get("HostnameConfig.hostname", ""))

    @property
    def talos(self) -> str | None:
        return self.facts.get("talos") or version_in(self.get("machine.install.image"))

    def has_kind(self, kind: str) -> bool:
        return any(document.get("kind") == kind for document in self.documents)


def version_in(image: object) -> str | None:
    tag = re.search(r":(v\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?)", str(image))
    return tag[1] if tag else None
