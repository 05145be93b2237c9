"""`talos-stack backup`."""

from pathlib import Path
from typing import Annotated

import typer

from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.cli.options import SelectedStack


def backup(
    stack: SelectedStack = None,
    to: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Save to this file, not to the bucket.")
    ] = None,
) -> None:
    """Take an encrypted snapshot of etcd now. With no bucket set, it goes into this folder."""
    from talos_stack.operations import snapshots
    from talos_stack.operations.bucket import Bucket
    from talos_stack.operations.live import LiveStack

    live = LiveStack.open(stack)
    name, content = snapshots.new_name(live), snapshots.take(live)
    if (settings := live.settings.addon(EtcdBackup)) and to is None:
        print(f"Saved {Bucket(settings, live).put(name, content)}")
        return
    with (to or Path(name)).open("xb") as file:
        file.write(content)
    print(f"Saved {file.name}")
