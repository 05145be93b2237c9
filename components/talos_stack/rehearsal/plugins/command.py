"""`pulumi-command`, as far as commands over SSH go."""

from contextlib import suppress
from uuid import uuid4

from cryptography.hazmat.primitives import serialization

from talos_stack.common.documents import Document
from talos_stack.rehearsal.network.shell import Dial, Shell
from talos_stack.rehearsal.plugins.model import Plugin, Resource
from talos_stack.rehearsal.steps import Refusal

REMOTE = "command:remote:Command"
CONNECTION = {
    **dict.fromkeys(("host", "user", "privateKey"), str),
    **dict.fromkeys(("dialErrorLimit?", "perDialTimeout?", "port?"), int),
}
_INPUTS = {
    "connection": CONNECTION,
    "create": str,
    "stdin?": str,
    "addPreviousOutputInEnv?": bool,
    "triggers?": list,
}


def command_plugin(dial: Dial) -> Plugin:
    def run(given: Document) -> Document:
        _log_in(dial, given["connection"]).run(given["create"], given.get("stdin", ""))
        return {"stdout": "", "stderr": ""}

    remote = Resource(
        _INPUTS,
        lambda given: (uuid4().hex, run(given)),
        ("triggers",),
        # Without an `update` command, the real plugin runs `create` again.
        update=lambda _, __, news: run(news),
    )
    return Plugin({REMOTE: remote})


def _log_in(dial: Dial, connection: Document) -> Shell:
    key = serialization.load_pem_private_key(connection["privateKey"].encode(), None)
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    public_key = key.public_key().public_bytes(*form).decode()

    def attempt() -> Shell:
        shell = dial(connection["host"], connection.get("port", 22))
        if not shell.admits(connection["user"], public_key):
            raise Refusal("ssh: handshake failed: ssh: unable to authenticate")
        return shell

    retries = connection.get("dialErrorLimit", 10)
    for _ in range(retries):
        with suppress(Refusal):
            return attempt()
    try:
        return attempt()
    except Refusal as refusal:
        raise Refusal(f"after {retries} failed attempts: {refusal}") from None
