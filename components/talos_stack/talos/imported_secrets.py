"""Handing a SOPS-encrypted secrets file to the Talos provider, with no clear text on disk."""

import atexit
import os
import re
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pulumi

_ENCRYPTED = re.compile(rb'^\s*"?sops"?\s*:', re.MULTILINE)


def import_id(path: str | None) -> str | None:
    """The path from which the provider reads `cluster.importSecrets`.

    The engine records this ID and imports again if it changes, so it is the same in every run.
    """
    if path is None or not Path(path).is_file() or not _ENCRYPTED.search(Path(path).read_bytes()):
        return path
    secrets = _decrypted(path)
    pipe = Path(f".{pulumi.get_stack()}.secrets.pipe")
    _renew(pipe)
    atexit.register(pipe.unlink, missing_ok=True)
    threading.Thread(target=_serve, args=(pipe.absolute(), secrets), daemon=True).start()
    return str(pipe)


def _decrypted(path: str) -> bytes:
    subject = f"cluster.importSecrets = {path}"
    if not shutil.which("sops"):
        what = "is encrypted, and there is no `sops` on PATH"
        raise pulumi.RunError(f"{subject}: {what}.\n    Fix: install SOPS.")
    command = ["sops", "--decrypt", "--output-type", "yaml", str(Path(path).absolute())]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        fix = f"give SOPS your key, so that `sops -d {path}` works in this shell."
        raise pulumi.RunError(f"{subject}: cannot be decrypted.\n{reason}\n    Fix: {fix}")
    return done.stdout


def _renew(pipe: Path) -> None:
    fresh = pipe.with_suffix(".new")
    fresh.unlink(missing_ok=True)
    os.mkfifo(fresh, 0o600)
    fresh.replace(pipe)


def _serve(pipe: Path, secrets: bytes) -> None:
    while True:
        # Not `Path.open`, which would make an ordinary file if the pipe were gone.
        with suppress(BrokenPipeError), os.fdopen(os.open(pipe, os.O_WRONLY), "wb") as reader:
            # The next reader gets a pipe of its own, or this one might get the text twice.
            _renew(pipe)
            reader.write(secrets)
