"""The audit that looks for secrets in clear text."""

import json
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator

from talos_stack.common.documents import Document
from talos_stack.rehearsal.lab import Lab


def leaks(lab: Lab, _: Document) -> Iterator[str]:
    """Searches the state with its history, the logs, the project and the temporary folder."""
    forms = {
        form
        for secret in lab.handed_out
        for form in (secret.encode(), json.dumps(secret)[1:-1].encode(), b64encode(secret.encode()))
    }
    for folder in ("state", "logs", "tmp", "project"):
        for file in (lab.workspace.root / folder).rglob("*"):
            content = file.read_bytes() if file.is_file() else b""
            for compressed in set(re.findall(rb'"zlib:([\w+/=]+)"', content)):
                content += zlib.decompress(b64decode(compressed))
            if any(form in content for form in forms):
                yield f"{file.relative_to(lab.workspace.root)} holds a secret in clear text"
