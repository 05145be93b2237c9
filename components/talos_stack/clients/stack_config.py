"""A stack's settings as the program would get them. Only an ESC environment needs `pulumi`."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from talos_stack.clients.pulumi_cli import pulumi
from talos_stack.common.errors import StackError
from talos_stack.settings import stack_file
from talos_stack.settings.reading import Reading, StackConfig
from talos_stack.settings.stack import StackSettings


def settings_of(stack: str) -> StackSettings:
    """Reads the stack in the current folder. Raises one error with every problem."""
    return read_file(stack_file.path_of(stack, Path()), stack).settings


def read_file(path: Path, stack: str = "") -> Reading:
    """`stack` is the stack's whole name, where that has an organization."""
    return stack_file.read_file(path, lambda file: merged(file, stack))


def config_of(path: Path) -> StackConfig:
    return stack_file.parse(path, merged)[0]


@cache
def merged(path: Path, stack: str = "") -> dict[str, Any]:
    """Each value by its key. A secret is not read, and stands as an encrypted value would."""
    stack = stack or path.stem.removeprefix("Pulumi.")
    try:
        listed = pulumi("config", "--json", "--open", "-s", stack, "--cwd", str(path.parent))
    except StackError as error:
        raise StackError(
            f"{path.name} names an environment, which only Pulumi can read. {error}\n"
            "    Fix: run `pulumi login`, as a user who may open that environment."
        ) from None
    return {
        key: {"secure": ""} if entry.get("secret") else entry.get("objectValue", entry.get("value"))
        for key, entry in json.loads(listed).items()
    }
