"""`talos-stack lab`: injects failures into a rehearsal, for practice."""

from ipaddress import IPv4Address
from typing import Annotated

import typer

app = typer.Typer(help="Inside `rehearse -- bash`: make the lab misbehave.", no_args_is_help=True)

Step = Annotated[str, typer.Argument(help="One of `talos-stack lab steps`.")]


def _send_to_lab(action: str, **arguments: object) -> None:
    from talos_stack.rehearsal.control import ask

    print(ask(action, arguments), end="")


@app.command()
def steps() -> None:
    """List the steps that can be slowed or made to fail."""
    _send_to_lab("steps")


@app.command()
def fail(
    step: Step,
    subject: Annotated[str | None, typer.Argument(help="A node, chart or record.")] = None,
    after: Annotated[bool, typer.Option("--after", help="Do it, but lose the answer.")] = False,
    times: Annotated[int | None, typer.Option(min=1, help="The default is until healed.")] = None,
) -> None:
    """Make a step fail."""
    _send_to_lab("fail", step=step, subject=subject, after=after, times=times)


@app.command()
def slow(step: Step, seconds: float) -> None:
    """Make a step take longer."""
    _send_to_lab("slow", step=step, seconds=seconds)


@app.command()
def degrade() -> None:
    """Make Ceph and Longhorn unhealthy."""
    _send_to_lab("degrade")


@app.command()
def heal() -> None:
    """End every failure and degradation."""
    _send_to_lab("heal")


@app.command()
def off(node: str) -> None:
    """Switch a machine off."""
    _send_to_lab("off", node=node)


@app.command()
def on(node: str) -> None:
    """Switch a machine on, or reboot it."""
    _send_to_lab("on", node=node)


@app.command()
def rebuild(node: str) -> None:
    """Wipe a machine's system disk, and boot it into maintenance mode."""
    _send_to_lab("rebuild", node=node)


@app.command()
def lose(nodes: list[str]) -> None:
    """Delete hosted servers, or wipe every disk of your own machines."""
    _send_to_lab("lose", nodes=nodes)


@app.command()
def unfit(node: str, version: str) -> None:
    """Keep a machine's kubelet from starting under one version of Talos, until healed."""
    _send_to_lab("unfit", node=node, version=f"v{version.removeprefix('v')}")


@app.command()
def move(address: Annotated[IPv4Address, typer.Argument(parser=IPv4Address)]) -> None:
    """Change the address that the nodes see you come from."""
    _send_to_lab("move", address=str(address))


@app.command()
def journal() -> None:
    """Show all that has happened in the lab."""
    _send_to_lab("journal")
