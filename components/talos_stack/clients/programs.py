"""Finds the programs that talos-stack runs: on PATH, or where `talos-stack tools` put them."""

import shutil
from pathlib import Path

import platformdirs

from talos_stack.settings.values import Version


def cache() -> Path:
    return platformdirs.user_cache_path("talos-stack")


def bundle() -> Path:
    """A link to the folder of `pulumi`, `helm` and the other programs from conda-forge."""
    return cache() / "bin"


def folder_of(talos: Version) -> Path:
    """The folder of the `talosctl` that was released with this Talos."""
    return cache() / "talos" / str(talos)


def find(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=bundle())


def command(name: str) -> str:
    """The program's path or, if it is missing, its name, so that running it fails as usual."""
    return find(name) or name


def find_talosctl(talos: Version | None) -> str | None:
    """The one that was installed for this Talos series wins, and then the one on PATH."""
    files = cache().glob("talos/v*/talosctl")
    installed = {Version.parse(file.parent.name): str(file) for file in files}
    same = [version for version in installed if talos and version.series == talos.series]
    if same:
        return installed[max(same)]
    return shutil.which("talosctl") or (
        installed[max(installed)] if installed else find("talosctl")
    )
