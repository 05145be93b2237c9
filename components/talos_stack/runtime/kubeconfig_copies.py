"""Removes the kubeconfig copies that `pulumi-kubernetes` leaves in the temporary folder."""

import re
import tempfile
from contextlib import suppress
from pathlib import Path


def remove_copies_of(kubeconfig: str) -> None:
    """Finds copies by the cluster's CA, so older ones are removed too, but no other cluster's."""
    if authority := re.search(r"certificate-authority-data: \S+", kubeconfig):
        for file in Path(tempfile.gettempdir()).glob("kubeconfig[0-9]*"):
            with suppress(OSError):
                if authority[0].encode() in file.read_bytes():
                    file.unlink()
