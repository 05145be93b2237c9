"""`pulumi-kubernetes` copies its kubeconfig into the temporary folder at every start, for good."""

import re
import tempfile
from contextlib import suppress
from pathlib import Path


def remove_copies_of(kubeconfig: str) -> None:
    """Known by the cluster's CA, so that copies from before a renewal go too, and no one else's."""
    if authority := re.search(r"certificate-authority-data: \S+", kubeconfig):
        for file in Path(tempfile.gettempdir()).glob("kubeconfig[0-9]*"):
            with suppress(OSError):
                if authority[0].encode() in file.read_bytes():
                    file.unlink()
