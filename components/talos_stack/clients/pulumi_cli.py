"""The `pulumi` on PATH."""

import re
import subprocess
from collections.abc import Mapping

from talos_stack.clients.pulumi_errors import failure_of
from talos_stack.common.errors import StackError


def run_pulumi(
    *arguments: str, environment: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            ["pulumi", *arguments, "--non-interactive"],
            capture_output=True,
            text=True,
            env=environment,
        )
    except FileNotFoundError:
        raise StackError("`pulumi` is not on PATH. Install it, then run again.") from None


def pulumi(*arguments: str) -> str:
    if (result := run_pulumi(*arguments)).returncode:
        raise failure_of(f"`pulumi {' '.join(arguments[:2])}` failed: {result.stderr.strip()}")
    return result.stdout


def without_colour_tags(message: str) -> str:
    """The engine leaves tags such as `<{%reset%}>` in the messages of its JSON output."""
    return re.sub(r"<\{%[^%]*%\}>", "", message)
