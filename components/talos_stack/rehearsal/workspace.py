"""The lab's folder and the processes that run in it."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import cycle
from pathlib import Path

import psutil

from talos_stack.rehearsal import tools
from talos_stack.rehearsal.steps import Refusal

MARK = "TALOS_STACK_LAB"
# Ends the server when our end of the pipe closes, so that not even SIGKILL leaves it running.
_TETHER = '"$@" </dev/null & read -r _; kill -9 $!; wait'
# The lab's Go programs are short-lived, so they may trade some memory for time.
_LESS_COLLECTING = {"GOGC": "400", "GOMEMLIMIT": "1GiB"}
_PORTS = cycle(random.sample(range(11000, 30000), 19000))


class Workspace:
    def __init__(self, programs: Mapping[str, Path]) -> None:
        self.programs = programs
        self.root = Path(tempfile.mkdtemp(prefix="talos-stack-lab-")).resolve()
        self.logs = self.folder("logs")
        self.environment = {
            MARK: str(self.root),
            "HOME": str(self.folder("home")),
            "TMPDIR": str(self.folder("tmp")),
            "PATH": os.defpath,
            **_LESS_COLLECTING,
        }
        """The environment of every process. It holds nothing from the user's environment."""
        self._servers: list[subprocess.Popen[bytes]] = []

    def folder(self, name: str) -> Path:
        path = self.root / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def files(self, **contents: str | bytes) -> Iterator[Path]:
        """A folder with these files, for as long as a tool needs them."""
        with tempfile.TemporaryDirectory(dir=self.root / "tmp") as folder:
            for name, content in contents.items():
                data = content.encode() if isinstance(content, str) else content
                (Path(folder) / name).write_bytes(data)
            yield Path(folder)

    def run(self, program: str, *arguments: str | Path, cwd: Path | None = None) -> str:
        return self.complete(program, *arguments, cwd=cwd).stdout

    def complete(
        self, program: str, *arguments: str | Path, cwd: Path | None = None
    ) -> "subprocess.CompletedProcess[str]":
        done = subprocess.run(
            [self.programs[program], *arguments],
            capture_output=True,
            cwd=cwd,
            env=self.environment,
            text=True,
        )
        if done.returncode:
            raise Refusal((done.stderr or done.stdout).strip(), "INVALID_ARGUMENT")
        return done

    @cached_property
    def talosctl_series(self) -> tuple[int, int]:
        major, minor, *_ = tools.version_of("talosctl", self.programs["talosctl"])
        return major, minor

    def serve(self, program: str | Path, *arguments: str | Path) -> subprocess.Popen[bytes]:
        path = program if isinstance(program, Path) else self.programs[program]
        with (self.logs / f"{path.name}.log").open("ab") as log:
            server = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "sh", path, *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self.environment,
                start_new_session=True,
            )
        self._servers.append(server)
        return server

    def stop(self, server: subprocess.Popen[bytes]) -> None:
        self._servers.remove(server)
        server.communicate()

    def close(self) -> None:
        for server in list(self._servers):
            self.stop(server)
        # Pulumi's plugins outlive an engine that was killed. The mark shows which are ours.
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARK) == str(self.root):
                    process.kill()
        shutil.rmtree(self.root, ignore_errors=True)


def free_port() -> int:
    """A free port below the ephemeral range, so that the kernel cannot give it away first."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_PORTS))) as probe:
            return int(probe.getsockname()[1])


def write_script(path: Path, commands: str) -> None:
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)
