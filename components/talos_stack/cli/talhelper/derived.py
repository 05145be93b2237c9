"""Values that a patch may set in talhelper, and that only a setting may set in a stack."""

from typing import Any

from talos_stack.cli.stack_writing.patch import Patch
from talos_stack.cli.talhelper.project import Project
from talos_stack.common.documents import DELETE


class Derived:
    """Takes such values out of one node's patches."""

    def __init__(self, project: Project, patches: list[Patch]) -> None:
        self._project = project
        self._patches = patches

    @property
    def patches(self) -> list[Patch]:
        return [patch for patch in self._patches if patch.documents]

    def values(self, path: str | tuple[str, ...], kind: str | None = None) -> list[Any]:
        values = (patch.get(path, kind) for patch in self._patches)
        return [value for value in values if value is not None]

    def drop(self, path: str | tuple[str, ...], kind: str | None = None) -> None:
        keys = path.split(".") if isinstance(path, str) else path
        self._patches = [patch.without(keys, kind) for patch in self._patches]

    def take(self, path: str, default: Any, kind: str | None = None) -> Any:
        """Removes the value from the patches, and returns what they leave the node with.

        Mappings merge, as they do in Talos.
        """
        result = default
        for value in self.values(path, kind):
            if value == DELETE:
                result = None
            elif isinstance(value, dict) and isinstance(result, dict):
                result = result | value
            else:
                result = value or result
        self.drop(path, kind)
        return self._project.secrets.reveal(result, f"a patch's {path}")
