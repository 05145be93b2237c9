"""Installs `talosctl` from a release of Talos."""

import hashlib
import platform
import re
import tempfile
from pathlib import Path

import httpx2

from talos_stack.clients import programs
from talos_stack.common.errors import StackError
from talos_stack.common.masking import masked
from talos_stack.common.waiting import progress
from talos_stack.settings.values import Version

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "armv7"}


def install_talosctl(talos: Version, releases: str) -> Path:
    """Returns the program's folder. Only a file that matches the release's checksum gets there."""
    folder = programs.folder_of(talos)
    if (folder / "talosctl").is_file():
        return folder
    machine = platform.machine().lower()
    name = f"talosctl-{platform.system().lower()}-{_ARCHITECTURES.get(machine, machine)}"
    release = f"{releases.rstrip('/')}/{talos}"
    listing = _download(f"{release}/sha256sum.txt").decode(errors="replace")
    if not (
        listed := re.search(rf"(?m)^([0-9a-f]{{64}}) [ *](\S*/)?{re.escape(name)}\r?$", listing)
    ):
        fix = "build talosctl for this system, and put it on PATH"
        raise StackError(f"Talos {talos} was released with no {name}. Fix: {fix}.")
    progress(f"Installing talosctl {talos} into {folder}")
    content = _download(f"{release}/{name}")
    if hashlib.sha256(content).hexdigest() != listed[1]:
        raise StackError(
            f"{name} of Talos {talos} does not match the release's checksum, and was not "
            "installed. Fix: run this again, and distrust the network if that fails too."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.write(content)
    Path(file.name).chmod(0o755)
    Path(file.name).replace(folder / "talosctl")
    return folder


def _download(url: str) -> bytes:
    try:
        answer = httpx2.get(url, follow_redirects=True, timeout=60)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        fix = "check the network, or name a mirror with --releases"
        raise StackError(masked(f"Cannot download {url}: {error}. Fix: {fix}.")) from None
    if not answer.is_success:
        fix = "check that the stack's talosVersion has been released"
        raise StackError(masked(f"{url} answered {answer.status_code}. Fix: {fix}."))
    return answer.content
