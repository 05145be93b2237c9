"""What `--target` or `--exclude` limit this run to, which Pulumi does not tell a program."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil

_FLAGS = {"-t": "only", "--target": "only", "--target-replace": "only", "--exclude": "but"}


@dataclass(frozen=True)
class Targets:
    only: tuple[str, ...] = ()
    but: tuple[str, ...] = ()

    @classmethod
    def of_this_run(cls) -> "Targets":
        """They are read from the command line of the engine, which has started the program."""
        with suppress(psutil.Error):
            for process in psutil.Process().parents():
                if process.name() == "pulumi":
                    return cls.in_command(process.cmdline())
        return cls()

    @classmethod
    def in_command(cls, words: list[str]) -> "Targets":
        def values(field: str) -> Iterator[str]:
            for word, following in zip(words, [*words[1:], ""], strict=True):
                flag, _, value = word.partition("=")
                if _FLAGS.get(flag) == field:
                    yield value or following

        return cls(tuple(values("only")), tuple(values("but")))

    def __bool__(self) -> bool:
        return bool(self.only or self.but)

    def include(self, urn: str) -> bool:
        def matches(pattern: str) -> bool:
            return bool(re.fullmatch(_as_expression(pattern), urn))

        return (not self.only or any(map(matches, self.only))) and not any(map(matches, self.but))


def _as_expression(pattern: str) -> str:
    """As in Pulumi, `**` matches anything, and `*` anything but a colon."""
    return re.escape(pattern).replace(r"\*\*", ".*").replace(r"\*", "[^:]*")
