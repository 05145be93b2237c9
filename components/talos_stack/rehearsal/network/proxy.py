"""A proxy that maps the stack's addresses to the lab's servers, and refuses the rest."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from cryptography import x509

from talos_stack.rehearsal.network.background import LOOPBACK, EventLoop
from talos_stack.rehearsal.steps import Refusal


@dataclass(frozen=True)
class Route:
    port: int
    """The server's port on loopback."""
    tls: ssl.SSLContext | None = None
    """Set if the proxy terminates TLS on the server's behalf."""
    is_open: Callable[[], bool] = lambda: True
    """An open connection is cut once this is false."""
    on_connect: Callable[[int], None] = lambda _: None
    """Called with the source port that the server will see."""
    admits: Callable[[x509.Certificate], bool] = lambda _: True
    """Accepts or rejects a client's certificate, after TLS has verified its chain."""


Router = Callable[[str, int], Route | None]
"""Returns None for an address that is not its own, and raises `Refusal` for one that is down."""


class Proxy:
    def __init__(self, on_stranger: Callable[[str], None]) -> None:
        self.routers: list[Router] = []
        self._on_stranger = on_stranger
        self._loop = EventLoop()
        self._server = self._loop.run(asyncio.start_server(self._handle, LOOPBACK, 0, backlog=512))
        self.url = f"http://{LOOPBACK}:{self._server.sockets[0].getsockname()[1]}"

    def close(self) -> None:
        self._loop.close(self._server)

    def _route(self, host: str, port: int) -> Route:
        for router in self.routers:
            if route := router(host, port):
                return route
        self._on_stranger(f"{host}:{port}")
        raise Refusal(f"nothing in the lab answers at {host}:{port}")

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError, EOFError, asyncio.CancelledError):
            await self._forward(reader, writer)
        writer.close()

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        method, target, _ = head.decode().split(" ", 2)
        tunnel = method == "CONNECT"
        address = urlsplit(f"//{target}" if tunnel else target)
        try:
            route = await asyncio.to_thread(self._route, address.hostname or "", address.port or 80)
        except Refusal as refusal:
            reason = " ".join(str(refusal).split())
            writer.write(f"HTTP/1.1 502 {reason}\r\nContent-Length: 0\r\n\r\n".encode())
            return

        server_reader, server_writer = await asyncio.open_connection(LOOPBACK, route.port)
        try:
            route.on_connect(server_writer.get_extra_info("sockname")[1])
            if tunnel:
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                if route.tls:
                    await writer.start_tls(route.tls)
                    client = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
                    if client and not route.admits(x509.load_der_x509_certificate(client)):
                        return
            else:
                server_writer.write(head)
            await asyncio.gather(
                _pump(reader, server_writer, route), _pump(server_reader, writer, route)
            )
        finally:
            server_writer.close()


async def _pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter, route: Route) -> None:
    with suppress(OSError):
        while (data := await source.read(1 << 16)) and route.is_open():
            sink.write(data)
            await sink.drain()
    sink.close()
