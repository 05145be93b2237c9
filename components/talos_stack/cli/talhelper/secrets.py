"""Values that SOPS has encrypted. Marks replace them in the text, and none is decrypted here."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from talos_stack.cli.talhelper.reading import refusal, scalars_in
from talos_stack.settings.named_secrets import SECRET_NAME
from talos_stack.settings.problems import NO_VALUE

# Marks use Unicode's private-use characters, which YAML allows anywhere and no real file holds.
_MARK = re.compile("\ue000([\\w-]+)\ue001")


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
        stem = re.sub(r"[^\w-]+", "-", wanted_name, flags=re.ASCII)[-56:]
        if not re.fullmatch(SECRET_NAME, stem):
            stem = f"sops{stem}"
        name, number = stem, 1
        while self.sources.setdefault(name, source) != source:
            number += 1
            name = f"{stem}{number}"
        return f"\ue000{name}\ue001"

    def reveal(self, value: Any, key: str) -> Any:
        """Replaces marks with their clear text, since a setting cannot take a secret."""
        if isinstance(value, Mapping):
            return {name: self.reveal(inner, f"{key}.{name}") for name, inner in value.items()}
        if isinstance(value, list):
            return [self.reveal(inner, f"{key}[{index}]") for index, inner in enumerate(value)]
        if not is_secret(value):
            return value
        return _MARK.sub(lambda match: self._value(match[1], key), value)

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


def is_secret(value: object) -> bool:
    return isinstance(value, str) and bool(_MARK.search(value))


def names_in(text: str) -> list[str]:
    return _MARK.findall(text)


def with_references(patch: str) -> str:
    """A patch's text with `${secret:NAME}` for each mark."""
    patch = patch.replace("${secret:", "$${secret:")
    for start, end, is_plain in reversed(list(scalars_in(patch, "a patch"))):
        # The braces of a reference would end a value inside `[...]` or `{...}`.
        if is_plain and is_secret(value := patch[start:end]):
            quoted = json.dumps(" ".join(value.split()), ensure_ascii=False)
            patch = patch[:start] + quoted + patch[end:]
    return _MARK.sub(r"${secret:\1}", patch)
