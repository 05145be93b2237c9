"""The variables of `talenv` files and the environment, and their substitution."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from talos_stack.cli.stack_writing.reading import documents_in, read_text, refusal, scalars_in
from talos_stack.cli.talhelper.secrets import Secrets, Source
from talos_stack.settings.problems import NO_VALUE

# Later files win, and all of them win over the environment.
ENV_FILES = ("talenv.yaml", "talenv.sops.yaml", "talenv.yml", "talenv.sops.yml")
_USE = re.compile(
    r"\$\$|\$(?!_\b)(?P<bare>\w+)|\$\{(?P<name>\w+)(?:(?P<operator>:?[-=+])(?P<word>[^}\n]*))?\}"
)
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ ])?([\w.]+)[ \t]*[:=][ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*))""",
    re.MULTILINE,
)


class Variables:
    def __init__(self, files: Iterable[Path], secrets: Secrets) -> None:
        self._values = dict(os.environ)
        self._from_environment = set(os.environ)
        self.taken_from_environment: set[str] = set()
        for file in files:
            values = dict(_read(file, secrets))
            self._values |= values
            self._from_environment -= values.keys()

    def substitute(self, text: str, key: str) -> str:
        """Comments are left alone, so they may name variables that are not set."""
        if "$" not in text:
            return text
        parts, done = [], 0
        for start, end, _ in scalars_in(text, key):
            parts += [text[done:start], self._expand(text[start:end], key)]
            done = end
        return "".join(parts) + text[done:]

    def _expand(self, text: str, key: str) -> str:
        return _USE.sub(lambda use: self._value(use, key), text)

    def _value(self, use: re.Match[str], key: str) -> str:
        if use[0] == "$$":
            return "$"
        name, operator = use["bare"] or use["name"], use["operator"]
        value = self._values.get(name)
        if operator and operator.endswith("+"):
            return "" if value is None else self._expand(use["word"], key)
        if operator and (value is None or (not value and operator.startswith(":"))):
            return self._expand(use["word"], key)
        if not value:
            what = f"uses the variable `{name}`, which is {'not set' if value is None else 'empty'}"
            fix = f"set it in talenv.yaml or the environment, or write `$${name}` for plain text."
            raise refusal(key, NO_VALUE, what, fix)
        if name in self._from_environment:
            self.taken_from_environment.add(name)
        return value


def _read(file: Path, secrets: Secrets) -> Iterator[tuple[str, str]]:
    text = read_text(file, "--env-file")
    if re.search(r"^sops:", text, re.MULTILINE):
        for name, value in documents_in(text, file.name)[0].items():
            if name != "sops":
                clear_text = os.environ.get(name) if str(value).startswith("ENC[") else str(value)
                yield name, secrets.mark(name, Source(file, (name,), value=clear_text))
        return
    for name, value in _assignments(text).items():
        if ".sops." in file.name:
            value = secrets.mark(name, Source(file, is_encrypted=False, value=value))
        yield name, value


def _assignments(text: str) -> dict[str, str]:
    """talhelper reads these files as dotenv files, in which `1.10` and `no` stay as typed."""
    values: dict[str, str] = {}

    def expand(value: str) -> str:
        earlier = r"(?<!\\)\$\{?([A-Z0-9_]+)\}?"
        return re.sub(earlier, lambda use: values.get(use[1], ""), value).replace("\\$", "$")

    for match in _ASSIGNMENT.finditer(text):
        name, double_quoted, single_quoted, bare = match.groups()
        if double_quoted is not None:
            unescaped = re.sub(
                r"\\([^$])", lambda escape: escape[1].replace("n", "\n"), double_quoted
            )
            values[name] = expand(unescaped)
        elif single_quoted is not None:
            values[name] = single_quoted
        else:
            values[name] = expand(re.sub(r"(^|\s)#.*", "", bare).strip())
    return values
