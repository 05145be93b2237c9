"""`talos-stack rehearse`, and the tools that it runs on."""

import json
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from talos_stack.checks import examine
from talos_stack.cli.options import Stack
from talos_stack.clients import stack_config
from talos_stack.common.errors import StackError
from talos_stack.settings import stack_file

if TYPE_CHECKING:
    from talos_stack.rehearsal.lab import Lab


def rehearse(
    stack: Stack,
    command: Annotated[
        list[str] | None, typer.Argument(help="After `--`: run this in the lab instead.")
    ] = None,
    report_file: Annotated[
        Path | None, typer.Option("--json", dir_okay=False, help="Also save the report here.")
    ] = None,
    upstream: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, resolve_path=True, help="Take charts and CRDs from here."
        ),
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Download no chart.")] = False,
    real_plugins: Annotated[
        bool, typer.Option("--real-plugins", help="Use the provider plugins that Pulumi has.")
    ] = False,
    plugin_dir: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Also use the plugins in this folder."),
    ] = None,
    jitter: Annotated[
        float, typer.Option(min=0, help="Delay each step at random, by up to this many seconds.")
    ] = 0,
    seed: Annotated[int, typer.Option(help="The seed of those delays.")] = 0,
) -> None:
    """Bring a stack up and down on the real engine, against a lab on this machine."""
    # A mistake in the stack file is reported before any tool is installed.
    reading = stack_config.read_file(stack_file.path_of(stack, Path()), stack)
    examine(reading)
    _ = reading.settings
    if report_file and not report_file.parent.is_dir():
        raise StackError(f"--json {report_file}: the folder {report_file.parent} does not exist.")
    _require_extra()
    from talos_stack.rehearsal.lab import Lab, LabOptions

    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    real = real_plugins or plugin_dir is not None
    options = LabOptions(
        upstream, offline, jitter, seed, real_plugins=real, plugin_folder=plugin_dir
    )
    with Lab(Path(), stack, options) as lab:
        status = _run_inside(lab, command) if command else _perform(lab, report_file)
    raise typer.Exit(status)


def tools(
    stack: Annotated[
        str | None, typer.Option("--stack", "-s", help="Also install this stack's own talosctl.")
    ] = None,
    releases: Annotated[
        str, typer.Option(envvar="TALOS_STACK_RELEASES", help="Talos's releases, or a mirror.")
    ] = "https://github.com/siderolabs/talos/releases/download",
) -> None:
    """Install pulumi, talosctl, kubectl and the lab's other programs, and print their folder."""
    from talos_stack.clients.talos.download import install_talosctl

    own = (
        install_talosctl(stack_config.settings_of(stack).newest_talos, releases) if stack else None
    )
    if own and find_spec("rattler") is None:
        print(own)
        return
    _require_extra()
    from talos_stack.rehearsal.tools import install

    bundle = install()
    # One folder holds them all, for a user who wants them on PATH too.
    for program in bundle.iterdir() if own else ():
        if own and program.name != "talosctl":
            (own / program.name).unlink(missing_ok=True)
            (own / program.name).symlink_to(program)
    print(own or bundle)


def _require_extra() -> None:
    if find_spec("rattler") is None:
        fix = "run `pip install 'talos-stack[rehearsal]'`."
        raise StackError(f"This needs the extra `rehearsal`, which is not installed. Fix: {fix}")


def _run_inside(lab: "Lab", command: list[str]) -> int:
    lab.follow_edits()
    process = lab.start(*command)

    def pass_on(number: int, _: object) -> None:
        # A terminal sends the signal to the command itself. The lab stays up while that exits.
        if not sys.stdin.isatty():
            process.send_signal(number)

    signal.signal(signal.SIGINT, pass_on)
    status = process.wait()
    return 128 - status if status < 0 else status


def _perform(lab: "Lab", report_file: Path | None) -> int:
    from rich.console import Console

    from talos_stack.rehearsal.progress import progress
    from talos_stack.rehearsal.rehearse import Rehearsal

    with progress(lab.steps) as announce:
        report = Rehearsal(lab, announce).perform()
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 120)
    for section in report.sections():
        console.print(section)
    if report_file:
        report_file.write_text(json.dumps(report.as_json(), indent=2) + "\n")
    return 0 if report.passed else 1
