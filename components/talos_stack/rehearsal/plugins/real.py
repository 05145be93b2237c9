"""The real provider plugins, to run in place of their stand-ins."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from shlex import join

from talos_stack.rehearsal.plugins.host import plugin_path, sdk_version
from talos_stack.rehearsal.workspace import write_script


def find(names: Iterable[str], folder: Path | None) -> dict[str, Path]:
    """Finds each plugin in `folder`, or else among those that Pulumi installed for our SDKs."""
    installed = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi", "plugins")
    paths = {}
    for name in names:
        file = f"pulumi-resource-{name}"
        candidates = [
            *(sorted(folder.rglob(file)) if folder else ()),
            installed / f"resource-{name}-v{sdk_version(name)}" / file,
        ]
        if plugin := next((path for path in candidates if path.is_file()), None):
            paths[name] = plugin.resolve()
    return paths


def install(name: str, plugin: Path, pulumi_home: Path) -> None:
    detour = [sys.executable, "-m", f"{__package__}.detour"] if name == "command" else []
    write_script(plugin_path(pulumi_home, name), f'exec {join([*detour, str(plugin)])} "$@"')
