"""`talos-stack status`, `reboot` and `restore`."""

from typing import TYPE_CHECKING, Annotated

import typer

from talos_stack.cli.options import ClusterName, SelectedStack
from talos_stack.common.errors import StackError

if TYPE_CHECKING:
    from talos_stack.cli.operations.live import LiveStack


def status(stack: SelectedStack = None, cluster: ClusterName = None) -> None:
    """Show the nodes, etcd, certificates and what `up` would do. Exits with 1 on any problem."""
    from talos_stack.cli.operations.live import LiveStack
    from talos_stack.cli.operations.status import COLUMNS, survey
    from talos_stack.cli.tables import print_table

    report = survey(LiveStack.open(stack, cluster))
    print_table([COLUMNS, *report.rows])
    print()
    print_table(report.facts)
    for section in report.plan:
        print("", section, sep="\n")
    print("", *report.problems or ["All is well."], sep="\n")
    raise typer.Exit(1 if report.problems else 0)


def reboot(
    stack: SelectedStack = None,
    nodes: Annotated[list[str] | None, typer.Argument(help="The default is every node.")] = None,
    cluster: ClusterName = None,
) -> None:
    """Drain and reboot nodes in turn, behind the same gates as an upgrade."""
    from talos_stack.cli.operations.live import LiveStack
    from talos_stack.cli.operations.reboot import rolling_reboot

    with LiveStack.locked(stack, "reboot", cluster) as live:
        rolling_reboot(live, nodes or [])
    print("Each node has rebooted, and is ready again.")


def restore(
    stack: SelectedStack = None,
    snapshot: Annotated[
        str | None,
        typer.Argument(help="A file, or a name in the bucket. The default is the bucket's newest."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    cluster: ClusterName = None,
) -> None:
    """Bring the stack back from whatever is left of it, and a snapshot of etcd."""
    from talos_stack.cli.operations.restore import restore

    def consent(live: "LiveStack") -> None:
        if not yes and typer.prompt("Type the cluster's name to go on") != live.settings.name:
            raise StackError("Nothing was changed.")

    restore(stack, snapshot, consent, cluster)
