"""The start of a run: the stack's settings and secrets, or every reason why it cannot start."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime import config as runtime_config

from talos_stack import tracebacks
from talos_stack.checking import examine
from talos_stack.errors import StackError
from talos_stack.secrets import Secrets
from talos_stack.settings import stack_file
from talos_stack.settings.base import Unreadable
from talos_stack.settings.problems import Problem
from talos_stack.settings.reading import StackConfig, read, secret_problems
from talos_stack.settings.stack import StackSettings, short_key


def load_stack() -> tuple[StackSettings, Secrets]:
    """Read the selected stack. It fails with all of its problems before any resource exists."""
    tracebacks.hide_needless()
    try:
        return _load()
    except StackError as error:
        raise pulumi.RunError(str(error)) from None


def _load() -> tuple[StackSettings, Secrets]:
    given = runtime_config.get_config_env() | runtime_config.CONFIG.get()
    decrypted = {key: text for key, text in given.items() if runtime_config.is_config_secret(key)}
    values = {key: _decoded(text) for key, text in given.items() if key not in decrypted}
    misread: list[Problem] = []
    if (path := stack_file.path_of(pulumi.get_stack(), Path())).is_file():
        # By now Pulumi has turned `010` into 8. Only the file shows what was typed, and where.
        typed, misread = stack_file.parse(path)
        values |= {key: one for key, one in typed.values.items() if one == values.get(key)}
    config = StackConfig(pulumi.get_stack(), values, frozenset(decrypted))

    reading = read(config)
    reading.problems += misread
    if reading.partial:
        reading.problems += secret_problems(config, reading.partial, decrypted)
        with suppress(Unreadable):
            reading.problems += _state_problems(reading.partial)
        with suppress(Unreadable):
            # What the stack generates is valid, so most previews need not wait for `talosctl`.
            if any(map(reading.partial.patches_of, reading.partial.nodes_and_pools)):
                examine(reading, {short_key(key): text for key, text in decrypted.items()})

    stack = reading.settings
    for warning in reading.problems:
        pulumi.log.warn(warning.message)
    wanted = stack.secrets().items()
    return stack, {
        secret.key: pulumi.Output.secret(decrypted[key])
        for key, secret in wanted
        if key in decrypted
    }


def _decoded(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text


def _state_problems(stack: StackSettings) -> Iterator[Problem]:
    if not stack.cluster.allow_local_state and (url := backend_url()).startswith("file:"):
        yield Problem(
            "backend",
            url,
            "is a local folder, and the state holds the cluster's only keys",
            "run `pulumi login 's3://YOUR-BUCKET?region=REGION'` and make the stack there, "
            "or set cluster.allowLocalState to true.",
        )


def backend_url() -> str:
    if url := os.environ.get("PULUMI_BACKEND_URL"):
        return url
    # After `pulumi login`, or with a backend in Pulumi.yaml, only Pulumi itself knows.
    try:
        whoami = ["pulumi", "whoami", "--json", "--non-interactive"]
        answer = subprocess.run(whoami, capture_output=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        raise StackError(
            "Cannot tell where the state is kept, since `pulumi whoami` failed. "
            "Put `pulumi` on PATH and log in, or set PULUMI_BACKEND_URL."
        ) from None
    return str(json.loads(answer.stdout)["url"])
