"""`talos-stack admit`."""

import signal
import subprocess
import sys
from contextlib import nullcontext
from ipaddress import IPv4Network
from typing import Annotated

import typer

from talos_stack.cli.options import ClusterName, SelectedStack
from talos_stack.common.errors import StackError

WHO_AM_I = "https://ipv4.icanhazip.com"
_WIDEST = 24


def admit(
    command: Annotated[list[str], typer.Argument(help="The command, after `--`.")],
    stack: SelectedStack = None,
    address: Annotated[
        str | None,
        typer.Option(
            envvar="TALOS_STACK_ADDRESS", help=f"This machine's. The default is from {WHO_AM_I}."
        ),
    ] = None,
    cluster: ClusterName = None,
) -> None:
    """Run a command with this machine let through the site's firewall."""
    from pulumi import RunError

    from talos_stack.cli.operations.live import settings_and_secrets
    from talos_stack.common.waiting import progress
    from talos_stack.sites.base import site_of

    given = _source_in(address, "--address") if address else None
    settings, secret = settings_and_secrets(stack, cluster)
    try:
        admissions = settings.site.has_firewall and site_of(settings).admissions(settings, secret)
    except RunError as error:
        raise StackError(str(error)) from None
    if not admissions:
        raise typer.Exit(_run(command))
    source = given or _own_address()
    ranges = (cidr for cidr in settings.cluster.admin_cidrs if isinstance(cidr, IPv4Network))
    if is_inside := any(map(source.subnet_of, ranges)):
        admissions.sweep()
    with nullcontext() if is_inside else admissions.admitting(settings, source):
        progress(f"{source} is {'in cluster.adminCidrs' if is_inside else 'admitted'}.")
        status = _run(command)
    raise typer.Exit(status)


def _source_in(text: str, key: str) -> IPv4Network:
    try:
        source = IPv4Network(text.strip())
    except ValueError:
        source = None
    if not source or source.prefixlen < _WIDEST:
        raise StackError(
            f"{key} = {text.strip()[:40]!r}: is not an IPv4 address, or a range of at most a "
            f"/{_WIDEST}. Fix: give this machine's public one, as in `--address 203.0.113.7`."
        )
    return source


def _own_address() -> IPv4Network:
    import httpx2

    try:
        return _source_in(httpx2.get(WHO_AM_I, timeout=10).raise_for_status().text, WHO_AM_I)
    except httpx2.HTTPError:
        fix = "give it, as in `--address 203.0.113.7`"
        raise StackError(f"{WHO_AM_I} does not tell this machine's address. Fix: {fix}.") from None


def _run(command: list[str]) -> int:
    """Outlives the command under any signal but a kill, so that the firewall is closed again."""
    child: subprocess.Popen[bytes] | None = None

    def pass_on(number: int, _: object) -> None:
        if not child:
            raise typer.Exit(128 + number)
        # A terminal sends Ctrl-C to the command too, and Pulumi gives up at the second.
        if number != signal.SIGINT or not sys.stdin.isatty():
            child.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, pass_on)
    try:
        child = subprocess.Popen(command)
    except OSError as error:
        raise StackError(f"Cannot run {command[0]}: {error.strerror}.") from None
    status = child.wait()
    return status if status >= 0 else 128 - status
