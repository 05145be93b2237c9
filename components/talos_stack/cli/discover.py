"""`talos-stack discover`."""

import sys
from ipaddress import IPv4Address
from typing import Annotated, Literal

import typer

from talos_stack.common.errors import StackError


def discover(
    addresses: Annotated[
        list[str], typer.Argument(metavar="ADDRESS...", help="Each machine's IPv4 address.")
    ],
    role: Annotated[
        Literal["controlplane", "worker"] | None,
        typer.Option(case_sensitive=False, help="The pool's role."),
    ] = None,
) -> None:
    """Ask machines in maintenance mode for their cards and disks, and print the pool to paste."""
    from talos_stack.cli.operations.discovery import pool_text, survey

    machines, problems = survey(list(dict.fromkeys(map(_parse_ipv4, addresses))))
    if machines:
        print(pool_text(machines, role), end="")
    for problem in problems:
        print(problem, file=sys.stderr)
    raise typer.Exit(1 if problems else 0)


def _parse_ipv4(address: str) -> str:
    try:
        return str(IPv4Address(address))
    except ValueError:
        raise StackError(
            f"{address!r} is not an IPv4 address. Give the one that the machine's console shows."
        ) from None
