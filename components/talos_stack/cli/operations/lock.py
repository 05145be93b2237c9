"""Holds a stack's own lock, the one that `pulumi up` takes, while a command works on its nodes.

Pulumi has no command that only locks. So this starts a `pulumi up` whose program waits. The program
is served from this process through `--client`, as Pulumi's Automation API serves an inline one.
"""

import json
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from pulumi.runtime.proto import language_pb2, plugin_pb2

from talos_stack.clients import programs
from talos_stack.clients.pulumi_cli import pulumi
from talos_stack.clients.pulumi_errors import StackLocked, failure_of
from talos_stack.common.errors import StackError


@contextmanager
def stack_lock(stack: str, command: str) -> Iterator[None]:
    """Raises if the stack is locked. It can be taken again as soon as the block has ended."""
    is_held, is_done = threading.Event(), threading.Event()
    with _waiting_program(is_held, is_done) as address, tempfile.TemporaryFile("w+") as output:
        engine = subprocess.Popen(
            [
                programs.command("pulumi"),
                "up",
                f"--message=talos-stack {command}",
                *_flags(stack, address),
            ],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # Ctrl-C must not reach the engine, since the lock has to outlast the current step.
            start_new_session=True,
        )
        try:
            while not is_held.wait(0.05):
                if engine.poll() is not None:
                    output.seek(0)
                    raise StackError(refusal(stack, output.read()))
            yield
        finally:
            is_done.set()
            engine.wait()


def refusal(stack: str, said: str) -> str:
    if not isinstance(failure := failure_of(said), StackLocked):
        return f"Cannot lock the stack {stack}, so nothing was changed: {failure}"
    if failure.holders:
        who = f"is locked by {' and '.join(failure.holders)}"
    else:
        who = f"is locked by the update that `pulumi stack history -s {stack}` lists first"
    return (
        f"The stack {stack} {who}, so nothing was changed. Fix: wait for that `up`, `reboot` or "
        f"`restore` to end. If it was killed, run `pulumi cancel -s {stack}`."
    )


def _flags(stack: str, address: str) -> list[str]:
    # A self-managed backend locks before the preview, which writes nothing. Pulumi Cloud locks
    # only for the update itself.
    is_cloud = json.loads(pulumi("whoami", "--json"))["url"].startswith("http")
    return [
        *(f"--stack={stack}", f"--client={address}", f"--skip-preview={is_cloud}"),
        *("--yes", "--refresh=false", "--non-interactive", "--color=never"),
        # No resource has this name, so the engine could delete none even after a success.
        "--target=**::talos-stack holds the lock",
    ]


@contextmanager
def _waiting_program(has_started: threading.Event, may_end: threading.Event) -> Iterator[str]:
    """Serves a program that registers nothing and then fails. Yields the server's address."""

    def run(*_: object) -> Any:
        has_started.set()
        may_end.wait()
        return language_pb2.RunResponse(error="This update only held the stack's lock.")

    answers = {
        "Run": run,
        "About": lambda *_: language_pb2.AboutResponse(),
        "GetPluginInfo": lambda *_: plugin_pb2.PluginInfo(),
        "GetRequiredPlugins": lambda *_: language_pb2.GetRequiredPluginsResponse(),
    }
    # The requests are never decoded, since the `Run` request holds the stack's secrets.
    methods = {
        name: grpc.unary_unary_rpc_method_handler(
            answer, None, lambda response: response.SerializeToString()
        )
        for name, answer in answers.items()
    }
    service = grpc.method_handlers_generic_handler("pulumirpc.LanguageRuntime", methods)
    no_limit = [("grpc.max_receive_message_length", -1)]
    server = grpc.server(ThreadPoolExecutor(4), [service], options=no_limit)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()
