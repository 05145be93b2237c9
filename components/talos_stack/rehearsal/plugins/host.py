"""Runs the stand-in plugins inside the lab, where the machines and the cloud are.

The executable that the engine starts only asks the lab for a port, and then waits to be ended.
"""

import socketserver
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from shlex import quote

import grpc
from pulumi.runtime.proto import provider_pb2_grpc

from talos_stack.common.errors import StackError
from talos_stack.rehearsal.network.background import LOOPBACK, Server
from talos_stack.rehearsal.plugins.model import Plugin
from talos_stack.rehearsal.plugins.protocol import Servicer
from talos_stack.rehearsal.workspace import write_script

_LAUNCHER = """
import socket, sys
lab = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
lab.sendall(sys.argv[2].encode() + b"\\n")
print(lab.makefile().readline(), end="", flush=True)
try: lab.recv(1)
except KeyboardInterrupt: pass
"""
_LARGEST_MESSAGE = [("grpc.max_receive_message_length", 400 << 20)]
_EXTRAS = {"command": "[hetzner]", "equinix-metal": "[equinix]", "hcloud": "[hetzner]"}


LAB, LAB_VERSION = "lab", "1.0.0"
"""The lab's own provider, which has no SDK."""


def sdk_version(name: str) -> str:
    if name == LAB:
        return LAB_VERSION
    try:
        return version(sdk := "pulumiverse-talos" if name == "talos" else f"pulumi-{name}")
    except PackageNotFoundError:
        fix = f"run `pip install 'talos-stack{_EXTRAS.get(name, '')}'`."
        raise StackError(f"This stack needs {sdk}, which is not installed. Fix: {fix}") from None


def plugin_path(pulumi_home: Path, name: str) -> Path:
    folder = pulumi_home / "plugins" / f"resource-{name}-v{sdk_version(name)}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"pulumi-resource-{name}"


class PluginHost(Server):
    def __init__(self, plugins: Mapping[str, Callable[[], Plugin]], pulumi_home: Path) -> None:
        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                name = self.rfile.readline().decode().strip()
                server = grpc.server(ThreadPoolExecutor(256), options=_LARGEST_MESSAGE)
                servicer = Servicer(plugins[name](), sdk_version(name))
                provider_pb2_grpc.add_ResourceProviderServicer_to_server(servicer, server)
                port = server.add_insecure_port(f"{LOOPBACK}:0")
                server.start()
                with suppress(OSError):
                    self.wfile.write(f"{port}\n".encode())
                    self.rfile.read()
                server.stop(None)

        super().__init__(Handler)
        launch = f"exec {quote(sys.executable)} -IS -c {quote(_LAUNCHER)} {self.port}"
        for name in plugins:
            write_script(plugin_path(pulumi_home, name), f"{launch} {name}")
