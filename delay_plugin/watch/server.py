"""The HTTP server. Its threads never touch the engine: they read its latest numbers, or ask through Kafka."""

import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Final

import structlog

from delay_plugin.errors import SetupError
from delay_plugin.settings import Cluster
from delay_plugin.watch.access import Access, token_from_environment
from delay_plugin.watch.reading import Readings
from delay_plugin.watch.site import Response, Site, plain

log = structlog.get_logger()

# Each connection costs a thread, and a descriptor that the database may need.
MOST_CONNECTIONS: Final = 128
SILENT_CLIENT_S: Final = 5.0

_HEADERS: Final = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = SILENT_CLIENT_S

    def do_GET(self) -> None:
        self._send(self.server.site.answer(self.path, self.headers))

    do_HEAD = do_GET

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        if code == HTTPStatus.NOT_IMPLEMENTED:
            self._send(plain("This server is read-only: use GET.", HTTPStatus.METHOD_NOT_ALLOWED))
        else:
            self._send(plain(HTTPStatus(code).phrase, HTTPStatus(code)))

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would fill the log, and a search names a key."""

    def _send(self, response: Response) -> None:
        self.send_response_only(response.status)
        own = {"Allow": "GET, HEAD", "Content-Type": response.media_type, "Content-Length": str(len(response.body))}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MOST_CONNECTIONS
    site: Site

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._connections: set[object] = set()
        super().__init__((host, port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._connections.add(request)
        return len(self._connections) <= MOST_CONNECTIONS

    def shutdown_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            log.exception("an HTTP request failed")


@contextmanager
def serving(address: tuple[str, int], cluster: Cluster, readings: Readings) -> Iterator[int]:
    """Serve on other threads, with no need for Kafka to answer. Yields the port."""
    (host, port), token = address, token_from_environment()
    url = f"http://[{host}]" if ":" in host else f"http://{host}"
    try:
        server = _Server(host, port)
    except (OSError, TypeError) as error:
        raise SetupError(
            f"Cannot serve {url}:{port}: {getattr(error, 'strerror', error)}. "
            "Give --http an address of this machine and a port that nothing else uses."
        ) from None
    with server:
        bound_address, port = server.socket.getsockname()[:2]
        server.site = Site(cluster, readings, Access(host, bound_address, token))
        threading.Thread(target=server.serve_forever, args=(0.25,), name="http", daemon=True).start()
        log.info("serving HTTP", url=f"{url}:{port}")
        try:
            yield port
        finally:
            server.shutdown()
