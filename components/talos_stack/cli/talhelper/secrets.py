"""Values that SOPS has encrypted. Marks replace them in the text, and none is decrypted here."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from talos_stack.cli.stack_writing import marks
from talos_stack.cli.stack_writing.reading import refusal
from talos_stack.settings.problems import NO_VALUE


@dataclass(frozen=True)
class Source:
    file: Path
    path: tuple[str | int, ...] = ()
    """The keys that lead to the value. An empty path means the whole file."""
    is_encrypted: bool = True
    value: str | None = None
    """The value, where the user has made it available."""

    def command(self, name: str, stack: str) -> str:
        store = f"pulumi config set --secret talos-stack:{name} -s {stack}"
        if not self.is_encrypted:
            return store
        keys = "".join(f"[{json.dumps(key)}]" for key in self.path)
        extract = ["--extract", keys] if keys else []
        return f"{shlex.join(['sops', '-d', *extract, os.path.relpath(self.file)])} | {store}"


class Secrets:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.revealed: set[str] = set()

    def mark(self, wanted_name: str, source: Source) -> str:
        names = marks.names_like(wanted_name, "sops")
        return marks.mark(
            next(name for name in names if self.sources.setdefault(name, source) == source)
        )

    def reveal(self, value: Any, key: str) -> Any:
        """Replaces marks with their clear text, since a setting cannot take a secret."""
        if isinstance(value, Mapping):
            return {name: self.reveal(inner, f"{key}.{name}") for name, inner in value.items()}
        if isinstance(value, list):
            return [self.reveal(inner, f"{key}[{index}]") for index, inner in enumerate(value)]
        if not marks.is_secret(value):
            return value
        return marks.MARK.sub(lambda match: self._value(match[1], key), value)

    def _value(self, name: str, key: str) -> str:
        source = self.sources[name]
        if source.value is None:
            file = os.path.relpath(source.file)
            what = f"uses {name} of {file}, but becomes a setting, which cannot be a secret"
            fix = (
                f"run the same command as `sops exec-env {shlex.quote(file)} 'talos-stack import "
                "...'`, or move the value to talenv.yaml. Only values that settings need are then "
                "written in clear text."
            )
            raise refusal(key, NO_VALUE, what, fix)
        self.revealed.add(name)
        return source.value
