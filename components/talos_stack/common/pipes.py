"""A secret at a path that can be read any number of times, and that is on no disk."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def served(pipe: Path, text: str) -> Iterator[Path]:
    """A named pipe that gives each reader the text. A killed run leaves it behind empty."""
    done = threading.Event()

    def serve() -> None:
        while not done.is_set():
            # `Path.open` would make an ordinary file if the pipe were gone.
            with suppress(OSError), os.fdopen(os.open(pipe, os.O_WRONLY), "wb") as reader:
                if not done.is_set():
                    # The next reader gets a pipe of its own, or this one might get the text twice.
                    _renew(pipe)
                    reader.write(text.encode())

    _renew(pipe)
    server = threading.Thread(target=serve, daemon=True)
    server.start()
    try:
        yield pipe
    finally:
        done.set()
        while server.is_alive():
            # Opening the pipe wakes the server, which is blocked until there is a reader.
            with suppress(OSError):
                os.close(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK))
            server.join(0.01)
        pipe.unlink(missing_ok=True)


def _renew(pipe: Path) -> None:
    fresh = pipe.with_suffix(".new")
    fresh.unlink(missing_ok=True)
    os.mkfifo(fresh, 0o600)
    fresh.replace(pipe)
