"""Runs `talosctl`, with no secret in its arguments or in a file that has a name."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple

from talos_stack.clients.programs import find_talosctl
from talos_stack.clients.talos.errors import CallFailed, NotInstalled, failure_of
from talos_stack.common.waiting import reporting
from talos_stack.settings.values import Version

QUERY_TIMEOUT = 20
INSTALL_TALOSCTL = "run `talos-stack tools -s STACK`"
_talos: Version | None = None


class File(NamedTuple):
    """An argument that is passed as a file, since it holds secrets."""

    flag: str
    content: str | bytes


def prefer_talosctl_of(talos: Version) -> None:
    """From now on, this process uses the `talosctl` that was installed for this Talos, if any."""
    global _talos
    _talos = talos


def talosctl(
    *arguments: str | File, timeout: float = 120, address: str = "talosctl", check: bool = True
) -> "subprocess.CompletedProcess[str]":
    with ExitStack() as open_files:
        command, descriptors = [find_talosctl(_talos) or "talosctl"], []
        for argument in arguments:
            if isinstance(argument, File):
                descriptors.append(open_files.enter_context(_nameless_file(argument.content)))
                argument = f"{argument.flag}/dev/fd/{descriptors[-1]}"
            command.append(argument)
        try:
            with reporting(f"talosctl {arguments[0]} on {address}"):
                done = subprocess.run(
                    command,
                    capture_output=True,
                    encoding="utf-8",
                    timeout=timeout,
                    pass_fds=descriptors,
                    # By default, `talosctl` spends a fifth of a short call on collecting garbage.
                    env={"GOGC": "400", **os.environ},
                )
        except FileNotFoundError:
            raise NotInstalled(f"`talosctl` is not installed. Fix: {INSTALL_TALOSCTL}.") from None
        except subprocess.TimeoutExpired:
            raise CallFailed(f"{address} did not answer within {timeout:.0f} s") from None
    if done.returncode and check:
        raise failure_of(done.stderr)
    return done


def client_version() -> Version:
    return _version_of(find_talosctl(_talos))


@cache
def _version_of(_program: str | None) -> Version:
    return last_version_in(talosctl("version", "--client", "--short").stdout)


def last_version_in(output: str) -> Version:
    return Version.parse(re.findall(r"v\d+\.\d+\.\d+", output)[-1])


@contextmanager
def _nameless_file(content: str | bytes) -> Iterator[int]:
    """A file with no name, so that not even a killed run leaves a secret behind."""
    with tempfile.TemporaryFile() as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.seek(0)
        yield file.fileno()
