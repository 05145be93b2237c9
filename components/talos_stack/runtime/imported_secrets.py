"""Hands the keys of a running cluster to the Talos provider, with no clear text on disk."""

import atexit
from contextlib import ExitStack
from pathlib import Path

import pulumi

from talos_stack.clients.talos.secrets_file import from_provider, is_plain_secrets_file
from talos_stack.common.pipes import served
from talos_stack.lifecycle.forecast import keys_to_import
from talos_stack.lifecycle.generations import Generations
from talos_stack.settings.stack import StackSettings


def import_id(stack: StackSettings, generations: Generations) -> str | None:
    """The path from which the provider reads `cluster.importSecrets`.

    The engine records this ID and imports again if it changes, so it is the same in every run.
    """
    path = stack.cluster.import_secrets
    if path is None or is_plain_secrets_file(path):
        return path
    # Older engines read the keys again in each run, and the state has them by then.
    keys = from_provider(generations.first) if generations.first else keys_to_import(stack)
    pipe, until_exit = Path(f".{pulumi.get_stack()}.secrets.pipe"), ExitStack()
    until_exit.enter_context(served(pipe.absolute(), keys or ""))
    atexit.register(until_exit.close)
    return str(pipe)
