"""The real provider plugins, to run in place of their stand-ins."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from shlex import join

from talos_stack.rehearsal.plugins.host import plugin_path, sdk_version
from talos_stack.rehearsal.workspace import write_script


def find(names: Iterable[str], folder: Path | None) -> dict[str, Path]:
    """Those in `folder` first, then those that Pulumi has installed for our SDKs."""
    installed = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi", "plugins")
    found = {}
    for name in names:
        file = f"pulumi-resource-{name}"
        candidates = [
            *(sorted(folder.rglob(file)) if folder else ()),
            installed / f"resource-{name}-v{sdk_version(name)}" / file,
        ]
        if plugin := next((one for one in candidates if one.is_file()), None):
            found[name] = plugin.resolve()
    return found


def install(name: str, plugin: Path, pulumi_home: Path) -> None:
    detour = [sys.executable, "-m", f"{__package__}.detour"] if name == "command" else []
    write_script(plugin_path(pulumi_home, name), f'exec {join([*detour, str(plugin)])} "$@"')
