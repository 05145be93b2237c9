"""The start of a run: the stack's settings and secrets, or every reason why it cannot start."""

import atexit
import gc
import json
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime import config as runtime_config

from talos_stack.checks import examine
from talos_stack.clients import programs
from talos_stack.common.errors import StackError
from talos_stack.runtime import tracebacks
from talos_stack.runtime.secrets import StackSecrets
from talos_stack.runtime.spec import ClusterSpec
from talos_stack.settings import stack_file
from talos_stack.settings.base import if_valid, while_valid
from talos_stack.settings.problems import Problem
from talos_stack.settings.reading import StackConfig, read, secret_problems
from talos_stack.settings.stack import StackSettings, full_key, short_key


def load_stack() -> ClusterSpec:
    """Read the selected stack. It fails with all of its problems before any resource exists."""
    given = runtime_config.get_config_env() | runtime_config.CONFIG.get()
    decrypted = {key: text for key, text in given.items() if runtime_config.is_config_secret(key)}
    values = {key: _decoded(text) for key, text in given.items() if key not in decrypted}
    misread: list[Problem] = []
    with _plain_errors():
        if (path := stack_file.path_of(pulumi.get_stack(), Path())).is_file():
            # Pulumi has turned `010` into 8 by now. Only the file shows what was typed, and where.
            typed, misread = stack_file.parse(path)
            values |= {
                key: value for key, value in typed.values.items() if value == values.get(key)
            }
        config = StackConfig(pulumi.get_stack(), values, frozenset(decrypted))
        return _checked(config, decrypted, misread)


def build_stack(
    name: str, *, secrets: Mapping[str, pulumi.Input[str]] | None = None, **sections: Any
) -> ClusterSpec:
    """A stack with no file. Each section is a settings object, or a dict as in a stack file."""
    given = {full_key(key): secret for key, secret in (secrets or {}).items()}
    values = {full_key(key): section for key, section in sections.items()}
    with _plain_errors():
        return _checked(StackConfig(name, values, frozenset(given), has_file=False), given)


def tune_process() -> None:
    """Hides needless tracebacks and collects garbage less often, in the whole process.

    The library never calls this, since the process belongs to the program.
    """
    tracebacks.hide_needless()
    # The SDK keeps hundreds of objects for each node until the end, so there is little to find.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except StackError as error:
        raise pulumi.RunError(str(error)) from None


def _checked(
    config: StackConfig, secrets: Mapping[str, pulumi.Input[str]], misread: Iterable[Problem] = ()
) -> ClusterSpec:
    texts = {key: secret for key, secret in secrets.items() if isinstance(secret, str)}
    reading = read(config)
    reading.problems += misread
    if partial := reading.partial:
        reading.problems += secret_problems(config, partial, texts)
        reading.problems += while_valid(_state_problems, partial)
        # What the stack generates is valid, so most previews need not wait for `talosctl`.
        if if_valid(lambda: any(map(partial.patches_of, partial.nodes_and_pools))):
            examine(reading, {short_key(key): text for key, text in texts.items()})

    stack = reading.settings
    for warning in reading.problems:
        pulumi.log.warn(warning.message)
    wanted = {secret.key: secrets[key] for key, secret in stack.secrets().items() if key in secrets}
    spec = ClusterSpec(stack, StackSecrets(wanted))
    if stack.site.takes_machines:
        from talos_stack.runtime.preflight import refuse_early

        refuse_early(spec)
    return spec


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
        whoami = [programs.command("pulumi"), "whoami", "--json", "--non-interactive"]
        answer = subprocess.run(whoami, capture_output=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        raise StackError(
            "Cannot tell where the state is kept, since `pulumi whoami` failed. "
            "Put `pulumi` on PATH and log in, or set PULUMI_BACKEND_URL."
        ) from None
    return str(json.loads(answer.stdout)["url"])
