"""What answers SSH at an address, whether a stand-in plugin asks or the real one dials."""

from collections.abc import Callable
from typing import Protocol


class Shell(Protocol):
    def admits(self, user: str, public_key: str) -> bool: ...

    def run(self, command: str, stdin: str) -> None:
        """Raises `Refusal` with what the command would print as it fails."""


Dial = Callable[[str, int], Shell]
"""Takes a host and a port. Raises `Refusal` if nothing answers there."""
