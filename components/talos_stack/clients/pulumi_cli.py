"""The `pulumi` on PATH."""

import subprocess
from collections.abc import Mapping

from talos_stack.common.errors import StackError
from talos_stack.common.masking import masked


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
        stderr = masked(result.stderr.strip())
        raise StackError(f"`pulumi {' '.join(arguments[:2])}` failed: {stderr}")
    return result.stdout
