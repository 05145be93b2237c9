"""The text of the stack file, and the patch files that it needs beside it."""

import os
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any

from talos_stack.cli.stack_writing.layout import yaml_text
from talos_stack.cli.stack_writing.marks import names_in, with_references
from talos_stack.cli.stack_writing.patch import Patch
from talos_stack.common.documents import Document, leaves

_MOST_INLINE_LINES = 8
_HEADING = "# yaml-language-server: $schema=stack.schema.json\n"


class Files:
    def __init__(self, folder: Path, stack: str, sections: dict[str, Document]) -> None:
        self._folder, self._stack = folder, stack
        self.patches: dict[str, str] = {}
        """The text of each new patch file, by its path in the project."""
        self._references: dict[Patch, str] = {}
        self._uses = Counter(leaf for _, leaf in leaves(sections) if isinstance(leaf, Patch))
        self.secret_names = list(
            dict.fromkeys(name for patch in self._uses for name in names_in(patch.text))
        )
        config = {
            f"talos-stack:{name}": self._with_patch_references(section, "")
            for name, section in sections.items()
        }
        self.stack_text = _HEADING + yaml_text({"config": config})

    def _with_patch_references(self, value: Any, node: str) -> Any:
        if isinstance(value, dict):
            if "address" in value and "name" in value:
                node = str(value["name"]).partition(".")[0]
            return {key: self._with_patch_references(inner, node) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._with_patch_references(inner, node) for inner in value]
        if isinstance(value, Patch):
            if value not in self._references:
                self._references[value] = self._reference(value, node)
            return self._references[value]
        return value

    def _reference(self, patch: Patch, node: str) -> str:
        text = with_references(patch.text)
        if patch.file and self._is_usable_unchanged(patch.file, text):
            return "@" + Path(os.path.relpath(patch.file, self._folder)).as_posix()
        is_alone = self._uses[patch] == 1
        if not patch.file and is_alone and text.count("\n") <= _MOST_INLINE_LINES:
            return text
        stem = f"patches/{self._stack}/{f'{node}-' if node and is_alone else ''}{patch.name}"
        paths = (f"{stem}{f'-{number}' if number > 1 else ''}.yaml" for number in count(1))
        path = next(candidate for candidate in paths if self._is_free(candidate, text))
        self.patches[path] = text
        return f"@{path}"

    def _is_usable_unchanged(self, file: Path, text: str) -> bool:
        is_inside = file.resolve().is_relative_to(self._folder.resolve())
        return is_inside and file.read_text(encoding="utf-8-sig") == text

    def _is_free(self, path: str, text: str) -> bool:
        file = self._folder / path
        is_same = file.is_file() and file.read_bytes() == text.encode()
        return path not in self.patches and (is_same or not os.path.lexists(file))
