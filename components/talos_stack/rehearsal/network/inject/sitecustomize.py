"""Loaded by every Python in the lab. It sends plain TCP, such as DNS updates, through the proxy."""

import os
import socket
import sys
from typing import Any

_PROXY = ("127.0.0.1", int(os.environ["https_proxy"].rpartition(":")[2]))
_connect = socket.create_connection


def _through_proxy(address: tuple[str, int], *args: Any, **kwargs: Any) -> socket.socket:
    connection = _connect(_PROXY, *args, **kwargs)
    if tuple(address) == _PROXY:
        return connection
    connection.sendall(f"CONNECT {address[0]}:{address[1]} HTTP/1.1\r\n\r\n".encode())
    answer = b""
    while not answer.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        answer += byte
    if not answer.startswith(b"HTTP/1.1 200"):
        connection.close()
        raise ConnectionRefusedError(answer.decode().partition("\r")[0][13:])
    return connection


socket.create_connection = _through_proxy  # type: ignore[assignment]

# Pulumi asks this at every preview and run. It takes a second, and the lab knows the answer.
if sys.orig_argv[1:] == ["-m", "pip", "list", "-v", "--format", "json"] and os.getenv("PIP_LIST"):
    with open(os.environ["PIP_LIST"], "rb") as _answer:  # noqa: PTH123
        os.write(1, _answer.read())
    os._exit(0)
