"""`talos-stack backup`: takes a snapshot of etcd, or tests one."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from talos_stack.addons.etcd_backup import EtcdBackup
from talos_stack.cli.options import ClusterName, SelectedStack
from talos_stack.common.errors import StackError


def backup(
    stack: SelectedStack = None,
    snapshot: Annotated[
        str | None,
        typer.Argument(help="With --test: a file, or a name in the bucket, instead of the newest."),
    ] = None,
    to: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Save to this file, not to the bucket.")
    ] = None,
    test: Annotated[
        bool, typer.Option("--test", help="Take none, but check a snapshot and say what it holds.")
    ] = False,
    cluster: ClusterName = None,
) -> None:
    """Take an encrypted snapshot of etcd now. With no bucket set, it goes into this folder."""
    if test and to:
        raise StackError(f"--test saves nothing. To test that file, run `backup --test {to}`.")
    if snapshot and not test:
        raise StackError(f"Add --test to check {snapshot}, or write `--to {snapshot}` to save it.")
    if to and to.exists():
        raise StackError(f"{to} exists already. Name another file.")
    if test:
        _test(stack, cluster, snapshot)
    else:
        _take(stack, cluster, to)


def _take(stack: str | None, cluster: str | None, to: Path | None) -> None:
    from talos_stack.cli.operations import snapshots
    from talos_stack.cli.operations.bucket import Bucket
    from talos_stack.cli.operations.live import LiveStack

    live = LiveStack.open(stack, cluster)
    name, content = snapshots.new_name(live), snapshots.take(live)
    if (settings := live.settings.addon(EtcdBackup)) and to is None:
        print(f"Saved {Bucket(settings, live).put(name, content)}")
        return
    with (to or Path(name)).open("xb") as file:
        file.write(content)
    print(f"Saved {file.name}")


def _test(stack: str | None, cluster: str | None, name: str | None) -> None:
    from talos_stack.cli.operations import snapshots
    from talos_stack.cli.operations.live import LiveStack
    from talos_stack.cli.operations.snapshot_report import describe
    from talos_stack.cli.tables import print_table

    live, now = LiveStack.open(stack, cluster), datetime.now(UTC)
    snapshot = snapshots.fetch(live, name)
    print_table(list(describe(snapshot, now)))
    print("\nThe snapshot is whole, and this stack can read it.", flush=True)
    # An old snapshot that was asked for by name says nothing about the schedule.
    settings = None if name else live.settings.addon(EtcdBackup)
    for fault in settings.job.overdue(snapshot.taken_at, None, now) if settings else ():
        raise StackError(f"{fault}.")
