"""`talos-stack init`, `doctor`, `talos-version`, `schema` and `reference`."""

from pathlib import Path
from typing import Annotated

import typer

from talos_stack.cli.options import Stack
from talos_stack.clients import stack_config
from talos_stack.common.errors import StackError
from talos_stack.settings import stack_file
from talos_stack.settings.problems import suggest
from talos_stack.settings.reading import set_command
from talos_stack.settings.registry import SITES


def init(
    name: Annotated[str, typer.Argument(help="The new stack's name.")],
    site: Annotated[str, typer.Option(help=f"One of: {', '.join(SITES)}.")],
) -> None:
    """Write a commented stack file and, in an empty folder, a whole repository around it."""
    from talos_stack.cli import scaffold

    if site not in SITES:
        raise StackError(f"--site {site}: is not a site. Fix: {suggest(site, SITES)}")
    written = scaffold.create(Path(), name, site)
    config, stack = stack_config.config_of(written[0]), stack_config.settings_of(name)
    secrets = (
        set_command(config, key) for key, secret in stack.secrets().items() if secret.required
    )
    names = dict.fromkeys(file.parts[0] for file in written)
    print(f"Wrote {', '.join(names)}. Try it, with nothing at stake:\n")
    print(f"  talos-stack rehearse -s {name}\n")
    print(f"For a real cluster, edit the lines marked CHANGE in {written[0].name}, and then:\n")
    for command in (
        f"talos-stack check -s {name}",
        "pulumi login 's3://YOUR-BUCKET?region=REGION'",
        f"pulumi stack init {name}",
        *secrets,
        f"talos-stack doctor -s {name}",
        f"pulumi up -s {name} --parallel 64",
    ):
        print(f"  {command}")


def doctor(
    stack: Annotated[
        str | None, typer.Option("--stack", "-s", help="The default is every stack here.")
    ] = None,
) -> None:
    """Say what a real `pulumi up` lacks: tools, backend or secrets. Exits with 1 if any."""
    from talos_stack.cli.operations.doctor import examine
    from talos_stack.cli.tables import print_table

    if not (names := [stack] if stack else stack_file.stacks_in(Path())):
        raise StackError("There is no stack file here. Write one with `talos-stack init`.")
    is_blocked = False
    for name in names:
        findings = list(examine(name))
        is_blocked |= any(finding.fix and finding.blocks for finding in findings)
        print(f"Stack {name}")
        print_table(
            ("ok" if not finding.fix else "LACKS" if finding.blocks else "note", *finding[:3])
            for finding in findings
        )
    raise typer.Exit(int(is_blocked))


def talos_version(stack: Stack) -> None:
    """Print the Talos version that a stack runs, to install the matching talosctl."""
    print(stack_config.settings_of(stack).cluster.talos_version)


def renovate() -> None:
    """Print Renovate's rules for stack files."""
    from talos_stack.cli.scaffold import renovate_text

    print(renovate_text(), end="")


def schema() -> None:
    """Print the JSON Schema of a stack file, for editors."""
    from talos_stack.cli.scaffold import schema_text

    print(schema_text(), end="")


def reference() -> None:
    """Print every setting, as Markdown."""
    from talos_stack.settings.reference import markdown

    print(markdown(), end="")
