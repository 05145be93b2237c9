"""Runs `pulumi`."""

import re
import subprocess
from collections.abc import Mapping

from talos_stack.clients import programs
from talos_stack.clients.pulumi_errors import failure_of
from talos_stack.common.errors import StackError


def run_pulumi(
    *arguments: str, environment: Mapping[str, str] | None = None, given: str | None = None
) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            [programs.command("pulumi"), *arguments, "--non-interactive"],
            capture_output=True,
            text=True,
            env=environment,
            input=given,
        )
    except FileNotFoundError:
        raise StackError("`pulumi` is not installed. Fix: run `talos-stack tools`.") from None


def pulumi(*arguments: str, given: str | None = None) -> str:
    if (result := run_pulumi(*arguments, given=given)).returncode:
        raise failure_of(f"`pulumi {' '.join(arguments[:2])}` failed: {result.stderr.strip()}")
    return result.stdout


def without_colour_tags(message: str) -> str:
    """The engine leaves tags such as `<{%reset%}>` in the messages of its JSON output."""
    return re.sub(r"<\{%[^%]*%\}>", "", message)
