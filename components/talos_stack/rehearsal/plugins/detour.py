"""Stands between the engine and the real `pulumi-command`, whose SSH knows no proxy.

Each connection is sent to the lab's SSH server instead, and the engine never sees that address.
Whatever else the plugin could run or dial is refused.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
import httpx2
from google.protobuf import json_format
from pulumi.runtime.proto import provider_pb2

from talos_stack.rehearsal.network.background import LOOPBACK
from talos_stack.rehearsal.plugins.command import CONNECTION, REMOTE
from talos_stack.rehearsal.plugins.model import misfits, revealed, secret, token_of
from talos_stack.rehearsal.steps import Refusal

URL = "http://ssh.lab.invalid"
# The calls that dial, each with its request and the field that holds the connection.
_DIALLING: dict[str, tuple[Any, str]] = {
    "Create": (provider_pb2.CreateRequest, "properties"),
    "Update": (provider_pb2.UpdateRequest, "news"),
    "Delete": (provider_pb2.DeleteRequest, "properties"),
}
_ANSWERS: dict[str, Any] = {
    "Create": provider_pb2.CreateResponse,
    "Update": provider_pb2.UpdateResponse,
}


class Detour:
    def __init__(self, plugin_port: int) -> None:
        self._plugin = grpc.insecure_channel(f"{LOOPBACK}:{plugin_port}")

    def service(self, call: Any) -> Any:
        return grpc.unary_unary_rpc_method_handler(partial(self._handle, call.method))

    def _handle(self, method: str, request: bytes, context: Any) -> bytes:
        try:
            return self._relay(method, request)
        except Refusal as refusal:
            raise context.abort(grpc.StatusCode.UNKNOWN, str(refusal)) from None
        except grpc.RpcError as error:
            raise context.abort(error.code(), error.details()) from None

    def _relay(self, method: str, raw: bytes) -> bytes:
        name, send = method.rpartition("/")[2], self._plugin.unary_unary(method)
        if name == "Invoke":
            raise Refusal(f"the lab does not run {provider_pb2.InvokeRequest.FromString(raw).tok}")
        if name not in _DIALLING:
            return bytes(send(raw))
        kind, field = _DIALLING[name]
        request = kind.FromString(raw)
        if (token := token_of(request.urn)) != REMOTE:
            raise Refusal(f"the lab does not run {token}")
        if getattr(request, "preview", False):
            return bytes(send(raw))

        properties = getattr(request, field)
        given = json_format.MessageToDict(properties)["connection"]
        properties["connection"] = _into_the_lab(revealed(given))
        answered = bytes(send(request.SerializeToString()))
        if name not in _ANSWERS:
            return answered
        answer = _ANSWERS[name].FromString(answered)
        answer.properties["connection"] = given
        return bytes(answer.SerializeToString())


def _into_the_lab(connection: dict[str, Any]) -> object:
    # This also rejects `proxy`, a bastion that the plugin would dial.
    if problems := list(misfits(connection, CONNECTION, "connection.")):
        raise Refusal("; ".join(problems))
    wanted = {"host": connection["host"], "port": connection.get("port", 22)}
    port = int(httpx2.post(URL, json=wanted).raise_for_status().text)
    return secret(connection | {"host": LOOPBACK, "port": port})


def main(command: list[str]) -> None:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as plugin:
        assert plugin.stdout
        server = grpc.server(ThreadPoolExecutor(64), [Detour(int(plugin.stdout.readline()))])
        port = server.add_insecure_port(f"{LOOPBACK}:0")
        server.start()
        print(port, flush=True)
        with suppress(KeyboardInterrupt):
            plugin.wait()


if __name__ == "__main__":
    main(sys.argv[1:])
