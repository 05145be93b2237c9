"""`talos-stack import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from talos_stack.cli.options import Stack
from talos_stack.common.errors import StackError


def import_cluster(
    stack: Stack,
    source: Annotated[
        Path | None,
        typer.Argument(
            help="A folder of whole node configurations, or talhelper's talconfig.yaml."
        ),
    ] = None,
    talosconfig: Annotated[
        Path | None, typer.Option(help="Ask the running cluster instead. Nothing in it changes.")
    ] = None,
    address: Annotated[
        list[str] | None, typer.Option(help="NODE=ADDRESS, where a node's file does not tell it.")
    ] = None,
    install_disk: Annotated[
        list[str] | None, typer.Option(help="NODE=PATH, where a node's file does not tell it.")
    ] = None,
    talos_version: Annotated[
        str | None, typer.Option(help="The Talos that runs, where the files name another or none.")
    ] = None,
    set_secrets: Annotated[
        bool,
        typer.Option(
            "--set-secrets", help="Write no file, and give the stack the secrets it uses."
        ),
    ] = False,
    env_file: Annotated[
        list[Path] | None,
        typer.Option("--env-file", "-e", help="For talhelper. The default is its talenv files."),
    ] = None,
) -> None:
    """Write a stack file for a cluster that another tool has made, and check it."""
    from talos_stack.cli import import_runs, scaffold
    from talos_stack.cli.configurations.folder import TOPF

    if bool(source) == bool(talosconfig):
        raise StackError("Name either a folder or a talconfig.yaml, or else give --talosconfig.")
    if source and source.name in ("topf.yaml", "topf.yml"):
        raise StackError(TOPF)
    if set_secrets and source and not source.is_dir():
        raise StackError("--set-secrets is not for talhelper, whose import prints the commands.")
    if not set_secrets:
        scaffold.require_new(Path(), stack)
    if source and not source.is_dir():
        is_valid = import_runs.from_talhelper(source, env_file or (), stack)
    else:
        request = import_runs.Request(
            source,
            talosconfig,
            _by_node("--address", address),
            _by_node("--install-disk", install_disk),
            talos_version,
            _ask_for_address if sys.stdin.isatty() else None,
        )
        run = import_runs.store_secrets if set_secrets else import_runs.from_configurations
        is_valid = run(request, stack)
    raise typer.Exit(0 if is_valid else 1)


def _by_node(option: str, pairs: list[str] | None) -> dict[str, str]:
    values = {}
    for pair in pairs or ():
        name, _, value = map(str.strip, pair.partition("="))
        if not (name and value):
            raise StackError(f"{option} {pair}: names no node, or no value. Fix: write NODE=VALUE.")
        values[name] = value
    return values


def _ask_for_address(node: str) -> str:
    return str(typer.prompt(f"The address or the DNS name of {node}")).strip()
