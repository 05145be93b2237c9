"""`talos-stack status`, `reboot` and `restore`."""

from typing import TYPE_CHECKING, Annotated

import typer

from talos_stack.cli.options import SelectedStack
from talos_stack.errors import StackError

if TYPE_CHECKING:
    from talos_stack.operations.live import LiveStack


def status(stack: SelectedStack = None) -> None:
    """Show the nodes, etcd, certificates and what `up` would do. Exits with 1 if any is amiss."""
    from talos_stack.cli.tables import print_table
    from talos_stack.operations.live import LiveStack
    from talos_stack.operations.status import COLUMNS, survey

    found = survey(LiveStack.open(stack))
    print_table([COLUMNS, *found.rows])
    print()
    print_table(found.facts)
    for section in found.plan:
        print("", section, sep="\n")
    print("", *found.problems or ["All is well."], sep="\n")
    raise typer.Exit(1 if found.problems else 0)


def reboot(
    stack: SelectedStack = None,
    nodes: Annotated[list[str] | None, typer.Argument(help="The default is every node.")] = None,
) -> None:
    """Drain and reboot nodes in turn, behind the same gates as an upgrade."""
    from talos_stack.operations.live import LiveStack
    from talos_stack.operations.reboot import rolling_reboot

    with LiveStack.locked(stack, "reboot") as live:
        rolling_reboot(live, nodes or [])
    print("Each node has rebooted, and is ready again.")


def restore(
    stack: SelectedStack = None,
    snapshot: Annotated[
        str | None,
        typer.Argument(help="A file, or a name in the bucket. The default is the bucket's newest."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Wipe etcd on every control plane, and start it again from a snapshot."""
    from talos_stack.operations.live import LiveStack

    with LiveStack.locked(stack, "restore") as live:
        _restore(live, snapshot, yes)


def _restore(live: "LiveStack", snapshot: str | None, yes: bool) -> None:
    from talos_stack.lifecycle.observer import ask_etcd
    from talos_stack.operations import snapshots

    found = snapshots.fetch(live, snapshot)
    snapshot, content = found.name, found.content

    nodes = [node for node in live.control_planes if live.talosctl.answers(node.address)]
    if not nodes:
        raise StackError("No control plane answers. For rebuilt ones, run `pulumi up --refresh`.")
    print(f"This wipes etcd and all else under /var on {', '.join(one.name for one in nodes)}.")
    print(f"Whatever changed in Kubernetes after {snapshot} is lost.")
    if ask_etcd(live.talosctl, nodes).has_quorum:
        print("etcd has a quorum, so the cluster itself needs no restore.")
    if "ceph" in live.settings.addons:
        print("Ceph monitors on these nodes lose their data, too. See docs/day-two.md first.")
    for node in (one for one in live.control_planes if one not in nodes):
        print(f"{node.name} does not answer. Wipe it before it starts again.")
    if not yes and typer.prompt("Type the cluster's name to go on") != live.settings.name:
        raise StackError("Nothing was changed.")
    snapshots.restore(live, nodes, content)
    print(f"Restored. Run `pulumi up --refresh -s {live.name}` to bring back what is newer.")
