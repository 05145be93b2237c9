"""`talos-stack check` and `render`."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from talos_stack.checks import examine
from talos_stack.cli.options import Stack
from talos_stack.clients import stack_config
from talos_stack.clients.programs import find_talosctl
from talos_stack.common.errors import StackError
from talos_stack.settings import stack_file
from talos_stack.settings.images import FACTORY
from talos_stack.settings.neighbours import collisions
from talos_stack.settings.pools import Node
from talos_stack.settings.problems import SettingsError, join_names
from talos_stack.settings.stack import StackSettings


def check(stack: Stack) -> None:
    """Check a stack file and each node's configuration, with no network, backend or secrets."""
    path = stack_file.path_of(stack, Path())
    reading = stack_config.read_file(path, stack)
    if reading.partial:
        reading.add(collisions(reading.partial, path))
    examine(reading)
    try:
        settings = reading.settings
    except SettingsError as error:
        print(error)
        raise typer.Exit(1) from None
    for warning in reading.problems:
        print(f"{warning}\n")
    count = len(settings.nodes)
    nodes = f"{count} node{'s' * (count != 1)} on {settings.site.provider}"
    platform = join_names(list(settings.platform), most=40) or "no add-on"
    print(f"{reading.source} is valid: {nodes}, with {platform}.")
    _print_boot_images(settings)


def _print_boot_images(stack: StackSettings) -> None:
    users: dict[str, list[Node]] = {}
    for node in stack.nodes:
        users.setdefault(stack.site.boot_image(stack.image_of(node)), []).append(node)
    for url, nodes in users.items():
        print(f"\nThe boot image of {join_names([node.name for node in nodes])}:\n  {url}")
        schematic = stack.image_of(nodes[0]).schematic
        # Your own machines boot before the first `up`, which would register the schematic.
        if stack.site.boots_any_image and schematic not in (None, {"customization": {}}):
            print("  If the factory does not know it yet, send it the schematic:")
            print(f"  curl https://{FACTORY}/schematics -d {shlex.quote(json.dumps(schematic))}")


def render(
    stack: Stack,
    to: Annotated[Path, typer.Option(file_okay=False, help="The folder to write into.")],
) -> None:
    """Write each node's configuration, each release's values and each object.

    Keys are thrown away afterwards, and placeholders stand for secrets and reserved addresses.
    """
    from talos_stack.common.waiting import in_parallel, progress
    from talos_stack.render.dry_run import DryRun
    from talos_stack.render.generator import Generator
    from talos_stack.render.nodes import Rendering
    from talos_stack.render.platform import PlatformRendering

    reading = stack_config.read_file(stack_file.path_of(stack, Path()), stack)
    if reading.is_valid and not find_talosctl(talos := reading.settings.newest_talos):
        raise StackError(
            f"`render` needs talosctl {talos}. Fix: run `talos-stack tools -s {stack}`."
        )
    # The check already generates most configurations, so it shares its generator with the dry run.
    generator = Generator()
    examine(reading, generator=generator)
    rendering = Rendering(reading.settings)
    for warning in reading.problems:
        progress(f"{warning}\n")
    nodes = {f"nodes/{rendered.node.hostname}": rendered for rendered in rendering.nodes.values()}
    nodes |= {f"pools/{name}": rendered for name, rendered in rendering.nameless_pools.items()}
    dry_run = DryRun(rendering, generator=generator)
    platform = PlatformRendering(rendering.stack).files(dry_run.known)
    texts = in_parallel(lambda name: dry_run.configuration(nodes[name]), nodes)
    _write(to, {f"{name}.yaml": text for name, text in texts.items()} | platform)
    print(
        f"Wrote {len(texts)} configurations and {len(platform)} files of the platform to "
        f"{to}{os.sep}. They hold throw-away keys. Do not apply them."
    )


def _write(folder: Path, files: dict[str, str]) -> None:
    """Writes the files. Only files that an earlier `render` wrote are replaced or removed."""
    mark = (
        "# Written by `talos-stack render`, with throw-away keys. Do not apply it to a machine.\n"
    )
    parts = ("nodes", "pools", "releases", "objects")
    existing = {file for part in parts for file in (folder / part).rglob("*.yaml")}
    ours = {file for file in existing if file.read_bytes().startswith(mark.encode())}
    for file in sorted((existing - ours).intersection(folder / name for name in files)):
        raise StackError(f"{file} was not written by `render`. Fix: choose another folder.")
    for file in ours:
        file.unlink()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(mark + text, encoding="utf-8")
