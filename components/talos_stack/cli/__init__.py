"""The `talos-stack` command. Each subcommand imports what it needs, so that `check` is quick."""

import sys
from io import TextIOWrapper
from typing import cast

import typer

from talos_stack.cli import (
    admit,
    backup,
    check,
    discover,
    importing,
    lab,
    operate,
    project,
    rehearse,
    review,
)
from talos_stack.cli.verify import verify
from talos_stack.common.errors import StackError

app = typer.Typer(
    help="A Talos Kubernetes cluster and its platform, from one stack file.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    project.init,
    discover.discover,
    check.check,
    check.render,
    rehearse.rehearse,
    project.doctor,
    review.summary,
    review.graph,
    admit.admit,
    operate.status,
    verify,
    operate.reboot,
    backup.backup,
    operate.restore,
    rehearse.tools,
    project.talos_version,
    project.renovate,
    project.schema,
    project.reference,
):
    app.command()(command)
app.command("import")(importing.import_cluster)
app.add_typer(lab.app, name="lab")


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app()
    except (StackError, OSError) as error:
        sys.exit(str(error))
