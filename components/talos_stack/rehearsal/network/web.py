"""One HTTP server for every web service that the lab stands in for."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from talos_stack.rehearsal.certificates import KeyPair
from talos_stack.rehearsal.network.background import Server
from talos_stack.rehearsal.network.proxy import Route
from talos_stack.rehearsal.steps import Refusal


@dataclass(frozen=True)
class Request:
    method: str
    host: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    """The header names are in lower case."""
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Raw:
    body: bytes
    headers: Mapping[str, str]


Answer = tuple[int, Any]
"""A status and a body, which is text, a `Raw`, or a value that is sent as JSON."""
Service = Callable[[Request], Answer]


class Web:
    def __init__(self) -> None:
        self.authority = KeyPair.new_authority("talos-stack lab")
        self._services: dict[str, Service] = {}
        self._secure: dict[tuple[str, int], bool] = {}
        self._context = cache(
            lambda host: self.authority.issue(host, hosts=[host]).server_context()
        )
        self._server = Server(handler_for(self._services))
        self.port = self._server.port

    def serve(self, url: str, service: Service) -> None:
        parts = urlsplit(url)
        secure, host = parts.scheme == "https", parts.hostname or ""
        self._services[host] = service
        self._secure[host, parts.port or (443 if secure else 80)] = secure

    def route(self, host: str, port: int) -> Route | None:
        if (host, port) not in self._secure:
            return None
        return Route(self.port, self._context(host) if self._secure[host, port] else None)

    def close(self) -> None:
        self._server.close()


def handler_for(services: Mapping[str, Service]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def answer(self) -> None:
            url = urlsplit(self.path)
            request = Request(
                self.command,
                self.headers["Host"].partition(":")[0],
                unquote(url.path),
                dict(parse_qsl(url.query, keep_blank_values=True)),
                {name.lower(): value for name, value in self.headers.items()},
                self.rfile.read(int(self.headers.get("Content-Length", 0))),
            )
            try:
                status, content = services[request.host](request)
            except Refusal as refusal:
                status, content = 500, str(refusal)
            if isinstance(content, dict | list):
                content = Raw(json.dumps(content).encode(), {"Content-Type": "application/json"})
            elif not isinstance(content, Raw):
                content = Raw((content or "").encode(), {"Content-Type": "text/plain"})
            self.send_response(status)
            self.send_header("Content-Length", str(len(content.body)))
            for name, value in content.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content.body)

        do_DELETE = do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = answer

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler
