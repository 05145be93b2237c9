"""Handing a SOPS-encrypted secrets file to the Talos provider, with no clear text on disk."""

import atexit
from contextlib import ExitStack
from pathlib import Path

import pulumi

from talos_stack.clients.talos.secrets_file import is_encrypted, read_secrets_file
from talos_stack.common.pipes import served


def import_id(path: str | None) -> str | None:
    """The path from which the provider reads `cluster.importSecrets`.

    The engine records this ID and imports again if it changes, so it is the same in every run.
    """
    if path is None or not is_encrypted(path):
        return path
    pipe, until_exit = Path(f".{pulumi.get_stack()}.secrets.pipe"), ExitStack()
    until_exit.enter_context(served(pipe.absolute(), read_secrets_file(path)))
    atexit.register(until_exit.close)
    return str(pipe)
