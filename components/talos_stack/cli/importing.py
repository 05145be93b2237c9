"""`talos-stack import`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from talos_stack.cli.options import Stack


def import_talconfig(
    talconfig: Annotated[Path, typer.Argument(help="talhelper's talconfig.yaml.")],
    stack: Stack,
    env_file: Annotated[
        list[Path] | None,
        typer.Option("--env-file", "-e", help="The default is the talenv files beside it."),
    ] = None,
) -> None:
    """Write a stack file for the cluster that a talhelper project describes."""
    from talos_stack.cli import scaffold
    from talos_stack.cli.talhelper.files import Files
    from talos_stack.cli.talhelper.project import Project
    from talos_stack.cli.talhelper.sections import sections

    folder = Path()
    scaffold.require_new(folder, stack)
    project = Project(talconfig, env_file or ())
    files = Files(folder, stack, sections(project, folder))
    written = scaffold.write(folder, stack, files.stack_text, files.patches)
    print(f"Wrote {', '.join(file.as_posix() for file in written)}.")

    _print_list("Not carried over:", project.not_carried)
    _print_list("Carried over in another form:", project.changed)
    _print_list(
        "Written in clear text, since settings need them:", sorted(project.secrets.revealed)
    )
    _print_list("Taken from the environment:", sorted(project.variables.taken_from_environment))
    if not project.secret_file:
        print(
            "\nThere is no talsecret file here, so `pulumi up` makes a new cluster. To take over a"
            "\nrunning one, set cluster.importSecrets to its secrets file."
        )
    sources = project.secrets.sources
    commands = (
        f"talos-stack check -s {stack}",
        f"talos-stack rehearse -s {stack}",
        "pulumi login 's3://YOUR-BUCKET?region=REGION'",
        f"pulumi stack init {stack}",
        *(sources[name].command(name, stack) for name in files.secret_names),
        f"pulumi up -s {stack} --parallel 64",
    )
    _print_list("Next:", commands)


def _print_list(heading: str, lines: Iterable[str]) -> None:
    if indented := [f"  {line}" for line in lines]:
        print("", heading, *indented, sep="\n")
