"""Options that several commands share."""

from typing import Annotated

import typer

SelectedStack = Annotated[
    str | None, typer.Option("--stack", "-s", help="The default is Pulumi's selected stack.")
]
ClusterName = Annotated[
    str | None, typer.Option("--cluster", help="The `cluster.name`, if the stack has several.")
]
Stack = Annotated[str, typer.Option("--stack", "-s", help="The NAME of Pulumi.NAME.yaml.")]
