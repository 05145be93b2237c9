"""`talos-stack summary` and `graph`."""

import json
import sys
from typing import Annotated

import typer

from talos_stack.cli.options import Stack
from talos_stack.clients import stack_config
from talos_stack.common.errors import StackError


def summary(
    file: Annotated[
        typer.FileBinaryRead | None,
        typer.Argument(
            help="The output of `pulumi preview --json`. The default is standard input."
        ),
    ] = None,
    stack: Annotated[
        str | None, typer.Option("--stack", "-s", help="With no file, preview this stack now.")
    ] = None,
    drift: Annotated[
        bool, typer.Option("--drift", help="Refresh for that preview, and fail on any change.")
    ] = False,
) -> None:
    """Turn a preview into Markdown for a pull request."""
    from talos_stack.cli.reports.summary import summarise
    from talos_stack.clients.pulumi_cli import run_pulumi

    content: str | bytes
    status = 0
    if stack and not file:
        strict = ["--refresh", "--expect-no-changes"] if drift else []
        done = run_pulumi("preview", "--json", "-s", stack, *strict)
        content, status = done.stdout, done.returncode
        sys.stderr.write(done.stderr)
    else:
        content = (file or sys.stdin.buffer).read()
    try:
        preview = json.loads(content)
        if not preview.keys() & {"steps", "diagnostics"}:
            raise ValueError
        print(summarise(preview, stack), end="")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise StackError("There is no output of `pulumi preview --json` to summarise.") from None
    raise typer.Exit(1 if status else 0)


def graph(stack: Stack) -> None:
    """Draw the order in which a stack comes up, as Mermaid."""
    from talos_stack.cli.reports.graph import mermaid

    print(mermaid(stack_config.settings_of(stack)), end="")
