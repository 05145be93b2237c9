"""A cluster's keys in the form that `talosctl` reads: its `secrets.yaml`."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from talos_stack.common.documents import Document, dump
from talos_stack.common.errors import StackError

_ENCRYPTED = re.compile(rb'^\s*"?sops"?\s*:', re.MULTILINE)


def is_encrypted(path: str) -> bool:
    return Path(path).is_file() and bool(_ENCRYPTED.search(Path(path).read_bytes()))


@cache
def read_secrets_file(path: str) -> str:
    """Reads the file, and decrypts it with the user's `sops` if it is encrypted."""
    subject = f"cluster.importSecrets = {path}"
    if not Path(path).is_file():
        fix = "give its path from the project's folder."
        raise StackError(f"{subject}: names a file that does not exist.\n    Fix: {fix}")
    if not is_encrypted(path):
        return Path(path).read_text(encoding="utf-8-sig")
    if not shutil.which("sops"):
        what = "is encrypted, and there is no `sops` on PATH"
        raise StackError(f"{subject}: {what}.\n    Fix: install SOPS.")
    command = ["sops", "--decrypt", "--output-type", "yaml", str(Path(path).absolute())]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL)
    if done.returncode:
        fix = f"give SOPS your key, so that `sops -d {path}` works in this shell."
        raise StackError(f"{subject}: cannot be decrypted.\n{done.stderr.strip()}\n    Fix: {fix}")
    return done.stdout


def from_provider(machine_secrets: Document) -> str:
    """Makes a `secrets.yaml` from the outputs of the Talos provider's `Secrets`."""

    def renamed(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {
            "crt" if key == "cert" else key.lower(): renamed(inner)
            for key, inner in value.items()
            if inner
        }

    return dump(renamed(machine_secrets))
