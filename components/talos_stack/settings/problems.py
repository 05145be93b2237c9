"""What is wrong with a stack file, in the form that users read: key, value and fix."""

import difflib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from talos_stack.common.errors import StackError
from talos_stack.common.masking import is_secret_name, masked

NO_VALUE: Final = object()
_LONGEST_VALUE = 80


@dataclass(frozen=True)
class Problem:
    key: str
    value: object
    what: str
    fix: str
    warning: bool = False

    @property
    def message(self) -> str:
        # A secret typed in the wrong place must not be echoed into a log.
        hidden = self.value is NO_VALUE or is_secret_name(self.key)
        subject = _printable(self.key) if hidden else f"{_printable(self.key)} = {self._shown}"
        return f"{subject}: {self.what}.\n    Fix: {self.fix}"

    @property
    def _shown(self) -> str:
        if isinstance(self.value, dict):
            text = "{" + ", ".join(f"{key}: ..." for key in self.value) + "}"
        elif isinstance(self.value, Sequence) and type(self.value) in (list, tuple):
            items = ("{...}" if isinstance(item, dict) else str(item) for item in self.value)
            text = f"[{', '.join(items)}]"
        elif self.value in (None, "") or isinstance(self.value, bool):
            text = json.dumps(self.value)
        else:
            text = str(self.value)
        text = masked(text)
        return _printable(text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "...")

    def __str__(self) -> str:
        return f"{'warning' if self.warning else 'error'}: {self.message}"


class SettingsError(StackError):
    """Every problem of a stack file at once."""

    def __init__(self, source: str, problems: Sequence[Problem]) -> None:
        self.problems = tuple(problems)
        errors = sum(not problem.warning for problem in problems)
        heading = f"{source} has {errors} {'problem' if errors == 1 else 'problems'}."
        super().__init__("\n\n".join([heading, *map(str, problems)]))


class Invalid(ValueError):
    """Raised by a validator, which knows the fix but not the key."""

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(f"{what}: {fix}")
        self.what = what
        self.fix = fix


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.66) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if match := nearest(word, choices):
        return f"did you mean `{match}`?"
    return f"use one of: {', '.join(choices)}." if choices else "remove it."


def _printable(text: str) -> str:
    return text if text.isprintable() else json.dumps(text)


def join_names(names: list[str], most: int = 12) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
